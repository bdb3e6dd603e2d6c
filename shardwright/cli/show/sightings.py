"""Says which of a mixture's samples, and so which training steps, hold a document."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from shardwright.cli.show.steps import PhaseSteps, phase_steps
from shardwright.cli.text import counted, escaped
from shardwright.errors import DataError
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.sampling import Samples
from shardwright.reading.mixtures.whole_run import trained_samples
from shardwright.reading.refs import TRAIN

_LISTED = 20


def order_heading(replay: str | None) -> str:
    if replay:
        return "Megatron's order, given this mixture's megatron.args."
    return "The order of shardwright.samples. A trainer that shuffles has its own; see --replay."


def sightings(
    mixture: Mixture, splits: Iterable[str], id: str, batch_size: int | None, replay: str | None
) -> tuple[str, dict[str, Any]]:
    """As text and for JSON. `splits` are those that have the document."""
    found: dict[str, dict[str, list[int]]] = {}
    lines = [order_heading(replay)]
    *earlier, own = phase_steps(mixture, TRAIN, batch_size or 1)
    for split in splits:
        if replay and split != TRAIN:
            lines.append(f"It is held out in {escaped(split)}, where Megatron's order can't be replayed.")
            continue
        samples = Samples(mixture, split, replay).find(id)
        found[split] = {"samples": samples}
        if batch_size and split == TRAIN:
            found[split]["steps"] = own.steps_of(samples)
        lines += _lines(escaped(split), samples, found[split].get("steps"))
    facts: dict[str, Any] = {"order": replay or "shardwright", "found_in": found}
    if earlier:
        facts["earlier_phases"] = [_in_phase(mixture, each, id, bool(batch_size), lines) for each in earlier]
    if batch_size:
        facts |= {"batch_size": batch_size, "steps_count_from": 0}
    return "\n".join(lines), facts


def _in_phase(later: Mixture, steps: PhaseSteps, id: str, by_step: bool, lines: list[str]) -> dict[str, Any]:
    """Adds to `lines`."""
    assert steps.phase
    try:
        samples = trained_samples(later, steps.phase).find(id)
    except DataError as error:
        lines.append(escaped(str(error)))
        return {"phase": steps.name, "samples": None}
    numbers = steps.steps_of(samples) if by_step else None
    where = f"the earlier phase {escaped(steps.name)}"
    lines += _lines(where, samples, numbers) if samples else [f"It was not trained on in {where}."]
    return {"phase": steps.name, "samples": samples} | ({"steps": numbers} if by_step else {})


def _lines(split: str, samples: Sequence[int], steps: Sequence[int] | None) -> Iterator[str]:
    if not samples:
        yield f"No sample of {split} holds it: the samples end before it, or its tokens are left over."
        return
    yield f"It is in {counted(len(samples), 'samples')} of {split}: {_listed(samples)}."
    if steps:
        yield f"That is {counted(len(steps), 'steps')}, counted from 0: {_listed(steps)}."


def _listed(numbers: Sequence[int]) -> str:
    more = f", and {len(numbers) - _LISTED:,} more (--json lists all)" if len(numbers) > _LISTED else ""
    return ", ".join(map(str, numbers[:_LISTED])) + more
