"""The characters on which the Unicode tables of gigatoken and Hugging Face `tokenizers` differ."""

from collections.abc import Sequence

import numpy as np

from shardwright.batches.ragged import Array, groups

# tests/slow/test_code_point_sweep.py checks these against the installed engines.
_CLASSED_DIFFERENTLY = (
    "295 88F C5C CDC 1ACF-1AEB A7CE-A7D4 A7F1 10940-1CFFF 1E000-1EFFF 2B73A-2B73F 2CEA2-2CEAD 323B0-33479"
)
_COMPOSED_DIFFERENTLY = "7FD 897-89F 8CA-8D3 9FE C3C D3B-D3C EBA 1715 1ABF-1ACE 1DF6-1DFA A82C"
_STROKE = "338"  # NFC joins it to a `<`, `=` or `>` before it

_SAFE, _RISKY, _UNASKED = range(3)
_CHARACTERS_AT_ONCE = 1 << 17  # so that the copies stay in the processor's cache


class Guard:
    """Finds the texts that a byte-level tokenizer must not give to the fast engine.

    With `numerals`, these include texts with a non-ASCII numeral. What counts as a numeral depends on how
    `tokenizers` was built. Testing every character takes a second, so each is tested when first seen.
    With `nfc_first`, the reference normalizes before it looks for special tokens, so a mark can undo one.
    """

    def __init__(self, nfc: bool, numerals: bool, nfc_first: bool = False) -> None:
        self._table = np.full(0x110000, _UNASKED if numerals else _SAFE, np.uint8)
        leads = set()
        for span in f"{_CLASSED_DIFFERENTLY} {_COMPOSED_DIFFERENTLY * nfc} {_STROKE * nfc_first}".split():
            low, _, high = span.partition("-")
            first, last = int(low, 16), int(high or low, 16)
            self._table[first : last + 1] = _RISKY
            leads |= {*range(chr(first).encode()[0], chr(last).encode()[0] + 1)}
        self._leads = None if numerals else sorted(leads)  # the first UTF-8 bytes of the risky characters

    def risky(self, texts: Sequence[str]) -> list[int]:
        """The positions of the texts that hold a risky character."""
        positions = [position for position, text in enumerate(texts) if not text.isascii() and self._is_suspect(text)]
        chosen = [texts[position] for position in positions]
        return [
            positions[first + hit]
            for first, stop in groups(np.fromiter(map(len, chosen), np.int64, len(chosen)), _CHARACTERS_AT_ONCE)
            for hit in self._scan(chosen[first:stop])
        ]

    def _is_suspect(self, text: str) -> bool:
        """Whether the text needs `_scan`. This test of lead bytes is ten times as quick, and clears most languages."""
        return self._leads is None or any(map(text.encode().__contains__, self._leads))

    def _scan(self, texts: list[str]) -> list[int]:
        # Encoding a non-ASCII string as UTF-16 is little more than a copy, and only code units above 0x7F need a look.
        encoded = [text.encode("utf-16-le") for text in texts]
        units = np.frombuffer(b"".join(encoded), "<u2")
        places = np.flatnonzero(units > 0x7F)
        units = units[places]
        codes = np.frombuffer(units.tobytes().decode("utf-16-le").encode("utf-32-le"), "<u4")
        if not self._table[codes].any():
            return []
        self._ask(codes[self._table[codes] == _UNASKED])
        places = places[units & 0xFC00 != 0xDC00]  # one for each code point: not the second of a surrogate pair
        ends = np.cumsum([len(text) // 2 for text in encoded])
        return sorted(set(np.searchsorted(ends, places[self._table[codes] == _RISKY], "right").tolist()))

    def _ask(self, codes: Array) -> None:
        from tokenizers.pre_tokenizers import Digits

        split = Digits(individual_digits=True).pre_tokenize_str
        for code in set(codes.tolist()):
            self._table[code] = _RISKY if len(split(f"a{chr(code)}")) > 1 else _SAFE
