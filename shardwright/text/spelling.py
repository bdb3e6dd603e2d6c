"""Decodes by joining pieces where that surely gives what the tokenizer would, since it takes many times as long."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from shardwright.batches.ragged import Array, Ragged, expand, offsets_of

if TYPE_CHECKING:
    from tokenizers.decoders import Decoder

_UNSEEN, _SAME, _SHORTENED, _CHANGED = range(4)  # how a token reads at the start of a text, against its piece


class Spelling:
    """A text is its tokens' pieces, joined and read as UTF-8, but for two things.

    Its first token may read otherwise: it may lose spaces, or keep WordPiece's `##`. And invalid bytes become U+FFFD,
    as under byte fallback do all the byte tokens in a row with them.
    """

    def __init__(
        self,
        tokens: list[str | None],
        pieces: Ragged,
        decoder: "Decoder | None" = None,
        byte_ids: Sequence[int] = (),
        respells_first: bool = False,
    ) -> None:
        """A byte-level tokenizer needs no decoder. With `respells_first`, a first token may lose more than spaces."""
        self.tokens = [*tokens, None]  # by ID; None where the tokenizer has none
        self.unknown = len(tokens)  # the last of them, which stands for every ID beyond
        self.pieces = Ragged(pieces.values, np.append(pieces.offsets, pieces.offsets[-1]))
        self.is_byte = np.zeros(len(self.pieces), bool)  # whether it is a token of byte fallback, such as <0xE4>
        self.is_byte[list(byte_ids)] = True
        self.falls_back, self.respells_first = bool(byte_ids), respells_first
        self._decoder, self._lengths = decoder, self.pieces.lengths
        self._openings = np.full(len(self.pieces), _UNSEEN if decoder else _SAME, np.uint8)

    def known(self, ids: Array) -> Array:
        """The IDs, fit to look up with `mode="clip"`."""
        if ids.dtype == np.uint64 or (ids.dtype.kind == "i" and ids.min(initial=0) < 0):
            ids = ids.astype(np.int64)
            return np.where(ids < 0, self.unknown, ids)
        return ids

    def odd_openings(self, ids: Array) -> tuple[Array, Array]:
        """Whether each, as a text's first token, loses the start of its piece; and whether it changes otherwise."""
        ids = np.minimum(ids.astype(np.int64), self.unknown)
        for id in set(ids[self._openings[ids] == _UNSEEN].tolist()):
            piece, read = self.pieces[id].tobytes().decode(errors="replace"), self.decoded([id])
            # After an empty piece, it is the next token that reads as a first one.
            changed = not piece or not piece.endswith(read)
            self._openings[id] = _CHANGED if changed else _SAME if piece == read else _SHORTENED
        openings = self._openings[ids]
        return openings == _SHORTENED, openings == _CHANGED

    def lost_at_start(self, id: int) -> int | None:
        """The bytes that a text's first token loses of its piece, or None if it changes otherwise."""
        [shortened], [changed] = self.odd_openings(np.array([id]))
        return None if changed else int(self._lengths[id]) - len(self.decoded([id]).encode()) if shortened else 0

    def continuing(self, ids: Array) -> int:
        """How many of these, from the first, are byte tokens that go on with a character."""
        ids = np.minimum(self.known(ids).astype(np.int64), self.unknown).tolist()
        inside = [self.is_byte[id] and self.pieces[id][0] >> 6 == 2 for id in ids]
        return [*inside, False].index(False)

    def decoded(self, ids: list[int]) -> str:
        """By the library's decoder, of IDs up to `unknown`."""
        assert self._decoder
        return str(self._decoder.decode([token for id in ids if (token := self.tokens[id]) is not None]))

    def read(self, tokens: Array) -> tuple[str, Array | None]:
        """The text of these IDs and, if it is known, the offset in its UTF-8 at which each of them begins."""
        if not len(tokens):
            return "", None
        ids = np.minimum(self.known(tokens).astype(np.int64), self.unknown)
        lengths = self._lengths.take(ids)
        data = self.pieces.values.take(expand(self.pieces.offsets.take(ids), lengths)).tobytes()
        if (lost := self.lost_at_start(int(ids[0]))) is not None:
            with suppress(UnicodeDecodeError):
                return data[lost:].decode(), offsets_of(lengths) - lost
        return self.decoded(ids.tolist()) if self._decoder else data.decode(errors="replace"), None
