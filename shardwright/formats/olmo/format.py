"""The `olmo` format."""

import re
from collections.abc import Iterator
from types import MappingProxyType

import numpy as np

from shardwright.formats import npy
from shardwright.formats.ends import EndsShard, dtype_by_size
from shardwright.formats.format import MASK, Format, Unsealed, Written, instance_of
from shardwright.formats.olmo import rows
from shardwright.formats.shard import Shard
from shardwright.storage.files import Storage

# OLMo-core is told where the masks are, so each writer has its own names: open-instruct's, and the first OLMo's.
_MASK_NAMES = {"token_ids": "labels_mask", "input_ids": "label_mask"}


def _renamed(file: str, names: dict[str, str]) -> list[str]:
    found = re.fullmatch(rf"(.*/)?({'|'.join(names)})([^/]*\.npy)", file, re.DOTALL)
    return [f"{found[1] or ''}{names[found[2]]}{found[3]}"] if found else []


class OlmoFormat(Format):
    name, title = "olmo", "OLMo"
    data_suffix, index_suffix = npy.SUFFIX, ".csv.gz"
    other_suffixes = MappingProxyType({MASK: ".mask"})  # not .npy, which a glob would take for tokens
    shares_suffixes = True
    dtypes = vocabulary_dtypes = ("uint8", "uint16", "uint32")
    data_is_only_tokens = True
    span_kinds = ("loss_masking_spans",)

    def side_names(self, data: str, role: str) -> list[str]:
        return super().side_names(data, role) + (_renamed(data, _MASK_NAMES) if role == MASK else [])

    def data_names(self, side: str) -> list[str]:
        return super().data_names(side) + _renamed(side, {mask: data for data, mask in _MASK_NAMES.items()})

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        return index is not None and rows.begins_with_row(index)

    def owns(self, data: Storage, index: Storage) -> bool:
        return not npy.header_size(data) or self.recognises(data, index)

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        assert index
        table = rows.documents_of(index)
        stored = dtype_by_size(data, data.size - npy.header_size(data), table.ends, (2, 4, 1, 8))
        if (stated := npy.stated_dtype(data)) and np.dtype(stated).itemsize == stored.itemsize:
            stored = np.dtype(stated)
        shard = EndsShard(name, data, stored, table.ends, npy.first_token(data, stored))
        if table.has_ids:
            shard.origins, shard.ids_in_index = table, True
        return shard

    def finish(self, shard: Unsealed) -> None:
        assert shard.index
        rows.write(shard.index, shard.outlines)

    def cautions(self, written: Written) -> Iterator[str]:
        rule = "OLMo-core's packed and padded datasets find the documents of a local file by their end markers"
        if (counts := written.count_markers()) is None:
            yield f"{rule}. To have those checked, name a tokenizer that has one in the step that reads the input."
        elif counts[1]:
            yield (
                f"{rule}, but {counts[1]:,} of the first {counts[0]:,} lack the marker or hold it elsewhere too. "
                "Those will be joined or cut, unless OLMo-core is set to take the boundaries from the .csv.gz files."
            )
        if written.held_out:
            yield (
                f"A glob such as *.npy would also match the shards of {', '.join(written.held_out)}. "
                f"For training, give OLMo-core {written.name}_[0-9]*.npy, or the config that `read-dataset` writes."
            )
        if written.masked_tokens:
            yield "OLMo-core reads the loss masks only if `label_mask_paths` lists the .mask files."

    def describe(self, shard: Shard) -> str:
        return "OLMo .npy and .csv.gz"


OLMO = instance_of(OlmoFormat)
