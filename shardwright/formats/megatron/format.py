"""The `megatron` format."""

import numpy as np

from shardwright.batches.ragged import offsets_of
from shardwright.formats.fairseq import FAIRSEQ
from shardwright.formats.format import Format, Unsealed, instance_of
from shardwright.formats.megatron.pair import INT32_MAX, MegatronShard, index_version, read_header
from shardwright.formats.shard import Shard
from shardwright.storage.faults import damaged
from shardwright.storage.files import Storage


class MegatronFormat(Format):
    name, title = "megatron", "Megatron"
    data_suffix, index_suffix = ".bin", ".idx"
    split_by_name = False
    dtypes = ("uint8", "int8", "uint16", "int16", "int32", "int64")
    data_is_only_tokens = True
    holds_sequences = True
    longest_sequence = INT32_MAX

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        return index is not None and index_version(index) == 1

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        assert index
        if FAIRSEQ.recognises(data, index):
            remedy = "Read it with shardwright.open, or give it a Megatron index with `shardwright reindex`."
            raise damaged(index.location, "", "this is fairseq's index, which lists no documents", remedy)
        if (header := read_header(index)).version != 1:
            cause = f"the index version is {header.version}, which is Fast-LLM's; Megatron's is 1"
            raise damaged(index.location, "byte 9", cause, "Read it with shardwright.open, or convert it.")
        return MegatronShard(name, data, index, header)

    def finish(self, shard: Unsealed) -> None:
        write_index(shard)

    def describe(self, shard: Shard) -> str:
        return "Megatron .bin and .idx"


def write_index(shard: Unsealed, first_byte: int = 0) -> int:
    """For tokens that lie end to end from this byte on. Returns their number."""
    from shardwright.formats.megatron.index_writer import IndexWriter

    assert shard.index
    index, width = IndexWriter(shard.path.with_suffix(".idx"), shard.dtype), np.dtype(shard.dtype).itemsize
    for batch in shard.outlines:
        index.add_sequences((offsets_of(batch.lengths)[:-1] + index.tokens) * width + first_byte, batch.lengths)
        index.add_documents(np.diff(batch.bounds))
    index.write(shard.index)
    return index.tokens


MEGATRON = instance_of(MegatronFormat)
