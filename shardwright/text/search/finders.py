"""The three things that can be searched for: a text, its words, or tokens."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array, Ragged
from shardwright.errors import ConfigError
from shardwright.text.hashing import letter_sums
from shardwright.text.letters import letter_sums_of
from shardwright.text.search.places import TokenPlaces
from shardwright.text.search.sieve import Sieve, key_of
from shardwright.text.texts import spaced
from shardwright.text.vocabulary import Vocabulary
from shardwright.text.words import word_spans, words_of

_CONTEXT_CHARACTERS, _CONTEXT_TOKENS = 60, 12  # on each side of a match


class Occurrence(NamedTuple):
    begin: int  # in the document's tokens
    end: int
    context: tuple[str, str, str]  # what comes before it, itself, and what follows
    is_cut: tuple[bool, bool]  # whether the document goes on before that context, and after it


class Finder(ABC):
    size: int  # of the query, in tokens or bytes

    @property
    def block_tokens(self) -> int:
        return tuning.SEARCH_BLOCK_TOKENS

    @abstractmethod
    def holders(self, tokens: Ragged) -> Array:
        """The numbers of the documents that match."""

    @abstractmethod
    def occurrences(self, tokens: Array) -> Iterator[Occurrence]:
        """Those in one document, in order."""

    def is_margin(self, tokens: Array) -> bool:
        """Whether an occurrence that begins before these tokens, which outnumber `size`, must end well inside them."""
        return True

    def spare(self, tokens: Array) -> tuple[int, int]:
        """How many to leave out at each end of these, if a document was cut there."""
        return 0, 0

    def first(self, tokens: Array) -> Occurrence:
        return next(self.occurrences(tokens))


def finder_for(query: str | Sequence[int], loose: bool, vocabulary: Vocabulary | None) -> Finder:
    """A text needs a vocabulary. For tokens, it gives the context."""
    if not isinstance(query, str):
        return _Tokens(query, vocabulary)
    assert vocabulary
    return _Words(query, vocabulary) if loose else _Text(query, vocabulary)


def check_query(query: str | Sequence[int], loose: bool) -> None:
    if not len(query):  # most likely an unset variable, and its ids would take the whole corpus down
        raise ConfigError("There is nothing to search for: every document holds that. Give some text, or tokens.")
    if isinstance(query, str):
        if loose and not words_of(query):
            raise ConfigError(f"A loose search compares words, and {query!r:.100} has none. Search for it exactly.")
    elif isinstance(query, bytes | bytearray) or not all(isinstance(id, int | np.integer) for id in query):
        raise ConfigError(f"Search for a string or a list of token IDs, not for {query!r:.100}.")
    elif loose:
        raise ConfigError("A loose search compares words, so it takes a text and not tokens.")


def _runs(items: Ragged, wanted: Sequence[int]) -> tuple[Array, Array]:
    """For each place where an item has these values in a row, in order: the item, and the place in `items.values`."""
    values = items.values
    sample = values[:: len(values) // 1024 + 1]
    rarest = min(range(min(len(wanted), 16)), key=lambda at: np.count_nonzero(sample == wanted[at]))
    places = np.flatnonzero(values[rarest : max(0, len(values) - len(wanted) + rarest + 1)] == wanted[rarest])
    for at, value in enumerate(wanted):
        if not len(places := places[values[places + at] == value]):
            break
    owners = np.searchsorted(items.offsets, places, "right") - 1
    inside = places + len(wanted) <= items.offsets[owners + 1]
    return owners[inside], places[inside]


def alone(tokens: Array) -> Ragged:
    return Ragged(tokens, np.array([0, len(tokens)]))


def _distinct(ascending: Array) -> Array:
    return ascending[np.diff(ascending, prepend=-1) > 0]


class _Tokens(Finder):
    def __init__(self, ids: Sequence[int], vocabulary: Vocabulary | None) -> None:
        self._ids, self._vocabulary = [int(id) for id in ids], vocabulary
        self.size = len(ids)

    def holders(self, tokens: Ragged) -> Array:
        return _distinct(_runs(tokens, self._ids)[0])

    def occurrences(self, tokens: Array) -> Iterator[Occurrence]:
        return (self._at(tokens, int(begin)) for begin in _runs(alone(tokens), self._ids)[1])

    def _at(self, tokens: Array, begin: int) -> Occurrence:
        end = begin + len(self._ids)
        low, high = max(0, begin - _CONTEXT_TOKENS), end + _CONTEXT_TOKENS
        # Each part is what it adds to those before it, since a token reads otherwise at the start of a text.
        before, through, around = (self._spelt(tokens[low:stop]) for stop in (begin, end, high))
        cut = len(before.rstrip("\ufffd"))
        context = around[:cut], around[cut : len(through)], around[len(through) :]
        return Occurrence(begin, end, context, (low > 0, high < len(tokens)))

    def _spelt(self, tokens: Array) -> str:
        return self._vocabulary.decode(tokens) if self._vocabulary else " ".join(map(str, tokens.tolist()))


class _Decoded(Finder):
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        self.size = len(text.encode("utf-8", "surrogatepass"))
        self._vocabulary = vocabulary

    @abstractmethod
    def _characters(self, text: str) -> Iterator[tuple[int, int]]:
        """The range of each occurrence."""

    def spare(self, tokens: Array) -> tuple[int, int]:
        # Under byte fallback, half a character spoils all the byte tokens in a row with it, however many.
        if not (spelling := self._vocabulary.spelling):
            return 0, 0
        return spelling.continuing(tokens[:3]), spelling.continuing(tokens[:-4:-1]) + 1

    def occurrences(self, tokens: Array) -> Iterator[Occurrence]:
        low, size = (int(each[0]) for each in self._vocabulary.bare_ranges(alone(tokens)))
        places = TokenPlaces(self._vocabulary, tokens[low : low + size])
        for begin, end in self._characters(text := places.text):
            first, stop = places.covering(begin, end)
            left, right = max(0, begin - _CONTEXT_CHARACTERS), end + _CONTEXT_CHARACTERS
            context = text[left:begin], text[begin:end], text[end:right]
            yield Occurrence(low + first, low + stop, context, (left > 0, right < len(text)))


class _Text(_Decoded):
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        super().__init__(text, vocabulary)
        self._text = text
        self._sieve = Sieve(vocabulary, vocabulary.spelling, text) if vocabulary.spelling and key_of(text) else None

    def holders(self, tokens: Ragged) -> Array:
        holds, unsure = np.zeros(len(tokens), bool), np.ones(len(tokens), bool)
        if self._sieve:
            holds, unsure = self._sieve.sift(tokens)
        for number in np.flatnonzero(unsure).tolist():
            holds[number] = self._text in self._vocabulary.text(tokens[number])
        return np.flatnonzero(holds)

    def _characters(self, text: str) -> Iterator[tuple[int, int]]:
        begin = -1
        while (begin := text.find(self._text, begin + 1)) >= 0:
            yield begin, begin + len(self._text)


class _Words(_Decoded):
    def __init__(self, text: str, vocabulary: Vocabulary) -> None:
        super().__init__(text, vocabulary)
        self._words = words_of(text)
        self._spaced, self._sums = spaced(text), letter_sums_of(self._words).tolist()
        self._folds_to_itself = spaced(self._spaced) == self._spaced

    @property
    def block_tokens(self) -> int:
        return tuning.TOKEN_BLOCK

    def holders(self, tokens: Ragged) -> Array:
        numbers = _distinct(_runs(letter_sums(self._vocabulary, tokens), self._sums)[0]).tolist()
        return np.array([at for at in numbers if self._is_in(self._vocabulary.text(tokens[at]))], np.int64)

    def _is_in(self, text: str) -> bool:
        # What lies between spaces folds alike wherever it stands, so the plainest spelling spares folding the text.
        return (self._folds_to_itself and self._spaced in text) or self._spaced in spaced(text)

    def is_margin(self, tokens: Array) -> bool:
        # Any number of tokens may lie between two words, and each cut may have made a word of its own.
        return len(letter_sums(self._vocabulary, alone(tokens)).values) > len(self._words) + 2

    def _characters(self, text: str) -> Iterator[tuple[int, int]]:
        spans, count = word_spans(text), len(self._words)
        words = [span.word for span in spans]
        places = (at for at in range(len(words)) if words[at : at + count] == self._words)
        return ((spans[at].begin, spans[at + count - 1].end) for at in places)
