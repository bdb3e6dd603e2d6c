"""The scan that gives each document a record: the digest of what it holds, its split, and the digest of its id."""

from dataclasses import dataclass

import numpy as np
from blake3 import blake3

from shardwright.batches.documents import SPAN_KINDS, Documents, Origins, file_label
from shardwright.batches.ragged import Array, Ragged, offsets_of
from shardwright.batches.spans import merge
from shardwright.core.work import Task
from shardwright.reading.permutation import mix
from shardwright.steps.reindex.duplicates import digest_documents
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Sorted, make_records, write_sorted

CONTENT, ID = ("high", "low", "split"), ("id_high", "id_low")


def record_type(*fields: str) -> np.dtype[np.void]:
    return np.dtype([(name, "<u4" if name == "split" else "<u8") for name in fields])


RECORD = record_type(*CONTENT, *ID, "number")


@dataclass(frozen=True)
class HashedRange:
    records: Sorted
    # Sums over its documents, modulo 2**64. Between equal sets of documents, they tell whether these differ:
    order: int
    boundaries: int


@dataclass(frozen=True)
class HashRange(Task[HashedRange]):
    range: ScanRange
    dtype: str  # holds the IDs of both sides
    split: int
    base: int  # the number of its side's first document

    def run(self) -> HashedRange:
        shard = self.range.ref.without_attributes().open(check=False)  # it was checked when it was measured
        parts, boundaries, number = [], 0, self.range.first
        for batch in shard.batches(self.range.start, self.range.stop):
            content, numbers = _content_digests(batch, self.dtype), np.arange(number, number + len(batch))
            parts.append(make_records(RECORD, *content.T, self.split, *_id_digests(batch.origins).T, numbers))
            boundaries += _boundaries(batch, content[:, 0])
            number += len(batch)
        records = np.concatenate(parts)
        order = int(mix(records["high"] + (records["number"] - np.uint64(self.base))).sum())
        return HashedRange(write_sorted(self.range.file("records"), records), order, boundaries)

    def describe(self) -> str:
        return f"hashing {self.range.ref.name}"


def _halves(digests: bytes) -> Array:
    return np.frombuffer(digests, "<u8").reshape(-1, 2).copy()


def _content_digests(batch: Documents, dtype: str) -> Array:
    """Spans count by the tokens that they cover, which is all that a format with a mask can keep of them."""
    digests = _halves(digest_documents(batch.by_document, dtype))
    for code, kind in enumerate(SPAN_KINDS):
        if kind in batch.spans:
            spans = merge(batch.spans[kind])
            for document in np.flatnonzero(spans.lengths).tolist():
                key = digests[document].tobytes() + bytes([code]) * 16
                digests[document] = np.frombuffer(blake3(spans[document].tobytes(), key=key).digest(16), "<u8")
    return digests


def _id_digests(origins: Origins) -> Array:
    """Zero for an id that is only a place in a shard, since that says nothing of the document."""
    real = np.array([label.endswith(file_label("")) for label in origins.labels])[origins.label]
    if origins.ids is not None:
        real |= origins.ids.lengths > 0
    digests = np.zeros((len(real), 2), "<u8")
    if real.any():
        ids = Ragged.from_strings(origins.take(np.flatnonzero(real)).all_ids())
        digests[real] = _halves(digest_documents(ids, "u1"))
    return digests


def _boundaries(batch: Documents, digests: Array) -> int:
    edges, counts = offsets_of(batch.lengths), np.diff(batch.bounds)
    ends = edges[1:] - np.repeat(edges[batch.bounds[:-1]], counts)
    return int(mix(np.repeat(digests, counts) + ends.astype(np.uint64)).sum())
