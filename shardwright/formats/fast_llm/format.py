"""The `fast-llm` format."""

from shardwright.batches.documents import SPAN_KINDS, no_spans
from shardwright.formats.fast_llm import frame
from shardwright.formats.fast_llm.sections import range as ranges
from shardwright.formats.fast_llm.sections import token
from shardwright.formats.fast_llm.shard import FastLLMShard
from shardwright.formats.format import Format, Unsealed, instance_of
from shardwright.formats.shard import Shard
from shardwright.storage.files import Storage


class FastLLMFormat(Format):
    name, title = "fast-llm", "Fast-LLM"
    data_suffix = frame.SUFFIX
    split_by_name = False
    dtypes = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64")
    header = frame.HEADER
    span_kinds = SPAN_KINDS
    holds_sections = True

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        return data.head(len(frame.MAGIC)) == frame.MAGIC

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        return FastLLMShard(name, data)

    def finish(self, shard: Unsealed) -> None:
        tokens = token.Writer(shard.path.parent, shard.dtype, frame.TOKENS_BEGIN)
        spans = {kind: ranges.Writer(shard.path) for kind in SPAN_KINDS}
        for batch in shard.outlines:
            tokens.append(batch.by_document.lengths)
            for kind, writer in spans.items():
                writer.append(batch.spans.get(kind) or no_spans(len(batch)))
        # Fast-LLM can't open a file with an empty section.
        filled = {kind: writer.write for kind, writer in spans.items() if writer.count}
        frame.finish_file(shard.data, {"tokens": tokens.write, **filled, **shard.sections})

    def describe(self, shard: Shard) -> str:
        return "Fast-LLM single file" + (f", with {', '.join(shard.sections)}" if shard.sections else "")


FAST_LLM = instance_of(FastLLMFormat)
