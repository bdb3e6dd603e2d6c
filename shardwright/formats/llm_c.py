"""The `llm.c` format, which modded-nanogpt also uses: a header of 256 int32, and then one stream of tokens.

The file marks no documents. So beside each one that we write lies a Megatron index, which llm.c's loaders never see.
"""

import struct
from collections.abc import Iterator
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from shardwright.formats.format import Format, Unsealed, Written, instance_of
from shardwright.formats.megatron.format import write_index
from shardwright.formats.megatron.pair import INT32_MAX, MegatronShard, read_header
from shardwright.formats.raw import RawShard
from shardwright.formats.shard import Shard
from shardwright.storage.faults import damaged
from shardwright.storage.files import Storage

_HEADER = struct.Struct("<3i1012x")  # the magic, the version and the number of tokens
_KINDS = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
_BY_MAGIC = {magic: (dtype, version) for dtype, (magic, version) in _KINDS.items()}


def _stored_dtype(data: Storage) -> np.dtype[Any]:
    """Checks the header against the file's size."""
    file, size = data.location, data.size - _HEADER.size
    if size < 0:
        raise damaged(file, "header", f"this llm.c file is truncated after {data.size:,} bytes")
    magic, version, count = _HEADER.unpack(data.head(_HEADER.size))
    if magic not in _BY_MAGIC:
        raise damaged(file, "byte 0", f"the magic number is {magic}, which is not llm.c's")
    name, due = _BY_MAGIC[magic]
    if version != due:
        raise damaged(file, "byte 4", f"the version is {version}, and llm.c files with this magic number have {due}")
    dtype = np.dtype(name)
    if size == count * dtype.itemsize:
        return dtype
    # One fork writes uint32 under the first magic. A damaged count can give the same size, but not such small IDs.
    if size == 4 * count and data.array(_HEADER.size, min(count, 1 << 14), np.dtype("<u4")).max() < 1 << 24:
        return np.dtype("uint32")
    state = "is truncated" if size < count * dtype.itemsize else "has trailing bytes"
    cause = f"this llm.c file {state}: its header counts {count:,} {name} tokens, but {size:,} bytes follow it"
    raise damaged(file, "", cause)


class LlmCStreamFormat(Format):
    """The data file alone, as llm.c's own scripts write it."""

    name = title = "llm.c"
    data_suffix = ".bin"
    marks_documents = False

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        """Bare tokens may begin with the magic by chance, so the version or the padding must fit too."""
        head = data.head(_HEADER.size)
        kind = _BY_MAGIC.get(int.from_bytes(head[:4], "little"))
        padded = len(head) == _HEADER.size and not any(head[12:])
        return kind is not None and (int.from_bytes(head[4:8], "little") == kind[1] or padded)

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        return RawShard(name, data, _stored_dtype(data), _HEADER.size)

    def describe(self, shard: Shard) -> str:
        return "llm.c tokens, no index"


class LlmCFormat(Format):
    name = title = "llm.c"
    data_suffix, index_suffix = ".bin", ".idx"
    without_index = instance_of(LlmCStreamFormat)
    dtypes = vocabulary_dtypes = tuple(_KINDS)
    header = bytes(_HEADER.size)  # filled in once the tokens are counted
    split_words = MappingProxyType({"validation": "val"})
    holds_sequences = True
    longest_sequence = most_tokens = INT32_MAX

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        return False  # without our manifest, the two files are a Megatron pair like any other

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        assert index
        header, stored = read_header(index), _stored_dtype(data)
        if header.version != 1 or header.dtype.name != _index_dtype(stored.name):
            raise damaged(index.location, "header", f"it is no Megatron index of this llm.c file's {stored} tokens")
        return MegatronShard(name, data, index, replace(header, dtype=stored))

    def finish(self, shard: Unsealed) -> None:
        tokens = write_index(replace(shard, dtype=_index_dtype(shard.dtype)), _HEADER.size)
        shard.data.seek(0)
        shard.data.write(_HEADER.pack(*_KINDS[shard.dtype], tokens))

    def cautions(self, written: Written) -> Iterator[str]:
        for split in "train", *written.held_out:
            name = self.shard_name(written.name, split, 0)
            if (word := "_val_" if split == "train" else "_train_") in name:
                yield f"The glob *{word}*.bin would also find {name}.bin, of the split {split!r}. Use a narrower one."
        if (marker := written.end_marker) is not None:
            yield (
                f"Each document of {written.name} ends with the marker {marker}, while in llm.c's own files it comes "
                "first. A loader that cuts one stream does not mind. For one that starts its samples at the marker, "
                "as modded-nanogpt's does, give tokenize that marker as `bos`, with `eos: false`."
            )

    def describe(self, shard: Shard) -> str:
        return "llm.c tokens, with a Megatron index"


def _index_dtype(dtype: str) -> str:
    return "int32" if dtype == "uint32" else dtype  # Megatron has no code for it


LLM_C = instance_of(LlmCFormat)
