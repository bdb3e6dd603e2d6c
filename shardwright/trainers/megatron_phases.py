"""The flags with which Megatron-LM goes from one phase to the next, and what its user must hear about them.

Given --phase-transition-iterations, its trainer saves and exits at each of these steps. On every launch it sizes the
dataset to the phase that it is in, with --train-samples as the end of the last, and counts samples from that phase's
start. Its order depends on the size, so a phase must always be sized to its own mixture's training samples.
"""

from collections.abc import Iterator

from shardwright.reading.mixtures.history import MEGATRON_ORDER
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.refs import TRAIN


def run_flags(mixture: Mixture) -> dict[str, object]:
    """Those that describe the whole run, up to the end of this mixture."""
    stops, batch = [launch.stop for launch in mixture.launches], mixture.global_batch_size
    return {
        "--train-samples": mixture.samples[TRAIN] + (stops[-1] * batch if stops and batch else 0),
        "--global-batch-size": batch,
        "--phase-transition-iterations": ",".join(map(str, stops)) or None,
    }


def planned_files(mixture: Mixture) -> dict[str, str]:
    """The phases whose size `run_flags` would leave as it is, each under the name of the file that gives it those."""
    numbered = enumerate(mixture.launches, 1)
    return {f"megatron-phase-{number}.args": launch.phase for number, launch in numbered if launch.is_whole}


def notes(mixture: Mixture) -> Iterator[str]:
    batch, samples = mixture.global_batch_size, mixture.samples[TRAIN]
    if batch and (rest := samples % batch):
        budget = (samples - rest) * mixture.sequence_length
        yield (
            f"Megatron trains on whole batches, so it leaves out the last {rest:,} of the {samples:,} samples. For a "
            f"planned transition at the end of this mixture, set token_budget: {budget}."
        )
    for name, phase in planned_files(mixture).items():
        yield f"To launch {phase} as part of this run, give Megatron that mixture's megatron.args and then {name}."
    if mixture.launches and mixture.launches[-1].stop:
        first, last = mixture.launches[0], mixture.launches[-1]
        yield (
            f"Launch Megatron from the checkpoint of step {last.stop:,}, counted from the start of {first.phase}. If "
            "that was saved with another --train-samples, add --override-opt-param-scheduler or "
            "--use-checkpoint-opt-param-scheduler."
        )
    elif mixture.phases and not mixture.launches and mixture.phases[-1].replay != MEGATRON_ORDER:
        yield _from_step_0(mixture)


def warnings(mixture: Mixture) -> Iterator[str]:
    if mixture.phases and not mixture.launches and mixture.phases[-1].replay == MEGATRON_ORDER:
        yield _from_step_0(mixture)


def _from_step_0(mixture: Mixture) -> str:
    return (
        "Without global_batch_size, megatron.args is for a launch that counts from step 0, as with --finetune. Resumed "
        f"from a checkpoint of {mixture.phases[-1].name}, Megatron would skip as many samples as it has trained on. "
        "To resume, set global_batch_size."
    )
