"""Writes one shard's near-duplicates as Parquet. `schemas/duplicates.py` describes the columns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.core.work import Shared, Task
from shardwright.schemas.manifest import FileRecord
from shardwright.steps.deduplicate.confirming import FINDING, FINDINGS
from shardwright.steps.deduplicate.corpus import ComparedCorpus
from shardwright.writers.views.findings import Columns, read_records, write_findings
from shardwright.writers.views.scan import ScanRange


@dataclass(frozen=True)
class WriteDuplicates(Task[FileRecord]):
    ranges: Sequence[ScanRange]  # all of one shard
    corpus: Shared[ComparedCorpus] = field(compare=False)
    staging: Path

    def run(self) -> FileRecord:
        groups = map(self._columns, read_records((each.file(FINDINGS) for each in self.ranges), FINDING))
        return write_findings(self.staging, self.ranges[0].ref.name, self._columns(np.empty(0, FINDING)), groups)

    def _columns(self, found: Array) -> Columns:
        corpus, ref = self.corpus.get(), self.ranges[0].ref
        places = corpus.members_of(found["copy"])
        homes = [corpus.members[place] for place in places.tolist()]
        return {
            "id": corpus.ids(found["document"]),
            "duplicate_of": corpus.ids(found["copy"]),
            "similarity": found["similarity"],
            "split": [ref.split] * len(found),
            "shard": [ref.name] * len(found),
            "document": found["document"] - self.ranges[0].first,
            "kept_in": [home.against for home in homes],
            "kept_split": [home.ref.split for home in homes],
            "kept_shard": [home.ref.name for home in homes],
            "kept_document": found["copy"] - corpus.firsts[places],
        }

    def describe(self) -> str:
        return f"the findings of {self.ranges[0].ref.name}"
