"""A batch of source rows, and the account of what became of the rows that were read."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from shardwright.batches.documents import Origins
from shardwright.batches.ragged import Array, Ragged

BAD_ROW = "bad_row"
# Notes, each followed by a custom step's name: the rows for which it returned a list, and the extra rows in those.
SPLIT_BY, ADDED_BY = "rows split by ", "rows added by "
MARKERS_REMOVED = "documents that lost a marker"
# A column of decoded rows: which of "bos" and "eos" are masked, since no range of the text can say so.
MASKED_MARKERS = "masked_markers"


def count_noted(noted: Mapping[str, int], start: str) -> int:
    return sum(count for note, count in noted.items() if note.startswith(start))


@dataclass(frozen=True)
class Rows:
    """One list per role (`text`, `id`, ...), in source order. An `id` is a string, or None where a row has none."""

    columns: dict[str, list[Any]]
    labels: Sequence[str]  # the `file_label` of each file in the unit
    file: Array  # each row's file, as a position in `labels`
    row: Array  # from 1; a unit that can't know where it starts counts from its own start
    attributes: dict[str, list[Any]] = field(default_factory=dict)  # by name; None where a row has no value

    def __len__(self) -> int:
        return len(self.row)

    def take(self, positions: Sequence[int] | Array) -> Self:
        chosen = np.asarray(positions, np.int64)
        listed = chosen.tolist()
        columns = {role: [values[i] for i in listed] for role, values in self.columns.items()}
        attributes = {name: [values[i] for i in listed] for name, values in self.attributes.items()}
        return type(self)(columns, self.labels, self.file[chosen], self.row[chosen], attributes)

    def origins(self) -> Origins:
        ids = Ragged.from_strings([value or "" for value in self.columns["id"]]) if "id" in self.columns else None
        return Origins(self.labels, self.file, self.row, ids)


class RowFailure(Exception):
    """A row that ends the run whatever `max_bad_rows` says. The join, which knows the row's number, reports it."""

    def __init__(self, file: int, row: int, cause: str) -> None:
        super().__init__(file, row, cause)
        self.file, self.row, self.cause = int(file), int(row), cause


@dataclass
class FileTally:
    """What one unit found in one file. Rows read + rows added = documents made + dropped."""

    rows: int = 0  # read, bad and filtered ones included
    given: int = 0  # passed on by the source; `limit` counts these
    advance: int = 0  # what to add to the row numbers of the file's next unit, if that counts from its own start
    dropped: Counter[str] = field(default_factory=Counter)
    noted: Counter[str] = field(default_factory=Counter)  # kept, but worth telling: truncated, say
    bad: list[tuple[int, str]] = field(default_factory=list)  # (row, cause); also counted in `dropped`
    blocks: bytes = b""  # the digests of the blocks of the file that the unit owns
    lacking: frozenset[str] = frozenset()  # the fields that a row may do without, and that none of these has
    matched_ids: bytes = b""  # the places in the sorted `exclude_ids` of those that a row had, as <u4
    matches_unknown: bool = False  # its tokens are reused from a build that did not record those


class Tally:
    """One unit's account, by the position of each file in the unit."""

    def __init__(self) -> None:
        self.files: defaultdict[int, FileTally] = defaultdict(FileTally)
        self.bad_rows = 0
        self.modules: dict[str, str] = {}  # that custom steps have loaded: see `core/custom/modules.py`
        self.kinds: dict[tuple[str, str, str], int] = {}  # a row that shows it, by origin label, attribute and kind
        self.warnings: set[str] = set()  # they reach the user, each once, and never the manifest

    def drop(self, reason: str, files: Array) -> None:
        """Count a dropped row for each entry of `files`."""
        for file, count in Counter(files.tolist()).items():
            self.files[file].dropped[reason] += count

    def note(self, what: str, files: Array) -> None:
        for file, count in Counter(files.tolist()).items():
            self.files[file].noted[what] += count

    def bad(self, file: int, row: int, cause: str) -> None:
        """Drop a row that `max_bad_rows` may allow. `cause` gives the fault and its remedy, but not the place."""
        account = self.files[int(file)]
        account.bad.append((int(row), cause))
        account.dropped[BAD_ROW] += 1
        self.bad_rows += 1
