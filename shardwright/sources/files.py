"""An input file's identity, and its raw bytes with their digests."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from blake3 import blake3

from shardwright.errors import DataError
from shardwright.formats.locations import is_url
from shardwright.sources import remote

BLOCK = 1 << 20


@dataclass(frozen=True, slots=True)
class InputFile:
    name: str  # what ids and the trace record: never absolute
    location: str = field(repr=False)  # an absolute path, or a URL that may hold credentials
    size: int
    stamp: str  # changes whenever the content may have


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def current_stamp(location: str) -> str:
    """The stamp that a listing would give now, or "" if the file is gone."""
    try:
        return remote.current_stamp(location) if is_url(location) else stamp_of(os.stat(location))
    except (FileNotFoundError, NotADirectoryError):
        return ""


def changed(file: InputFile) -> DataError:
    return DataError(f"{file.name} changed or was removed during the run. Run again when nothing is writing to it.")


def check_unchanged(file: InputFile) -> None:
    if current_stamp(file.location) != file.stamp:
        raise changed(file)


def open_raw(file: InputFile, until: int) -> BinaryIO:
    """The file's bytes as they are stored. Reading ahead is of use as far as `until`."""
    if is_url(file.location):
        return remote.open_ranges(file.location, file.size, until)
    try:
        return open(file.location, "rb")
    except FileNotFoundError:
        raise changed(file) from None
    except OSError as error:
        raise DataError(f"{file.name} can't be opened: {error.strerror}.") from None


class Blocks:
    """Reads an open file block by block, and digests those from `begin` to `end` on the way."""

    def __init__(self, file: InputFile, handle: BinaryIO, begin: int, end: int) -> None:
        self.file, self.handle, self.end = file, handle, min(end, file.size)
        self.position = begin
        self._digests: list[bytes] = []

    def at(self, position: int, size: int) -> bytes:
        size = min(size, self.file.size - position)
        self.handle.seek(position)
        data = self.handle.read(size)
        if len(data) != size:
            raise changed(self.file)
        return data

    def owned(self, until: int | None = None) -> Iterator[bytes]:
        while self.position < (self.end if until is None else min(until, self.end)):
            block = self.at(self.position, BLOCK)
            self.position += len(block)
            self._digests.append(blake3(block).digest())
            yield block

    def beyond(self) -> Iterator[bytes]:
        """What follows `end`, in small steps, since only the rest of a line is wanted."""
        for position in range(self.end, self.file.size, BLOCK // 16):
            yield self.at(position, BLOCK // 16)

    def digests(self, until: int) -> bytes:
        """The digests made since the last call, after reading on to `until`."""
        for _ in self.owned(until):
            pass
        made, self._digests = self._digests, []
        return b"".join(made)


def digest_blocks(file: InputFile, begin: int, end: int) -> bytes:
    """The 32-byte BLAKE3 digest of each block in a block-aligned range of the raw file."""
    with open_raw(file, end) as handle:
        return Blocks(file, handle, begin, end).digests(end)
