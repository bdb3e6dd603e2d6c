"""What `diff` prints."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from shardwright.cli.diff.comparing import Comparison
from shardwright.cli.text import counted, escaped, show, wrapped

_COUNTS = ("same", "added", "removed", "changed")
_REASONS_SHOWN = 10  # of the settings, and of the inputs


def show_comparisons(comparisons: Sequence[Comparison], as_json: bool) -> None:
    if as_json:
        totals = {key: sum(getattr(each, key) for each in comparisons) for key in _COUNTS}
        parts = [{"name": each.name, "equal": each.equal} | asdict(each) for each in comparisons]
        show(json.dumps({"equal": all(each.equal for each in comparisons), **totals, "parts": parts}, indent=2))
        return
    for comparison in comparisons:
        show(escaped(f"{comparison.name}: {_verdict(comparison)}"))
        for line in _details(comparison):
            show(wrapped(f"  {escaped(line)}", 4))


def _verdict(comparison: Comparison) -> str:
    if comparison.equal:
        documents = f" {counted(comparison.same, 'documents')}" if comparison.same else ""
        return f"the same{documents}{', by fingerprint' * comparison.by_fingerprint}"
    counts = ", ".join(f"{getattr(comparison, key):,} {key}" for key in _COUNTS if getattr(comparison, key))
    return f"differs (documents: {counts})" if counts else "differs"


def _details(comparison: Comparison) -> Iterator[str]:
    yield from comparison.differences
    for label, reasons in ("setting", comparison.settings), ("input", comparison.inputs):
        yield from (f"{label}: {reason}" for reason in reasons[:_REASONS_SHOWN])
        if len(reasons) > _REASONS_SHOWN:
            yield f"{label}: and {len(reasons) - _REASONS_SHOWN:,} more, which --json lists"
    yield from (f"{each.kind}: {each.id} ({each.split}): {each.detail}" for each in comparison.examples)
    yield from (f"note: {note}" for note in comparison.notes)
