"""Bare tokens, with a table of where each document ends."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.formats.shard import Shard
from shardwright.formats.tables import Table
from shardwright.storage.faults import Fault, damaged, faults_where
from shardwright.storage.files import Storage

WHOLE_FILES = "Check that both files were copied whole, and belong together."
_FEWEST_MARKERS, _MOST_MARKERS = 8, 16


def last_end(ends: Table) -> int:
    return int(ends.read(ends.count - 1, ends.count).item()) if ends.count else 0


def dtype_by_size(data: Storage, size: int, ends: Table, widths: Sequence[int]) -> np.dtype[Any]:
    """No file states the width of a token, but only one makes the last document end after `size` bytes."""
    tokens = last_end(ends)
    for width in widths:
        if tokens * width == size:
            if 2 * width in widths and _is_half_a_file(data, size, ends, width):
                cause = f"it is cut off half way: its documents end in one marker only if a token has {2 * width} bytes"
                raise damaged(data.location, "", cause, WHOLE_FILES)
            return np.dtype(f"<u{width}")
    each = " or ".join(map(str, sorted(widths)))
    cause = f"its documents end at token {tokens:,}, but {data.location} has {size:,} bytes, not {each} for each"
    raise damaged(ends.storage.location, "", cause, WHOLE_FILES)


def _is_half_a_file(data: Storage, size: int, ends: Table, width: int) -> bool:
    """Half a file has the size of a whole one with narrower tokens, so only the end markers tell them apart."""
    lasts = np.unique(ends.read(0, min(ends.count, _MOST_MARKERS))) - 1
    lasts = lasts[(lasts >= 0) & (lasts < size // (2 * width))]

    def are_alike(width: int) -> bool:
        tokens = Table(data, data.size - size, size // width, f"<u{width}").take(lasts)
        return bool((tokens == tokens[0]).all())

    return len(lasts) >= _FEWEST_MARKERS and not are_alike(width) and are_alike(2 * width)


class EndsShard(Shard):
    """`ends` are int64, and count tokens from the byte `start` of the data file."""

    def __init__(self, name: str, data: Storage, dtype: np.dtype[Any], ends: Table, start: int = 0) -> None:
        super().__init__(name, data, dtype, ends.count, ends.count)
        self._ends, self._start, self.num_tokens = ends, start, last_end(ends)

    def _edges(self, start: int, stop: int) -> Array:
        return self._ends.read(start - 1, stop) if start else np.append(0, self._ends.read(0, stop))

    def _placed(self, begins: Array, ends: Array) -> tuple[Array, Array]:
        if ((begins < 0) | (ends < begins) | (ends > self.num_tokens)).any():
            cause = f"they do not rise from 0 to {self.num_tokens:,}"
            raise damaged(self._ends.storage.location, "document ends", cause)
        return self._start + begins * self.dtype.itemsize, ends - begins

    def entries(self, start: int, stop: int) -> tuple[Array, Array]:
        edges = self._edges(start, stop)
        return self._placed(edges[:-1], edges[1:])

    def members(self, numbers: Array) -> tuple[Array, Array, Array]:
        ones = np.ones(len(numbers), np.int64)
        if len(numbers) and (np.diff(numbers) == 1).all():
            return *self.entries(int(numbers[0]), int(numbers[-1]) + 1), ones
        begins = np.where(numbers > 0, self._ends.take(np.maximum(numbers - 1, 0)), 0)
        return *self._placed(begins, self._ends.take(numbers)), ones

    def structure_faults(self) -> Iterator[Fault]:
        for start, stop in chunks(0, self.num_documents):
            yield from self._falls(start, self._edges(start, stop).view(np.uint64))

    def _falls(self, start: int, edges: Array) -> Iterator[Fault]:
        return faults_where(
            edges[1:] < edges[:-1],
            self._ends.storage.location,
            lambda i: (f"document {start + i}", f"it ends at token {edges[i + 1]:,}, before its start at {edges[i]:,}"),
        )

    def sequence_reader(self) -> Callable[[int], Array]:
        whole, ends = self.data.mapped(), self._ends.indexable()
        if whole is None or ends is None:
            return super().sequence_reader()
        tokens = whole[self._start :].view(self.dtype)
        return lambda number: tokens[ends[number - 1] if number else 0 : ends[number]]
