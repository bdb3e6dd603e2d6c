"""Lines to documents, by Megatron's rules."""

from itertools import chain
from typing import Any

import numpy as np

from shardwright.batches.documents import Documents
from shardwright.batches.ragged import offsets_of
from shardwright.batches.rows import RowFailure, Rows, Tally
from shardwright.core.step import Stage
from shardwright.core.traits import Traits
from shardwright.preprocess.encoding import Encoding
from shardwright.tokenization.row_checks import BadRow, string


class Sequencing(Stage):
    """Each string is a sequence, unless it has no tokens. Each row is a document, even if that leaves it none.

    For the fast script, each row is one string, and a sequence even without tokens.
    """

    def __init__(self, key: str, encoding: Encoding, eod: int | None, fast_script: bool) -> None:
        self._key, self._encoding, self._eod, self._fast_script = key, encoding, eod, fast_script
        self.settings, self.traits = {}, Traits(slow=encoding.slow)

    def __call__(self, rows: Rows, tally: Tally) -> Documents:
        try:
            texts = list(map(self._strings, rows.columns["text"]))
            ids = self._encoding.encode(list(chain.from_iterable(texts)), tally)
        except (BadRow, TypeError, ValueError):  # rare, so rows are tried singly only after a failure
            self._fail_at_first_fault(rows, tally)
            raise
        tokens, filled = ids.values, (ids.lengths > 0) | self._fast_script
        lengths = ids.lengths[filled]
        bounds = offsets_of(filled)[offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))]
        if self._eod is not None:
            last = bounds[1:][np.diff(bounds) > 0] - 1
            tokens = np.insert(tokens, offsets_of(lengths)[last + 1], self._eod)
            lengths[last] += 1
        return Documents(tokens, lengths, bounds, rows.origins())

    def _strings(self, value: Any) -> list[str]:
        if type(value) is str:
            return [value]
        if isinstance(value, BadRow):
            raise value
        if self._fast_script:
            raise BadRow(f"{self._key!r} is not a string, which --fast-script needs. Mend the line, or drop that flag.")
        if not isinstance(value, list) or not all(type(item) is str for item in value):
            raise BadRow(f"{self._key!r} is not a string or a list of strings. Mend the line, or check --json-keys.")
        return value

    def _fail_at_first_fault(self, rows: Rows, tally: Tally) -> None:
        for value, file, row in zip(rows.columns["text"], rows.file, rows.row, strict=True):
            try:
                self._encoding.encode([string(self._key, text) for text in self._strings(value)], tally)
            except BadRow as fault:
                raise RowFailure(file, row, str(fault)) from None
            except ValueError as error:
                raise RowFailure(file, row, f"{self._key!r} can't be encoded: {error}. Mend the line.") from None
