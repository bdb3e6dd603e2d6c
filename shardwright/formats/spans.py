"""Arithmetic on each document's half-open spans."""

import numpy as np

from shardwright.batches.ragged import Array, Ragged, offsets_of


def clip(spans: Ragged, sizes: Array) -> Ragged:
    """The spans cut to documents of these sizes, without those left empty, as Fast-LLM reads them."""
    values = np.clip(spans.values.astype(np.int64), 0, np.repeat(sizes, spans.lengths)[:, None])
    kept = values[:, 0] < values[:, 1]
    return Ragged(values[kept], offsets_of(kept)[spans.offsets])


def outside(spans: Ragged, sizes: Array) -> tuple[Array, Array]:
    """The spans that are inverted or leave their document: each one's document, and its (begin, end)."""
    begin, end = spans.values.T
    wrong = np.flatnonzero((begin < 0) | (end < begin) | (end > np.repeat(sizes, spans.lengths)))
    return np.searchsorted(spans.offsets, wrong, "right") - 1, spans.values[wrong]


def covered(spans: Ragged, sizes: Array) -> int:
    """How many tokens lie in at least one span. The spans must be inside their documents."""
    values = spans.values + np.repeat(offsets_of(sizes)[:-1], spans.lengths)[:, None]
    begin, end = values[np.argsort(values[:, 0], kind="stable")].T
    reach = np.maximum.accumulate(end)
    return int((reach - np.maximum(begin, np.r_[0, reach[:-1]][: len(begin)])).sum())


def one_each(begin: Array, end: Array) -> Ragged:
    """One span for each document."""
    return Ragged(np.column_stack([begin, end]), np.arange(len(begin) + 1))


def sum_by_document(spans: Ragged, amounts: Array) -> Array:
    """Each document's total of `amounts`, which has a number for each span."""
    return np.diff(offsets_of(amounts)[spans.offsets])


def merge(spans: Ragged) -> Ragged:
    """The same positions as sorted spans of which none is empty and no two touch."""
    kept = spans.values[:, 0] < spans.values[:, 1]
    if not kept.any():
        return Ragged(np.zeros((0, 2), np.int64), np.zeros_like(spans.offsets))
    stride = int(spans.values.max()) + 1  # sets the documents apart on one line
    values = (spans.values + np.repeat(np.arange(len(spans)) * stride, spans.lengths)[:, None])[kept]
    begin, end = values[np.argsort(values[:, 0], kind="stable")].T
    reach = np.maximum.accumulate(end)
    apart = begin[1:] > reach[:-1]
    values = np.column_stack([begin[np.r_[True, apart]], reach[np.r_[apart, True]]])
    return Ragged(values % stride, np.searchsorted(values[:, 0], np.arange(len(spans) + 1) * stride))
