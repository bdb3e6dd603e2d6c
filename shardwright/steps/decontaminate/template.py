"""Which n-grams of a benchmark's items are checked: not those of a prompt template that many items share."""

from collections.abc import Iterator, Sequence

import numpy as np
from blake3 import blake3

from shardwright.batches.ragged import Array, Ragged, offsets_of
from shardwright.steps.decontaminate.prefilter import Prefilter

# An n-gram is the template's if this many different items have it, or more than half of them and at least the fewest.
MANY_ITEMS, FEWEST_ITEMS = 10, 3


def distinct(values: Array) -> Array:
    """`np.unique`, which newer NumPy does many times slower with a hash table."""
    values = np.sort(values)
    return np.concatenate([values[:1], values[1:][values[1:] != values[:-1]]])


def sharing(batches: Sequence[Ragged]) -> Iterator[Array]:
    """For each batch, the items that have a hash that occurs twice. No other can have a template, or an equal."""
    repeated = _Hashes(_repeated(batches, 2))
    for ngrams in batches:
        yield distinct(np.searchsorted(ngrams.offsets, repeated.find(ngrams.values)[0], "right") - 1)


class _Hashes:
    def __init__(self, ascending: Array) -> None:
        self.values, self._prefilter = ascending, Prefilter.of(ascending)

    def find(self, hashes: Array) -> tuple[Array, Array]:
        """The positions of those that it has, and their places among its own."""
        positions = self._prefilter.passing(hashes)
        places = np.searchsorted(self.values, hashes[positions]).clip(max=len(self.values) - 1)
        same = self.values[places] == hashes[positions]
        return positions[same], places[same]


class PromptTemplate:
    def __init__(self, batches: Sequence[Ragged], others: int) -> None:
        """The batches have the hashes of some items' n-grams. So many other items have n-grams, and share none."""
        enough = _enough_items(batches, others)
        self._hashes = _Hashes(_repeated(batches, enough))
        if len(self):
            self._hashes = _Hashes(self._hashes.values[self._count_items(batches) >= enough])

    def __len__(self) -> int:
        return len(self._hashes.values)

    def _count_items(self, batches: Sequence[Ragged]) -> Array:
        counts, seen = np.zeros(len(self), np.int64), set[bytes]()
        for ngrams in batches:
            positions, places = self._hashes.find(ngrams.values)
            items = np.searchsorted(ngrams.offsets, positions, "right") - 1
            is_new = np.zeros(len(ngrams), bool)
            is_new[list(_unseen(ngrams, distinct(items), seen))] = True
            np.add.at(counts, distinct((items * len(self) + places)[is_new[items]]) % len(self), 1)
        return counts

    def checked(self, ngrams: Ragged, n: int) -> tuple[Array, int]:
        """For each n-gram of these items, whether it counts; and how many items have none that is wholly their own.

        One that is partly the template's would be missing from a copy that lacks the template. So it counts only for
        such an item.
        """
        shared = np.zeros(len(ngrams.values), bool)
        if not len(self) or not len(positions := self._hashes.find(ngrams.values)[0]):
            return ~shared, 0
        shared[positions] = True
        items = np.searchsorted(ngrams.offsets, positions, "right") - 1
        begins = np.maximum(positions - (n - 1), ngrams.offsets[items])
        ends = np.minimum(positions + n, ngrams.offsets[items + 1])
        depths = np.bincount(begins, minlength=len(shared) + 1) - np.bincount(ends, minlength=len(shared) + 1)
        own = np.cumsum(depths[:-1]) == 0
        lacking = (count_true(own, ngrams.offsets) == 0) & (ngrams.lengths > 0)
        return np.where(np.repeat(lacking, ngrams.lengths), ~shared, own), int(lacking.sum())


def count_true(flags: Array, offsets: Array) -> Array:
    """Between each two offsets."""
    return np.diff(offsets if flags.all() else offsets_of(flags)[offsets])


def _unseen(ngrams: Ragged, items: Array, seen: set[bytes]) -> Iterator[int]:
    """Of items with the same words, only the first."""
    for item in items.tolist():
        if (digest := blake3(ngrams[item].tobytes()).digest(16)) not in seen:
            seen.add(digest)
            yield item


def _enough_items(batches: Sequence[Ragged], others: int) -> int:
    seen: set[bytes] = set()
    for ngrams in batches:
        for _ in _unseen(ngrams, np.flatnonzero(ngrams.lengths), seen):
            if len(seen) + others >= 2 * MANY_ITEMS:
                return MANY_ITEMS
    return min(MANY_ITEMS, max(FEWEST_ITEMS, (len(seen) + others) // 2 + 1))


def _repeated(batches: Sequence[Ragged], times: int) -> Array:
    hashes = np.concatenate([np.empty(0, np.uint64), *(ngrams.values for ngrams in batches)])
    hashes.sort()
    later = hashes[times - 1 :]
    return distinct(later[later == hashes[: len(later)]])
