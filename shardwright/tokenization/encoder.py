"""Encodes texts to the IDs of Hugging Face `tokenizers` (the reference), using gigatoken where the two agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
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
from shardwright.tokenization.splicing import marked, replaced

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
    def _quotable(self) -> dict[str, list[str]]:
        """By their first characters. One regex of Tekken's thousand takes longer to compile than to use."""
        unparsed = sorted(self.definition.specials - self.parse)
        return {start: list(tokens) for start, tokens in groupby(unparsed, lambda token: token[:3])}

    @cached_property
    def _dtype(self) -> type[np.integer]:
        return np.uint16 if self.definition.vocab_size <= 1 << 16 else np.uint32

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
        # Long texts are encoded piece by piece, as both engines need many times a text's size in memory.
        limit = tuning.FAST_ENGINE_CHARACTERS if self.is_fast else tuning.REFERENCE_ENGINE_CHARACTERS
        long = np.flatnonzero(np.array(sizes) > limit).tolist()
        short = [text if len(text) <= limit else "" for text in texts] if long else texts
        if self.is_fast:
            ids, flagged = self._fast.encode(short, before, after)
        else:
            ids, flagged = marked(self.reference.encode(short), before, after, self._dtype), []
        redone = {position: self._reencode(texts[position]) for position in flagged}
        for position in long:
            pieces = self._cutter.pieces(texts[position], limit)
            redone[position] = np.concatenate([self._encode_exactly(piece) for piece in pieces])
        if self.is_fast:
            self._audit(texts, sizes)
        suspects = sorted(redone) if self.is_fast else range(len(texts))
        ids = replaced(ids, redone, self._dtype, len(before), len(after))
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
        return any(token in text for start, tokens in self._quotable.items() if start in text for token in tokens)

    def _encode_exactly(self, text: str) -> Array:
        if not self.is_fast:
            return self.reference.encode([text])[0]
        ids, flagged = self._fast.encode([text])
        return self._reencode(text) if flagged else ids.values

    def _reencode(self, text: str) -> Array:
        """The IDs of a text that was flagged.

        The reference is 50 times slower, so it gets only the flagged pieces.
        """
        pieces = list(self._cutter.pieces(text, _REENCODED_PIECE))
        ids, flagged = self._fast.encode(pieces)
        redone = self.reference.encode([pieces[position] for position in flagged])
        return replaced(ids, dict(zip(flagged, redone, strict=True)), np.uint32).values

    def _probe(self) -> str | None:
        texts = probe_texts(self.definition)
        try:
            (found, flagged), expected = self._fast.encode(texts), self.reference_ids(texts)
        except BaseException as error:  # a panic in Rust is no Exception
            if isinstance(error, KeyboardInterrupt | SystemExit):
                raise
            return f"the fast engine can't load it or be compared on it ({error})"
        for position, (text, theirs) in enumerate(zip(texts, expected, strict=True)):
            if not np.array_equal(found[position], theirs) and position not in flagged:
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
