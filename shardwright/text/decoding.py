"""Decodes many documents at once, and finds where their tokens lie in their text."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import numpy as np

from shardwright.batches.ragged import Array, Ragged
from shardwright.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Decoded:
    """Documents as UTF-8, which is invalid where one of them holds only part of a character."""

    tokens: Ragged
    vocabulary: Vocabulary
    data: list[bytes | memoryview]
    starts: Array | None  # of every token, in the bytes of all the pieces
    lost: list[int | None]  # bytes at the start of each document; None if it took the library's decoder

    def texts(self) -> tuple[list[str], list[int]]:
        """Each document's text, and the documents in which U+FFFD stands for invalid bytes."""
        texts, broken = [], []
        for number, data in enumerate(self.data):
            try:
                texts.append(str(data, "utf-8"))
            except UnicodeDecodeError:
                texts.append(str(data, "utf-8", "replace"))
                broken.append(number)
        return texts, broken

    def ranges(self, document: int, spans: Iterable[tuple[int, int]]) -> tuple[list[tuple[int, int]], bool]:
        """The characters that lie wholly inside each of these spans of tokens, and whether an edge cuts a character.

        The spans must be in order and apart. A range may be empty.
        """
        data, edges, cuts = self.data[document], [0], False
        for begin, end in spans:
            exact = self._byte(document, begin), self._byte(document, end)
            high = max(_boundary(data, exact[1], -1), edges[-1])
            edges += min(max(_boundary(data, exact[0], 1), edges[-1]), high), high
            cuts |= exact != (edges[-2], high)
        places, characters = [], 0
        for low, high in pairwise(edges):
            places.append(characters := characters + len(str(data[low:high], "utf-8", "replace")))
        return list(zip(places[::2], places[1::2], strict=True)), cuts

    def _byte(self, document: int, token: int) -> int:
        first, lost = self.tokens.offsets[document], self.lost[document]
        if self.starts is not None and lost is not None:
            return max(int(self.starts[first + token] - self.starts[first]) - lost, 0)
        before = self.vocabulary.decode(self.tokens[document][:token]).encode()
        return len(commonprefix([before, bytes(self.data[document])]))  # noqa: RUF071 (these are no paths)


def _boundary(data: bytes | memoryview, at: int, step: int) -> int:
    """The nearest place in that direction that is not inside a character."""
    while 0 < at < len(data) and data[at] >> 6 == 2:
        at += step
    return at


class BatchDecoder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._lost: dict[int, int | None] = {}  # by first token

    @cached_property
    def _pieces(self) -> Any:
        """Arrow joins short strings twice as fast as NumPy can."""
        import pyarrow as pa

        assert self._vocabulary.spelling
        pieces = self._vocabulary.spelling.pieces
        buffers = [None, pa.py_buffer(pieces.offsets), pa.py_buffer(pieces.values)]
        return pa.Array.from_buffers(pa.large_binary(), len(pieces), buffers)

    def __call__(self, tokens: Ragged) -> Decoded:
        """Every ID must be one of the tokenizer's."""
        vocabulary, count = self._vocabulary, len(tokens)
        if not vocabulary.spelling or not len(tokens.values):
            return Decoded(
                tokens, vocabulary, [self._by_library(tokens[n]) for n in range(count)], None, [None] * count
            )
        import pyarrow as pa

        ids = np.ascontiguousarray(tokens.values, np.int32)
        taken = self._pieces.take(pa.Array.from_buffers(pa.int32(), len(ids), [None, pa.py_buffer(ids)]))
        _, offsets, values = taken.buffers()
        starts, joined = np.frombuffer(offsets, np.int64, len(ids) + 1), memoryview(values).cast("B")
        lost = list(map(self._lost_at_start, ids.take(tokens.offsets[:-1], mode="clip").tolist()))
        data = [
            self._by_library(tokens[number]) if own is None else joined[begin + own : end]
            for number, (own, (begin, end)) in enumerate(
                zip(lost, pairwise(starts[tokens.offsets].tolist()), strict=True)
            )
        ]
        return Decoded(tokens, vocabulary, data, starts, lost)

    def _lost_at_start(self, id: int) -> int | None:
        if id not in self._lost:
            assert self._vocabulary.spelling
            self._lost[id] = self._vocabulary.spelling.lost_at_start(id)
        return self._lost[id]

    def _by_library(self, ids: Array) -> bytes:
        return self._vocabulary.decode(ids).encode()
