"""Rows of `tokens`: IDs that are already made, and are stored as they are."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.batches.documents import MASKED, Documents
from shardwright.batches.ragged import Array, Ragged
from shardwright.batches.rows import Rows, Tally
from shardwright.tokenization.finishing import Draft, Finisher
from shardwright.tokenization.row_checks import BadRow, read_spans, sift


@dataclass(frozen=True)
class TokenRows:
    vocab_size: int | None
    inclusive: bool

    def __call__(self, rows: Rows, tally: Tally) -> Documents:
        rows, parts = sift(rows, tally, self._read, "tokens", MASKED)
        lengths = np.array([len(ids) for ids, _ in parts], np.int64)
        ids = Ragged.from_lengths(np.concatenate([np.zeros(0, np.int64), *(ids for ids, _ in parts)]), lengths)
        spans = {}
        if MASKED in rows.columns:
            values = np.array([span for _, own in parts for span in own], np.int64).reshape(-1, 2)
            spans[MASKED] = Ragged.from_lengths(values, np.array([len(own) for _, own in parts], np.int64))
        return Finisher()(Draft(rows, ids, spans, empty=lengths == 0), tally)

    def _read(self, tokens: list[Any], spans: Any) -> tuple[Array, list[tuple[int, int]]]:
        return self._ids(tokens), read_spans(spans, len(tokens), "tokens", self.inclusive)

    def _ids(self, tokens: list[Any]) -> Array:
        stop = self.vocab_size or 2**63
        if set(map(type, tokens)) <= {int}:  # NumPy would take 1.5, true and "7" for IDs
            try:
                ids = np.fromiter(tokens, np.int64, len(tokens))
                if ids.min(initial=0) >= 0 and int(ids.max(initial=0)) < stop:
                    return ids
            except OverflowError:
                pass
        position, id = next((n, id) for n, id in enumerate(tokens) if type(id) is not int or not 0 <= id < stop)
        remedy = "Check that `columns` names the input IDs, not labels."
        if type(id) is int and self.vocab_size and id > 0:
            remedy = f"The vocabulary has {stop:,} IDs: check `vocab_size` or `tokenizer`."
        raise BadRow(f"`tokens` has {id!r:.40} at position {position}, which is not a token ID. {remedy}")
