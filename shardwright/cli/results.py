"""What `run` and `plan` print when they end."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from shardwright.cli.phases import exposure_rows, exposures
from shardwright.cli.text import amount, counted, duration, escaped, short_path, show
from shardwright.core.reporter import Estimate, StepResult
from shardwright.reading.mixtures.history import EVERY_TOKEN
from shardwright.reading.mixtures.mixture import Blend
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import ExportRecord, Manifest, ShardRecord

_JSON_KEYS = ("name", "type", "status", "reason", "rows_read")


def show_results(results: Sequence[StepResult], as_json: bool) -> None:
    if as_json:
        show(json.dumps({"steps": [_as_json(result) for result in results]}))
        return
    for result in results:
        show("\n".join(_summary(result)))


def _as_json(result: StepResult) -> dict[str, object]:
    estimate = {"estimate": asdict(result.estimate)} if result.estimate else {}
    return {key: getattr(result, key) for key in _JSON_KEYS} | estimate


def _estimate(estimate: Estimate) -> Iterator[str]:
    if not estimate.files:
        yield "nothing to tokenize: the tokens are reused"
        return
    yield f"to tokenize: {counted(estimate.files, 'files')}, {amount(estimate.input_bytes, 'bytes')}"
    if estimate.tokens is None or estimate.output_bytes is None or estimate.seconds is None:
        yield f"no estimate: {escaped(str(estimate.problem))}"
        return
    tokens = counted(int(float(f"{estimate.tokens:.2g}")), "tokens")
    time = f"{duration(max(1, estimate.seconds))} with {counted(estimate.workers, 'workers')}"
    yield f"estimate, from a sample: about {tokens}, {amount(estimate.output_bytes, 'bytes')} on disk, {time}"


def _summary(result: StepResult) -> Iterator[str]:
    yield f"{escaped(result.name)}: {result.status.replace('-', ' ')} in {short_path(result.path)}"
    if result.status == "up-to-date":  # one line, so that the step which changed stands out
        return
    if result.status == "would-build":
        yield f"  {escaped(result.reason)}"
        yield from (f"  {line}" for line in (_estimate(result.estimate) if result.estimate else ()))
    elif result.manifest and result.manifest.mixture:
        yield from (f"  {line}" for line in _masking(result.manifest))
        yield from (f"  {line}" for line in _mixture(result.manifest.mixture, result.manifest.located))
    elif result.manifest and result.manifest.export:
        yield from (f"  {line}" for line in _export(result.manifest, result.manifest.export, result.path))
    elif result.manifest:
        yield from (f"  {line}" for line in _contents(result.manifest))


def _contents(manifest: Manifest) -> Iterator[str]:
    yield f"{_size(manifest.shards)} ({manifest.format}, {manifest.dtype})"
    yield from _masking(manifest)
    splits: dict[str, list[ShardRecord]] = {}
    for shard in manifest.shards:
        splits.setdefault(shard.split, []).append(shard)
    if splits.keys() - {"train"}:
        for split, shards in splits.items():
            yield f"{escaped(split)}: {_size(shards)}"
    yield from _losses(manifest)


def _export(manifest: Manifest, export: ExportRecord, folder: Path) -> Iterator[str]:
    from shardwright.steps.export.advice import trainer_settings

    yield f"{manifest.format}, with the columns {', '.join(export.columns)}"
    for split, counts in export.splits.items():
        yield f"{escaped(split)}: {', '.join(counted(count, unit) for unit, count in counts.model_dump().items())}"
    yield from _masking(manifest)
    yield from _losses(manifest)
    for program, settings in trainer_settings(export, short_path(folder)):
        yield f"for {program}: {escaped(settings)}"


def _losses(manifest: Manifest) -> Iterator[str]:
    if dropped := sum(manifest.dropped.values()):
        yield f"dropped {dropped:,} of {counted(manifest.rows_read, 'rows')}: {_by_reason(manifest.dropped)}"
    if manifest.repeated:
        yield f"repeats: {manifest.repeated:,} of its documents are copies that `repeat` added"
    if manifest.noted:
        yield f"kept, but noted: {_by_reason(manifest.noted)}"


def _masking(manifest: Manifest) -> Iterator[str]:
    if manifest.masked_tokens:
        trained = f"{counted(manifest.trained_tokens, 'tokens')} ({manifest.trained_tokens / manifest.tokens:.1%})"
        yield f"{trained} trained, {manifest.masked_tokens:,} masked"


def _mixture(blend: Blend, configs: Sequence[str]) -> Iterator[str]:
    length = blend.sequence_length
    yield "preference pairs, unpadded" if blend.preference else f"{length:,} tokens a sample, packing: {blend.packing}"
    for split, samples in blend.samples.items():
        portions = [source.portions[split] for source in blend.sources if split in source.portions]
        facts, room = [counted(samples, "samples")], length * sum(portion.samples for portion in portions)
        if room and not blend.preference:
            facts.append(f"{sum(portion.tokens for portion in portions) / room:.2%} full")
        if remainder := sum(portion.remainder for portion in portions):
            facts.append(f"{counted(remainder, 'tokens')} left over")
        yield f"{escaped(split)}: {', '.join(facts)}"
    yield from _sources(blend)
    yield from _phases(blend)
    if configs:
        yield f"configs: {', '.join(map(escaped, configs))}"
    for trainer, refusal in blend.refusals.items():
        if blend.is_for(trainer):
            yield f"no config for {escaped(trainer)}: {escaped(refusal)}"


def _sources(blend: Blend) -> Iterator[str]:
    rows, epochs = [("source", "tokens", "share", "epochs")], blend.epochs()
    for source in blend.sources_of(TRAIN):
        tokens = source.portions[TRAIN].tokens + source.portions[TRAIN].remainder
        rows.append((escaped(source.name), f"{tokens:,}", f"{source.share:.2%}", f"{epochs[source.name]:,.2f}"))
    yield from _table(rows)


def _phases(blend: Blend) -> Iterator[str]:
    for phase in blend.phases:
        order = "all its inputs' tokens" if phase.replay == EVERY_TOKEN else f"in {phase.replay}'s order"
        yield f"after {escaped(phase.name)}: {phase.samples:,} of {counted(phase.budget, 'samples')}, {order}"
    yield from _table(exposure_rows(exposures(blend)))
    for source in blend.sources_of(TRAIN):
        if history := source.history:
            name = escaped(source.name)
            if history.set_aside:
                yield f"{name}: {counted(history.set_aside, 'tokens')} of partly seen documents count as seen"
            portion = source.portions[TRAIN]
            if copies := portion.tokens + portion.remainder - history.tokens:
                yield f"{name}: its repeats and overlaps, {counted(copies, 'tokens')}, come after all that is unseen"


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for name, *figures in rows if len(rows) > 1 else ():
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])


def _size(shards: Sequence[ShardRecord]) -> str:
    counts = {unit: sum(getattr(shard, unit) for shard in shards) for unit in ("documents", "sequences", "tokens")}
    if counts["sequences"] == counts["documents"]:
        del counts["sequences"]
    return ", ".join(counted(count, unit) for unit, count in (counts | {"shards": len(shards)}).items())


def _by_reason(counts: Mapping[str, int]) -> str:
    ranked = sorted(counts.items(), key=lambda entry: (-entry[1], entry[0]))
    return ", ".join(f"{count:,} {escaped(reason)}" for reason, count in ranked)
