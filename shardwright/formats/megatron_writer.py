"""Writes a Megatron index, in chunks."""

import struct
from pathlib import Path

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.errors import DataError
from shardwright.formats.columns import Column, OffsetColumn, sync_file
from shardwright.formats.megatron import DTYPE_CODES, MAGIC

INT32_MAX = 2**31 - 1


def dtype_code(dtype: str, path: object) -> int:
    if dtype not in DTYPE_CODES:
        raise DataError(f"{path}: a Megatron index can't describe {dtype} tokens. Convert them to int32 or int64.")
    return DTYPE_CODES[dtype]


class IndexWriter:
    """Sequences and documents may be added in any interleaving. `path` is not touched until `finish`."""

    def __init__(self, path: Path, dtype: str) -> None:
        self._path = path
        self._code = dtype_code(np.dtype(dtype).name, path)
        self._lengths, self._starts = Column(path.parent, "<i4"), Column(path.parent, "<i8")
        self._bounds = OffsetColumn(path.parent)
        self.sequences = self.tokens = 0

    @property
    def documents(self) -> int:
        return self._bounds.count

    def add_sequences(self, starts: Array, lengths: Array) -> None:
        """`starts` are byte positions in the data file, and `lengths` count tokens."""
        if len(starts) != len(lengths):
            raise ValueError("each sequence needs one start and one length")
        if len(lengths) and lengths.max() > INT32_MAX:
            raise DataError(
                f"{self._path}: sequence {self.sequences + int(lengths.argmax())} has {lengths.max():,} tokens, and a "
                f"Megatron index holds at most {INT32_MAX:,} in one. Cut it with resegment's max_tokens."
            )
        self._lengths.append(lengths)
        self._starts.append(starts)
        self.sequences += len(lengths)
        self.tokens += int(lengths.sum(dtype=np.int64))

    def add_documents(self, counts: Array) -> None:
        """The number of sequences in each of the next documents."""
        self._bounds.append(counts)

    def finish(self) -> None:
        if self._bounds.total != self.sequences:
            raise ValueError(f"the documents hold {self._bounds.total} sequences, but {self.sequences} were added")
        with self._path.open("wb") as file:
            file.write(MAGIC + struct.pack("<QBQQ", 1, self._code, self.sequences, self.documents + 1))
            for column in self._lengths, self._starts, self._bounds:
                column.copy_to(file)
            sync_file(file)
