"""Reads fairseq's `mmap` pairs. Their index has Megatron's magic and version, but one count and no documents."""

import struct

import numpy as np

from shardwright.formats.format import Format, instance_of
from shardwright.formats.megatron.pair import DTYPE_CODES, MAGIC, Header, PairShard, wrong_size
from shardwright.formats.shard import Shard
from shardwright.storage.faults import damaged
from shardwright.storage.files import Storage

_HEADER = struct.Struct("<9sQBQ")
_OWN_CODES = {9: "uint32", 10: "uint64"}
_DTYPES = {code: name for name, code in DTYPE_CODES.items()} | _OWN_CODES


class FairseqShard(PairShard):
    def __init__(self, name: str, data: Storage, index: Storage, header: Header) -> None:
        super().__init__(name, data, index, header)
        if index.size != self._starts.end:
            raise wrong_size(index, self._starts.end)


def _header(index: Storage) -> Header | None:
    if len(head := index.head(_HEADER.size)) < _HEADER.size:
        return None
    magic, version, code, count = _HEADER.unpack(head)
    if magic != MAGIC or version != 1 or code not in _DTYPES:
        return None
    return Header(version, b"", np.dtype(_DTYPES[code]), count, count, _HEADER.size)


class FairseqFormat(Format):
    name, title = "fairseq", "fairseq"
    data_suffix, index_suffix = ".bin", ".idx"
    caution = (
        "IDs in fairseq files are places in fairseq's own dictionary, not a tokenizer's IDs: 0 to 3 are its markers, "
        "and 4 is the first line of dict.txt. They suit only a model that uses that dictionary."
    )

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        if index is None or not (header := _header(index)):
            return False
        count, width = header.sequences, header.dtype.itemsize
        spare = index.size - header.size - 12 * count
        if header.dtype.name in _OWN_CODES.values():
            return spare < 16  # the least that a Megatron index has more
        if spare or not count:
            return not spare and not data.size
        # A Megatron index may be cut off at just this size, but its bytes then give no sequences that follow on.
        [length] = index.array(header.size, 1, np.dtype("<i4")).tolist()
        starts = index.array(header.size + 4 * count, min(count, 2), np.dtype("<i8")).tolist()
        return bool(starts == [0, length * width][:count])

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        assert index
        if not (header := _header(index)):
            raise damaged(index.location, "header", "it is not that of a fairseq index")
        return FairseqShard(name, data, index, header)

    def describe(self, shard: Shard) -> str:
        return "fairseq .bin and .idx, whose IDs index its own dictionary"


FAIRSEQ = instance_of(FairseqFormat)
