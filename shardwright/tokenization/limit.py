"""`max_tokens`, and what becomes of a document that has more."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from shardwright.batches.ragged import Array, Ragged, gather
from shardwright.batches.rows import RowFailure, Rows, Tally

OVERLONG = "overlong"
TRUNCATED = "truncated"


@dataclass(frozen=True)
class Limit:
    max_tokens: int | None  # markers included
    overlong: Literal["fail", "drop", "truncate"]

    def apply(self, ids: Ragged, kept: Array, ending: int, rows: Rows, tally: Tally) -> tuple[Ragged, Array]:
        """Each row's IDs, and whether it is still kept. Truncating spares the last `ending` tokens."""
        if self.max_tokens is None:
            return ids, kept
        lengths = ids.lengths
        over = kept & (lengths > self.max_tokens)
        if not over.any():
            return ids, kept
        if self.overlong == "fail":
            first = int(over.argmax())
            cause = (
                f"the document has {lengths[first]:,} tokens, and `max_tokens` is {self.max_tokens:,}. "
                "Set `overlong` to drop or truncate, or remove `max_tokens` and cut documents with a resegment step."
            )
            raise RowFailure(rows.file[first], rows.row[first], cause)
        if self.overlong == "drop":
            tally.drop(OVERLONG, rows.file[over])
            return ids, kept & ~over
        tally.note(TRUNCATED, rows.file[over])
        lengths = np.where(over, self.max_tokens, lengths)
        tails = np.where(over, ending, 0)
        starts = np.column_stack([ids.offsets[:-1], ids.offsets[1:] - tails]).ravel()
        values = gather(ids.values, starts, np.column_stack([lengths - tails, tails]).ravel())
        return Ragged.from_lengths(values, lengths), kept
