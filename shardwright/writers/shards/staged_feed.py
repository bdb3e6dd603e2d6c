"""Feeds a dataset's documents through stages: custom steps, or `decode` and the steps after it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardwright import tuning
from shardwright.batches.attribute_kinds import Kinds
from shardwright.batches.documents import Documents
from shardwright.batches.rows import ADDED_BY, RowFailure, Tally, count_noted
from shardwright.core.job import Job
from shardwright.core.step import Stage
from shardwright.core.stream import through
from shardwright.core.work import Shared
from shardwright.errors import DataError
from shardwright.schemas.inputs import InputRecord
from shardwright.writers.shards.attributes.last_pass import LastPass
from shardwright.writers.shards.attributes.values import Types, Values
from shardwright.writers.shards.extents import CountedExtent, StoredExtent
from shardwright.writers.shards.feed import Totals
from shardwright.writers.shards.joiner import Increment
from shardwright.writers.shards.parts import MakePart, PartSettings, Saved, count_intact, saved_values
from shardwright.writers.shards.stored_feed import ExtentFeed


class _Counts(NamedTuple):
    saved: dict[str, Saved]  # by split
    kinds: dict[tuple[str, str, str], int]  # see `Tally`
    dropped: Counter[str]
    noted: Counter[str]


@dataclass(frozen=True)
class RunStages(MakePart):
    stages: Shared[Sequence[Stage]]
    documents: CountedExtent
    subject: str
    has_custom_steps: bool

    @property
    def runs_user_code(self) -> bool:
        return self.has_custom_steps

    def _documents(self, tally: Tally) -> Iterator[Documents]:
        for batch in self.documents.batches():
            try:
                result = through(self.stages.get(), batch, tally)
                for file, account in tally.files.items():  # only a source can allow bad rows
                    if account.bad:
                        raise RowFailure(file, *account.bad[0])
            except RowFailure as failure:
                raise DataError(f"{batch.origins.labels[failure.file]}{failure.row}: {failure.cause}") from failure
            if result:
                yield result

    def describe(self) -> str:
        return self.subject


class StagedFeed(ExtentFeed[_Counts]):
    """`parts` may divide `train` among new splits. `key` sets its parts apart from other feeds'."""

    def __init__(
        self,
        name: str,
        extents: Mapping[str, CountedExtent],
        stages: Sequence[Stage],
        job: Job,
        parts: PartSettings,
        key: str,
    ) -> None:
        self._name, self._stages, self._job, self._parts, self._key = name, stages, job, parts, key
        self._custom = any(stage.code for stage in stages)
        super().__init__(extents, tuning.CUSTOM_STEP_TOKENS if self._custom else tuning.DECODED_TOKENS)

    def resume(self, receipts: Sequence[_Counts]) -> int:
        return super().resume(receipts[: count_intact((receipt.saved for receipt in receipts), self._parts.folder)])

    def increments(self) -> Iterator[Increment]:
        if self.finished:
            return
        for stage in self._stages:
            stage.start(self._job.reporter)
        work, stages, total = self._job.work, self._job.work.share(self._stages), len(self._cuts)
        activity, warned = "retokenizing" if self._stages[-1].traits.roles else "running custom steps", set[str]()
        tasks = [
            RunStages(
                self._parts,
                f"{self._key}-{n}",
                stages,
                extent,
                f"part {n + 1} of {total} of {self._name}",
                self._custom,
                split=split,
            )
            for n, (split, extent) in list(enumerate(self._cuts))[len(self._receipts) :]
        ]
        work.progress(activity, len(self._receipts), total, "parts")
        for task, part in zip(tasks, work.map(tasks), strict=True):
            self._job.modules.add(part.tally.modules)
            for warning in sorted(part.tally.warnings - warned):
                self._job.reporter.warn(warning)
            warned |= part.tally.warnings
            tallies = part.tally.files.values()
            dropped, noted = (sum((getattr(t, name) for t in tallies), Counter[str]()) for name in ("dropped", "noted"))
            self._receipts.append(_Counts(task.saved(part), part.tally.kinds, dropped, noted))
            work.progress(activity, len(self._receipts), total, "parts")
            yield Increment(task.extents(part), self._receipts[-1], task.files(part))

    def read_kinds(self, last_pass: LastPass, joined: Mapping[str, StoredExtent]) -> Kinds:
        kinds = Kinds()
        for receipt in self._receipts:
            for (label, name, kind), row in receipt.kinds.items():
                kinds.add(name, kind, f"{label}{row}")
        return kinds

    def values(self, joined: Mapping[str, StoredExtent], types: Types) -> Mapping[str, list[Values]]:
        return saved_values((receipt.saved for receipt in self._receipts), self._parts.folder)

    def conclude(self, totals: Totals) -> InputRecord:
        documents, dropped, noted = Counter[str](), Counter[str](), Counter[str]()
        for receipt in self._receipts:
            documents.update({split: saved.documents for split, saved in receipt.saved.items()})
            dropped += receipt.dropped
            noted += receipt.noted
        totals.rows += sum(len(extent) for _, extent in self._cuts) + count_noted(noted, ADDED_BY)
        totals.dropped += dropped
        totals.noted += noted
        for stage in {type(stage): stage for stage in self._stages}.values():  # those of one class say the same
            stage.conclude(dropped, noted, self._job.reporter)
        return InputRecord(name=self._name, documents=dict(sorted(documents.items())))
