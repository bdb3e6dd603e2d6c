"""A mixture with `after`, as a trainer that draws its own samples must be given it.

Such a trainer can't be told what to give first. So it gets an index of each unseen tier, and seen tiers only with the
weight that makes up for what the unseen ones lack.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields, replace

from shardwright.batches.ragged import Array
from shardwright.formats.sample_table import pieces_name, read_pieces
from shardwright.reading.mixtures.history import TIERS
from shardwright.reading.mixtures.mixture import Member, Mixture, MixtureInput, Portion
from shardwright.reading.refs import INDEX, TRAIN


@dataclass(frozen=True, eq=False)
class TierMember(Member):
    """One tier, as if it were a shard."""

    whole: Member = field(kw_only=True)
    tier: int = field(kw_only=True)

    @property
    def is_cut(self) -> bool:
        """If so, it has an index of its own, with a sequence for each piece."""
        return self.whole.is_divided

    def pieces(self, folder: str) -> Array:
        first = sum(tier.pieces for tier in self.whole.tiers[: self.tier])
        return read_pieces(f"{folder}/{pieces_name(self.whole.stem)}", first, self.sequences)


def shard_of(member: Member) -> Member:
    return member.whole if isinstance(member, TierMember) else member


def for_trainers(mixture: Mixture) -> Mixture:
    """An input that needs both tiers becomes two."""
    if not mixture.phases:
        return mixture
    return replace(mixture, sources=[each for source in mixture.sources for each in _inputs(mixture, source)])


def cut_tiers(mixture: Mixture) -> list[TierMember]:
    """Those that need an index for the trainers."""
    members = (member for source in for_trainers(mixture).sources for member in source.members)
    return [member for member in members if isinstance(member, TierMember) and member.is_cut]


def _inputs(mixture: Mixture, source: MixtureInput) -> Iterator[MixtureInput]:
    length, training = mixture.sequence_length, source.members_of(TRAIN)
    unseen, seen = (
        [_tier(each, tier) for each in training if each.tiers and each.tiers[tier].tokens] for tier in (0, 1)
    )
    needed, fresh = source.share * mixture.samples.get(TRAIN, 0) * length, _capacity(unseen, length)
    held_out = [member for member in source.members if member.split != TRAIN]
    if not (seen and fresh) or needed >= sum(member.tokens for member in training):
        yield source
    elif needed <= fresh or not _capacity(seen, length):
        yield _with(source, source.name, 1, unseen, held_out, length)
    else:
        yield _with(source, source.name, fresh / needed, unseen, held_out, length)
        yield _with(source, f"{source.name} (seen)", 1 - fresh / needed, seen, [], length)


def _capacity(members: Sequence[Member], length: int) -> int:
    """The tokens in samples that lie within one shard, and have a token to spare for the last label."""
    return sum((member.tokens - 1) // length * length for member in members)


def _with(
    source: MixtureInput, name: str, part: float, training: Sequence[Member], held_out: Sequence[Member], length: int
) -> MixtureInput:
    tokens = sum(member.tokens for member in training)
    portions = {split: portion for split, portion in source.portions.items() if held_out}
    portions[TRAIN] = Portion(tokens // length, tokens - tokens % length, tokens % length)
    share, weight = source.share * part, max(1, round(source.weight * part))
    return replace(source, name=name, share=share, weight=weight, portions=portions, members=[*training, *held_out])


def _tier(member: Member, tier: int) -> TierMember:
    same = TierMember(**{each.name: getattr(member, each.name) for each in fields(Member)}, whole=member, tier=tier)
    if not same.is_cut:
        return same
    own, stem = member.tiers[tier], f"{member.stem}-{TIERS[tier]}"
    return replace(
        same,
        stem=stem,
        documents=own.pieces,
        sequences=own.pieces,
        tokens=own.tokens,
        format="megatron",
        files={"data": f"tiers/{stem}.bin", INDEX: f"tiers/{stem}.idx"},
        prefix=None,
        slice=None,
        slice_documents=None,
        obstacles={},
    )
