"""From rendered conversations to IDs and the token spans to learn.

A text is encoded whole, and a token that overlaps a learned piece is learned. Where a token's length in bytes follows
from its ID, sums of lengths locate the tokens in the text. Otherwise the offsets from the reference engine do. The
choice depends on the tokenizer and the text, never on the engine.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain
from typing import Any

import msgspec
import numpy as np

from shardwright.batches.ragged import Array, Ragged, offsets_of
from shardwright.tokenization.chat.quoting import any_of
from shardwright.tokenization.chat.script import Script
from shardwright.tokenization.chat.template import STAND_IN
from shardwright.tokenization.definition import SPACE_MARK
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.kinds import NFC, PREFIXED_BYTE_LEVEL, PREPEND, TokenizerKind, kind_of
from shardwright.tokenization.reference import Reference

Placed = tuple[Array, list[int]]  # IDs, and the begin and end of each learned piece as token positions

_BYTE_TOKEN = re.compile("<0x[0-9A-F]{2}>")


class _VocabularyModel(msgspec.Struct):
    vocab: dict[str, int]


class _VocabularyFile(msgspec.Struct):
    model: _VocabularyModel


class Placer:
    """Encodes scripts, and finds the tokens of their learned pieces. Its tables are not pickled, but built on use."""

    def __init__(self, encoder: Encoder, parse: frozenset[str]) -> None:
        self.encoder = encoder  # parses the special tokens that a script spells out
        self.parse = parse  # the special tokens that are parsed inside a message too

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.encoder, self.parse)

    def __call__(self, scripts: Sequence[Script]) -> list[Placed]:
        texts = ["".join(script.pieces) for script in scripts]
        chosen = [n for n, script in enumerate(scripts) if not script.quotes and self._is_measurable(texts[n])]
        measured = self._by_lengths([scripts[n] for n in chosen], [texts[n] for n in chosen]) if chosen else []
        found = dict(zip(chosen, measured, strict=True))
        return [found.get(n) or self._by_offsets(script) for n, script in enumerate(scripts)]

    @cached_property
    def _kind(self) -> TokenizerKind | None:
        """The tokenizer's kind, or None if token lengths can't be trusted to locate its tokens.

        A tokenizer that both adds bytes to a text and drops bytes could give the right total with wrong positions.
        """
        definition = self.encoder.definition
        kind = kind_of(definition)
        if definition.pre_tokenizers == [PREFIXED_BYTE_LEVEL] or definition.options.keys() & {
            "continuing_subword_prefix",
            "end_of_word_suffix",
        }:
            return None
        if kind is TokenizerKind.BYTE_FALLBACK:
            return None if any(t.lstrip or t.rstrip or t.normalized for t in definition.added) else kind
        return None if definition.vocabulary.missing_bytes and "unk_token" in definition.options else kind

    def _is_measurable(self, text: str) -> bool:
        if self._kind is TokenizerKind.BYTE_FALLBACK:
            return SPACE_MARK not in text
        composes = NFC in self.encoder.definition.normalizers
        return self._kind is not None and (not composes or unicodedata.is_normalized("NFC", text))

    @cached_property
    def _sizes(self) -> Array:
        """The bytes of text that each ID stands for."""
        definition = self.encoder.definition
        vocab = msgspec.json.decode(definition.text, type=_VocabularyFile).model.vocab
        sizes = np.zeros(definition.vocab_size, np.int32)
        sizes[list(vocab.values())] = list(
            map(_piece_size if self._kind is TokenizerKind.BYTE_FALLBACK else len, vocab)
        )
        for token in definition.added:
            sizes[token.id] = len(token.content.encode())
        return sizes

    def _by_lengths(self, scripts: list[Script], texts: list[str]) -> list[Placed | None]:
        """Locate tokens by their lengths in bytes. None for a text whose tokens' lengths don't add up to its own."""
        ids = self.encoder.encode(texts).ids
        sizes = self._sizes.take(ids.values)
        if PREPEND in self.encoder.definition.normalizers:  # each stretch between added tokens gains a space
            added = np.isin(ids.values, [token.id for token in self.encoder.definition.added])
            begins = np.r_[True, added]
            begins[ids.offsets] = True
            sizes -= begins[:-1] & ~added
        bounds = offsets_of(sizes)
        bases = bounds[ids.offsets].tolist()
        edges: list[int] = []
        fits = []
        for script, base, stop in zip(scripts, bases, bases[1:], strict=False):
            lengths = [len(piece) if piece.isascii() else len(piece.encode()) for piece in script.pieces]
            edges += list(accumulate(lengths, initial=base))[1:]
            fits.append(edges.pop() == stop)
            if not fits[-1]:
                del edges[len(edges) - len(lengths) + 1 :]
        spans = _overlapping(bounds[:-1], bounds[1:], edges)
        placed: list[Placed | None] = []
        at = 0
        for script, fit, first, stop in zip(
            scripts, fits, ids.offsets.tolist(), ids.offsets[1:].tolist(), strict=False
        ):
            count = len(script.pieces) - 1 if fit else 0
            placed.append((ids.values[first:stop], [edge - first for edge in spans[at : at + count]]) if fit else None)
            at += count
        return placed

    @cached_property
    def _aliases(self) -> tuple[dict[str, str], re.Pattern[str]]:
        """An alias for each special token that only a script may spell out, and a pattern for all special tokens."""
        definition, only_spelled = self.encoder.definition, self.encoder.parse - self.parse
        # Not closed with `>`, which NFC would join to a U+0338 after it.
        aliases = {t.content: f"<{STAND_IN}{t.id}]" for t in definition.added if t.content in only_spelled}
        return aliases, any_of(definition.specials)

    @cached_property
    def _aliased(self) -> tuple[Any, Array]:
        """A tokenizer that reads special tokens as text and parses their aliases, and its IDs' real ones."""
        from tokenizers import AddedToken

        definition = self.encoder.definition
        backend = Reference(definition.text, self.parse).backend
        backend.post_processor = None  # a post-processor would trim spaces from the offsets
        aliases = self._aliases[0]
        quotable = [token for token in definition.added if token.content in aliases]
        flags = ("single_word", "lstrip", "rstrip", "normalized")
        backend.add_tokens([AddedToken(aliases[t.content], **{f: getattr(t, f) for f in flags}) for t in quotable])
        real_ids = np.arange(definition.vocab_size + len(quotable), dtype=np.uint32)
        for token in quotable:
            real_ids[backend.token_to_id(aliases[token.content])] = token.id
        return backend, real_ids

    def _by_offsets(self, script: Script) -> Placed:
        aliases, specials = self._aliases
        pieces = [specials.sub(lambda found: aliases.get(found[0], found[0]), piece) for piece in script.pieces]
        if script.quotes:
            pieces = list(map(script.quotes.reveal, pieces))
        if engine := self.encoder.reference.maker_engine:
            parsed = {aliases.get(token, token): engine.specials[token] for token in self.encoder.parse}
            ids, extents, edges = engine.locate(pieces, parsed)
            return ids, _overlapping(extents[:, 0], extents[:, 1], edges)
        backend, real_ids = self._aliased
        try:
            encoding = backend.encode("".join(pieces), add_special_tokens=False)
        except Exception as error:  # the library raises no narrower kind
            raise ValueError(str(error)) from error
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        return real_ids[encoding.ids], _overlapping(starts, ends, list(accumulate(map(len, pieces[:-1]))))


def masked_spans(placed: Sequence[Placed]) -> Ragged:
    """The spans of each text's tokens that are not learned."""
    edges = chain.from_iterable((0, *learned, len(tokens)) for tokens, learned in placed)
    counts = np.array([len(learned) // 2 + 1 for _, learned in placed], np.int64)
    masked = np.fromiter(edges, np.int64).reshape(-1, 2)
    masked[:, 1] = masked.max(axis=1)  # two learned pieces can share a token
    return Ragged.from_lengths(masked, counts)


def shared_prompts(placed: Sequence[Placed]) -> Array:
    """How many leading tokens the two sides of each pair share. One that merges with either answer is the answer's."""
    prompts = [tokens[: learned[0]] for tokens, learned in placed]
    sizes = [min(len(one), len(other)) for one, other in zip(prompts[::2], prompts[1::2], strict=True)]
    same = [np.r_[prompts[2 * n][:size] != prompts[2 * n + 1][:size], True].argmax() for n, size in enumerate(sizes)]
    return np.array(same, np.int64)


def joined(arrays: list[Array]) -> Ragged:
    values = np.concatenate(arrays) if arrays else np.zeros(0, np.uint32)
    return Ragged.from_lengths(values, np.fromiter(map(len, arrays), np.int64, len(arrays)))


def _piece_size(piece: str) -> int:
    return 1 if _BYTE_TOKEN.fullmatch(piece) else len(piece.replace(SPACE_MARK, " ").encode())


def _overlapping(starts: Array, ends: Array, edges: list[int]) -> list[int]:
    """For each (begin, end) in `edges`, the first and the stop of the tokens that overlap it, in one flat list."""
    begin, end = np.array(edges, np.int64).reshape(-1, 2).T
    # A space that the tokenizer added has no extent, and goes with the character after it.
    first = np.minimum(np.searchsorted(ends, begin, "right"), np.searchsorted(starts, begin, "left"))
    stop = np.where(end > begin, np.searchsorted(starts, end, "left"), first)
    spans: list[int] = np.column_stack([first, stop]).ravel().tolist()
    return spans
