"""The `fast_llm_config` files that go with a folder of Fast-LLM shards."""

from collections import Counter
from collections.abc import Sequence

from shardwright.formats.fast_llm.frame import SUFFIX
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import FileRecord, ShardRecord
from shardwright.steps.job import Job
from shardwright.trainers.fast_llm import Node, blend, config_file, config_name, memmap


def metadata(shards: Sequence[ShardRecord], dtype: str) -> Node:
    """What Fast-LLM's own `prepare` records."""
    documents, tokens = sum(shard.documents for shard in shards), sum(shard.tokens for shard in shards)
    spans = sum((Counter(shard.spans) for shard in shards), Counter[str]())
    return {
        "num_tokens": tokens,
        "tokens": {"data_type": dtype, "num_documents": documents, "num_tokens": tokens},
        **{kind: {"num_documents": documents, "num_ranges": count} for kind, count in spans.items()},
    }


def write_configs(job: Job, shards: Sequence[ShardRecord], dtype: str) -> list[FileRecord]:
    """One for each split, which blends its shards by their tokens."""
    splits = list(dict.fromkeys(shard.split for shard in shards))
    files = []
    for split in splits:
        own = [shard for shard in shards if shard.split == split]
        node = blend([(memmap(shard.name + SUFFIX), shard.tokens) for shard in own if shard.tokens])
        name = config_name(None if splits == [TRAIN] else split)
        files.append(job.write(name, config_file(node, metadata(own, dtype))))
    return files
