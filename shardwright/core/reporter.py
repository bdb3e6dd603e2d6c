"""How a run tells people what it is doing."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:  # `search` reports progress too, and pydantic is slow to load
    from shardwright.schemas.manifest import Manifest


@dataclass(frozen=True)
class Estimate:
    """Of the files that a step would tokenize. The last figures come from a sample, unless there is a `problem`."""

    files: int
    input_bytes: int
    workers: int
    tokens: int | None = None
    output_bytes: int | None = None
    seconds: float | None = None
    problem: str | None = None


@dataclass(frozen=True)
class StepResult:
    """What a run did, or would do, for one step that writes."""

    name: str
    type: str
    status: Literal["built", "up-to-date", "would-build"]
    reason: str
    rows_read: int  # the source rows that this run tokenized
    path: Path
    manifest: "Manifest | None"
    estimate: Estimate | None = None  # only from a plan

    def __repr__(self) -> str:
        status = self.status.replace("-", " ") + f" ({self.reason})" * (self.status != "up-to-date")
        size = f", {self.manifest.documents:,} documents, {self.manifest.tokens:,} tokens" if self.manifest else ""
        return f"<StepResult {self.name!r}: {status}{size}>"

    def _repr_html_(self) -> str:
        return StepResults([self])._repr_html_()


class StepResults(list[StepResult]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        from shardwright.reading.notebook import html_table

        header = "step", "type", "status", "reason", "documents", "tokens", "folder"
        rows = []
        for each in self:
            size = (each.manifest.documents, each.manifest.tokens) if each.manifest else (None, None)
            rows.append((each.name, each.type, each.status.replace("-", " "), each.reason, *size, each.path))
        return html_table("Results", header, rows)


class Reporter:
    """Says nothing. Every text may hold a user's file names or data, so it is never markup."""

    def started(self, name: str, type: str, reason: str) -> None:
        """A step begins its work."""

    def progress(self, activity: str, done: int, total: int | None, unit: str) -> None:
        """How far the current step is with one of its activities. `unit` is "bytes" or a plural noun."""

    def note(self, text: str) -> None:
        """A fact worth a line."""

    def warn(self, text: str) -> None:
        """Something that may be a mistake."""

    def finished(self, result: StepResult) -> None:
        """A step that writes was built, or found up to date."""
