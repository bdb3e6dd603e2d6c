"""Which member (shard) Megatron's blend takes at each position, found without running its loop from the start.

At position i, Megatron takes the member with the largest lag, `weight * max(i, 1) - used`, and the first on a tie.
"""

import numpy as np

from shardwright.batches.ragged import Array

_BLOCK = 256  # positions that are worked out together


class MegatronSchedule:
    def __init__(self, weights: Array) -> None:
        self._weights = weights
        self._block: list[tuple[int, int]] = []
        self._stop, self._used = 0, np.zeros_like(weights)  # where the block ends, and the counts there

    def __getitem__(self, position: int) -> tuple[int, int]:
        """The member at this position, and how many samples that member gave before it."""
        if not self._stop - len(self._block) <= position < self._stop:
            start = position - position % _BLOCK
            used, block = self.counts(start), []
            for at in range(start, start + _BLOCK):
                member = self._next(used, at)
                block.append((member, int(used[member])))
                used[member] += 1
            self._block, self._stop, self._used = block, start + _BLOCK, used
        return self._block[position - self._stop]

    def counts(self, stop: int) -> Array:
        """How many samples each member gives before this position."""
        known, used = (self._stop, self._used.copy()) if self._stop <= stop else (0, np.zeros_like(self._weights))
        run_up = 2 * len(used) + 32
        while stop - run_up > known:
            if found := self._settle(stop - run_up, stop):
                known, used = found
                break
            run_up *= 4
        for position in range(known, stop):
            used[self._next(used, position)] += 1
        return used

    def position(self, member: int, item: int, stop: int) -> int | None:
        """Where this member gives its sample number `item`, if that is before `stop`."""
        weight = float(self._weights[member])
        low = max(0, int((item - 0.02) / weight))  # no member is picked while ahead of its share
        if len(self._weights) == 1 or low >= stop:
            return item if len(self._weights) == 1 and item < stop else None
        near = 16 * len(self._weights) + 256  # walking this far costs about as much as `counts`
        step = near
        while weight * near < 2 and low + step < stop and self.counts(low + step)[member] <= item:
            low, step = low + step, 2 * step
        while (step := step // 2) >= near:
            if low + step < stop and self.counts(low + step)[member] <= item:
                low += step
        used = self.counts(low)
        for position in range(low, stop):
            used[self._next(used, position)] += 1
            if used[member] > item:
                return position
        return None

    def _next(self, used: Array, position: int) -> int:
        return int((self._weights * max(position, 1) - used).argmax())

    def _settle(self, start: int, stop: int) -> tuple[int, Array] | None:
        """A position up to `stop` with its exact counts, or None if `start` is too close to `stop` to prove them.

        This runs Megatron's loop on upper bounds of the counts. They stay upper bounds: Megatron picks either the
        member picked here, or a member whose count is below its bound. If the largest lag here is less than Megatron's
        can be, the second case holds, so no bound is raised. Once the bounds add up to the position, they are the
        counts.
        """
        # No member is picked while ahead of its share; 0.01 covers rounding.
        bounds = np.floor(self._weights * start + 0.01) + 1
        excess = int(bounds.sum()) - start
        for position in range(start, stop):
            due = self._weights * position
            lags = due - bounds
            member = lags.argmax()
            if lags[member] >= _least_lag(due, position):
                bounds[member] += 1
            elif not (excess := excess - 1):
                return position + 1, bounds
        return None


def _least_lag(due: Array, position: int) -> float:
    """A lower bound on the largest lag: its value if `position` samples were divided as evenly as possible."""
    whole = np.floor(due)
    rank = len(due) - 1 - (position - int(whole.sum()))
    return float(np.partition(due - whole, rank)[rank]) if rank >= 0 else -np.inf
