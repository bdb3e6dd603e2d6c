"""The four ways to move a shard's boundaries. Each streams the index, so memory does not grow with the shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.batches.chunking import Pieces, chunks, even_pieces
from shardwright.batches.documents import PAIR_KINDS
from shardwright.batches.ragged import Array, offsets_of
from shardwright.core.work import Task
from shardwright.errors import DataError
from shardwright.formats.shard import Shard
from shardwright.reading.refs import ShardRef
from shardwright.schemas.manifest import ShardRecord
from shardwright.steps.resegment.cuts import Breaker, pieces_at
from shardwright.writers.views.writer import ViewFolder, ViewWriter, refuse_sections


@dataclass(frozen=True)
class Resegmented:
    record: ShardRecord | None
    dtype: str
    edges: tuple[int, int] | None  # for `by: token`, the first and last ID of a file that does not mark documents


@dataclass(frozen=True)
class ResegmentShard(Task[Resegmented]):
    place: ViewFolder
    ref: ShardRef
    by: str
    max_tokens: int
    overlap: int
    break_after: Sequence[int]
    token: int
    before: bool

    def run(self) -> Resegmented:
        shard, ref = self.ref.open(), self.ref
        refuse_sections(ref, shard.sections)
        writer = ViewWriter(self.place, ref, shard, ref.name, ref.split, renumber=self.by in ("token", "window"))
        if self.by == "length":
            self._by_length(shard, writer)
        elif self.by == "document":
            _by_document(shard, writer)
        else:
            self._across_documents(shard, writer)
        return Resegmented(writer.finish(), writer.dtype, _edges(shard) if self.by == "token" else None)

    def describe(self) -> str:
        return f"resegmenting {self.ref.name}"

    def _cut(self, shard: Shard, starts: Array, lengths: Array) -> Iterator[Pieces]:
        if self.by == "token":
            return pieces_at(shard, starts, lengths, self.token, self.before)
        if self.break_after:
            return Breaker(shard, self.max_tokens, self.overlap, self.break_after).pieces(starts, lengths)
        return even_pieces(starts, lengths, shard.dtype.itemsize, self.max_tokens, self.overlap)

    def _by_length(self, shard: Shard, writer: ViewWriter) -> None:
        for first, last in chunks(0, shard.num_documents):
            bounds = shard.bounds(first, last)
            moved, total = np.zeros(len(bounds), np.int64), 0
            for low, high in chunks(int(bounds[0]), int(bounds[-1])):
                starts, lengths = shard.entries(low, high)
                if has_pairs(shard):
                    long = low + np.flatnonzero(lengths > self.max_tokens)
                    self._refuse_pairs(shard, np.unique(first + np.searchsorted(bounds, long, "right") - 1))
                offsets = np.full(high - low + 1, total)
                for pieces in self._cut(shard, starts, lengths):
                    writer.add_sequences(pieces.starts, pieces.lengths)
                    # NumPy keeps the last value for a repeated index, so each sequence gets its last piece's end.
                    offsets[1:][pieces.range] = np.arange(total + 1, total + len(pieces.range) + 1)
                    total += len(pieces.range)
                begin, end = np.searchsorted(bounds, [low, high], "right")
                moved[begin:end] = offsets.take(bounds[begin:end] - low)
            writer.add_documents(np.diff(moved), np.arange(first, last))

    def _refuse_pairs(self, shard: Shard, numbers: Array) -> None:
        for kind in (kind for kind in PAIR_KINDS if kind in shard.spans):
            if len(pairs := numbers[shard.spans[kind].take(numbers).lengths > 0]):
                raise DataError(
                    f"Document {shard.origins.take(pairs[:1]).id(0)!r} is a preference pair of more than "
                    f"{self.max_tokens:,} tokens, and cutting it would part its answers. "
                    "Drop such pairs first with reindex's `drop_longer_than`, or raise `max_tokens`."
                )

    def _across_documents(self, shard: Shard, writer: ViewWriter) -> None:
        if has_pairs(shard):
            raise DataError(
                f"{shard.name} holds preference pairs, which `by: {self.by}` would cut apart. Use `by: length`."
            )
        owners = _Owners(shard)
        for starts, lengths in _adjacent_ranges(shard):
            before = offsets_of(lengths)
            for pieces in self._cut(shard, starts, lengths):
                writer.add_sequences(pieces.starts, pieces.lengths)
                places = before[pieces.range] + (pieces.starts - starts[pieces.range]) // shard.dtype.itemsize
                writer.add_documents(np.ones(len(places), np.int64), owners.at(places) if self.ref.trace else places)
            owners.passed += int(before[-1])


def _edges(shard: Shard) -> tuple[int, int] | None:
    if shard.format.marks_documents or not shard.num_tokens:
        return None
    (start,), (length,) = shard.entries(0, 1)
    first, last = shard.tokens(start + np.array([0, length - 1]) * shard.dtype.itemsize, np.ones(2, np.int64))
    return int(first), int(last)


def has_pairs(shard: Shard) -> bool:
    return any(kind in shard.spans for kind in PAIR_KINDS)


def _adjacent_ranges(shard: Shard) -> Iterator[tuple[Array, Array]]:
    """The ranges of the data file in which the index's sequences follow each other without a gap, in index order."""
    width = shard.dtype.itemsize
    held = np.zeros(0, np.int64), np.zeros(0, np.int64)  # the last range, which the next chunk may extend
    for chunk in chunks(0, shard.num_sequences):
        starts, lengths = shard.entries(*chunk)
        starts, lengths = np.r_[held[0], starts[lengths > 0]], np.r_[held[1], lengths[lengths > 0]]
        if len(starts):
            opens = np.flatnonzero(np.r_[True, starts[1:] != starts[:-1] + lengths[:-1] * width])
            starts, lengths = starts[opens], np.add.reduceat(lengths, opens)
            held = starts[-1:], lengths[-1:]
            if len(starts) > 1:
                yield starts[:-1], lengths[:-1]
    if len(held[0]):
        yield held


class _Owners:
    """The document that holds each of a rising series of token positions, in a shard's tokens laid end to end."""

    def __init__(self, shard: Shard) -> None:
        self._shard, self._chunks = shard, chunks(0, shard.num_documents)
        self._first, self._offsets = 0, np.zeros(1, np.int64)
        self.passed = 0  # added to every position

    def at(self, positions: Array) -> Array:
        positions, found = positions + self.passed, []
        while True:
            covered = int(np.searchsorted(positions, self._offsets[-1]))
            found.append(self._first + np.searchsorted(self._offsets, positions[:covered], "right") - 1)
            positions = positions[covered:]
            if not len(positions):
                return np.concatenate(found)
            self._first, last = next(self._chunks)
            self._offsets = offsets_of(self._shard.sizes(self._first, last)) + self._offsets[-1]


def _by_document(shard: Shard, writer: ViewWriter) -> None:
    width = shard.dtype.itemsize
    for first, last in chunks(0, shard.num_documents):
        bounds, sizes = shard.bounds(first, last), shard.sizes(first, last)
        # Each non-empty sequence implies where its document starts. The sequences of one document must agree.
        begins, known = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), bool)
        before, total = offsets_of(sizes), 0
        for low, high in chunks(int(bounds[0]), int(bounds[-1])):
            starts, lengths = shard.entries(low, high)
            owner = np.searchsorted(bounds, np.arange(low, high), "right") - 1
            offsets = offsets_of(lengths) + total
            implied, total = starts - (offsets[:-1] - before[owner]) * width, int(offsets[-1])
            tells = (lengths > 0) | (sizes[owner] == 0)
            news = tells & ~known[owner]
            begins[owner[news]], known[owner[news]] = implied[news], True
            if len(apart := owner[(lengths > 0) & (implied != begins[owner])]):
                raise DataError(
                    f"The sequences of document {shard.origins.take(first + apart[:1]).id(0)!r} overlap or lie apart, "
                    "so one index entry can't hold them. Resegment the dataset that this one was cut from, "
                    "or put `write-shard` first to lay them end to end."
                )
        writer.add_sequences(begins[known], sizes[known])
        writer.add_documents(known.astype(np.int64), np.arange(first, last))
