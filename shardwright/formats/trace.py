"""`trace/<shard>.trace`: where each of a shard's documents came from.

After the header come the labels' offsets and UTF-8 text, in order of first use; each document's label number and row,
as narrow as they can be; and, if any document has an id of its own, the ids' offsets and text.
"""

import struct
from pathlib import Path

import numpy as np

from shardwright.batches.documents import Origins
from shardwright.batches.ragged import Ragged
from shardwright.formats.columns import Column, OffsetColumn, sync_file, write_array

MAGIC = b"SWTRACE\0"
VERSION = 1
# Magic, version; the widths of a label number, a row and an id offset; documents, labels, label bytes, id bytes.
_HEADER = struct.Struct("<8s4B4Q")


def trace_name(shard: str) -> str:
    return f"trace/{shard}.trace"


def _width(largest: int) -> int:
    return np.min_scalar_type(largest).itemsize


class TraceWriter:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._numbers: dict[str, int] = {}
        self._label, self._row = Column(path.parent, "<u4"), Column(path.parent, "<u8")
        self._id_offsets, self._id_text = OffsetColumn(path.parent), Column(path.parent, "u1")
        self._largest_row = 0

    def append(self, origins: Origins) -> None:
        used, first, inverse = np.unique(origins.label, return_index=True, return_inverse=True)
        numbers = np.empty(len(used), np.uint32)
        for i in np.argsort(first).tolist():
            numbers[i] = self._numbers.setdefault(origins.labels[int(used[i])], len(self._numbers))
        self._label.append(numbers[inverse])
        self._row.append(origins.row)
        self._largest_row = max(self._largest_row, int(origins.row.max(initial=0)))
        if origins.ids is None:
            self._id_offsets.append(np.zeros(len(origins.row), np.int64))
        else:
            self._id_offsets.append(origins.ids.lengths)
            self._id_text.append(origins.ids.values)

    def finish(self) -> None:
        labels, ids = Ragged.from_strings(list(self._numbers)), self._id_offsets
        widths = _width(len(labels)), _width(self._largest_row), _width(ids.total)
        with self._path.open("wb") as file:
            file.write(_HEADER.pack(MAGIC, VERSION, *widths, ids.count, len(labels), len(labels.values), ids.total))
            write_array(file, labels.offsets, "<i8")
            write_array(file, labels.values, "u1")
            self._label.copy_to(file, f"<u{widths[0]}")
            self._row.copy_to(file, f"<u{widths[1]}")
            if ids.total:
                ids.copy_to(file, f"<u{widths[2]}")
                self._id_text.copy_to(file)
            sync_file(file)
