"""What is known of a stream or a dataset before any of its tokens is read.

The planner derives each step's traits from its inputs', so a pipeline that can't work fails before it starts.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, Self

from shardwright.batches.attributes import TypeConflict, settle
from shardwright.batches.documents import PAIR_KINDS
from shardwright.errors import SettingError
from shardwright.schemas.manifest import TokenizerRecord


class Presence(IntEnum):
    """In how many of the documents something is sure to be."""

    MAYBE = 0
    SOME = 1
    EVERY = 2


class HeldOut(NamedTuple):
    """Splits beside `train`, and how their documents were chosen."""

    sizes: Mapping[str, object]  # by split: the setting, or None if it is not known
    step: str | None = None  # None if that happened outside this pipeline
    seed: int | None = None
    folder: str = ""  # of the opened dataset whose manifest tells this
    by_name: bool = False  # only the names of opened files say so


@dataclass(frozen=True, kw_only=True)
class Traits:
    name: str = ""  # of the step that gives it
    tokenizer: TokenizerRecord | None = None  # None if unknown
    assumed: TokenizerRecord | None = None  # that of some documents, where others' is unknown; only for defaults
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # files to keep in a dataset's `trace/`
    span_kinds: tuple[str, ...] = ()  # those that its documents may have
    with_spans: Presence = Presence.MAYBE
    unseen_masks: bool = False  # opened files have a place for loss masks, but their first documents have none
    held_out: tuple[HeldOut, ...] = ()
    split_before: tuple[HeldOut, ...] = ()  # how opened datasets were split, even if only `train` was taken
    has_train: bool = True
    max_tokens: int | None = None  # no sequence is longer; None if unknown
    windows: bool = False  # a document may hold tokens of several source rows
    repeats: bool = False  # `train` may hold a document several times, on purpose
    traced: bool = True  # its documents have ids, and not just numbers in their shard
    attributes: Mapping[str, str] = field(default_factory=dict)  # their types; "null" until the values are read
    at_url: bool = False  # so no link can point to it
    samples: "Traits | None" = None  # of a mixture: those of its samples, taken as documents

    # Of a stream:
    roles: frozenset[str] = frozenset()  # the columns of its rows
    span_end: str | None = None  # the source's setting
    slow: bool = False  # a few megabytes a second, so that units should be small

    @property
    def has_pairs(self) -> bool:
        return any(kind in self.span_kinds for kind in PAIR_KINDS)

    @property
    def held_out_splits(self) -> list[str]:
        return [split for rule in self.held_out for split in rule.sizes]

    @property
    def likely_tokenizer(self) -> TokenizerRecord | None:
        return self.assumed or self.tokenizer

    @property
    def names_tokenizer(self) -> bool:
        return bool(self.tokenizer and self.tokenizer.identity)

    def without_markers(self) -> Self:
        """For documents that no longer all begin and end with the tokenizer's markers."""
        return replace(self, tokenizer=self.tokenizer and self.tokenizer.without_markers())

    def without_spans(self) -> Self:
        samples = self.samples and self.samples.without_spans()
        return replace(self, span_kinds=(), with_spans=Presence.MAYBE, unseen_masks=False, samples=samples)

    def selected(self) -> Self:
        """For any choice of the documents, which may leave out all that have spans."""
        return replace(self, with_spans=Presence.MAYBE) if self.with_spans is Presence.SOME else self

    def split_by(self, step: str | None, sizes: Mapping[str, object], seed: int) -> Self:
        """With these splits held out. Documents are split once, and every later step keeps that.

        Files that are held out by name stay so, and the new splits are drawn from the rest.
        """
        if not sizes:
            return self
        if first := next((rule for rule in self.held_out if not rule.by_name), None):
            how = f"by {first.step!r}. Keep `splits` in one of them"
            how = how if first.step else f"and has {next(iter(first.sizes))!r}. Remove `splits` to keep those"
            raise SettingError("splits", f"the input is already split, {how}.")
        if self.repeats:
            raise SettingError(
                "splits",
                "the input repeats documents, and a held-out split must have each only once. Move `splits` to the "
                "reindex step that has `repeat`, or to an earlier step.",
            )
        return replace(self, held_out=(HeldOut(dict(sizes), step, seed), *self.held_out))

    def sampled(self, sequence_length: int, packing: str, preference: bool) -> Self:
        """For a mixture of these documents."""
        samples = self if preference else self.without_markers()  # a sample may begin or end inside a document
        samples = replace(samples, attributes={})
        return replace(self, samples=replace(samples.selected(), max_tokens=sequence_length, windows=packing != "none"))


def merged(name: str, inputs: Sequence[Traits]) -> Traits:
    """The traits of all these inputs' documents together."""
    limits = [each.max_tokens or 0 for each in inputs]
    presences = {each.with_spans for each in inputs}
    likely = common_tokenizer([(each.name, each.likely_tokenizer) for each in inputs])
    vaguest = min(inputs, key=lambda each: (bool(each.tokenizer), each.names_tokenizer))
    named = vaguest.names_tokenizer
    tokenizer = likely if named else vaguest.tokenizer  # one that has only a size has no markers either
    return Traits(
        name=name,
        tokenizer=tokenizer,
        assumed=None if tokenizer == likely else likely and likely.without_markers(),
        attachments={file: data for each in reversed(inputs) for file, data in each.attachments.items() if named},
        span_kinds=tuple(dict.fromkeys(kind for each in inputs for kind in each.span_kinds)),
        with_spans=presences.pop() if len(presences) == 1 else Presence.SOME,
        unseen_masks=any(each.unseen_masks for each in inputs),
        held_out=tuple(rule for each in inputs for rule in each.held_out),
        split_before=tuple(rule for each in inputs for rule in each.split_before),
        has_train=any(each.has_train for each in inputs),
        max_tokens=max(limits) if all(limits) else None,
        windows=any(each.windows for each in inputs),
        repeats=any(each.repeats for each in inputs),
        traced=any(each.traced for each in inputs),
        attributes=common_attributes([(each.name, each.attributes) for each in inputs]),
        at_url=any(each.at_url for each in inputs),
    )


def common_attributes(inputs: Sequence[tuple[str, Mapping[str, str]]]) -> dict[str, str]:
    """Those of all these named inputs. Types that no one column can hold are refused by name."""
    try:
        return settle(types for _, types in inputs)
    except TypeConflict as conflict:
        name, kinds = conflict.name, (conflict.first, conflict.second)
        first, second = (next(given for given, types in inputs if types.get(name) == kind) for kind in kinds)
        raise SettingError(
            "input",
            f"the attribute {name!r} has the type {kinds[0]} in {first!r}, but {kinds[1]} in {second!r}. "
            "Give it another name in one of them.",
        ) from None


def common_tokenizer(inputs: Sequence[tuple[str, TokenizerRecord | None]]) -> TokenizerRecord | None:
    """The tokenizer of these named inputs, as far as any of them knows it. Different ones are refused by name."""
    known = [(name, tokenizer) for name, tokenizer in inputs if tokenizer]
    if not known:
        return None
    first_name, first = next(((name, tokenizer) for name, tokenizer in known if tokenizer.identity), known[0])
    for name, other in known:
        if other.identity != first.identity if other.identity else other.vocab_size != first.vocab_size:
            raise SettingError(
                "input",
                f"{first_name!r} and {name!r} have different tokenizers ({_spelt(first)}, and {_spelt(other)}), "
                "so the same ID would mean different text. Tokenize them with the same one.",
            )
    # tokenizer_config.json may add IDs that only some steps use.
    first = first.model_copy(update={"vocab_size": max(tokenizer.vocab_size for _, tokenizer in known)})
    # A marker is recorded only if every document has it.
    agreed = len(known) == len(inputs) and all((t.bos, t.eos) == (first.bos, first.eos) for _, t in known)
    return first if agreed else first.without_markers()


def _spelt(tokenizer: TokenizerRecord) -> str:
    return f"{tokenizer.name or 'one'} with {tokenizer.vocab_size:,} IDs"
