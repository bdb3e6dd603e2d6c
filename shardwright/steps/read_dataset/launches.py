"""The setting `global_batch_size`: the steps at which Megatron's run goes from one phase to the next."""

from collections.abc import Sequence
from dataclasses import replace

from shardwright.errors import DataError
from shardwright.reading.mixtures.history import OWN_ORDER, Launch, Phase
from shardwright.reading.mixtures.mixture import Mixture


def resumed(mixtures: Sequence[Mixture], direct: Sequence[Phase]) -> int:
    """Which entry of `after` the checkpoint comes from: the last that no other continues from."""
    continued = {(phase.name, phase.stream) for mixture in mixtures for phase in mixture.phases}
    latest = [number for number, phase in enumerate(direct) if (phase.name, phase.stream) not in continued]
    return latest[-1]


def in_whole_batches(phase: Phase, batch: int | None) -> Phase:
    """A phase that ran to its end, where Megatron leaves out the samples that fill no batch."""
    return (
        replace(phase, samples=phase.samples - phase.samples % batch) if batch and phase.replay != OWN_ORDER else phase
    )


def launches_through(mixture: Mixture, phase: Phase, batch: int) -> tuple[Launch, ...]:
    """The run up to where `phase` stops, as the configs of its mixture have it."""
    if mixture.global_batch_size not in (None, batch):
        raise DataError(
            f"global_batch_size: {phase.name!r} has {mixture.global_batch_size:,}, not {batch:,}, and Megatron needs "
            "the same in every phase of a run. To change it, leave it out here, and launch with --finetune."
        )
    if rest := phase.samples % batch:
        raise DataError(
            f"after: {phase.samples:,} samples of {phase.name!r} are not a whole number of steps at a "
            f"global_batch_size of {batch:,}. Give the steps that were trained on that mixture times the batch size: "
            f"{phase.samples // batch:,} steps are {phase.samples - rest:,} samples."
        )
    start = mixture.launches[-1].stop if mixture.launches else 0
    return *mixture.launches, Launch(phase.name, start + phase.samples // batch, phase.samples == phase.budget)
