"""The `datatrove` format, which nanotron trains on: bare tokens, and each document's end as a uint64."""

from collections.abc import Iterator
from types import MappingProxyType

import numpy as np

from shardwright.formats.columns import write_array
from shardwright.formats.ends import WHOLE_FILES, EndsShard, dtype_by_size, last_end
from shardwright.formats.format import MASK, METADATA, Format, Unsealed, Written, instance_of
from shardwright.formats.shard import Shard
from shardwright.formats.tables import Table
from shardwright.storage.faults import damaged
from shardwright.storage.files import Storage

_WIDTHS = 2, 4
_UNKNOWN = "Unknown Tokenizer"  # datatrove's own words


def _ends(index: Storage) -> Table:
    return Table(index, 0, index.size // 8, "<i8")


def _rounded(tokens: int) -> str:
    """To three digits, as in `1.20 MT`."""
    rounded = float(f"{tokens:.3g}")
    digits = len(str(int(rounded))) - 1
    return f"{rounded / 1000 ** (digits // 3):.{2 - digits % 3}f} {' kMGTPE'[digits // 3].strip()}T"


class DatatroveFormat(Format):
    name, title = "datatrove", "datatrove"
    data_suffix, index_suffix = ".ds", ".ds.index"
    other_suffixes = MappingProxyType({MASK: ".ds.loss", METADATA: ".ds.metadata"})
    shares_suffixes = True
    dtypes = vocabulary_dtypes = ("uint16", "uint32")
    data_is_only_tokens = True
    span_kinds = ("loss_masking_spans",)

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        if not index or not data.size or index.size % 8:
            return False
        return data.size in [last_end(_ends(index)) * width for width in _WIDTHS]

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        assert index
        if index.size % 8:
            raise damaged(index.location, "", f"{index.size:,} bytes are not a whole number of entries", WHOLE_FILES)
        return EndsShard(name, data, dtype_by_size(data, data.size, _ends(index), _WIDTHS), _ends(index))

    def read_metadata(self, shard: Shard, metadata: Storage) -> None:
        """Early releases wrote no width, and the merger writes it twice after an unknown name."""
        name, *widths = metadata.head(1 << 12).decode(errors="replace").partition("\n")[0].strip().split("|")
        if shard.num_tokens and widths[-1:] in (["2"], ["4"]) and int(widths[-1]) != shard.dtype.itemsize:
            cause = f"it gives a token {widths[-1]} bytes, but by the index each has {shard.dtype.itemsize}"
            raise damaged(metadata.location, "line 1", cause, WHOLE_FILES)
        shard.tokenizer_name = None if name in ("", _UNKNOWN) else name

    def finish(self, shard: Unsealed) -> None:
        assert shard.index
        total = 0
        for batch in shard.outlines:
            ends = batch.by_document.offsets[1:] + total
            write_array(shard.index, ends, "<u8")
            total = int(ends[-1])

    def metadata(self, tokenizer: str | None, dtype: str, tokens: int) -> bytes:
        name = " ".join((tokenizer or _UNKNOWN).replace("|", " ").splitlines())
        return f"{name}|{np.dtype(dtype).itemsize}\n{tokens}\n{_rounded(tokens)}".encode(errors="replace")

    def cautions(self, written: Written) -> Iterator[str]:
        if not written.tokenizer:
            yield (
                "nanotron loads the tokenizer that each .ds.metadata names, but this one is not known. "
                "Name it under `tokenizer` in the step that reads the input."
            )
        if written.held_out:
            yield (
                f"nanotron trains on every .ds file in a folder, and this one holds {', '.join(written.held_out)} "
                "too. Give it the config that `read-dataset` writes, whose folders have the training shards alone."
            )
        if written.masked_tokens:
            yield "The loss masks are in .ds.loss files, which datatrove's own dataset classes do not read."

    def describe(self, shard: Shard) -> str:
        named = f", naming the tokenizer {shard.tokenizer_name!r:.100}" if shard.tokenizer_name else ""
        return f"datatrove .ds and .ds.index{named}"


DATATROVE = instance_of(DatatroveFormat)
