"""Arithmetic on half-open ranges of one axis, such as the bytes of a file."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from shardwright.batches.ragged import Array, expand, offsets_of


@dataclass(frozen=True, eq=False)
class RangeSet:
    """Sorted ranges that don't overlap."""

    begins: Array
    ends: Array

    @classmethod
    def union(cls, begins: Array, ends: Array) -> Self:
        kept = np.flatnonzero(begins < ends)
        if not len(kept):
            return cls(begins[:0], ends[:0])
        kept = kept[np.argsort(begins[kept], kind="stable")]
        begins, reach = begins[kept], np.maximum.accumulate(ends[kept])
        apart = begins[1:] > reach[:-1]
        return cls(begins[np.r_[True, apart]], reach[np.r_[apart, True]])

    @cached_property
    def _before(self) -> Array:
        return offsets_of(self.ends - self.begins)

    @property
    def size(self) -> int:
        return int(self._before[-1])

    def complement(self) -> Self:
        return type(self)(np.r_[0, self.ends], np.r_[self.begins, np.iinfo(np.int64).max])

    def shared(self, begins: Array, ends: Array) -> Array:
        """How much of each given range lies in the set."""
        amounts: Array = self._below(ends) - self._below(begins)
        return amounts

    def _below(self, positions: Array) -> Array:
        begun = np.searchsorted(self.begins, positions)
        amounts: Array = self._before[begun] - np.maximum(np.r_[0, self.ends][begun] - positions, 0)
        return amounts

    def intersect(self, begins: Array, ends: Array) -> tuple[Array, Array, Array, Array]:
        """For each overlap, in the order of the given ranges: that range, the set's range, the begin and the end."""
        first = np.searchsorted(self.ends, begins, "right")
        counts = np.maximum(np.searchsorted(self.begins, ends) - first, 0)
        given, own = np.repeat(np.arange(len(begins)), counts), expand(first, counts)
        lows, highs = np.maximum(begins[given], self.begins[own]), np.minimum(ends[given], self.ends[own])
        kept = lows < highs
        return given[kept], own[kept], lows[kept], highs[kept]


def first_claims(begins: Array, ends: Array) -> Array:
    """New begins, which leave each position in only one range: the first of those that begin earliest."""
    order = np.argsort(begins, kind="stable")
    claimed = np.zeros_like(ends)
    claimed[order[1:]] = np.maximum.accumulate(ends[order])[:-1]
    clipped: Array = np.clip(claimed, begins, ends)
    return clipped


def gaps(lengths: Array, owners: Array, begins: Array, ends: Array) -> tuple[Array, Array, Array]:
    """What is left of items of these lengths without the given pieces, which are in order: owners, begins and ends."""
    counts = np.bincount(owners, minlength=len(lengths)) + 1
    left_owners = np.repeat(np.arange(len(lengths)), counts)
    lows, highs = np.zeros(len(left_owners), np.int64), np.repeat(lengths.astype(np.int64), counts)
    places = np.arange(len(owners)) + owners
    highs[places], lows[places + 1] = begins, ends
    kept = lows < highs
    return left_owners[kept], lows[kept], highs[kept]
