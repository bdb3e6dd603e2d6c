"""The fast engine: gigatoken, with risky texts flagged and its memory bounded."""

import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Ragged
from shardwright.tokenization.allow_list import fast_copy, separator
from shardwright.tokenization.definition import TokenizerDefinition
from shardwright.tokenization.guard import Guard
from shardwright.tokenization.kinds import NFC, TokenizerKind, kind_of
from shardwright.tokenization.memos import remembered
from shardwright.tokenization.splicing import marked

_SHORT_TEXT = 4096  # characters, on average; below this, a call for each text costs more than joining the texts
_MB = 1 << 20
# The resident bytes that the process may reach, by the size of the vocabulary: both engines' tables count, and grow
# with it. The cache doubles as it grows, so the peak is higher.
_CEILINGS = {64_000: 280 * _MB, 128_000: 420 * _MB}
_LEAST_ROOM = 96 * _MB  # bytes left for the cache, in a process that is large for other reasons


class FastEngine:
    """Gives the reference's IDs for every text that it does not flag."""

    def __init__(self, definition: TokenizerDefinition, parse: frozenset[str]) -> None:
        kind = kind_of(definition)
        self._flag = definition.vocab_size  # the lowest flag ID, which is the separator's
        self._separator = separator(definition)
        # Each added token and each byte may have a flag ID. Casting while joining saves a pass.
        self._dtype = np.uint16 if definition.vocab_size + len(definition.added) + 256 < 1 << 16 else np.uint32
        self._file = remembered(["fast copy", definition.text, sorted(parse)], lambda: fast_copy(definition, parse))
        nfc_first = bool(definition.maker and definition.maker.nfc)
        self._guard = (
            None
            if kind is TokenizerKind.BYTE_FALLBACK
            else Guard(NFC in definition.normalizers, kind is TokenizerKind.DIGITS, nfc_first)
        )
        self._least_ceiling = int(np.interp(definition.vocab_size, [*_CEILINGS], [*_CEILINGS.values()]))
        self._unchecked = self._ceiling = 0
        self._load()

    def encode(
        self, texts: Sequence[str], before: Sequence[int] = (), after: Sequence[int] = ()
    ) -> tuple[Ragged, list[int]]:
        """Each text's IDs between `before` and `after`, and the positions of the flagged texts, whose IDs are wrong."""
        self._bound_cache()
        size = sum(map(len, texts))
        self._unchecked += size
        flagged = self._guard.risky(texts) if self._guard else []
        # gigatoken's own batch calls import the `awkward` package, which takes longer than a small build.
        ids = self._in_one_call(texts, before, after) if size < _SHORT_TEXT * len(texts) else None
        if ids is None:
            ids = marked(list(map(self._backend.encode, texts)), before, after, self._dtype)
        if ids.values.max(initial=0) >= self._flag:
            flagged += (np.searchsorted(ids.offsets, np.flatnonzero(ids.values >= self._flag), "right") - 1).tolist()
        return ids, sorted({*flagged})

    def _in_one_call(self, texts: Sequence[str], before: Sequence[int], after: Sequence[int]) -> Ragged | None:
        """The markers overwrite the separators. None if there is no separator, or a text holds it."""
        if self._separator is None:
            return None
        markers = [*after, *before]
        width = len(markers) or 1
        ids = self._backend.encode((self._separator.encode() * width).join([b"", *map(str.encode, texts), b""]))
        places = np.flatnonzero(ids == self._flag)
        if len(places) != width * (len(texts) + 1):
            return None
        if not markers:
            return Ragged(np.delete(ids, places), places - np.arange(len(places)))
        ids[places.reshape(-1, width)] = markers
        return Ragged(ids[len(after) : len(ids) - len(before)], places[::width].copy())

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
