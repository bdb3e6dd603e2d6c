"""Finds the mixtures that a later phase continues from."""

import os

from shardwright.errors import DataError
from shardwright.reading.mixtures.history import EVERY_TOKEN, MEGATRON_ORDER, Phase
from shardwright.reading.mixtures.identity import stream_digest
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.refs import TRAIN
from shardwright.storage.locations import real_location


def phase_stream(mixture: Mixture, replay: str) -> str:
    return stream_digest(mixture, TRAIN, replay if replay == MEGATRON_ORDER else None)


def replay_of(phase: Phase) -> str | None:
    """As `samples` takes it."""
    if phase.replay == EVERY_TOKEN:
        raise DataError(
            f"The phase {phase.name!r} can't be replayed, since `after` gives it `replay: all`, which names no order. "
            "Open its own mixture to see what it holds."
        )
    return phase.replay if phase.replay == MEGATRON_ORDER else None


def mixture_of(later: Mixture, phase: Phase) -> Mixture:
    """The mixture behind one of `later.phases`. Refuses one that no longer gives the same samples."""
    problems = []
    for direct in [phase] if phase.link else [each for each in later.phases if each.link]:
        folder = os.path.dirname(real_location(f"{later.folder}/{direct.link}"))
        try:
            found = Mixture.open(folder)
            if phase_stream(found, direct.replay) != direct.stream:
                raise DataError(f"{folder} has been rebuilt with other samples since {later.folder} continued from it.")
            if direct is phase:
                return found
            for each in found.phases:
                if (each.name, each.stream) == (phase.name, phase.stream):
                    return mixture_of(found, each)
        except DataError as error:
            problems.append(str(error))
    raise DataError(f"The phase {phase.name!r} can't be replayed. {' '.join(problems)} Build it again as it was.")
