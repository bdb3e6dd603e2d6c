"""Writes the view of a choice of whole documents, and counts the others by reason."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.batches.attributes import Attributes, arrow_integers
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.job import Job
from shardwright.core.splits import check_filled
from shardwright.core.work import Task
from shardwright.errors import DataError
from shardwright.formats.shard import Shard
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import Manifest, ShardRecord
from shardwright.writers.views.manifest import describe_view, view_folder
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.writer import ViewFolder, ViewWriter

KEPT = 0  # the fate of a document that stays


class Choice(ABC):
    """What becomes of each document. A subclass is a small dataclass, since every task carries it."""

    @property
    @abstractmethod
    def reasons(self) -> Sequence[str]:
        """Fate n, from 1 up, drops a document for `reasons[n - 1]`."""

    @property
    def new_splits(self) -> Sequence[str]:
        """Those that it holds out."""
        return ()

    @abstractmethod
    def fates(self, documents: ScanRange) -> Array: ...

    def splits(self, documents: ScanRange) -> Array:
        """Each document's position in `new_splits`. One past the end leaves it in its shard's own split."""
        return np.zeros(len(documents), np.int64)

    def times(self, documents: ScanRange) -> Array | None:
        """How often each kept document is in the index. None is once."""
        return None

    def attributes(self, documents: ScanRange) -> "Attributes | None":
        """Those that it sets, for dropped documents too. Asked only if `write_choice` is given `sets_attributes`."""
        return None


@dataclass(frozen=True)
class Chosen:
    shards: list[ShardRecord]
    dropped: Counter[str]
    dtype: str
    repeated: int = 0


@dataclass(frozen=True)
class WriteChosen(Task[Chosen]):
    """Repeats come in further passes over the shard, so that the copies of a document lie far apart."""

    ranges: Sequence[ScanRange]  # all of one shard
    choice: Choice
    place: ViewFolder
    types: Mapping[str, str] | None  # of all the view's attributes, if the choice sets any

    def run(self) -> Chosen:
        ref, choice = self.ranges[0].ref, self.choice
        shard = ref.open(check=False)
        names = [*((f"{ref.name}_{split}", split) for split in choice.new_splits), (ref.name, ref.split)]
        writers = [ViewWriter(self.place, ref, shard, *named, types=self.types) for named in names]
        totals, passes = np.zeros(1 + len(choice.reasons), np.int64), []
        for documents in self.ranges:
            fates, times = choice.fates(documents), choice.times(documents)
            totals += np.bincount(fates, minlength=len(totals))
            passes.append(1 if times is None else int(times[fates == KEPT].max(initial=1)))
            self._copy(shard, documents, fates == KEPT, writers)
        repeated = 0
        for done in range(1, max(passes)):
            for documents in (documents for documents, own in zip(self.ranges, passes, strict=True) if own > done):
                times = choice.times(documents)
                assert times is not None
                self._copy(shard, documents, again := (choice.fates(documents) == KEPT) & (times > done), writers)
                repeated += int(np.count_nonzero(again))
        dropped = +Counter(dict(zip(choice.reasons, totals[1:].tolist(), strict=True)))
        records = [record for writer in writers if (record := writer.finish())]
        return Chosen(records, dropped, writers[0].dtype, repeated)

    def _copy(self, shard: Shard, documents: ScanRange, chosen: Array, writers: Sequence[ViewWriter]) -> None:
        splits, added = self.choice.splits(documents), self.choice.attributes(documents) if self.types else None
        for low, high in chunks(0, len(documents)):
            takers = [(writer, chosen[low:high] & (splits[low:high] == n)) for n, writer in enumerate(writers)]
            _copy_entries(shard, documents.start + low, documents.start + high, takers)
            if self.types and added is not None:
                _copy_attributes(shard, documents.start + low, added.slice(low, high - low), self.types, takers)

    def describe(self) -> str:
        return f"indexing {self.ranges[0].ref.name}"


def _copy_entries(shard: Shard, first: int, last: int, takers: Sequence[tuple[ViewWriter, Array]]) -> None:
    bounds = shard.bounds(first, last)
    counts, places = np.diff(bounds), [np.flatnonzero(chosen) for _, chosen in takers]  # a mask picks far more slowly
    plain = bool((counts == 1).all())  # then one chunk holds all the entries, and they are the documents
    for low, high in chunks(int(bounds[0]), int(bounds[-1])):
        starts, lengths = shard.entries(low, high)
        for (writer, chosen), own in zip(takers, places, strict=True):
            entries = own if plain else np.flatnonzero(np.repeat(chosen, np.diff(np.clip(bounds, low, high))))
            writer.add_sequences(starts.take(entries), lengths.take(entries))
    for (writer, _), own in zip(takers, places, strict=True):
        writer.add_documents(counts.take(own), first + own)


def _copy_attributes(
    shard: Shard, first: int, added: Attributes, types: Mapping[str, str], takers: Sequence[tuple[ViewWriter, Array]]
) -> None:
    numbers, sizes = np.arange(first, first + len(added)), shard.sizes(first, first + len(added))
    if shard.attributes and (others := [name for name in shard.attributes.types if name not in added.column_names]):
        for name, column in zip(others, shard.attributes.take(numbers, others).columns, strict=True):
            added = added.append_column(name, column)
    for writer, chosen in takers:
        writer.add_attributes(numbers[chosen], sizes[chosen], added.take(arrow_integers(np.flatnonzero(chosen))))


def write_choice(
    job: Job, ranges: Sequence[Sequence[ScanRange]], choice: Choice, sets_attributes: bool = False
) -> Manifest:
    """With `sets_attributes`, `job.traits` must already have their types."""
    types = job.traits.attributes if sets_attributes else None
    done = job.run_all("indexing", [WriteChosen(own, choice, view_folder(job), types) for own in ranges])
    shards = sorted((shard for chosen in done for shard in chosen.shards), key=lambda shard: shard.split != TRAIN)
    dropped = dict(sorted(sum((chosen.dropped for chosen in done), Counter[str]()).items()))
    if dropped and not shards:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in dropped.items())
        raise DataError(f"{job.name} would be empty: every document was dropped ({reasons}). Loosen the settings.")
    filled = {shard.split for shard in shards}
    emptied = {own[0].ref.split for own in ranges} - filled
    named = emptied & {split for rule in job.traits.held_out if rule.by_name for split in rule.sizes}
    for split in sorted(named):  # no setting asked for these
        job.reporter.warn(f"{job.name} has no split {split!r}, as all its documents were dropped.")
    if choice.new_splits:
        check_filled(job.name, [*choice.new_splits, TRAIN], filled, sum(shard.documents for shard in shards))
    elif emptied - named:
        raise DataError(
            f"{job.name}: the split {min(emptied - named)!r} would be empty, as all its documents were dropped. "
            "Loosen the settings, or take only `train` with `open`; reindex also has `apply_to: train`."
        )
    rows_read = sum(len(documents) for own in ranges for documents in own)
    dtypes = {chosen.dtype for chosen in done if chosen.shards}
    repeated = sum(chosen.repeated for chosen in done)
    return describe_view(job, shards, dtypes, rows_read=rows_read, dropped=dropped, repeated=repeated)
