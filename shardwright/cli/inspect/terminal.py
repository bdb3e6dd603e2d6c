"""The facts as lines of text."""

from collections.abc import Iterable, Iterator, Sequence

from shardwright.batches.attributes import LIST
from shardwright.cli.inspect import overlaps, plots, wording
from shardwright.cli.inspect.facts import Bin, Breakdown, Facts, Lengths, Mix, StepFacts
from shardwright.cli.phases import exposure_rows
from shardwright.cli.text import amount, counted, escaped, wrapped
from shardwright.schemas.contamination import Contamination
from shardwright.schemas.duplicates import Duplicates

_BAR = 36  # columns
_MOST_VALUES = 40
_TRAINER = {"yes": "yes", "differently": "yes, but", "no": "no"}


def lines(facts: Facts, block: str) -> Iterator[str]:
    """The report's lines. `block` is the character that histogram bars are drawn with."""
    yield escaped(f"{facts.path}: {facts.kind}")
    for title, body in _sections(facts, block):
        if indented := [_fitted(f"  {escaped(line)}".rstrip()) for line in body]:
            yield from ["", title, *indented] if title else indented


def _fitted(line: str) -> str:
    """The row wrapped to the terminal, with continuation lines indented to its last column."""
    last_column = line.rfind("  ") + 2
    return wrapped(line, max(last_column, 4))


def _sections(facts: Facts, block: str) -> Iterator[tuple[str, Iterable[str]]]:
    counted_in = [("counting", ", ".join(facts.counted))] if facts.datasets else []
    yield "", _table([*counted_in, *wording.summary(facts)], "ll")
    yield "Datasets", _datasets(facts.datasets)
    if facts.mixture:
        yield "Mixture", _mixture(facts.mixture)
    for title, lengths in wording.distributions(facts):
        yield title, _histogram(lengths, block)
    for name, breakdown in facts.by.items():
        where = f", in {', '.join(breakdown.datasets)}" if facts.datasets else ""
        yield escaped(f"By {name}{where}"), _breakdown(breakdown, block)
    for each in facts.datasets or [facts]:
        where = escaped(f" found by {each.name}") if facts.datasets else ""
        if each.duplicates:
            yield f"Near-duplicates{where}", _duplicates(each.duplicates, block)
        if each.contamination:
            yield f"Contamination{where}", _contamination(each.contamination)
    yield "Steps", _steps(facts.steps)
    trainers = [
        (", ".join(names), _TRAINER[each.verdict], " ".join(each.reasons)) for each, names in wording.trainers(facts)
    ]
    yield "Trainers that can open it", _table(trainers, "lll")
    found = [f"{label}: {line}" for label, line in wording.findings(facts)]
    yield f"Checks: {wording.verdict(facts)}", [*found, wording.scope(facts)]


def _table(rows: Sequence[Sequence[str]], sides: str) -> Iterator[str]:
    cells = [[escaped(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        columns = zip(row, widths, sides, strict=True)
        yield "  ".join(cell.ljust(width) if side == "l" else cell.rjust(width) for cell, width, side in columns)


def _datasets(datasets: Sequence[Facts]) -> Iterator[str]:
    rows = []
    for each in datasets:
        counts = (f"{count:,}" for count in (each.documents, each.tokens, len(each.errors)))
        size = "" if each.bytes_on_disk is None else amount(each.bytes_on_disk, "bytes")
        rows.append((each.name, each.kind, each.format, *counts, size))
    return _table(rows and [("name", "kind", "format", "documents", "tokens", "errors", "on disk"), *rows], "lllrrrr")


def _histogram(lengths: Lengths, block: str) -> Iterator[str]:
    yield "  ".join(f"{name} {value}" for name, value in wording.percentiles(lengths).items())
    yield from _bars(lengths.histogram, block)


def _bars(bins: Sequence[Bin], block: str, unit: str = "") -> Iterator[str]:
    counts, rows = [each.count for each in bins], []
    for each in bins:
        bar = block * -(-each.count * _BAR // max(counts))
        rows.append((wording.bin_label(each) + unit, bar, f"{each.count:,}", wording.percent(each.count / sum(counts))))
    yield from _table(rows, "rlrr")


def _breakdown(breakdown: Breakdown, block: str) -> Iterator[str]:
    rows = list(plots.rows(breakdown, _MOST_VALUES))
    table, most = [], max((row.group.tokens for row in rows), default=0)
    for row in rows:
        cells = [row.label, f"{row.group.documents:,}", f"{row.group.tokens:,}", wording.percent(row.share)]
        if left := row.left:
            share = wording.percent(left.tokens / max(breakdown.tokens, 1))
            cells += ["", plots.spelt(left.value), f"{left.documents:,}", f"{left.tokens:,}", share]
        else:
            cells += [""] * 5 if breakdown.thresholds else [block * -(-row.group.tokens * _BAR // max(most, 1))]
        table.append(cells)
    more = ["", "min", "leaves documents", "tokens", "share"] if breakdown.thresholds else [""]
    heading = ["value", "documents", "tokens", "share", *more]
    yield from _table([heading, *table], "lrrrl" + "r" * (len(more) - 1))
    if breakdown.type == LIST:
        yield "A document counts under each value in its list."


def _duplicates(found: Duplicates, block: str) -> Iterator[str]:
    yield from overlaps.duplicate_sentences(found)
    if found.duplicates:
        largest = [(f"{each.size:,}", each.id + f" in {each.kept_in}" * bool(each.kept_in)) for each in found.largest]
        parts = {
            "Near-duplicates by similarity:": _bars(overlaps.similarity_bins(found, 5), block, "%"),
            "Clusters by size, with the copy that stays:": _bars(overlaps.cluster_bins(found), block),
            "The largest clusters:": _table(largest[:3], "rl"),
        }
        for title, body in parts.items():
            yield from [title, *(f"  {line}" for line in body)]


def _contamination(found: Contamination) -> Iterator[str]:
    yield overlaps.contamination_sentence(found)
    columns = overlaps.benchmark_columns(found)
    rows = [
        (
            each.name,
            f"{each.items:,}",
            f"{each.found:,}",
            wording.percent(overlaps.found_share(each)),
            *map("{:,}".format, counts),
        )
        for each, *counts in zip(found.benchmarks, *columns.values(), strict=True)
    ]
    yield from _table([("benchmark", "items", "found", "share", *columns), *rows], "lrrr" + "r" * len(columns))


def _mixture(mix: Mix) -> Iterator[str]:
    yield f"{mix.sequence_length:,} tokens a sample, packing: {mix.packing}, order: {mix.order}, seed: {mix.seed}"
    for name, split in mix.splits.items():
        full = "" if split.efficiency is None else f", {wording.percent(split.efficiency)} full"
        yield f"{name}: {counted(split.samples, 'samples')}{full}, {counted(split.remainder, 'tokens')} left over"
    rows = [(each.name, f"{each.tokens:,}", wording.percent(each.share), f"{each.epochs:,.2f}") for each in mix.sources]
    yield from _table(rows and [("source", "tokens", "share", "epochs"), *rows], "lrrr")
    if mix.phases:
        yield from ["", *_phases(mix)]


def _phases(mix: Mix) -> Iterator[str]:
    rows = [
        (each.name, *(f"{count:,}" for count in (each.first_token, each.tokens, each.samples)), each.replay or "")
        for each in mix.phases
    ]
    yield from _table([("phase", "from token", "tokens", "samples", "replay"), *rows], "lrrrl")
    yield ""
    yield from _table(exposure_rows(mix.exposures), "lrrrrr")


def _steps(steps: Sequence[StepFacts]) -> Iterator[str]:
    names, rows = {step.id: step.name for step in steps}, []
    for before, step in zip([None, *steps], steps, strict=False):
        follows = not step.inputs or (before and step.inputs == [before.id])
        remarks = [
            "" if follows else f"from {', '.join(names[given] for given in step.inputs)}",
            f"dropped {wording.by_reason(step.dropped)}" if step.dropped else "",
            f"added {counted(step.repeated, 'repeats')}" if step.repeated else "",
            step.note,
            wording.settings(step),
        ]
        taken = "" if step.rows_in is None else f"{step.rows_in:,}"
        given = "" if step.rows_out is None else counted(step.rows_out, step.unit)
        rows.append((step.name, step.type, taken, given, "; ".join(filter(None, remarks))))
    return _table(rows and [("name", "type", "in", "out", ""), *rows], "llrll")
