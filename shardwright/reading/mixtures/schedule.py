"""Which input each position of a blend draws from. Training runs resume by position, so this must never change."""

from collections.abc import Sequence
from itertools import accumulate


class Schedule:
    """Splits the inputs in halves recursively, and divides positions between two halves by their weights.

    In any window, an input's count is off its share by at most one for each level of halving. After `sum(weights)`
    positions it is exact.
    """

    def __init__(self, weights: Sequence[int]) -> None:
        self._sums = [0, *accumulate(weights)]

    def _left_of(self, positions: int, low: int, middle: int, high: int) -> int:
        sums = self._sums
        total = sums[high] - sums[low]
        return (positions * (sums[middle] - sums[low]) + total // 2) // total if total else 0

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The input at this position, and how many samples that input gave before it."""
        low, high = 0, len(self._sums) - 1
        while high - low > 1:
            middle = (low + high) // 2
            left = self._left_of(position, low, middle, high)
            if self._left_of(position + 1, low, middle, high) > left:
                position, high = left, middle
            else:
                position, low = position - left, middle
        return low, position

    def position(self, source: int, drawn: int) -> int:
        """Where this input gives its sample number `drawn`: the inverse of indexing."""

        def within(low: int, high: int) -> int:
            if high - low == 1:
                return drawn
            middle, sums = (low + high) // 2, self._sums
            left, total = sums[middle] - sums[low], sums[high] - sums[low]
            if source < middle:
                return ((within(low, middle) + 1) * total - total // 2 - 1) // left
            return (within(middle, high) * total + total // 2) // (total - left)

        return within(0, len(self._sums) - 1)

    def counts(self, positions: int) -> list[int]:
        """How many of the first `positions` each input gets."""

        def divide(count: int, low: int, high: int) -> list[int]:
            if high - low == 1:
                return [count]
            middle = (low + high) // 2
            left = self._left_of(count, low, middle, high)
            return divide(left, low, middle) + divide(count - left, middle, high)

        return divide(positions, 0, len(self._sums) - 1)
