"""Encodes texts to the IDs of Hugging Face `tokenizers` (the reference), using gigatoken where the two agree."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array, Ragged
from shardwright.errors import RunError
from shardwright.tokenization.allow_list import refusal
from shardwright.tokenization.cutting import Cutter
from shardwright.tokenization.definition import TokenizerDefinition
from shardwright.tokenization.fast import FastEngine
from shardwright.tokenization.memos import remembered
from shardwright.tokenization.probe import probe_texts
from shardwright.tokenization.reference import Reference

# All in characters.
_REENCODED_PIECE = 256
_AUDIT_EVERY = 1 << 22
_AUDIT_EXCERPT = 512


@dataclass(frozen=True)
class Encoded:
    ids: Ragged
    quoting: list[int]  # the positions of the texts that hold a special token that isn't parsed


class Encoder:
    """Uses the reference engine until `choose_fast` succeeds. The engines are not pickled, but loaded on use."""

    def __init__(
        self, definition: TokenizerDefinition, parse: frozenset[str], reference: Reference | None = None
    ) -> None:
        self.definition = definition
        self.parse = parse  # the special tokens that become their IDs; the others stay text
        self.is_fast = False
        self._unaudited = 0
        if reference is not None:
            self.reference = reference

    def __getstate__(self) -> dict[str, Any]:
        return {"definition": self.definition, "parse": self.parse, "is_fast": self.is_fast, "_unaudited": 0}

    @cached_property
    def reference(self) -> Reference:
        return Reference(self.definition.text, self.parse)

    @cached_property
    def _fast(self) -> FastEngine:
        return FastEngine(self.definition, self.parse)

    @cached_property
    def _cutter(self) -> Cutter:
        return Cutter(self.definition)

    @cached_property
    def _quotable(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, sorted(self.definition.specials - self.parse))) or "(?!)")

    @cached_property
    def _dtype(self) -> type[np.integer]:
        """The narrowest type for all IDs, flag IDs included: there is at most one for each added token and each byte.

        Casting while the arrays are joined saves a pass.
        """
        return np.uint16 if self.definition.vocab_size + len(self.definition.added) + 256 < 1 << 16 else np.uint32

    def choose_fast(self) -> str | None:
        """Switch to the fast engine if it is allowed and passes the probe. If not, say why."""
        reason = refusal(self.definition) or self._probe()
        self.is_fast = reason is None
        if not self.is_fast:
            vars(self).pop("_fast", None)
        return reason

    def encode(self, texts: Sequence[str], before: Sequence[int] = (), after: Sequence[int] = ()) -> Encoded:
        """Each text's IDs, between `before` and `after`. Adding those here saves a second copy.

        A text that can't be encoded raises a ValueError or a TypeError.
        """
        sizes = list(map(len, texts))
        if max(sizes, default=0) > (
            tuning.FAST_ENGINE_CHARACTERS if self.is_fast else tuning.REFERENCE_ENGINE_CHARACTERS
        ):
            arrays, suspects = self._encode_some_long(texts)
        else:
            arrays = self._fast.encode(texts) if self.is_fast else self.reference.encode(texts)
            suspects = []
        ids = _join(arrays, before, after, self._dtype)
        if not self.is_fast:
            suspects = list(range(len(texts)))
        elif self._fast.is_flagged(ids.values):
            places = np.flatnonzero(ids.values >= self._fast.flag)
            flagged = set((np.searchsorted(ids.offsets, places, "right") - 1).tolist())
            for position in flagged:
                arrays[position] = self._reencode(texts[position])
            ids, suspects = _join(arrays, before, after, self._dtype), sorted(flagged.union(suspects))
        if self.is_fast:
            self._audit(texts, sizes)
        return Encoded(ids, [position for position in suspects if self.quotes(texts[position])])

    def reference_ids(self, texts: Sequence[str]) -> list[Array]:
        """For texts that every run asks about. The answer is a memo, so the reference need not be loaded."""
        memo = remembered(
            ["reference IDs", self.definition.text, sorted(self.parse), texts],
            lambda: msgspec.msgpack.encode([ids.astype("<u4").tobytes() for ids in self.reference.encode(texts)]),
        )
        return [np.frombuffer(ids, "<u4") for ids in msgspec.msgpack.decode(memo)]

    def quotes(self, text: str) -> bool:
        """Whether the text holds a special token that isn't parsed."""
        return self._quotable.search(text) is not None

    def _encode_some_long(self, texts: Sequence[str]) -> tuple[list[Array], list[int]]:
        """Each text's IDs, and the positions of the long texts.

        Long texts are encoded piece by piece, as both engines need many times a text's size in memory.
        """
        limit, encode = (
            (tuning.FAST_ENGINE_CHARACTERS, self._fast.encode)
            if self.is_fast
            else (tuning.REFERENCE_ENGINE_CHARACTERS, self.reference.encode)
        )
        arrays = encode([text if len(text) <= limit else "" for text in texts])
        long = [position for position, text in enumerate(texts) if len(text) > limit]
        for position in long:
            pieces = self._cutter.pieces(texts[position], limit)
            arrays[position] = np.concatenate([self._encode_exactly(piece) for piece in pieces])
        return arrays, long

    def _encode_exactly(self, text: str) -> Array:
        if not self.is_fast:
            return self.reference.encode([text])[0]
        (ids,) = self._fast.encode([text])
        return self._reencode(text) if self._fast.is_flagged(ids) else ids

    def _reencode(self, text: str) -> Array:
        """The IDs of a text that gave a flag ID.

        The reference is 50 times slower, so it gets only the flagged pieces.
        """
        pieces = list(self._cutter.pieces(text, _REENCODED_PIECE))
        arrays = self._fast.encode(pieces)
        flagged = [position for position, ids in enumerate(arrays) if self._fast.is_flagged(ids)]
        for position, ids in zip(flagged, self.reference.encode([pieces[p] for p in flagged]), strict=True):
            arrays[position] = ids
        return np.concatenate(arrays)

    def _probe(self) -> str | None:
        texts = probe_texts(self.definition)
        try:
            found, expected = self._fast.encode(texts), self.reference_ids(texts)
        except BaseException as error:  # a panic in Rust is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return f"the fast engine can't load it or be compared on it ({error})"
        for text, ours, theirs in zip(texts, found, expected, strict=True):
            if ours.tobytes() != theirs.tobytes() and not self._fast.is_flagged(ours):
                return f"the fast engine gives other IDs for {text[:40]!a}"
        return None

    def _audit(self, texts: Sequence[str], sizes: list[int]) -> None:
        """Now and then, compare the two engines on an excerpt.

        A difference ends the run: repairing it would make the output depend on which excerpts were compared.
        """
        self._unaudited += sum(sizes)
        if self._unaudited < _AUDIT_EVERY:
            return
        self._unaudited %= _AUDIT_EVERY
        text = texts[sizes.index(max(sizes))]
        start = max(0, len(text) - _AUDIT_EXCERPT) // 2
        excerpt = text[start : start + _AUDIT_EXCERPT]
        if not np.array_equal(self._encode_exactly(excerpt), self.reference.encode([excerpt])[0]):
            raise RunError(
                f"The fast engine and the reference give different IDs for {excerpt!a}. "
                "Set `engine: reference` on the tokenize step, and please report this with the tokenizer's name."
            )


def _join(arrays: list[Array], before: Sequence[int], after: Sequence[int], dtype: type[np.integer]) -> Ragged:
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays)) + (len(before) + len(after))
    if not arrays:
        return Ragged.from_lengths(np.zeros(0, dtype), lengths)
    parts = [np.array([*after, *before], np.uint32)] * (2 * len(arrays) + 1)
    parts[0], parts[1::2], parts[-1] = np.array(before, np.uint32), arrays, np.array(after, np.uint32)
    return Ragged.from_lengths(np.concatenate(parts, dtype=dtype, casting="unsafe"), lengths)
