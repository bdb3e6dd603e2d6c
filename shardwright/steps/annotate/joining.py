"""The join, as rounds of tasks with a sort between each two. Rows and documents are known by their numbers.

1. Both sides are sorted by a 128-bit hash of the id, and each document finds its row.
2. Those pairs are sorted by row, and each part of the table sends its values to their documents.
3. The values are sorted by document, which is the order in which the view is written.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shardwright import tuning
from shardwright.batches.attribute_values import fitted
from shardwright.batches.attributes import Attributes, join_attributes
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array, Ragged, expand, groups
from shardwright.core.job import Job
from shardwright.core.work import Task
from shardwright.formats.attributes import id_column
from shardwright.steps.annotate.packing import cut, hashes, packed, strings_of, unpacked
from shardwright.steps.annotate.table import TablePart
from shardwright.storage.durable import write_whole
from shardwright.writers.views.choice import Choice
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Sorted, discard, make_records, sort, write_sorted

_ROW = np.dtype([("key", "<u8"), ("check", "<u8"), ("row", "<i8"), ("values", "<u8")])  # the last is a hash
_DOCUMENT = np.dtype([("key", "<u8"), ("check", "<u8"), ("document", "<i8")])
_PAIR = np.dtype([("row", "<i8"), ("document", "<i8")])
_PIECE = np.dtype([("place", "<i8"), ("bytes", "V24")])  # the place is document * most pieces + piece
_WIDTH = _PIECE["bytes"].itemsize
_EXAMPLES = 3


@dataclass
class Count:
    """Of some documents or rows, with the lowest few numbers."""

    total: int = 0
    first: list[int] = field(default_factory=list)

    def add(self, numbers: Array | Sequence[int], total: int | None = None) -> None:
        self.total += len(numbers) if total is None else total
        self.first = sorted(self.first + np.sort(numbers)[:_EXAMPLES].tolist())[:_EXAMPLES]


@dataclass
class Mismatches:
    missing: Count = field(default_factory=Count)  # documents without a row
    shared: Count = field(default_factory=Count)  # documents with the row of an earlier one
    unknown: Count = field(default_factory=Count)  # the first rows of ids that no document has
    repeated: Count = field(default_factory=Count)  # rows with the id of an earlier one
    conflicts: Count = field(default_factory=Count)  # the first rows of documents' ids that have other values later
    rivals: dict[int, int] = field(default_factory=dict)  # for the lowest of those, the first such later row

    def add(self, other: "Mismatches") -> None:
        for name, count in vars(other).items():
            if isinstance(count, Count):
                getattr(self, name).add(count.first, count.total)
        self.rivals |= other.rivals


@dataclass(frozen=True)
class HashRows(Task[tuple[Sorted, int]]):
    """Saves the packed values too, and gives the most pieces that a row needs."""

    part: TablePart
    types: Mapping[str, str]

    def run(self) -> tuple[Sorted, int]:
        records, values, first = [], [], self.part.first
        for batch in self.part.batches():
            numbers, first = first + np.arange(len(batch.ids)), first + len(batch.ids)
            values.append(packed(fitted(batch.values, self.types, len(numbers))))
            records.append(make_records(_ROW, *hashes(batch.ids, 2), numbers, *hashes(values[-1], 1)))
        joined = Ragged.join(values)
        write_whole(self.part.path.with_suffix(".packed"), joined.offsets.tobytes() + joined.values.tobytes())
        ids = write_sorted(self.part.path.with_suffix(".ids"), np.concatenate(records))
        return ids, int(joined.lengths.max()) // _WIDTH + 1

    def describe(self) -> str:
        return f"the ids of {self.part}"


@dataclass(frozen=True)
class HashDocuments(Task[Sorted]):
    documents: ScanRange

    def run(self) -> Sorted:
        own, records = self.documents, []
        origins = own.ref.open(check=False).origins
        for start, stop in chunks(own.start, own.stop):
            numbers = np.arange(start, stop)
            keys = hashes(strings_of(id_column(origins.take(numbers))), 2)
            records.append(make_records(_DOCUMENT, *keys, numbers - own.start + own.first))
        return write_sorted(own.file("ids"), np.concatenate(records))

    def describe(self) -> str:
        return f"the ids of {self.documents.ref.name}"


def _blocks(records: Sorted, low: int, high: int) -> Iterator[Array]:
    """Those between two keys, a bounded number at a time, since any number may share one key."""
    for start, stop in chunks(records.position(low), records.position(high), tuning.SORT_RECORDS):
        yield records.read(start, stop)


def _opens(values: Array) -> Array:
    """Where each run of equal values begins."""
    return np.append(True, values[1:] != values[:-1])[: len(values)]


@dataclass(frozen=True)
class JoinRange(Task[tuple[list[Sorted], Mismatches]]):
    """Pairs the documents whose key lies in a range with the first row of their id."""

    rows: Sorted
    documents: Sorted
    low: int
    high: int
    path: Path

    def run(self) -> tuple[list[Sorted], Mismatches]:
        found, pairs = Mismatches(), list[Sorted]()
        rows, rivals = self._first_rows(found)
        used = np.zeros(len(rows), bool)
        for documents in _blocks(self.documents, self.low, self.high):
            places = _find(rows, documents)
            found.missing.add(documents["document"][places < 0])
            numbers, places = documents["document"][places >= 0], places[places >= 0]
            found.shared.add(numbers[used[places] | ~_opens(places)])
            used[places] = True
            records = make_records(_PAIR, rows["row"][places], numbers)
            pairs.append(write_sorted(Path(f"{self.path}-{len(pairs)}"), records))
        found.unknown.add(rows["row"][~used])
        found.conflicts.add(rows["row"][used & (rivals >= 0)])
        found.rivals = {row: int(rivals[rows["row"] == row][0]) for row in found.conflicts.first}
        return pairs, found

    def _first_rows(self, found: Mismatches) -> tuple[Array, Array]:
        """Each id's first row, and the number of its first row with other values, or -1."""
        firsts, rivals = np.empty(0, _ROW), np.empty(0, np.int64)
        for block in _blocks(self.rows, self.low, self.high):
            carried = len(firsts[-1:])  # the last id may go on in this block
            rows = np.concatenate([firsts[-1:], block])
            opens = _opens(rows["key"]) | _opens(rows["check"])
            found.repeated.add(rows["row"][~opens])
            owners = len(firsts) - carried + np.cumsum(opens) - 1
            firsts = np.concatenate([firsts, rows[opens][carried:]])
            rivals = np.append(rivals, np.full(len(firsts) - len(rivals), -1))
            others = np.flatnonzero((rows["values"] != firsts["values"][owners]) & (rivals[owners] < 0))
            others = others[_opens(owners[others])]
            rivals[owners[others]] = rows["row"][others]
        return firsts, rivals

    def describe(self) -> str:
        return f"matching ids in {self.path.name}"


def _find(rows: Array, documents: Array) -> Array:
    """Each document's place among the rows, or -1."""
    places, waiting = np.full(len(documents), -1), np.arange(len(documents))
    at = np.searchsorted(rows["key"], documents["key"])
    while len(waiting):  # more than twice only where two ids share a key
        waiting, at = waiting[at < len(rows)], at[at < len(rows)]
        same_key = rows["key"][at] == documents["key"][waiting]
        same = same_key & (rows["check"][at] == documents["check"][waiting])
        places[waiting[same]] = at[same]
        waiting, at = waiting[same_key & ~same], at[same_key & ~same] + 1
    return places


@dataclass(frozen=True)
class SendValues(Task[list[Sorted]]):
    part: TablePart
    pairs: Sorted
    most_pieces: int

    def run(self) -> list[Sorted]:
        part, sent = self.part, list[Sorted]()
        data, edge = np.fromfile(part.path.with_suffix(".packed"), np.uint8), 8 * (part.rows + 1)
        pieces = cut(Ragged(data[edge:], data[:edge].view(np.int64)), _WIDTH)
        for pairs in _blocks(self.pairs, part.first, part.first + part.rows):
            rows = pairs["row"] - part.first
            for start, stop in groups(pieces.lengths[rows], tuning.SORT_RECORDS):
                own = pieces.take(rows[start:stop])
                places = expand(pairs["document"][start:stop] * self.most_pieces, own.lengths)
                path = part.path.with_suffix(f".values{len(sent)}")
                sent.append(write_sorted(path, make_records(_PIECE, places, own.values)))
        return sent

    def describe(self) -> str:
        return f"the values of {self.part}"


@dataclass(frozen=True)
class Annotated(Choice):
    """Keeps every document."""

    values: Sorted
    most_pieces: int
    types: Mapping[str, str]

    @property
    def reasons(self) -> list[str]:
        return []

    def fates(self, documents: ScanRange) -> Array:
        return np.zeros(len(documents), np.uint8)

    def attributes(self, documents: ScanRange) -> "Attributes | None":
        tables = []
        for start, stop in chunks(documents.first, documents.first + len(documents)):
            records = self.values.between(start * self.most_pieces, stop * self.most_pieces)
            counts = np.bincount(records["place"] // self.most_pieces - start, minlength=stop - start)
            tables.append(unpacked(Ragged.from_lengths(records["bytes"], counts), self.types))
        return join_attributes(tables, list(map(len, tables)))


class Matched(NamedTuple):
    pairs: list[Sorted]
    most_pieces: int
    mismatches: Mismatches


def match(job: Job, parts: Sequence[TablePart], ranges: Sequence[ScanRange], types: Mapping[str, str]) -> Matched:
    hashed = job.run_all("hashing the table's ids", [HashRows(part, types) for part in parts], "parts")
    rows = _sorted(job, "rows", [ids for ids, _ in hashed], _ROW)
    scanned = job.run_all("hashing the documents' ids", list(map(HashDocuments, ranges)), "parts")
    documents = _sorted(job, "documents", scanned, _DOCUMENT)
    count = max(len(rows), len(documents)) // tuning.SORT_RECORDS + 1
    edges = pairwise(2**64 * number // count for number in range(count + 1))
    tasks = [JoinRange(rows, documents, *keys, job.scratch / f"pairs{number}") for number, keys in enumerate(edges)]
    pairs, mismatches = [], Mismatches()
    for own, found in job.run_all("matching ids", tasks, "parts"):
        pairs += own
        mismatches.add(found)
    discard(job, [rows, documents])
    return Matched(pairs, max((most for _, most in hashed), default=1), mismatches)


def deliver(job: Job, parts: Sequence[TablePart], matched: Matched, types: Mapping[str, str]) -> Annotated:
    pairs = _sorted(job, "pairs", matched.pairs, _PAIR)
    sent = job.run_all("gathering values", [SendValues(part, pairs, matched.most_pieces) for part in parts], "parts")
    discard(job, [pairs])
    return Annotated(_sorted(job, "values", [each for own in sent for each in own], _PIECE), matched.most_pieces, types)


def _sorted(job: Job, name: str, inputs: Sequence[Sorted], dtype: np.dtype[np.void]) -> Sorted:
    return sort(job, name, inputs or [Sorted(job.scratch / name, 0, 1, dtype)], f"sorting {name}")
