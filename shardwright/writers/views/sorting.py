"""A sort of fixed-width records across shards, in bounded memory.

Records are NumPy structures, ordered by each field in turn, and the first field is their key: a hash, to bring equal
things together, or a document's number, to send results back to its range. Each task of a scan saves its own with
`write_sorted`. `sort` merges those, a bounded number at a time, so the passes grow with the logarithm of their number.

A pass is cut into tasks by position and not by key, so no key is frequent enough to fill one.
"""

import heapq
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from shardwright import tuning
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.journal import Journal
from shardwright.core.work import Task
from shardwright.storage.durable import sync_folders, write_whole

R = TypeVar("R")


class SortingJob(Protocol):
    """What a sort needs of a `Job`. A command that builds nothing has none."""

    scratch: Path
    journal: Journal

    def run_all(self, activity: str, tasks: Sequence[Task[R]], unit: str) -> list[R]: ...


@dataclass(frozen=True)
class Sorted:
    """Records in order, in numbered files. It is small however many they are, so tasks can carry it."""

    path: Path
    count: int
    per_file: int
    dtype: np.dtype[Any] = field(compare=False)

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> tuple[Any, ...]:
        number, place = divmod(position, self.per_file)
        with self.file(number).open("rb", buffering=0) as file:
            file.seek(place * self.dtype.itemsize)
            return tuple(np.frombuffer(file.read(self.dtype.itemsize), self.dtype).item())

    def file(self, number: int) -> Path:
        return Path(f"{self.path}.{number}")

    def read(self, start: int, stop: int) -> Array:
        records, done = np.empty(stop - start, self.dtype), 0
        while done < len(records):
            number, place = divmod(start + done, self.per_file)
            wanted = records[done : done + self.per_file - place]
            with self.file(number).open("rb") as file:
                file.seek(place * self.dtype.itemsize)
                if file.readinto(wanted.view(np.uint8).data) != wanted.nbytes:
                    raise OSError(
                        f"{self.file(number)} is cut short. Delete the output's .state folder, and run again."
                    )
            done += len(wanted)
        return records

    def position(self, *fields: int) -> int:
        """Of the first record that is not below one that begins with these fields."""
        return bisect_left(self, fields)

    def between(self, low: int, high: int) -> Array:
        """The records whose key is at least `low` and below `high`."""
        return self.read(self.position(low), self.position(high))

    def slices(self, size: int | None = None) -> list["Slice"]:
        return [Slice(self, start, stop) for start, stop in chunks(0, self.count, size or tuning.SORT_RECORDS)]


@dataclass(frozen=True)
class Slice:
    """Consecutive records, for one task. Those of one key may lie in several slices."""

    whole: Sorted
    start: int
    stop: int

    def read(self) -> Array:
        return self.whole.read(self.start, self.stop)

    def read_whole_keys(self) -> Array:
        """Instead, all the records of each key whose last record it has. Only for keys that can't be frequent."""
        whole = self.whole
        start, stop = (whole.position(whole[at][0]) if at < len(whole) else at for at in (self.start, self.stop))
        return whole.read(start, stop)

    def earlier(self, most: int, fields: int = 1) -> Array:
        """The very first records that begin with the same fields as its own first, if they lie before it."""
        first = self.whole.position(*self.whole[self.start][:fields])
        return self.whole.read(first, min(first + most, self.start))

    def __str__(self) -> str:
        return f"records {self.start:,} to {self.stop:,} of {len(self.whole):,}"


def make_records(dtype: np.dtype[Any], *columns: Array | int) -> Array:
    """One column, or one value, for each field. The first must be a column."""
    records = np.empty(np.size(columns[0]), dtype)
    for name, column in zip(dtype.names or (), columns, strict=True):
        records[name] = column
    return records


def in_order(records: Array) -> Array:
    key, *others = records.dtype.names or ()
    records = records.take(np.argsort(records[key]))
    # Sorting by several fields is many times slower, and only ties need it.
    same = records[key][1:] == records[key][:-1]
    if same.any():
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        ties = records.take(tied)
        records[tied] = ties.take(np.lexsort([ties[name] for name in (*reversed(others), key)]))
    return records


def write_sorted(path: Path, records: Array) -> Sorted:
    """Sorts one task's records, and saves them in a file whose name begins with `path`."""
    saved = Sorted(path, len(records), max(len(records), 1), records.dtype)
    if saved:
        write_whole(saved.file(0), in_order(records).tobytes())
    return saved


def _cut(inputs: Sequence[Sorted], count: int) -> list[int]:
    """How many of the lowest `count` records each input holds."""
    if count == sum(map(len, inputs)):
        return [len(each) for each in inputs]
    taken = [0] * len(inputs)

    def ahead(number: int, step: int) -> tuple[tuple[Any, ...], int, int]:
        end = min(taken[number] + step, len(inputs[number]))
        return inputs[number][end - 1], number, end

    while count:
        # Of the records that lie a step ahead, the lowest has less than a step of each input below it.
        step = max(1, count // (2 * len(inputs)))
        heap = sorted(ahead(number, step) for number, each in enumerate(inputs) if taken[number] < len(each))
        while count > (step - 1) * len(inputs):
            _, number, end = heapq.heappop(heap)
            count, taken[number] = count - (end - taken[number]), end
            if end < len(inputs[number]):
                heapq.heappush(heap, ahead(number, step))
    return taken


@dataclass(frozen=True)
class Merge(Task[None]):
    """Writes one file of `result`."""

    inputs: Sequence[Sorted]
    result: Sorted
    number: int

    def run(self) -> None:
        start = self.number * self.result.per_file
        starts, stops = _cut(self.inputs, start), _cut(self.inputs, min(start + self.result.per_file, len(self.result)))
        pieces = zip(self.inputs, starts, stops, strict=True)
        records = in_order(np.concatenate([each.read(low, high) for each, low, high in pieces]))
        write_whole(self.result.file(self.number), records.tobytes())

    def describe(self) -> str:
        return f"sorting {self.result.file(self.number).name}"


def sort(job: SortingJob, name: str, inputs: Sequence[Sorted], activity: str = "sorting") -> Sorted:
    """All the records of the inputs, which it uses up. There must be an input, and `name` must be new to the job."""
    left, passes = [each for each in inputs if each] or [inputs[0]], 0
    while len(left) > 1:
        passes += 1
        count = -(-len(left) // tuning.SORT_FAN_IN)
        groups = [left[number::count] for number in range(count)]
        merged = [
            Sorted(job.scratch / f"{name}-{passes}-{number}", sum(map(len, group)), tuning.SORT_RECORDS, group[0].dtype)
            for number, group in enumerate(groups)
        ]
        tasks = [Merge(group, each, n) for group, each in zip(groups, merged, strict=True) for n in _numbers(each)]
        job.run_all(activity, tasks, "parts")
        discard(job, left)
        left = merged
    return left[0]


def discard(job: SortingJob, used: Sequence[Sorted]) -> None:
    """Frees the disk of records that only finished tasks read. A rerun must then never repeat those tasks."""
    sync_folders(job.scratch, [])
    job.journal.sync()
    for each in used:
        for number in _numbers(each):
            each.file(number).unlink(missing_ok=True)


def _numbers(records: Sorted) -> range:
    return range(-(-len(records) // records.per_file))
