"""The way back from the characters of a text to its tokens."""

from bisect import bisect_left

from shardwright.batches.ragged import Array
from shardwright.text.vocabulary import Vocabulary

_CHARACTER_TOKENS = 4  # the most that one character can be split over


class TokenPlaces:
    def __init__(self, vocabulary: Vocabulary, bare: Array) -> None:
        self._decode, self._bare = vocabulary.decode, bare
        self.text, self._offsets = vocabulary.spelling.read(bare) if vocabulary.spelling else (self._decode(bare), None)

    def covering(self, begin: int, end: int) -> tuple[int, int]:
        """The tokens that hold these characters."""
        before, through = self.text[:begin], self.text[:end]
        if self._offsets is not None:
            low, high = len(before.encode()), len(through.encode())
            return int(self._offsets.searchsorted(low, "right")) - 1, int(self._offsets.searchsorted(high))
        first = self._completing(self.text[: begin + 1]) - 1
        while first and not before.startswith(self._decode(self._bare[:first])):
            first -= 1
        return first, self._completing(through)

    def _completing(self, start: str) -> int:
        """The number of tokens that it takes to give this start of their text."""

        def suffices(count: int) -> bool:
            # A cut inside a character can spoil the characters before it too.
            cuts = range(count, max(count - _CHARACTER_TOKENS, 0), -1)
            return any(self._decode(self._bare[:cut]).startswith(start) for cut in cuts)

        return bisect_left(range(len(self._bare)), True, key=suffices)
