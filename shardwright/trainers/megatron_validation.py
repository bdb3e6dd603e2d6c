"""Megatron's multiple validation sets. Each is one shard, so an input with several has several."""

from collections import Counter
from collections.abc import Iterator, Sequence

from shardwright.reading.mixtures.megatron_blend import Entry


def flags(entries: Sequence[Entry]) -> list[str]:
    """Megatron refuses multiple sets without `--full-validation`."""
    shards, before, names = Counter(entry.source for entry in entries), Counter[str](), []
    for entry in entries:
        names.append(entry.source if shards[entry.source] == 1 else f"{entry.source}.{before[entry.source]}")
        before[entry.source] += 1
    return ["--validation-set-names", *names, "--multiple-validation-sets", "--full-validation"]


def notes(entries: Sequence[Entry]) -> Iterator[str]:
    for source, shards in Counter(entry.source for entry in entries).items():
        if shards > 1:
            yield (
                f"A validation set of Megatron's is one shard, so {source} has {shards:,} of them, from {source}.0 on. "
                "For one, put a `write-shard` step with a larger documents_per_shard before the mixture."
            )
