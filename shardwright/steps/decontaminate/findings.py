"""Writes one shard's matches as Parquet. `schemas/contamination.py` describes the columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwright.batches.ragged import Array, groups
from shardwright.core.work import Task
from shardwright.schemas.manifest import FileRecord
from shardwright.steps.decontaminate.index import Items
from shardwright.steps.decontaminate.matching import MATCH, matches_file
from shardwright.writers.views.findings import Columns, read_records, write_findings
from shardwright.writers.views.scan import ScanRange

_GROUP_BYTES = 1 << 23  # of items in a row group. It decides the file's bytes, so it is not in `tuning`


def read_matches(ranges: Sequence[ScanRange]) -> Iterator[Array]:
    return read_records(map(matches_file, ranges), MATCH)


@dataclass(frozen=True)
class WrittenFindings:
    file: FileRecord
    documents: int
    by_benchmark: list[int]  # documents


@dataclass(frozen=True)
class WriteFindings(Task[WrittenFindings]):
    """Also saves, as the column `found` of its first range, the items that the shard holds."""

    ranges: Sequence[ScanRange]  # all of one shard
    benchmarks: Sequence[str]
    index: Path
    staging: Path

    def run(self) -> WrittenFindings:
        ref, items = self.ranges[0].ref, Items(self.index)
        origins = ref.open(check=False).origins
        found, counter = np.zeros(len(items.ids), bool), _DocumentCounter(len(self.benchmarks))

        def row_groups() -> Iterator[Columns]:
            for matches in read_matches(self.ranges):
                found[matches["item"]] = True
                counter.add(matches["document"], items.benchmarks[matches["item"]])
                sizes = items.texts.offsets[matches["item"] + 1] - items.texts.offsets[matches["item"]]
                for first, stop in groups(sizes, _GROUP_BYTES):
                    ids = origins.take(matches["document"][first:stop]).all_ids()
                    yield self._columns(matches[first:stop], ids, items)

        file = write_findings(self.staging, ref.name, self._columns(np.empty(0, MATCH), [], items), row_groups())
        self.ranges[0].save("found", np.flatnonzero(found))
        return WrittenFindings(file, counter.documents, counter.by_benchmark.tolist())

    def _columns(self, matches: Array, ids: list[str], items: Items) -> Columns:
        ref, chosen = self.ranges[0].ref, matches["item"]
        return {
            "id": ids,
            "benchmark": [self.benchmarks[number] for number in items.benchmarks[chosen].tolist()],
            "item": [items.ids.string(item) for item in chosen.tolist()],
            "overlap": matches["overlap"],
            "split": [ref.split] * len(matches),
            "shard": [ref.name] * len(matches),
            "document": matches["document"],
            "item_text": items.texts.take(chosen),
        }

    def describe(self) -> str:
        return f"the findings of {self.ranges[0].ref.name}"


class _DocumentCounter:
    """Of matches that come in order, of which a document may have many."""

    def __init__(self, benchmarks: int) -> None:
        self.documents, self.by_benchmark, self._last = 0, np.zeros(benchmarks, np.int64), (-1, -1)

    def add(self, documents: Array, benchmarks: Array) -> None:
        is_first = np.diff(documents, prepend=self._last[0]) != 0
        self.documents += int(is_first.sum())
        np.add.at(self.by_benchmark, benchmarks[is_first | (np.diff(benchmarks, prepend=self._last[1]) != 0)], 1)
        self._last = documents[-1], benchmarks[-1]
