"""What `run` and `plan` print when they end."""

import json
from collections.abc import Iterator, Mapping, Sequence

from shardwright.cli.text import counted, escaped, short_path, show
from shardwright.schemas.manifest import Manifest, ShardRecord
from shardwright.steps.reporter import StepResult

_JSON_KEYS = ("name", "type", "status", "reason", "rows_read")


def show_results(results: Sequence[StepResult], as_json: bool) -> None:
    if as_json:
        show(json.dumps({"steps": [{key: getattr(result, key) for key in _JSON_KEYS} for result in results]}))
        return
    for result in results:
        show("\n".join(_summary(result)))


def _summary(result: StepResult) -> Iterator[str]:
    yield f"{escaped(result.name)}: {result.status.replace('-', ' ')} in {short_path(result.path)}"
    if result.status == "would-build":
        yield f"  {escaped(result.reason)}"
    elif result.manifest:
        yield from (f"  {line}" for line in _contents(result.manifest))


def _contents(manifest: Manifest) -> Iterator[str]:
    yield f"{_size(manifest.documents, manifest.tokens, len(manifest.shards))} ({manifest.format}, {manifest.dtype})"
    splits: dict[str, list[ShardRecord]] = {}
    for shard in manifest.shards:
        splits.setdefault(shard.split, []).append(shard)
    if splits.keys() - {"train"}:
        for split, shards in splits.items():
            documents, tokens = sum(shard.documents for shard in shards), sum(shard.tokens for shard in shards)
            yield f"{escaped(split)}: {_size(documents, tokens, len(shards))}"
    if dropped := sum(manifest.dropped.values()):
        yield f"dropped {dropped:,} of {counted(manifest.rows_read, 'rows')}: {_by_reason(manifest.dropped)}"
    if manifest.noted:
        yield f"kept, but noted: {_by_reason(manifest.noted)}"


def _size(documents: int, tokens: int, shards: int) -> str:
    return f"{counted(documents, 'documents')}, {counted(tokens, 'tokens')}, {counted(shards, 'shards')}"


def _by_reason(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return ", ".join(f"{count:,} {escaped(reason)}" for reason, count in ranked)
