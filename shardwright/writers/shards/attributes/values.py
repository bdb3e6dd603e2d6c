"""Values: the attributes of consecutive documents, somewhere on disk."""

import mmap
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Self

import numpy as np

from shardwright import tuning
from shardwright.batches.attribute_values import fitted
from shardwright.batches.attributes import Attributes, arrow_integers
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array, offsets_of
from shardwright.core.measure import CountedShard
from shardwright.reading.refs import ShardRef
from shardwright.writers.shards.extents import Reordering

Types = Mapping[str, str]

# A scratch file is a series of frames: this header with the rows and the bytes, and an Arrow stream if there are any.
_FRAME = struct.Struct("<2q")


def save(file: IO[bytes], table: "Attributes | None", rows: int) -> None:
    body = b""
    if table is not None:
        import pyarrow as pa

        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
            writer.write_table(table)
        body = sink.getvalue()
    file.write(_FRAME.pack(rows, len(body)))
    file.write(body)


def _frames(path: Path, start: int, stop: int, mapped: bool) -> Iterator[tuple[int, int, "Attributes | None"]]:
    """The first row, the number of rows and the table of each frame that has one of these rows.

    A `mapped` table keeps its file open while it lives.
    """
    import pyarrow as pa

    with path.open("rb") as file:
        first = position = 0
        while first < stop:
            file.seek(position)
            rows, size = _FRAME.unpack(file.read(_FRAME.size))
            position += _FRAME.size
            if rows and first + rows > start:
                if mapped:
                    body = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)).slice(position, size)
                else:
                    body = pa.py_buffer(file.read(size))
                yield first, rows, pa.ipc.open_stream(body).read_all() if size else None
            first, position = first + rows, position + size


@dataclass(frozen=True)
class Values(ABC):
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def cut(self, begin: int, end: int) -> Self:
        return replace(self, start=self.start + begin, stop=self.start + end)

    @abstractmethod
    def tables(self, types: Types) -> Iterator[Attributes]: ...


@dataclass(frozen=True)
class NoValues(Values):
    def tables(self, types: Types) -> Iterator[Attributes]:
        return (fitted(None, types, last - first) for first, last in chunks(self.start, self.stop))


@dataclass(frozen=True)
class SavedValues(Values):
    """In a scratch file."""

    path: Path
    checksum: int = 0  # tells the tasks of two runs apart

    def tables(self, types: Types) -> Iterator[Attributes]:
        for first, rows, table in _frames(self.path, self.start, self.stop, mapped=False):
            low, high = max(self.start - first, 0), min(self.stop - first, rows)
            yield fitted(None if table is None else table.slice(low, high - low), types, high - low)

    def take(self, rising: Array) -> Iterator[Attributes]:
        for first, rows, table in _frames(self.path, int(rising[0]), int(rising[-1]) + 1, mapped=True):
            low, high = np.searchsorted(rising, [first, first + rows])
            assert table is not None
            yield table.take(arrow_integers(rising[low:high] - first))


@dataclass(frozen=True)
class StoredValues(Values):
    """Those of a finished shard."""

    ref: ShardRef

    def tables(self, types: Types) -> Iterator[Attributes]:
        source = self.ref.open(check=False).attributes
        names = [name for name in types if source and name in source.types]
        for first, last in chunks(self.start, self.stop):
            yield fitted(source.take(np.arange(first, last), names) if source and names else None, types, last - first)


@dataclass(frozen=True)
class GatheredValues(Values):
    """Part of a reordering of whole scratch files. Parquet would have to decode a row group for every value."""

    saved: Sequence[SavedValues]
    order: Reordering

    def tables(self, types: Types) -> Iterator[Attributes]:
        import pyarrow as pa

        offsets = _offsets(self.saved)
        for first, last in chunks(self.start, self.stop, tuning.SHUFFLE_BATCH_DOCUMENTS):
            sources = self.order.sources(np.arange(first, last), int(offsets[-1]))
            wanted = sources[rising := np.argsort(sources)]
            edges = np.searchsorted(wanted, offsets)
            found = [
                fitted(table, types, len(table))
                for number in np.flatnonzero(np.diff(edges)).tolist()
                for table in self.saved[number].take(wanted[edges[number] : edges[number + 1]] - offsets[number])
            ]
            yield pa.concat_tables(found).take(arrow_integers(np.argsort(rising)))


def stored_values(shards: Iterable[CountedShard]) -> list[Values]:
    return [StoredValues(0, counted.documents, counted.ref) for counted in shards]


def _offsets(values: Sequence[Values]) -> Array:
    return offsets_of(np.array([len(each) for each in values], np.int64))


class ValuesChain:
    """Values end to end, to be cut anywhere."""

    def __init__(self, values: Sequence[Values]) -> None:
        self._values: list[Values] = []
        for each in filter(None, values):  # neighbours become one, so that a file is opened once for them
            last = self._values[-1] if self._values else None
            if last and last.stop == each.start and replace(last, start=each.start, stop=each.stop) == each:
                self._values[-1] = replace(last, stop=each.stop)
            else:
                self._values.append(each)
        self._offsets = _offsets(self._values)

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def cut(self, begin: int, end: int) -> list[Values]:
        low, high = int(self._offsets.searchsorted(begin, "right")) - 1, int(self._offsets.searchsorted(end))
        return [
            each.cut(max(begin - offset, 0), min(end - offset, len(each)))
            for each, offset in zip(self._values[low:high], self._offsets[low:high].tolist(), strict=True)
        ]
