"""Pairs the documents of two sides, in bounded memory.

B's documents are numbered after A's. Each round sorts those that are left by a key and then by number, so that the
n-th of A's with a key is paired with the n-th of B's. The keys are the content with the id, which keeps a copy from
taking another's partner; then the content; and then the id, which pairs the documents that changed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.cli.diff.hashing import CONTENT, ID, HashRange, record_type
from shardwright.core.journal import Journal
from shardwright.core.measure import Measured
from shardwright.core.work import Task, Work
from shardwright.writers.views.scan import cut_ranges
from shardwright.writers.views.sorting import Slice, Sorted, discard, make_records, sort, write_sorted

R = TypeVar("R")
EXAMPLES = 3  # of each kind of difference
_HASHED_TOKENS = 1 << 25  # about, in one task
# Each round's key, and the fields of the records that it leaves for the next.
_ROUNDS = [((*CONTENT, *ID), (*CONTENT, "number", *ID)), (CONTENT, (*ID, "number")), (ID, ("number",))]


class TemporaryJob:
    """Runs tasks whose files are of no use to a later run."""

    def __init__(self, work: Work, scratch: Path) -> None:
        self._work, self.scratch, self.journal = work, scratch, Journal(scratch / "journal")

    def run_all(self, activity: str, tasks: Sequence[Task[R]], unit: str) -> list[R]:
        results = []
        for result in self._work.map(tasks):
            results.append(result)
            self._work.progress(activity, len(results), len(tasks), unit)
        return results


@dataclass(frozen=True)
class Paired:
    count: int
    first: list[tuple[int, int]]  # the numbers of the pairs that come first in A
    left: Sorted


@dataclass(frozen=True)
class PairRecords(Task[Paired]):
    records: Slice
    key: tuple[str, ...]
    boundary: int  # the number of B's first document
    left_fields: tuple[str, ...]
    result: Path

    def run(self) -> Paired:
        records = self.records.read()
        begin, middle, end = self._runs(records)
        at, in_a = np.arange(self.records.start, self.records.stop), records["number"] < self.boundary
        paired = np.where(in_a, at - begin < end - middle, at - middle < middle - begin)
        if self.key == ID:
            paired &= (records["id_high"] | records["id_low"]) != 0
        own = np.flatnonzero(paired & in_a)
        first = [
            (int(records["number"][n]), self.records.whole[int(middle[n] + at[n] - begin[n])][len(self.key)])
            for n in own[np.argsort(records["number"][own])[:EXAMPLES]]
        ]
        left = make_records(record_type(*self.left_fields), *(records[name][~paired] for name in self.left_fields))
        return Paired(len(own), first, write_sorted(self.result, left))

    def _runs(self, records: Array) -> Array:
        """For each record, where those with its key begin among all records, where B's begin, and where they end."""
        is_first = np.r_[True, np.any([records[name][1:] != records[name][:-1] for name in self.key], axis=0)]
        starts = np.flatnonzero(is_first)
        in_a = np.add.reduceat(records["number"] < self.boundary, starts, dtype=np.int64)
        runs = np.column_stack([starts, starts + in_a, np.r_[starts[1:], len(records)]]) + self.records.start
        for edge in 0, -1:  # these two may reach into other slices
            key = records[edge].item()[: len(self.key)]
            runs[edge] = [self.records.whole.position(*key, number) for number in (0, self.boundary, 2**64)]
        by_record: Array = runs[np.cumsum(is_first) - 1].T
        return by_record

    def describe(self) -> str:
        return f"pairing {self.records}"


@dataclass(frozen=True)
class Matching:
    same: int
    added: int
    removed: int
    changed: int
    # Of examples, by their numbers:
    first_added: list[int]
    first_removed: list[int]
    first_changed: list[tuple[int, int]]
    # Known only if all documents are the same:
    same_order: bool
    same_boundaries: bool


def match(a: Sequence[Measured], b: Sequence[Measured], job: TemporaryJob) -> Matching:
    """Each side must have a document."""
    boundary, splits = sum(shard.documents for shard in a), sorted({shard.ref.split for shard in (*a, *b)})
    common = np.result_type(*{shard.dtype for shard in (*a, *b)})
    tasks = [
        HashRange(each, common.name if common.kind in "iu" else "int64", splits.index(each.ref.split), base)
        for shards, base in ((a, 0), (b, boundary))
        for ranges in cut_ranges(shards, job.scratch, _HASHED_TOKENS, None, base)
        for each in ranges
    ]
    hashed = job.run_all("hashing", tasks, "parts")
    signed = [(-1 if task.base else 1, each) for task, each in zip(tasks, hashed, strict=True)]
    left, counts = [each.records for each in hashed], []
    for number, (key, left_fields) in enumerate(_ROUNDS):
        records = sort(job, f"round{number}", left)
        pairs = [
            PairRecords(each, key, boundary, left_fields, job.scratch / f"left{number}-{each.start}")
            for each in records.slices()
        ]
        results = job.run_all("pairing", pairs, "parts")
        discard(job, [records])
        left = [each.left for each in results] or [records]
        counts.append(sum(each.count for each in results))
    unpaired = sort(job, "unpaired", left)
    removed = unpaired.position(boundary)
    return Matching(
        same=counts[0] + counts[1],
        added=len(unpaired) - removed,
        removed=removed,
        changed=counts[2],
        first_added=[unpaired[at][0] for at in range(removed, len(unpaired))[:EXAMPLES]],
        first_removed=[unpaired[at][0] for at in range(removed)[:EXAMPLES]],
        first_changed=sorted(pair for each in results for pair in each.first)[:EXAMPLES],
        same_order=sum(sign * each.order for sign, each in signed) % 2**64 == 0,
        same_boundaries=sum(sign * each.boundaries for sign, each in signed) % 2**64 == 0,
    )
