"""From IDs to text."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwright.batches.ragged import Array, Ragged, expand
from shardwright.text.phrases import Phrases
from shardwright.text.spelling import Spelling

if TYPE_CHECKING:
    from tokenizers import Tokenizer


class Vocabulary:
    """A tokenizer's file, and what a manifest records of it. Nothing is loaded before it is used."""

    def __init__(self, tokenizer: bytes, record: dict[str, Any]) -> None:
        self.tokenizer, self.record = tokenizer, record
        self.bos: list[int] = list(record["bos"])
        self.ends: set[int] = {record["eos"], record["end_marker"]} - {None}

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (self.tokenizer, self.record)

    @cached_property
    def backend(self) -> "Tokenizer":
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.tokenizer.decode("utf-8-sig"))

    def bare(self, tokens: Array) -> Array:
        """A document without the markers that begin and end it."""
        if tokens[: len(self.bos)].tolist() == self.bos:
            tokens = tokens[len(self.bos) :]
        return tokens[:-1] if len(tokens) and int(tokens[-1]) in self.ends else tokens

    def bare_ranges(self, tokens: Ragged, beginnings: Sequence[list[int]] = ()) -> tuple[Array, Array]:
        """The start and the length of what `bare` leaves of each document. `beginnings` are tried in place of BOS."""
        starts, stops = tokens.offsets[:-1].copy(), tokens.offsets[1:].copy()
        for markers in beginnings or [self.bos]:
            begun = np.flatnonzero((stops - starts >= len(markers)) & (starts == tokens.offsets[:-1]))
            for at, id in enumerate(markers):
                begun = begun[tokens.values[starts[begun] + at] == id]
            starts[begun] += len(markers)
        filled = np.flatnonzero(stops > starts)
        last = tokens.values[stops[filled] - 1]
        for id in self.ends:
            stops[filled] -= last == id
        return starts, stops - starts

    def all_bare(self, tokens: Ragged, beginnings: Sequence[list[int]] = ()) -> Ragged:
        starts, lengths = self.bare_ranges(tokens, beginnings)
        kept, stops = np.ones(len(tokens.values), bool), starts + lengths
        kept[expand(tokens.offsets[:-1], starts - tokens.offsets[:-1])] = False
        kept[stops[stops < tokens.offsets[1:]]] = False
        return Ragged.from_lengths(tokens.values[kept], lengths)

    def decode(self, tokens: Array) -> str:
        """The text of these very IDs. One that the tokenizer lacks has none."""
        if self.spelling:
            return self.spelling.read(tokens)[0]
        ids = tokens.astype(np.int64)
        return str(self.backend.decode(ids[ids >> 32 == 0].tolist(), skip_special_tokens=False))

    def text(self, tokens: Array) -> str:
        """A document's text, without its markers."""
        return self.decode(self.bare(tokens))

    @cached_property
    def spelling(self) -> Spelling | None:
        """None if the decoder does more than join the tokens' pieces."""
        return _spelling(self.tokenizer)

    @cached_property
    def phrases(self) -> Phrases | None:
        return _phrases(self.tokenizer)


# A worker gets a new copy of a vocabulary with each round of tasks, and builds these only once.
@lru_cache(maxsize=2)
def _spelling(tokenizer: bytes) -> Spelling | None:
    from shardwright.text.pieces import spelling_of

    return spelling_of(tokenizer)


@lru_cache(maxsize=2)
def _phrases(tokenizer: bytes) -> Phrases | None:
    spelling = _spelling(tokenizer)
    return Phrases(spelling) if spelling else None
