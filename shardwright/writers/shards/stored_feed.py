"""Feeds documents that are already stored: those of a dataset, or a mixture's samples."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, TypeVar

from shardwright import tuning
from shardwright.core.work import Work
from shardwright.schemas.inputs import InputRecord
from shardwright.storage.checksums import checksum_json
from shardwright.writers.shards.attributes.values import NoValues, Types, Values, stored_values
from shardwright.writers.shards.extents import CountedExtent, StoredExtent
from shardwright.writers.shards.feed import Feed, Totals
from shardwright.writers.shards.joiner import Increment
from shardwright.writers.shards.parts import PartSettings, Saved, SplitExtent, count_intact, saved_values

R = TypeVar("R")


class ExtentFeed(Feed, Generic[R]):
    """Cuts stored documents into increments of about `tokens`, each with a receipt that always holds."""

    def __init__(self, extents: Mapping[str, CountedExtent], tokens: int) -> None:
        self._cuts = list(cut_up(extents, tokens))
        self._receipts: list[R] = []

    def resume(self, receipts: Sequence[R]) -> int:
        self._receipts = list(receipts)
        return len(receipts)

    @property
    def finished(self) -> bool:
        return len(self._receipts) == len(self._cuts)


class StoredFeed(ExtentFeed[dict[str, Saved]]):
    """The documents are copied as they are, or divided among new splits if `parts` is given."""

    def __init__(
        self, name: str, extents: Mapping[str, CountedExtent], work: Work, parts: PartSettings | None = None
    ) -> None:
        self._name, self._work, self._parts, self._extents = name, work, parts, extents
        if parts is None:  # the last pass reads the attributes where they are
            extents = {
                split: e.without_attributes() if isinstance(e, StoredExtent) else e for split, e in extents.items()
            }
        super().__init__(extents, tuning.INCREMENT_TOKENS)

    def resume(self, receipts: Sequence[dict[str, Saved]]) -> int:
        return super().resume(receipts[: count_intact(receipts, self._parts.folder)] if self._parts else receipts)

    def increments(self) -> Iterator[Increment]:
        missing = list(enumerate(self._cuts))[len(self._receipts) :]
        if self._parts is None:
            for _, (split, extent) in missing:
                self._receipts.append({split: Saved(len(extent), None, 0)})
                yield Increment({split: extent}, self._receipts[-1])
            return
        tasks = [
            SplitExtent(self._parts, checksum_json([self._name, number]), cut, split=split)
            for number, (split, cut) in missing
        ]
        for task, part in zip(tasks, self._work.map(tasks), strict=True):
            self._receipts.append(task.saved(part))
            self._work.progress("splitting", len(self._receipts), len(self._cuts), "parts")
            yield Increment(task.extents(part), self._receipts[-1], task.files(part))

    def values(self, joined: Mapping[str, StoredExtent], types: Types) -> Mapping[str, list[Values]]:
        if self._parts:
            return saved_values(self._receipts, self._parts.folder)
        return {
            split: stored_values(extent.shards) if isinstance(extent, StoredExtent) else [NoValues(0, len(extent))]
            for split, extent in self._extents.items()
        }

    def conclude(self, totals: Totals) -> InputRecord:
        documents = Counter[str]()
        for receipt in self._receipts:
            documents.update({split: saved.documents for split, saved in receipt.items()})
        totals.rows += sum(len(extent) for _, extent in self._cuts)
        return InputRecord(name=self._name, documents=dict(sorted(documents.items())))


def cut_up(extents: Mapping[str, CountedExtent], tokens: int) -> Iterator[tuple[str, CountedExtent]]:
    """Each split's documents in extents of about that many tokens. The cut does not depend on the workers."""
    for split, extent in extents.items():
        step = extent.documents_holding(tokens)
        yield from ((split, extent.cut(at, min(at + step, len(extent)))) for at in range(0, len(extent), step))
