"""What `reindex` has decided for each document, and the random orders in which it decides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.reading.refs import TRAIN
from shardwright.steps.reindex.cutoff import NO_LIMIT, Ranked, Ranking
from shardwright.steps.reindex.scanning import Fate
from shardwright.steps.reindex.tails import random_keys
from shardwright.writers.views.choice import Choice
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Sorted


@dataclass(frozen=True)
class Verdict(Choice):
    """What the scan found of each document, and what has since been decided for the dataset as a whole."""

    seed: int
    only_train: bool
    losers: Sorted | None = None  # the numbers of duplicates
    key_limit: int = NO_LIMIT  # documents with a sample key below this are in the sample
    split_ends: Sequence[tuple[str, int]] = ()  # each held-out split, and where its range of hashes ends
    repeats: Sequence[tuple[int, int]] = ()  # for each rule, its whole times, and the key below which there is one more

    @property
    def reasons(self) -> list[str]:
        return [fate.name.lower() for fate in Fate if fate]

    @property
    def new_splits(self) -> list[str]:
        return [split for split, _ in self.split_ends]

    def fates(self, documents: ScanRange) -> Array:
        if self.only_train and documents.ref.split != TRAIN:
            return np.zeros(len(documents), np.uint8)
        fates, first = documents.load("fates", "u1"), documents.first
        if self.losers:
            fates[self.losers.between(first, first + len(documents))["document"] - first] = Fate.DUPLICATE
        if self.key_limit < NO_LIMIT:
            kept = np.flatnonzero(fates == Fate.KEPT)
            fates[kept[random_keys(first + kept, "reindex", self.seed) >= self.key_limit]] = Fate.NOT_SAMPLED
        if any(not whole for whole, _ in self.repeats) and (times := self.times(documents)) is not None:
            fates[(fates == Fate.KEPT) & (times == 0)] = Fate.NOT_SAMPLED
        return fates

    def splits(self, documents: ScanRange) -> Array:
        if not self.split_ends:
            return super().splits(documents)
        if documents.ref.split != TRAIN:
            return np.full(len(documents), len(self.split_ends))
        hashes = documents.load("hashes", "<u8")
        return sum((hashes >= end for _, end in self.split_ends), np.zeros(len(documents), np.int64))

    def in_train(self, documents: ScanRange) -> Array:
        """For a shard of `train`: those that no new split holds out."""
        in_train: Array = self.splits(documents) == len(self.split_ends)
        return in_train

    def times(self, documents: ScanRange) -> Array | None:
        if not self.repeats or documents.ref.split != TRAIN:
            return None
        rules, times = documents.load("rules", "<u2"), np.ones(len(documents), np.int64)
        in_train = self.in_train(documents)
        for number, (whole, limit) in enumerate(self.repeats):
            at = np.flatnonzero((rules == number) & in_train)
            times[at] = whole + (random_keys(documents.first + at, "repeat", self.seed) < limit if limit else 0)
        return times


def _sizes(documents: ScanRange) -> Array:
    return documents.ref.open(check=False).sizes(documents.start, documents.stop)


@dataclass(frozen=True)
class SubsetOrder(Ranking):
    verdict: Verdict
    by_tokens: bool

    def ranked(self, documents: ScanRange, earlier: Sequence[Array]) -> Iterator[Ranked]:
        at = np.flatnonzero(self.verdict.fates(documents) == Fate.KEPT)
        amounts = _sizes(documents)[at] if self.by_tokens else np.ones(len(at))
        yield Ranked(random_keys(documents.first + at, "reindex", self.verdict.seed), amounts)


@dataclass(frozen=True)
class SplitOrder(Ranking):
    """The kept documents by the hash of their tokens, from `floor` up."""

    verdict: Verdict
    floor: int

    def ranked(self, documents: ScanRange, earlier: Sequence[Array]) -> Iterator[Ranked]:
        if documents.ref.split != TRAIN:
            return
        hashes = documents.load("hashes", "<u8")
        at = np.flatnonzero((self.verdict.fates(documents) == Fate.KEPT) & (hashes >= self.floor))
        yield Ranked(hashes[at], _sizes(documents)[at])


@dataclass(frozen=True)
class RepeatOrder(Ranking):
    """The documents of one rule, in the order in which they get the fraction of its times."""

    verdict: Verdict
    rule: int

    def ranked(self, documents: ScanRange, earlier: Sequence[Array]) -> Iterator[Ranked]:
        chosen = (self.verdict.fates(documents) == Fate.KEPT) & self.verdict.in_train(documents)
        at = np.flatnonzero(chosen & (documents.load("rules", "<u2") == self.rule))
        yield Ranked(random_keys(documents.first + at, "repeat", self.verdict.seed), np.ones(len(at)))
