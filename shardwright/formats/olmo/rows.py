"""`x.csv.gz`: each document's start and end in tokens, then its id, source file and row. There is no header row.

Gzip can only be read in order, so the rows are parsed into columns, of which large ones lie in nameless files.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice, zip_longest
from typing import IO

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.documents import Documents, Origins, file_label
from shardwright.batches.ragged import Array, Ragged
from shardwright.formats.columns import Column, OffsetColumn
from shardwright.formats.tables import Offsets, RaggedTable, Table
from shardwright.storage.faults import Fault, FaultError, damaged
from shardwright.storage.files import Storage

_GZIP = 31  # zlib's name for that framing
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_STORED_BLOCK = 0xFFFF
_QUOTED = re.compile(r'[,"\r\n]')
_ROWS_AT_ONCE = 1 << 9  # more keep the garbage collector busy
_TEXT_AT_ONCE = 1 << 17
_WIDTH = 5
_REMEMBERED = 16
_parsed: dict[tuple[str, int, bytes], "DocumentRows"] = {}  # each task opens its shard anew

Fields = Sequence[Sequence[str]]  # of some rows, by column


def begins_with_row(file: Storage) -> bool:
    if file.head(2) != _GZIP_HEADER[:2]:
        return False
    try:
        return bool(re.match(rb"0,\d", zlib.decompressobj(_GZIP).decompress(file.head(1 << 12), 3)))
    except zlib.error:
        return False


class _InOrder(io.RawIOBase):
    def __init__(self, file: Storage) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, target: "memoryview | bytearray", /) -> int:  # type: ignore[override]
        block = self._file.read(self._position, min(len(target), self._file.size - self._position))
        target[: len(block)] = block
        self._position += len(block)
        return len(block)


def _plain_fields(lines: str) -> Fields | None:
    """If each line has five fields and no quotes. One split is much faster than `csv`, which makes a list of each."""
    text, count = lines.replace("\r\n", "\n") if "\r" in lines else lines, lines.count("\n")
    fields, step = text.replace("\n", ",\n,").split(","), _WIDTH + 1
    if '"' in text or "\r" in text or not text.endswith("\n"):
        return None
    if len(fields) != step * count + 1 or fields[_WIDTH::step].count("\n") != count:
        return None
    return [fields[column:-1:step] for column in range(_WIDTH)]


class DocumentRows:
    """The ends are parsed at once, and the ids when one is wanted."""

    def __init__(self, file: Storage) -> None:
        self._file, self.has_ids = file, False
        ends, count, reached = Column(None, "<i8"), 0, 0
        for batch in self._batches():
            begins, own = self._numbers(batch, 0, count), self._numbers(batch, 1, count)
            due = np.append(reached, own[:-1])
            for i in np.flatnonzero((begins != due) | (own < begins))[:1].tolist():
                cause = f"this document runs from token {begins[i]:,} to {own[i]:,}, but the next is {due[i]:,}"
                raise damaged(file.location, f"row {count + i + 1}", cause)
            ends.append(own)
            self.has_ids |= not count and len(batch) >= _WIDTH and bool(batch[_WIDTH - 1][0])
            count, reached = count + len(own), int(own[-1])
        self.ends = ends.held(file.location)

    def _batches(self) -> Iterator[Fields]:
        import csv
        import gzip

        raw = io.BufferedReader(_InOrder(self._file), 1 << 20)
        try:
            with gzip.open(raw, "rt", encoding="utf-8", errors="backslashreplace", newline="") as text:
                while (lines := text.read(_TEXT_AT_ONCE) + text.readline()) and (batch := _plain_fields(lines)):
                    yield batch
                rows = filter(None, csv.reader(chain(io.StringIO(lines, newline=""), text)))
                while some := list(islice(rows, _ROWS_AT_ONCE)):
                    yield list(zip_longest(*some, fillvalue=""))
        except (EOFError, gzip.BadGzipFile, zlib.error, csv.Error) as error:
            raise damaged(self._file.location, "", f"it is not a whole gzipped CSV file ({error})") from None

    def _numbers(self, batch: Fields, column: int, before: int) -> Array:
        texts = batch[column] if column < len(batch) else [""]
        try:
            return np.fromiter(map(int, texts), np.int64, len(texts))
        except (ValueError, OverflowError):
            bad = next(i for i, text in enumerate(texts) if not re.fullmatch(r"\d{1,18}", text))
            cause = f"column {column + 1} is not a number. The columns are start, end, id, source file and row"
            raise damaged(self._file.location, f"row {before + bad + 1}", cause) from None

    @cached_property
    def _origins(self) -> tuple[list[str], Table, Table, RaggedTable]:
        label, row, offsets, text = Column(None, "<i8"), Column(None, "<i8"), OffsetColumn(None), Column(None, "u1")
        sources: dict[str, int] = {}
        for batch in self._batches():
            row.append(self._numbers(batch, 4, offsets.count))
            label.append(np.array([sources.setdefault(each, len(sources)) for each in batch[3]]))
            ids = Ragged.from_strings(batch[2])
            offsets.append(ids.lengths)
            text.append(ids.values)
        file = self._file.location
        texts = RaggedTable(Offsets(offsets.held(file), offsets.total, "ids"), text.held(file))
        return list(map(file_label, sources)), label.held(file), row.held(file), texts

    def take(self, numbers: Array) -> Origins:
        labels, label, row, ids = self._origins
        return Origins(labels, label.take(numbers), row.take(numbers), ids.take(numbers))

    def faults(self) -> Iterator[Fault]:
        try:
            self.take(np.zeros(0, np.int64))
        except FaultError as error:
            yield error.fault


def documents_of(file: Storage) -> DocumentRows:
    key = file.location, file.size, file.read(max(file.size - 8, 0), min(file.size, 8))  # gzip's checksum of the text
    found = _parsed.pop(key, None) or DocumentRows(file)
    found._file = file
    for old in list(_parsed)[:-_REMEMBERED]:
        _parsed.pop(old, None)
    _parsed[key] = found
    return found


def _field(text: str) -> str:
    """OLMo-core takes each line for a row, so a line break is spelt out. The trace has the exact id."""
    if not _QUOTED.search(text):
        return text
    return '"' + text.replace('"', '""').replace("\r", "\\r").replace("\n", "\\n") + '"'


def _lines(outlines: Iterable[Documents]) -> Iterator[bytes]:
    total = 0
    for batch in outlines:
        origins, edges = batch.origins, list(map(str, (batch.by_document.offsets + total).tolist()))
        sources = [_field(label.removesuffix(":")) for label in origins.labels]
        ids = origins.all_ids()
        ids = list(map(_field, ids)) if _QUOTED.search("".join(ids)) else ids
        columns = edges, edges[1:], ids, origins.label.tolist(), origins.row.tolist()
        lines = [f"{a},{b},{id},{sources[label]},{row}\n" for a, b, id, label, row in zip(*columns, strict=False)]
        yield "".join(lines).encode(errors="backslashreplace")
        total = int(edges[-1])


def write(file: IO[bytes], outlines: Iterable[Documents]) -> None:
    """In gzip's uncompressed blocks: compressed bytes would depend on which zlib a host has."""
    file.write(_GZIP_HEADER)
    waiting, checksum, size = b"", 0, 0
    for text in _lines(outlines):
        waiting, checksum, size = waiting + text, zlib.crc32(text, checksum), size + len(text)
        whole = len(waiting) - len(waiting) % _STORED_BLOCK
        for start, stop in chunks(0, whole, _STORED_BLOCK):
            file.write(_stored(waiting[start:stop], last=False))
        waiting = waiting[whole:]
    file.write(_stored(waiting, last=True) + struct.pack("<II", checksum, size % 2**32))


def _stored(text: bytes, last: bool) -> bytes:
    return struct.pack("<?HH", last, len(text), len(text) ^ 0xFFFF) + text
