"""The sentences that the terminal and the page share. They hold users' text, which each view escapes in its way."""

import json
from collections.abc import Iterator, Mapping
from os.path import dirname
from typing import Any

from shardwright.cli.inspect.facts import Bin, EndMarker, Facts, Lengths, StepFacts, Trainer
from shardwright.cli.text import amount, counted
from shardwright.steps.validate.findings import lines

_CHECKED = {
    "structure": "Only file sizes and the indexes' structure were checked; --scan checks every token.",
    "index": "The indexes were checked; --scan checks every token.",
    "full": "Every token was read.",
}
_EXPORT_UNCHECKED = "The files' sizes were checked; --scan verifies their checksums."


def percent(share: float) -> str:
    """The share as a percentage, never rounded to 0% or 100%, which would hide the exceptions."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def by_reason(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in sorted(counts.items(), key=lambda entry: -entry[1]))


def bin_label(each: Bin) -> str:
    return f"{each.low:,}" if each.low == each.high else f"{each.low:,}-{each.high:,}"


def percentiles(lengths: Lengths) -> dict[str, str]:
    figures = {"min": lengths.min, **lengths.percentiles, "max": lengths.max}
    return {name: f"{value:,}" for name, value in figures.items()} | {"mean": f"{lengths.mean:,.1f}"}


def distributions(facts: Facts) -> Iterator[tuple[str, Lengths]]:
    if facts.document_lengths:
        yield "Tokens in a document", facts.document_lengths
    if facts.sequence_lengths and facts.sequence_lengths != facts.document_lengths:
        yield "Tokens in a sequence", facts.sequence_lengths


def settings(step: StepFacts) -> str:
    def spelt(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return ", ".join(f"{name}: {spelt(value)}" for name, value in step.settings.items())


def trainers(facts: Facts) -> Iterator[tuple[Trainer, list[str]]]:
    """Each distinct verdict, with the names of the trainers that share it."""
    for name, answer in facts.trainers.items():
        if (names := [other for other, same in facts.trainers.items() if same == answer])[0] == name:
            yield answer, names


def verdict(facts: Facts) -> str:
    return f"{counted(len(facts.errors), 'errors')}, {counted(len(facts.warnings), 'warnings')}"


def scope(facts: Facts) -> str:
    if facts.export:
        return "Every file's checksum was verified." if facts.checked == "full" else _EXPORT_UNCHECKED
    skipped = facts.not_checked if facts.checked == "full" else []
    return _CHECKED[facts.checked] + (f" Not checked: {'; '.join(skipped)}." if skipped else "")


def _above(facts: Facts) -> str:
    return dirname(facts.path).rstrip("/")


def findings(facts: Facts) -> Iterator[tuple[str, str]]:
    """Each finding's label and text. Paths start at the corpus's folder, since a report may be read elsewhere."""
    above = _above(facts)
    for label, found in ("error", facts.errors), ("warning", facts.warnings):
        yield from ((label, line.replace(f"{above}/", "") if above else line) for line in lines(found))


def summary(facts: Facts) -> Iterator[tuple[str, str]]:
    if facts.shards:
        yield "format", f"{facts.format} ({facts.generation}), {facts.dtype}"
    if facts.export:
        yield "format", f"{facts.format}, with the columns {', '.join(facts.export['columns'])}"
        for split, counts in facts.export["splits"].items():
            yield f"split {split}", ", ".join(counted(count, unit) for unit, count in counts.items())
    else:
        yield "size", _size(vars(facts) | {"shards": len(facts.shards)})
    if facts.bytes_on_disk is not None:
        linked = ", without the data that it links to" if facts.kind in ("view", "mixture") else ""
        yield "on disk", amount(facts.bytes_on_disk, "bytes") + linked
    if facts.frozen_for:
        yield "frozen", f"for {', '.join(facts.frozen_for)}"
    elif frozen := [each.name for each in facts.datasets if each.frozen_for]:
        yield "frozen", ", ".join(frozen)
    if facts.left_over:
        yield "left over", ", ".join(facts.left_over)
    if facts.unreadable_shards:
        yield "not counted", f"{counted(len(facts.unreadable_shards), 'shards')} that can't be read"
    if facts.splits.keys() - {"train"}:
        yield from ((f"split {split}", _size(counts)) for split, counts in facts.splits.items())
    if facts.tokens:
        masked = f", {facts.masked_tokens:,} masked" if facts.masked_tokens else ""
        yield "trained", f"{percent(facts.trained_tokens / facts.tokens)} of the tokens{masked}"
    if facts.attributes:
        yield "attributes", ", ".join(f"{name} ({type})" for name, type in facts.attributes.items())
    if facts.spans:
        yield "spans", by_reason(facts.spans)
    if dropped := sum(facts.dropped.values()):
        yield "dropped", f"{dropped:,} of {counted(facts.rows_read, 'rows')}: {by_reason(facts.dropped)}"
    if facts.repeated:
        yield "repeated", f"{facts.repeated:,} of the documents are copies added here by `repeat`"
    if facts.noted:
        yield "noted", by_reason(facts.noted)
    yield "tokenizer", _tokenizer(facts.tokenizer)
    if facts.end_marker:
        yield "end marker", _end_marker(facts.end_marker)
    if facts.largest_id is not None:
        yield "largest ID", str(facts.largest_id)
    for program, given in facts.export["settings"].items() if facts.export else ():
        yield f"for {program}", given.replace(f"{above}/", "") if (above := _above(facts)) else given


def _size(counts: Mapping[str, Any]) -> str:
    names = ["documents", *["sequences"] * (counts["sequences"] != counts["documents"]), "tokens", "shards"]
    return ", ".join(counted(counts[name], name) for name in names)


def _tokenizer(record: Mapping[str, Any] | None) -> str:
    if not record:
        return "not recorded"
    identity = f" (identity {record['identity'][:12]})" if record["identity"] else ""
    return f"{record['name'] or 'unnamed'}, {record['vocab_size']:,} IDs{identity}"


def _end_marker(marker: EndMarker) -> str:
    token = f"ID {marker.id}" if marker.text is None else f"{marker.text!r} (ID {marker.id})"
    documents = counted(marker.examined, "sampled documents" if marker.sampled else "documents")
    use = f"{token} ends {percent(marker.ending / marker.examined)} of {documents}"
    if marker.verdict == "none":
        return f"none in steady use; the commonest last token, {use.replace(' ends ', ', ends ', 1)}"
    hint = f"; {marker.hint} uses that ID" if marker.hint else ""
    return f"{use}{hint}" if marker.verdict == "recorded" else f"likely: {use}{hint}"
