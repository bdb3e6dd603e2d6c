"""How a mixture's samples are packed and padded, given what its inputs hold."""

from collections.abc import Sequence
from typing import NamedTuple

from shardwright.core.measure import Measured
from shardwright.core.traits import Traits
from shardwright.errors import DataError, SettingError
from shardwright.schemas.manifest import TokenizerRecord


class SampleLayout(NamedTuple):
    packing: str
    preference: bool  # whether the samples are preference pairs
    pad: int | None


def choose_layout(
    inputs: Sequence[Traits], tokenizer: TokenizerRecord | None, packing: str, pad: int | None
) -> SampleLayout:
    """`packing` and `pad` are the settings."""
    pairs = [given.name for given in inputs if given.has_pairs]
    spans = [given.name for given in inputs if given.span_kinds]
    if pairs and (others := [given.name for given in inputs if not given.has_pairs]):
        raise SettingError(
            "input",
            f"{pairs[0]!r} holds preference pairs and {others[0]!r} does not, so their samples would have "
            "different keys. Give each its own read-dataset step.",
        )
    if spans and packing == "concatenate":
        raise SettingError(
            "packing",
            f"{spans[0]!r} has spans, and `packing: concatenate` would cut its documents, which is never done. "
            "Use `packing: best-fit`, and set tokenize.max_tokens so that each document fits a sample.",
        )
    automatic = "best-fit" if spans else "concatenate"
    packing = "none" if pairs else automatic if packing == "auto" else packing
    return SampleLayout(packing, bool(pairs), _pad(pad, tokenizer, needed=packing != "concatenate" and not pairs))


def _pad(given: int | None, tokenizer: TokenizerRecord | None, needed: bool) -> int | None:
    pad = given if given is not None else tokenizer.end_marker if tokenizer else None
    if pad is None and needed:
        raise SettingError("pad", "the inputs' end marker is not known. Give an ID, or `open` them with `tokenizer`.")
    if pad is not None and tokenizer and pad >= tokenizer.vocab_size:
        raise SettingError("pad", f"{pad} is outside the vocabulary of {tokenizer.vocab_size:,} IDs.")
    return pad


def as_measured(name: str, shards: Sequence[Measured]) -> Traits:
    """An input's spans, now that every index has been read."""
    if not any(shard.tokens for shard in shards):
        raise DataError(f"{name!r} has no tokens. Leave that input out.")
    if sections := [section for shard in shards for section in shard.sections]:
        raise DataError(
            f"{name!r} has {sections[0]}, which samples would leave out. "
            "To do without, put a `convert` step with drop_sections: true first."
        )
    return Traits(name=name, span_kinds=tuple({kind for shard in shards for kind in shard.span_kinds}))
