"""The fast engine: gigatoken, with risky texts flagged and its memory bounded."""

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array
from shardwright.tokenization.allow_list import fast_copy
from shardwright.tokenization.definition import TokenizerDefinition
from shardwright.tokenization.guard import Guard
from shardwright.tokenization.kinds import NFC, TokenizerKind, kind_of
from shardwright.tokenization.memos import remembered

_MB = 1 << 20
# The resident bytes that the process may reach, by the size of the vocabulary: both engines' tables count, and grow
# with it. The cache doubles as it grows, so the peak is higher.
_CEILINGS = {64_000: 280 * _MB, 128_000: 420 * _MB}
_LEAST_ROOM = 96 * _MB  # bytes left for the cache, in a process that is large for other reasons


class FastEngine:
    """Gives the same IDs as Hugging Face `tokenizers` for a text, unless one of the IDs is `flag` or above."""

    def __init__(self, definition: TokenizerDefinition, parse: frozenset[str]) -> None:
        kind = kind_of(definition)
        self.flag = definition.vocab_size
        self._file = remembered(["fast copy", definition.text, sorted(parse)], lambda: fast_copy(definition, parse))
        self._guard = (
            None
            if kind is TokenizerKind.BYTE_FALLBACK
            else Guard(NFC in definition.normalizers, kind is TokenizerKind.DIGITS)
        )
        self._least_ceiling = int(np.interp(definition.vocab_size, [*_CEILINGS], [*_CEILINGS.values()]))
        self._unchecked = self._ceiling = 0
        self._load()

    def encode(self, texts: Sequence[str]) -> list[Array]:
        self._bound_cache()
        self._unchecked += sum(map(len, texts))
        # One call for each text: the batch calls import the `awkward` package, which takes longer than a small build.
        arrays: list[Array] = list(map(self._backend.encode, texts))
        for position in self._guard.risky(texts) if self._guard else ():
            arrays[position] = np.array([self.flag], np.uint32)
        return arrays

    def is_flagged(self, ids: Array) -> bool:
        return bool(ids.max(initial=0) >= self.flag)

    def _load(self) -> None:
        from gigatoken import Tokenizer

        self._backend: Any = None  # free the old cache first
        self._backend = Tokenizer.from_json(self._file).backend
        self._unchecked = 0
        self._ceiling = max(self._least_ceiling, (_resident_bytes() or 0) + _LEAST_ROOM)

    def _bound_cache(self) -> None:
        """gigatoken remembers every word that it has seen, and forgets only by being loaded again."""
        if self._unchecked < tuning.MEMORY_CHECK_CHARACTERS:
            return
        resident = _resident_bytes()
        if resident is not None and resident <= self._ceiling:
            self._unchecked = 0
        elif resident is not None or self._unchecked > tuning.RELOAD_CHARACTERS:
            self._load()


def _resident_bytes() -> int | None:
    try:
        with open("/proc/self/statm", "rb") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE
    except OSError:
        return None
