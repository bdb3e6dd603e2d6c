"""Which split trainers validate on, and its parts under `validation_sets: per-input`."""

from collections.abc import Iterable

from shardwright.reading.mixtures.mixture import Blend, Member
from shardwright.reading.refs import TRAIN

VALIDATION_NAMES = ("validation", "valid", "val", "dev")


def validation_split(splits: Iterable[str]) -> str | None:
    """`test` is never used for validation."""
    held_out = [split for split in splits if split not in (TRAIN, "test")]
    return next((name for name in (*VALIDATION_NAMES, *held_out) if name in held_out), None)


def input_sets(blend: Blend) -> dict[tuple[str, str], list[Member]]:
    """The shards of each validation set, by split and input. Empty unless those were asked for."""
    if blend.validation_sets != "per-input" or not (split := validation_split(blend.samples)):
        return {}
    sets = {(split, each.name): [one for one in each.members_of(split) if one.tokens] for each in blend.sources}
    return {key: members for key, members in sets.items() if members}
