"""A shard's table of samples: each one's pieces in order, and then where each sample's pieces start."""

from pathlib import Path

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.formats.columns import OffsetColumn
from shardwright.storage.durable import create, sync_file
from shardwright.storage.faults import damaged
from shardwright.storage.files import open_storage

PIECE = np.dtype([("sequence", "<i8"), ("begin", "<i8"), ("length", "<i4")])


def table_name(stem: str) -> str:
    return f"tables/{stem}.samples"


def pieces_name(stem: str) -> str:
    """Of a shard that has both tiers: the unseen one's pieces in stored order, and then the seen one's."""
    return f"tables/{stem}.pieces"


def as_pieces(sequences: Array, begins: Array, lengths: Array) -> Array:
    pieces = np.empty(len(sequences), PIECE)
    pieces["sequence"], pieces["begin"], pieces["length"] = sequences, begins, lengths
    return pieces


def read_pieces(location: str, first: int, count: int) -> Array:
    return open_storage(location).array(first * PIECE.itemsize, count, PIECE)


class TableWriter:
    def __init__(self, path: Path) -> None:
        self._file, self._offsets = create(path), OffsetColumn(path.parent)
        self._open = 0, 0  # the latest sample, and its pieces so far

    def append(self, samples: Array, sequences: Array, begins: Array, lengths: Array) -> None:
        """Pieces, with their samples' numbers, which run from 0 without a gap and never fall."""
        if not len(samples):
            return
        self._file.write(as_pieces(sequences, begins, lengths).data)
        counts = np.bincount(samples - self._open[0])
        counts[0] += self._open[1]
        self._offsets.append(counts[:-1])
        self._open = int(samples[-1]), int(counts[-1])

    @property
    def samples(self) -> int:
        return self._open[0] + bool(self._open[1])

    def finish(self) -> None:
        if self._open[1]:
            self._offsets.append(np.array([self._open[1]]))
        with self._file:
            self._offsets.copy_to(self._file)
            sync_file(self._file)


class SampleTable:
    def __init__(self, location: str, samples: int) -> None:
        storage = open_storage(location)
        whole, start = storage.mapped(), storage.size - 8 * (samples + 1)
        whole = storage.array(0, storage.size, np.dtype(np.uint8)) if whole is None else whole
        if start < 0 or start != whole[-8:].view("<i8")[0] * PIECE.itemsize:
            raise damaged(location, "", f"it does not describe {samples:,} samples", "Run the pipeline again.")
        self._pieces, self._offsets = whole[:start].view(PIECE), whole[start:].view("<i8")

    def whole(self) -> tuple[Array, Array]:
        """Every piece, and how many each sample has."""
        return self._pieces, np.diff(self._offsets)

    def __getitem__(self, sample: int) -> list[tuple[int, int, int]]:
        """Each piece's sequence, its first token there, and its length."""
        first, stop = self._offsets[sample : sample + 2].tolist()
        pieces: list[tuple[int, int, int]] = self._pieces[first:stop].tolist()
        return pieces

    def holding(self, sequences: Array) -> Array:
        """The samples that have a piece of one of these sequences."""
        found = [np.empty(0, np.int64)]
        for first, stop in chunks(0, len(self._pieces)):
            found.append(first + np.flatnonzero(np.isin(self._pieces["sequence"][first:stop], sequences)))
        return np.unique(self._offsets.searchsorted(np.concatenate(found), side="right") - 1)
