"""Counts training steps over all the phases of a run."""

import os
from collections.abc import Iterable
from dataclasses import dataclass

from shardwright.reading.mixtures.history import Phase
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.refs import TRAIN


@dataclass(frozen=True)
class PhaseSteps:
    name: str
    phase: Phase | None  # None for the mixture itself
    first: int
    batch_size: int

    def steps_of(self, samples: Iterable[int]) -> list[int]:
        return sorted({self.first + sample // self.batch_size for sample in samples})


def phase_steps(mixture: Mixture, split: str, batch_size: int) -> list[PhaseSteps]:
    """A phase begins with a new step. Held-out samples belong to no phase."""
    steps, first = [], 0
    for phase in mixture.phases if split == TRAIN else ():
        steps.append(PhaseSteps(phase.name, phase, first, batch_size))
        first += -(-phase.samples // batch_size)
    return [*steps, PhaseSteps(os.path.basename(mixture.folder), None, first, batch_size)]
