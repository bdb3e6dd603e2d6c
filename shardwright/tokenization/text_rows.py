"""Rows of plain `text`."""

from dataclasses import dataclass

import numpy as np

from shardwright.batches.documents import Documents
from shardwright.batches.rows import Rows, Tally
from shardwright.tokenization.encoder import Encoded, Encoder
from shardwright.tokenization.limit import Limit
from shardwright.tokenization.markers import Markers

EMPTY = "empty"
QUOTED = "quoted_special_token"


@dataclass(frozen=True)
class TextRows:
    encoder: Encoder
    markers: Markers
    limit: Limit

    def __call__(self, rows: Rows, tally: Tally) -> Documents:
        rows, encoded = self._encode(rows, tally)
        ids = encoded.ids
        kept = ids.lengths > len(self.markers)
        tally.drop(EMPTY, rows.file[~kept])
        ids, kept = self.limit.apply(ids, kept, len(self.markers.after), rows, tally)
        tally.note(QUOTED, rows.file[[position for position in encoded.quoting if kept[position]]])
        if kept.all():
            return Documents.whole(ids, rows.origins())
        positions = np.flatnonzero(kept)
        return Documents.whole(ids.take(positions), rows.origins().take(positions))

    def _encode(self, rows: Rows, tally: Tally) -> tuple[Rows, Encoded]:
        """The good rows and their IDs. Bad ones are rare, so rows are looked at singly only after a failure."""
        texts = rows.columns["text"]
        if set(map(type, texts)) <= {str}:
            try:
                return rows, self.encoder.encode(texts, self.markers.bos, self.markers.after)
            except (TypeError, ValueError):
                pass
        good = []
        for position, text in enumerate(texts):
            if fault := self._fault(text):
                tally.bad(rows.file[position], rows.row[position], fault)
            else:
                good.append(position)
        rows = rows.take(good)
        return rows, self.encoder.encode(rows.columns["text"], self.markers.bos, self.markers.after)

    def _fault(self, text: object) -> str | None:
        if not isinstance(text, str):
            return f"`text` is {type(text).__name__}, not a string. Have the step before tokenize give a string."
        try:
            text.encode()
            self.encoder.encode([text])
        except UnicodeEncodeError as error:
            return f"`text` has the lone surrogate {text[error.start]!a} at character {error.start}. Remove it."
        except ValueError as error:
            return f"the tokenizer can't encode `text` ({error}). Give the tokenizer an unknown token."
        return None
