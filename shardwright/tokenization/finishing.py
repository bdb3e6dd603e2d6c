"""What every kind of row shares once it has IDs: `max_tokens`, dropping what teaches nothing, and the counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from shardwright.batches.attribute_values import attribute_table
from shardwright.batches.documents import CHOSEN, MASKED, REJECTED, Documents
from shardwright.batches.ragged import Array, Ragged
from shardwright.batches.rows import MASKED_MARKERS, RowFailure, Rows, Tally
from shardwright.batches.spans import merge, sum_by_document
from shardwright.tokenization.truncating import truncate, truncate_pairs

# Why a row is dropped.
EMPTY = "empty"
OVERLONG = "overlong"
NOTHING_TO_LEARN = "nothing_to_learn"
# What is noted of a row that is kept.
TRUNCATED = "truncated"
NO_SPANS = "no_spans"  # though the source names a field for them
QUOTED = "quoted_special_token"


@dataclass(frozen=True)
class Draft:
    """A batch's good rows as IDs, markers included.

    `spans` has half-open token spans inside each document: either `MASKED`, in any order and overlapping or not, or
    one `CHOSEN` and one `REJECTED` each, in the layout `prompt chosen prompt rejected`.
    """

    rows: Rows
    ids: Ragged
    spans: Mapping[str, Ragged] = field(default_factory=dict)
    ending: int | Array = 0  # how many tokens close each document, or each answer of a pair; truncating spares them
    ends_reply: bool = False  # the ending closes a turn, so it is learned only if truncating cuts into a reply
    empty: Array | None = None  # whether each row gave nothing but markers
    quoting: Sequence[int] = ()  # the positions of the rows that hold a special token that isn't parsed
    noted: Mapping[str, Sequence[int]] = field(default_factory=dict)  # the positions of the rows with each other note

    @property
    def is_pairs(self) -> bool:
        return CHOSEN in self.spans


@dataclass(frozen=True)
class Finisher:
    max_tokens: int | None = None  # markers included
    overlong: Literal["fail", "drop", "truncate"] = "fail"

    def __call__(self, draft: Draft, tally: Tally) -> Documents:
        """The documents to keep. Every other row of the draft is counted, under the first reason that applies."""
        rows = draft.rows
        kept = np.ones(len(rows), bool)

        def drop(reason: str, which: Array) -> None:
            tally.drop(reason, rows.file[kept & which])
            kept[which] = False

        if draft.empty is not None:
            drop(EMPTY, draft.empty)
        if MASKED in draft.spans:
            draft = replace(draft, spans={MASKED: merge(draft.spans[MASKED])})
        drop(NOTHING_TO_LEARN, _teaches_nothing(draft, 0))
        over = kept & (draft.ids.lengths > (self.max_tokens or np.inf))
        if over.any():
            draft, lost = self._shorten(draft, over)
            drop(OVERLONG, lost)
            # An end marker that only truncating put there is not worth keeping a document for.
            drop(NOTHING_TO_LEARN, over & _teaches_nothing(draft, draft.ending))
            tally.note(TRUNCATED, rows.file[over & kept])
        if MASKED in rows.columns and MASKED in draft.spans and MASKED_MARKERS not in rows.columns:
            tally.note(NO_SPANS, rows.file[kept & (draft.spans[MASKED].lengths == 0)])
        for note, positions in {QUOTED: draft.quoting, **draft.noted}.items():
            tally.note(note, rows.file[[position for position in positions if kept[position]]])
        documents = Documents.whole(draft.ids, rows.origins(), draft.spans)
        if not kept.all():
            documents, rows = documents.take(np.flatnonzero(kept)), rows.take(np.flatnonzero(kept))
        return replace(documents, attributes=attribute_table(rows.attributes, rows.file, rows.row))

    def _shorten(self, draft: Draft, over: Array) -> tuple[Draft, Array]:
        """The draft with the `over` documents truncated, and a mask of the documents to drop instead."""
        assert self.max_tokens is not None
        if self.overlong == "fail":
            first = int(over.argmax())
            other = "" if draft.is_pairs else ", or remove `max_tokens` and cut documents with a resegment step"
            cause = (
                f"the document has {draft.ids.lengths[first]:,} tokens, and `max_tokens` is {self.max_tokens:,}. "
                f"Set `overlong` to drop or truncate{other}."
            )
            raise RowFailure(draft.rows.file[first], draft.rows.row[first], cause)
        if self.overlong == "drop":
            return draft, over
        ending = np.broadcast_to(draft.ending, over.shape)
        if draft.is_pairs:
            ids, spans, cut = truncate_pairs(draft.ids, draft.spans, over, self.max_tokens, ending)
        else:
            ids, spans, cut = truncate(draft.ids, draft.spans, over, self.max_tokens, ending, draft.ends_reply)
        return replace(draft, ids=ids, spans=spans), over & ~cut


def _teaches_nothing(draft: Draft, ignored: int | Array) -> Array:
    """Whether each document has no label before its last `ignored` tokens, or has an empty or equal pair of answers."""
    if draft.is_pairs:
        return _no_preference(draft.ids, draft.spans[CHOSEN].values, draft.spans[REJECTED].values)
    if MASKED not in draft.spans:
        return np.zeros(len(draft.ids), bool)
    spans, stop = draft.spans[MASKED], np.maximum(draft.ids.lengths - ignored, 1)
    begin, end = np.clip(spans.values, 1, np.repeat(stop, spans.lengths)[:, None]).T  # a first token is never a label
    nothing: Array = sum_by_document(spans, end - begin) == stop - 1
    return nothing


def _no_preference(ids: Ragged, chosen: Array, rejected: Array) -> Array:
    first, second = chosen[:, 1] - chosen[:, 0], rejected[:, 1] - rejected[:, 0]
    nothing: Array = (first == 0) | (second == 0)
    for pair in np.flatnonzero(first == second).tolist():
        nothing[pair] = np.array_equal(ids[pair][slice(*chosen[pair])], ids[pair][slice(*rejected[pair])])
    return nothing
