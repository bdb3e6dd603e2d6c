"""shardwright's own order of samples."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Protocol, Self

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.reading.mixtures.mixture import Member, Mixture, MixtureInput
from shardwright.reading.mixtures.pieces import Cut, OpenMembers
from shardwright.reading.mixtures.schedule import Schedule
from shardwright.reading.permutation import Permutation
from shardwright.reading.refs import TRAIN


class SampleOrder(Protocol):
    def __len__(self) -> int: ...

    def cuts(self, position: int) -> list[Cut]:
        """The pieces of sequences that make up the sample at this position, which must be in range."""

    def holding(self, source: str, member: Member, sequences: Array) -> Array:
        """The positions of the samples that have a piece of one of these sequences, in any order."""


class _InputSamples:
    """One input's samples of one split, in stored order."""

    def __init__(self, source: MixtureInput, split: str, opened: OpenMembers) -> None:
        self.name, self.size, self._opened = source.name, source.portions[split].samples, opened
        members = source.members_of(split)
        by_tier = zip(*(member.placements() for member in members), strict=True)
        runs = [(run, member) for tier in by_tier for run, member in zip(tier, members, strict=True) if run[1]]
        self._runs = [(first, row - first, member) for (first, _, row), member in runs]
        self._lasts = [first + count - 1 for (first, count, _), _ in runs]

    def cuts(self, sample: int) -> list[Cut]:
        cuts: list[Cut] = []
        runs, number = self._runs, bisect_left(self._lasts, sample)
        while number < len(runs) and runs[number][0] <= sample:
            _, shift, member = runs[number]
            opened = self._opened.get(self.name, member)
            cuts += [(opened, *piece) for piece in opened.table[sample + shift]]
            number += 1
        return cuts

    def holding(self, member: Member, sequences: Array) -> Array:
        rows = self._opened.get(self.name, member).table.holding(sequences) if member.samples else np.empty(0, np.int64)
        runs = [first + rows[(row <= rows) & (rows < row + count)] - row for first, count, row in member.placements()]
        samples: Array = np.concatenate(runs)
        return np.unique(samples[samples < self.size])  # the remainder has a row, but is no sample


@lru_cache(maxsize=1024)
def _permutation(size: int, *key: int | str) -> Permutation:
    return Permutation(size, "samples", *key)


@dataclass(frozen=True)
class InputOrder:
    """Which of an input's stored training samples each of its draws takes."""

    name: str
    size: int
    seed: int | None  # None for stored order
    tier_edges: tuple[int, ...]

    @classmethod
    def of(cls, mixture: Mixture, source: MixtureInput) -> Self:
        seed = mixture.seed if mixture.order == "shuffled" else None
        return cls(source.name, source.portions[TRAIN].samples, seed, source.tier_edges)

    def _shuffles(self, epoch: int) -> list[tuple[int, int, Permutation]]:
        """The ranges of an epoch that are shuffled, each within itself."""
        if self.seed is None:
            return []
        if epoch or not self.tier_edges:
            return [(0, self.size, _permutation(self.size, self.seed, self.name, epoch))]
        tiers = (0, self.tier_edges[0], 0), (self.tier_edges[1], self.size, "seen")
        return [
            (low, high, _permutation(high - low, self.seed, self.name, key)) for low, high, key in tiers if low < high
        ]

    def sample(self, drawn: int) -> int:
        epoch, place = divmod(drawn, self.size)
        for low, high, permutation in self._shuffles(epoch):
            if low <= place < high:
                return low + permutation.at(place - low)
        return place

    def draws(self, samples: Array, epoch: int) -> Array:
        """The draws that take these samples in that epoch."""
        places = samples.astype(np.int64)
        for low, high, permutation in self._shuffles(epoch):
            within = (low <= samples) & (samples < high)
            places[within] = low + permutation.inverse(samples[within] - low)
        return places + epoch * self.size

    def times_drawn(self, samples: Array, count: int) -> Array:
        """How often the first `count` draws take each of these samples."""
        epochs = count // self.size
        times: Array = epochs + (self.draws(samples, epochs) < count)
        return times


class OwnOrder:
    def __init__(self, mixture: Mixture, split: str) -> None:
        sources, opened = mixture.sources_of(split), OpenMembers(mixture)
        self._length = mixture.samples[split]
        self._orders = [InputOrder.of(mixture, source) for source in sources] if split == TRAIN else []
        self._portions = [_InputSamples(source, split, opened) for source in sources]
        self._schedule = Schedule([source.weight for source in sources]) if split == TRAIN else None
        self._starts = [0, *accumulate(portion.size for portion in self._portions)]

    def __len__(self) -> int:
        return self._length

    def cuts(self, position: int) -> list[Cut]:
        if self._schedule is None:
            number = bisect_right(self._starts, position) - 1
            return self._portions[number].cuts(position - self._starts[number])
        number, drawn = self._schedule[position]
        return self._portions[number].cuts(self._orders[number].sample(drawn))

    def holding(self, source: str, member: Member, sequences: Array) -> Array:
        names = [portion.name for portion in self._portions]
        if source not in names:
            return np.empty(0, np.int64)
        portion = self._portions[number := names.index(source)]
        samples = portion.holding(member, sequences)
        if self._schedule is None:
            return self._starts[number] + samples
        count = self._schedule.counts(self._length)[number]
        draws = (self._orders[number].draws(samples, epoch) for epoch in range(-(-count // portion.size)))
        positions = [self._schedule.position(number, drawn) for own in draws for drawn in own[own < count].tolist()]
        return np.array(positions, np.int64)
