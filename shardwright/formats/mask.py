"""A loss mask: a byte for each token of a data file, which is 0 where the token is not to be learnt.

It goes by position, so it serves any index over that file.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import IO, TYPE_CHECKING

import numpy as np

from shardwright import tuning
from shardwright.batches.chunking import chunks, even_pieces
from shardwright.batches.documents import MASKED, Documents
from shardwright.batches.ragged import Array, Ragged, groups, offsets_of
from shardwright.batches.spans import merge
from shardwright.formats.npy import header_size, stated_dtype
from shardwright.formats.tables import Table
from shardwright.storage.faults import damaged
from shardwright.storage.files import Storage

if TYPE_CHECKING:
    from shardwright.formats.shard import Shard


def linked_mask_name(shard: str) -> str:
    return f"trace/{shard}.mask"


class MaskSpans:
    """The runs of masked tokens in each of a shard's documents."""

    def __init__(self, shard: "Shard", mask: Storage) -> None:
        self._shard = shard
        self._first_token, first_byte = header_size(shard.data), header_size(mask)
        dtype = np.dtype(stated_dtype(mask) or np.uint8)  # a real array may hold wider numbers
        self.has_header = bool(first_byte)
        tokens = (shard.data.size - self._first_token) // shard.dtype.itemsize
        if (size := mask.size - first_byte) != tokens * (width := dtype.itemsize):
            each = width if width > 1 else "one"
            cause = f"this loss mask has {size:,} bytes, not {each} for each of the {tokens:,} tokens in its data file"
            remedy = "Copy or make it again, or move it away to read the tokens without a mask."
            if size < tokens * width:
                cause += ". Bytes may be missing anywhere in it, so no part of it can be trusted"
            raise damaged(mask.location, "", cause, remedy)
        self._values = Table(mask, first_byte, tokens, dtype)

    @cached_property
    def masks_any(self) -> bool:
        blocks = chunks(0, self._values.count, tuning.TOKEN_BLOCK)
        return not all(self._values.read(start, stop).all() for start, stop in blocks)

    def take(self, numbers: Array) -> Ragged:
        starts, lengths, counts = self._shard.members(numbers)
        documents = offsets_of(lengths)[offsets_of(counts)]  # their edges, with all their tokens end to end
        places = (starts - self._first_token) // self._shard.dtype.itemsize
        edges = _edges_of_runs(self._blocks(places[lengths > 0], lengths[lengths > 0]))
        crossed = documents[np.searchsorted(edges, documents) % 2 == 1]  # a run goes on to, or past, a document's edge
        runs = np.sort(np.concatenate([edges, crossed, crossed]), kind="stable").reshape(-1, 2)
        runs = runs[runs[:, 0] < runs[:, 1]]
        offsets = np.searchsorted(runs[:, 0], documents)
        return Ragged(runs - np.repeat(documents[:-1], np.diff(offsets))[:, None], offsets)

    def _blocks(self, places: Array, lengths: Array) -> Iterator[Array]:
        for pieces in even_pieces(places, lengths, 1, tuning.TOKEN_BLOCK, 0):
            for first, last in groups(pieces.lengths, tuning.TOKEN_BLOCK):
                yield self._values.ranges(pieces.starts[first:last], pieces.lengths[first:last])


def _edges_of_runs(blocks: Iterable[Array]) -> Array:
    """Where runs of zeros begin and end, in turn, in the blocks end to end."""
    edges, position, inside = [np.zeros(0, np.int64)], 0, False
    for block in blocks:
        masked = block == 0
        if masked[0] != inside:
            edges.append(np.array([position]))
        edges.append(np.flatnonzero(masked[1:] != masked[:-1]) + (position + 1))
        position, inside = position + len(block), bool(masked[-1])
    return np.concatenate([*edges, np.full(int(inside), position)])


def as_in_a_mask(documents: Documents) -> dict[str, Ragged]:
    """Their spans as a mask gives them back: in order, and joined where they touch."""
    return {kind: merge(spans) if kind == MASKED else spans for kind, spans in documents.spans.items()}


def write_mask(file: IO[bytes], tokens: int, runs: Array) -> None:
    """The next `tokens` bytes. `runs` are the masked (begin, end) among them, in order and not overlapping."""
    edges = runs.reshape(-1)
    for start, stop in chunks(0, tokens, tuning.TOKEN_BLOCK):
        first, last = np.searchsorted(edges, [start, stop])
        lengths = np.diff(edges[first:last], prepend=start, append=stop)
        file.write(np.repeat(np.arange(first, last + 1) % 2 == 0, lengths).data)
