"""The samples of a run that went through several phases, end to end."""

from bisect import bisect_right
from functools import cached_property
from itertools import accumulate
from typing import SupportsIndex

from shardwright.reading.mixtures.history import Phase
from shardwright.reading.mixtures.identity import digest
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.phases import mixture_of, replay_of
from shardwright.reading.mixtures.sampling import Samples
from shardwright.reading.refs import TRAIN


def trained_samples(later: Mixture, phase: Phase) -> Samples:
    """What one of `later.phases` gave, in the order that `after` names."""
    replay = replay_of(phase)
    return Samples(mixture_of(later, phase), TRAIN, replay)[: phase.samples]


class WholeRun(Samples):
    """An earlier phase is opened when one of its samples is first asked for."""

    @cached_property
    def _firsts(self) -> list[int]:
        return [0, *accumulate(phase.samples for phase in self._mixture.phases)]

    @cached_property
    def _opened(self) -> dict[int, Samples]:
        return {len(self._mixture.phases): Samples(self._mixture, *self._state[2:])}

    def _phase(self, number: int) -> Samples:
        if number not in self._opened:
            self._opened[number] = trained_samples(self._mixture, self._mixture.phases[number])
        return self._opened[number]

    def _length(self) -> int:
        return self._firsts[-1] + super()._length()

    def _digest(self) -> str:
        return digest([[[phase.stream, phase.samples] for phase in self._mixture.phases], super()._digest()])

    def _place(self, sample: SupportsIndex) -> tuple[Samples, int]:
        _, position = super()._place(sample)
        number = bisect_right(self._firsts, position) - 1
        return self._phase(number)._place(position - self._firsts[number])

    def _holding(self, id: str) -> list[int]:
        return [first + sample for number, first in enumerate(self._firsts) for sample in self._phase(number).find(id)]
