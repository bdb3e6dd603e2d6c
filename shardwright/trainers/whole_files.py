"""What nanotron and OLMo-core share: each takes a data file of its own format as one run of tokens."""

from collections.abc import Iterator, Sequence

from shardwright.reading.mixtures.mixture import Blend, Member, MixtureInput
from shardwright.reading.mixtures.tiers import TierMember
from shardwright.reading.refs import TRAIN
from shardwright.trainers.compatibility import OWN_FORMATS, other_format

_NOTABLE = 0.01  # of an input's tokens


def has_own_format(trainer: str, blend: Blend) -> bool:
    return any(member.format == OWN_FORMATS[trainer] for source in blend.sources for member in source.members)


def after_the_mixture(trainer: str) -> str:
    """The remedy for a choice of tokens that the trainer can't be told."""
    return (
        f"Put a `write-shard` step with `format: {OWN_FORMATS[trainer]}` after the mixture, and another `read-dataset` "
        "step after that."
    )


def format_refusals(trainer: str, blend: Blend) -> Iterator[str]:
    """A view, a slice and a part of a shard all have another format's index, so they end here."""
    for source in blend.sources:
        for member in source.members:
            if isinstance(member, TierMember) and member.is_cut:
                cause = f"a part of {member.name} was seen before, and it would read the whole file"
                yield f"{cause}. {after_the_mixture(trainer)}"
            elif member.format != OWN_FORMATS[trainer]:
                remedy = f"Put a `write-shard` step with `format: {OWN_FORMATS[trainer]}` before the mixture."
                yield f"in {source.name!r}, {member.name}: {other_format(trainer).cause}. {remedy}"


def refusals(trainer: str, blend: Blend) -> Iterator[str]:
    yield from format_refusals(trainer, blend)
    if TRAIN not in blend.samples:
        yield f"the mixture has no {TRAIN!r} split. Add an input that has one."
    dtypes: dict[str, str] = {}
    for source in blend.sources:
        for member in (member for member in source.members if member.tokens):
            if obstacle := member.obstacles.get(trainer):
                yield f"in {source.name!r}, {member.name}: {obstacle}"
            dtypes.setdefault(member.dtype, source.name)
    if len(dtypes) > 1:
        listed = " and ".join(f"{dtype} in {name!r}" for dtype, name in dtypes.items())
        yield f"it reads all files as one type, but there is {listed}. Rewrite them with one `dtype` in `write-shard`."


def filling(source: MixtureInput, width: int) -> list[Member]:
    """Its training shards that fill a sample of `width` tokens. No sample spans two files."""
    return [member for member in source.members_of(TRAIN) if member.tokens >= width]


def too_short(blend: Blend, width: int) -> Iterator[str]:
    for source in blend.sources_of(TRAIN):
        if not filling(source, width):
            yield (
                f"no shard of {source.name!r} fills one of its samples, which take {width:,} tokens. Put a "
                "`write-shard` step with a larger documents_per_shard before the mixture, or lower sequence_length."
            )


def lost_ends(trainer: str, sources: Sequence[MixtureInput], width: int) -> Iterator[str]:
    for source in sources:
        sizes = [member.tokens for member in source.members_of(TRAIN)]
        if (lost := sum(size % width for size in sizes)) > max(_NOTABLE * sum(sizes), width):
            yield (
                f"{trainer} leaves out {lost:,} tokens of {source.name!r} ({lost / sum(sizes):.1%}): the end of each "
                "shard, which fills no sample. Write fewer shards, with a larger documents_per_shard."
            )
