"""Arrays that grow without using more memory, for files that store one whole array after another."""

from collections.abc import Iterator
from typing import IO, TYPE_CHECKING

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array
from shardwright.formats.tables import Table
from shardwright.storage.files import HeldBytes, SpilledBytes

if TYPE_CHECKING:  # readers import this module, and pathlib is slow to load
    from pathlib import Path


def write_array(file: IO[bytes], values: Array, dtype: str | np.dtype[np.generic]) -> None:
    file.write(np.ascontiguousarray(values, dtype).reshape(-1).data)


class Column:
    """Small columns stay in memory. Larger ones spill to a nameless file in `folder`, so a crash leaves no file."""

    def __init__(self, folder: "Path | None", dtype: str) -> None:
        from tempfile import SpooledTemporaryFile

        self._file = SpooledTemporaryFile(tuning.COLUMN_BYTES, dir=str(folder) if folder else None)  # noqa: SIM115
        self._dtype = dtype

    def __del__(self) -> None:
        self._file.close()

    def append(self, values: Array) -> None:
        write_array(self._file, values, self._dtype)

    def held(self, location: str) -> Table:
        """All the values, which outlive the column. Errors name the file at `location`, which they came from."""
        size = self._file.tell()
        self._file.flush()
        self._file.seek(0)
        if size <= tuning.COLUMN_BYTES:
            storage = HeldBytes(location, np.frombuffer(self._file.read(), np.uint8))
        else:
            storage = SpilledBytes(location, self._file.fileno(), size)
        return Table(storage, 0, size // np.dtype(self._dtype).itemsize, self._dtype)

    def copy_to(self, file: IO[bytes], dtype: str | None = None) -> None:
        self._file.seek(0)
        while block := self._file.read(tuning.COLUMN_BYTES):
            write_array(file, np.frombuffer(block, self._dtype), dtype or self._dtype)


class PackedColumn(Column):
    """Spills each array in the narrowest type that holds it, since writing costs more than casting."""

    def __init__(self, folder: "Path") -> None:
        super().__init__(folder, "<i8")
        self._arrays: list[tuple[int, str]] = []

    def append(self, values: Array) -> None:
        if len(values):
            reach = max(int(values.max()), ~int(values.min()))
            dtype = next(f"<i{width}" for width in (1, 2, 4, 8) if reach < 1 << 8 * width - 1)
            write_array(self._file, values, dtype)
            self._arrays.append((len(values) * np.dtype(dtype).itemsize, dtype))

    def arrays(self) -> Iterator[Array]:
        self._file.seek(0)
        return (np.frombuffer(self._file.read(size), dtype) for size, dtype in self._arrays)

    def running_totals(self) -> Iterator[Array]:
        total = 0
        for steps in self.arrays():
            totals = steps.astype("<i8")
            totals[0] += total
            total = int(np.cumsum(totals, out=totals)[-1])
            yield totals


class OffsetColumn(Column):
    """Takes lengths, and stores 0 followed by their running total."""

    def __init__(self, folder: "Path | None", dtype: str = "<i8") -> None:
        super().__init__(folder, dtype)
        self.count = self.total = 0
        super().append(np.zeros(1, np.int64))

    def append(self, values: Array) -> None:
        if len(values):
            ends = np.cumsum(values, dtype=np.int64)
            ends += self.total
            super().append(ends)
            self.count += len(values)
            self.total = int(ends[-1])
