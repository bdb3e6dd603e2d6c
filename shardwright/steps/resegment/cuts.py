"""Cutting ranges of tokens into pieces. A range or a piece is a start in bytes and a length in tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from shardwright import tuning
from shardwright.batches.chunking import Pieces, even_pieces
from shardwright.batches.ragged import Array, groups, offsets_of
from shardwright.formats.shard import Shard


def _is_any_of(tokens: Array, ids: Sequence[int]) -> Array:
    limits = np.iinfo(tokens.dtype)
    ids = [id for id in ids if limits.min <= id <= limits.max]
    if not 0 < len(ids) <= 16:
        return np.isin(tokens, np.array(ids, tokens.dtype))
    found: Array = tokens == ids[0]
    for id in ids[1:]:
        found |= tokens == id
    return found


@dataclass(frozen=True)
class Breaker:
    """Cuts each piece after the last token of `ids` that fits in `size`, or at `size` if there is none."""

    shard: Shard
    size: int
    overlap: int
    ids: Sequence[int]

    def pieces(self, starts: Array, lengths: Array) -> Iterator[Pieces]:
        width = self.shard.dtype.itemsize
        to_read = np.where(lengths > self.size, lengths, 0)
        for first, last in groups(to_read, tuning.TOKEN_BLOCK):
            if to_read[first] > tuning.TOKEN_BLOCK:
                yield from self._of_huge_range(first, int(starts[first]), int(lengths[first]))
                continue
            long = first + np.flatnonzero(to_read[first:last])
            marks = self._marks(starts[long], lengths[long])
            edges = offsets_of(lengths[long]).tolist()
            counts, cuts = np.ones(last - first, np.int64), list[int]()
            for number, begin, end in zip(long.tolist(), edges, edges[1:], strict=False):
                own = self._cuts(marks, begin, end)
                cuts += own
                counts[number - first] += len(own)
            owner = np.repeat(np.arange(first, last), counts)
            begins, ends = np.zeros(len(owner), np.int64), lengths[owner]
            cut = np.flatnonzero(owner[1:] == owner[:-1])
            ends[cut] = cuts
            begins[cut + 1] = ends[cut] - self.overlap
            yield Pieces(owner, starts[owner] + begins * width, ends - begins)

    def _marks(self, starts: Array, lengths: Array) -> bytes:
        return _is_any_of(self.shard.tokens(starts, lengths), self.ids).tobytes()

    def _cuts(self, marks: bytes, begin: int, end: int) -> list[int]:
        """Where each piece but the last ends, counted from `begin`. A cut inside the overlap would gain nothing."""
        cuts, position, size, overlap = [], begin, self.size, self.overlap
        while end - position > size:
            cut = marks.rfind(1, position + overlap, position + size) + 1 or position + size
            cuts.append(cut - begin)
            position = cut - overlap
        return cuts

    def _of_huge_range(self, number: int, start: int, length: int) -> Iterator[Pieces]:
        width = self.shard.dtype.itemsize
        while True:
            count = min(length, tuning.TOKEN_BLOCK + self.size)
            ends = np.array([*self._cuts(self._marks(np.array([start]), np.array([count])), 0, count), count])
            begins = np.r_[0, ends[:-1] - self.overlap]
            kept = len(ends) - (count < length)  # the last piece is cut again, with the tokens that follow it
            yield Pieces(np.full(kept, number), start + begins[:kept] * width, (ends - begins)[:kept])
            if count == length:
                return
            start, length = start + int(begins[-1]) * width, length - int(begins[-1])


def pieces_at(shard: Shard, starts: Array, lengths: Array, id: int, before: bool) -> Iterator[Pieces]:
    """Each range, cut after every `id`, or else `before` it. No range may be empty."""
    width = shard.dtype.itemsize
    carried = 0  # tokens of the current piece that lay in earlier blocks
    for blocks in even_pieces(starts, lengths, width, tuning.TOKEN_BLOCK, 0):
        closes_range = blocks.starts + blocks.lengths * width == starts[blocks.range] + lengths[blocks.range] * width
        for first, last in groups(blocks.lengths, tuning.TOKEN_BLOCK):
            block_starts, sizes = blocks.starts[first:last], blocks.lengths[first:last]
            offsets = offsets_of(sizes)
            if before:  # each block is read one token further on, which at a range's end there may not be
                inside = ~closes_range[first:last]
                ahead = _is_any_of(shard.tokens(block_starts + width, sizes - 1 + inside), [id])
                closes = np.insert(ahead, offsets_of(sizes - 1 + inside)[1:][~inside], True)
            else:
                closes = _is_any_of(shard.tokens(block_starts, sizes), [id])
                closes[offsets[1:][closes_range[first:last]] - 1] = True
            ends = np.flatnonzero(closes) + 1
            if not len(ends):
                carried += int(offsets[-1])
                continue
            block = np.searchsorted(offsets, ends) - 1
            found = np.diff(ends, prepend=-carried)
            carried = int(offsets[-1] - ends[-1])
            yield Pieces(
                blocks.range[first + block], block_starts[block] + (ends - offsets[block] - found) * width, found
            )
