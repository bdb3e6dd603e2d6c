"""What `run` and `inspect` say of a later phase: where it lies on the token axis, and what it repeats."""

from dataclasses import dataclass

from shardwright.cli.text import escaped
from shardwright.reading.mixtures.mixture import Blend
from shardwright.reading.refs import TRAIN


@dataclass(frozen=True)
class PhaseFacts:
    name: str
    first_token: int  # in the whole run, with padding
    tokens: int
    samples: int  # that were trained on
    sequence_length: int
    replay: str | None  # None for the mixture itself
    shares: dict[str, float]


@dataclass(frozen=True)
class Exposure:
    """An input's tokens, by what the earlier phases and this one do with them."""

    seen_before: int
    unseen: int
    repeated: int
    left_unseen: int
    epochs: float  # over all phases


def timeline(name: str, blend: Blend) -> list[PhaseFacts]:
    """Empty for a mixture that continues from none."""
    if not blend.phases:
        return []
    shares = {source.name: source.share for source in blend.sources_of(TRAIN)}
    rows: list[tuple[str, int, int, str | None, dict[str, float]]] = [
        *((each.name, each.samples, each.sequence_length, each.replay, each.shares) for each in blend.phases),
        (name, blend.samples.get(TRAIN, 0), blend.sequence_length, None, shares),
    ]
    phases, first = [], 0
    for called, samples, length, replay, own in rows:
        phases.append(PhaseFacts(called, first, samples * length, samples, length, replay, own))
        first += samples * length
    return phases


def exposures(blend: Blend) -> dict[str, Exposure]:
    """By input."""
    return {
        source.name: Exposure(source.history.seen, source.history.unseen, *blend.outlook(source))
        for source in blend.sources_of(TRAIN)
        if source.history
    }


def exposure_rows(by_input: dict[str, Exposure]) -> list[tuple[str, ...]]:
    """A table, with its heading."""
    rows: list[tuple[str, ...]] = [("source", "seen before", "unseen", "repeated", "left unseen", "epochs in all")]
    for name, each in by_input.items():
        counts = each.seen_before, each.unseen, each.repeated, each.left_unseen
        rows.append((escaped(name), *(f"{count:,}" for count in counts), f"{each.epochs:,.2f}"))
    return rows
