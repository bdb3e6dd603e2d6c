"""How much each input gives to a mixture."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from shardwright.errors import DataError
from shardwright.reading.mixtures.history import History, Tier
from shardwright.reading.mixtures.mixture import Blend, Member, MixtureInput, Portion
from shardwright.reading.refs import TRAIN
from shardwright.trainers.validation import input_sets

_PRECISION = 10**15  # about what the integer weights add up to
_MANY_EPOCHS = 4  # beyond about this many, repeated data is worth less and less


def stems(names: Sequence[str]) -> Iterator[str]:
    """Unique, plain file stems for `names`: Fast-LLM cuts a prefix at a dot, and Megatron's lists split at spaces."""
    taken: set[str] = set()
    for name in names:
        stem = plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-180:]
        while stem.lower() in taken:
            stem = f"{plain}_{len(taken)}" if stem == plain else f"{stem}_"
        taken.add(stem.lower())
        yield stem


def source_of(
    name: str, members: Sequence[Member], length: int, concatenated: bool, history: History | None
) -> MixtureInput:
    """The input with its counts of samples and tokens for each split. `weighted` fills in its share and weight."""
    portions: dict[str, Portion] = {}

    def place(split: str, added: Member | Tier) -> int:
        """Returns its first sample."""
        before = portions.get(split) or Portion(samples=0, tokens=0, remainder=0)
        tokens = before.tokens + before.remainder + added.tokens
        samples, remainder = divmod(tokens, length) if concatenated else (before.samples + added.samples, 0)
        portions[split] = Portion(samples=samples, tokens=tokens - remainder, remainder=remainder)
        return before.samples

    firsts = [place(member.split, member.tiers[0] if member.tiers else member) for member in members]
    unseen = portions.get(TRAIN)
    placed = []
    for member, first in zip(members, firsts, strict=True):
        starts = (first, place(TRAIN, member.tiers[1])) if member.tiers else ()
        tiers = tuple(replace(tier, first_sample=start) for tier, start in zip(member.tiers, starts, strict=True))
        placed.append(replace(member, first_sample=first, tiers=tiers))
    if TRAIN in portions and not portions[TRAIN].samples:
        raise DataError(
            f"{name!r} has {portions[TRAIN].remainder:,} training tokens, too few for one sample of {length:,}. "
            "Lower sequence_length, or leave that input out."
        )
    edges = (
        (unseen.samples, min(unseen.samples + bool(unseen.remainder), portions[TRAIN].samples))
        if history and unseen
        else ()
    )
    return MixtureInput(name, 0, 0, portions, placed, history=history, tier_edges=edges)


def weighted(sources: Sequence[MixtureInput], shares: Mapping[str, float] | None) -> list[MixtureInput]:
    """The inputs with their shares and weights. Without `shares`, the weights give one epoch of each input.

    Shares count tokens and not padding, so an input whose samples hold more padding gives more samples.
    """
    training = {source.name: source.portions[TRAIN] for source in sources if TRAIN in source.portions}
    wanted = {name: Fraction(shares[name] if shares else portion.tokens) for name, portion in training.items()}
    weights = {name: portion.samples for name, portion in training.items()}
    if shares:
        rates = {name: wanted[name] * portion.samples / portion.tokens for name, portion in training.items()}
        weights = {name: max(1, round(rate / sum(rates.values()) * _PRECISION)) for name, rate in rates.items()}
    return [
        replace(source, share=float(wanted[name] / sum(wanted.values())), weight=weights[name])
        if (name := source.name) in training
        else source
        for source in sources
    ]


def sample_counts(sources: Sequence[MixtureInput], token_budget: int | None, length: int) -> dict[str, int]:
    counts = Counter[str]()
    for source in sources:
        counts.update({split: portion.samples for split, portion in source.portions.items()})
    if token_budget and TRAIN in counts:
        counts[TRAIN] = token_budget // length
    return {split: counts[split] for split in sorted(counts, key=lambda split: (split != TRAIN, split))}


def remainder_tokens(sources: Sequence[MixtureInput]) -> int:
    return sum(portion.remainder for source in sources for portion in source.portions.values())


def warnings(blend: Blend) -> Iterator[str]:
    if blend.validation_sets == "per-input" and not input_sets(blend):
        yield "`validation_sets` has no effect when no input has a held-out split other than `test`."
    for source in blend.sources:
        for split, portion in source.portions.items():
            if not portion.samples:
                yield f"{source.name}: its {portion.remainder:,} {split} tokens do not fill one sample."
    for name, epochs in blend.epochs().items():
        if epochs > _MANY_EPOCHS:
            yield f"{name} is repeated {epochs:,.1f} times. Lower its weight or the token_budget, unless that is meant."
        elif not epochs:
            yield f"{name} gives no sample at all. Raise its weight or the token_budget."


def default_budget_notes(blend: Blend) -> Iterator[str]:
    """Says what the default budget comes to, where the weights make it something else than one epoch of each input."""
    epochs = blend.epochs()
    if all(round(each, 2) == 1 for each in epochs.values()):
        return
    most, least = max(epochs, key=epochs.__getitem__), min(epochs, key=epochs.__getitem__)
    yield (
        f"Without a token_budget there are as many samples as the inputs hold together, {blend.samples[TRAIN]:,}. "
        f"With these weights that is not one epoch of each: it is {epochs[most]:,.2f} of {most} "
        f"and {epochs[least]:,.2f} of {least}."
    )
