"""The one way that readers get bytes: from a local file or, by range, from a URL.

No file stays open between calls, not even a mapped one, so a corpus of any number of shards needs one descriptor.
"""

import ctypes
import mmap
import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array, expand, offsets_of
from shardwright.storage import remote
from shardwright.storage.faults import FaultError, damaged
from shardwright.storage.locations import is_url, reaching

_SCAN, _AHEAD = 1 << 16, 16 << 20  # a sequential read of at least _SCAN bytes prefetches _AHEAD bytes further on
_BLOCK = 1 << 18  # for URLs: a request for this many bytes takes hardly longer than a request for one

Fill = Callable[[int, Array], None]  # fills an array of bytes from this offset on


class Storage(ABC):
    location: str
    size: int
    _gap: int  # reading this many unwanted bytes costs less than another request

    @abstractmethod
    def _reader(self) -> AbstractContextManager[Fill]: ...

    def mapped(self) -> Array | None:
        """The whole file as read-only bytes that outlive this object, if it can be mapped.

        Pages touched through it count as resident memory, so a long scan should use the plain reads below.
        """
        return None

    def read(self, offset: int, size: int) -> bytes:
        return self.array(offset, size, np.dtype(np.uint8)).tobytes()

    def head(self, size: int) -> bytes:
        return self.read(0, min(size, self.size))

    def array(self, offset: int, count: int, dtype: np.dtype[Any]) -> Array:
        self._require(offset, offset + count * dtype.itemsize)
        values = np.empty(count, dtype)
        if count:
            with self._reader() as fill:
                fill(offset, values.view(np.uint8))
        values.flags.writeable = False
        return values

    def gather(self, starts: Array, counts: Array, dtype: np.dtype[Any]) -> Array:
        """Ranges of `counts` values at the byte offsets `starts`, joined. Nearby ranges share a request."""
        if not counts.all():
            starts, counts = starts[counts != 0], counts[counts != 0]
        if not len(starts):
            return self.array(0, 0, dtype)
        ends = starts + counts * dtype.itemsize
        if (ends < starts).any():
            raise self._changed()
        breaks = np.flatnonzero(starts[1:] != ends[:-1])
        if not len(breaks):
            return self.array(int(starts[0]), int(counts.sum()), dtype)
        starts, ends = starts[np.append(0, breaks + 1)], ends[np.append(breaks, -1)]
        self._require(int(starts.min()), int(ends.max()))
        places = offsets_of(ends - starts)
        joined = np.empty(places[-1], np.uint8)
        order = np.argsort(starts, kind="stable")
        starts, ends, places = starts[order], ends[order], places[order]
        apart = (starts[1:] - np.maximum.accumulate(ends)[:-1] > self._gap) | (
            np.diff(starts // tuning.GATHER_WINDOW_BYTES) != 0
        )
        cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(starts)]
        with self._reader() as fill:
            for a, b in pairwise(cuts):
                _scatter(fill, starts[a:b], ends[a:b], places[a:b], joined, dtype.itemsize)
        joined.flags.writeable = False
        return joined.view(dtype)

    def _require(self, begin: int, end: int) -> None:
        if not 0 <= begin <= end <= self.size:
            raise damaged(self.location, f"bytes {begin:,} to {end:,}", f"the file has only {self.size:,} bytes")

    def _changed(self) -> FaultError:
        return damaged(self.location, "", "the file has changed since it was opened", "Open the dataset again.")


def _scatter(fill: Fill, starts: Array, ends: Array, places: Array, joined: Array, width: int) -> None:
    """Read nearby ranges, sorted by start, in one request, and put each at its place in `joined`."""
    first = int(starts[0])
    if len(starts) == 1:
        fill(first, joined[places[0] : places[0] + ends[0] - first])
        return
    block = np.empty(int(ends.max()) - first, np.uint8)
    fill(first, block)
    starts, sizes = starts - first, ends - starts
    if len(starts) > 16 and sizes.mean() < 64 * width:  # many short ranges: index them rather than loop
        unit = 1 if (starts % width).any() else width
        counts, source, target = sizes // unit, block.view(f"u{unit}"), joined.view(f"u{unit}")
        target[expand(places // unit, counts)] = source[expand(starts // unit, counts)]
    else:
        for start, size, place in zip(starts.tolist(), sizes.tolist(), places.tolist(), strict=True):
            joined[place : place + size] = block[start : start + size]


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.restype = ctypes.c_void_p
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return libc


class _Mapping:
    """A memory map that lives as long as any array over it. Python's `mmap` would keep a descriptor open."""

    def __init__(self, descriptor: int, size: int) -> None:
        address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc().munmap, address, size).atexit = False
        self.__array_interface__ = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, True)}


def map_bytes(descriptor: int, size: int) -> Array:
    return np.asarray(_Mapping(descriptor, size))


class HeldBytes(Storage):
    """Bytes that were worked out from the file at `location`."""

    _gap = 1 << 10

    def __init__(self, location: str, values: Array) -> None:
        self.location, self.size, self._bytes = location, len(values), values

    @contextmanager
    def _reader(self) -> Iterator[Fill]:
        yield self._fill

    def _fill(self, offset: int, target: Array) -> None:
        target[:] = self._bytes[offset : offset + len(target)]

    def mapped(self) -> Array:
        return self._bytes


class SpilledBytes(HeldBytes):
    """The same in a nameless file, which only its mapping keeps. A scan's pages are given back as it goes."""

    def __init__(self, location: str, descriptor: int, size: int) -> None:
        super().__init__(location, map_bytes(descriptor, size))
        self._touched = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldBytes, (self.location, self._bytes)  # a copy has no file behind it, so its pages must stay

    def _fill(self, offset: int, target: Array) -> None:
        super()._fill(offset, target)
        self._touched += len(target)
        if self._touched > tuning.COLUMN_BYTES // 4:
            _libc().madvise(self._bytes.ctypes.data, self.size, mmap.MADV_DONTNEED)
            self._touched = 0


_mapped: deque["weakref.ref[LocalFile]"] = deque()


class LocalFile(Storage):
    _read_to = 0

    _gap = 1 << 14

    def __init__(self, location: str) -> None:
        self.location = location
        with reaching(location):
            self._status = os.stat(location)
        self.size = self._status.st_size
        self._bytes: Array | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_bytes": None}

    @contextmanager
    def _descriptor(self) -> Iterator[int]:
        with reaching(self.location):
            descriptor = os.open(self.location, os.O_RDONLY)
            try:
                # A rebuilt file must not be read through the old index. One that was only touched is the same file.
                old, new = self._status, os.fstat(descriptor)
                if new.st_size != old.st_size or (new.st_ino != old.st_ino and new.st_mtime_ns != old.st_mtime_ns):
                    raise self._changed()
                yield descriptor
            finally:
                os.close(descriptor)

    @contextmanager
    def _reader(self) -> Iterator[Fill]:
        def fill(offset: int, target: Array) -> None:
            # The kernel's own read-ahead starts afresh with each descriptor, so a scan would wait for every batch.
            if len(target) >= _SCAN and offset == self._read_to and hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, offset + _AHEAD, len(target), os.POSIX_FADV_WILLNEED)
            self._read_to = offset + len(target)
            done = 0
            while done < len(target):
                if not (count := os.preadv(descriptor, [target[done:].data], offset + done)):
                    raise self._changed()
                done += count

        with self._descriptor() as descriptor:
            yield fill

    def mapped(self) -> Array | None:
        values = self._bytes
        if values is None and self.size:
            with self._descriptor() as descriptor:
                try:
                    values = self._bytes = map_bytes(descriptor, self.size)
                except OSError:  # a file system without mappings, or no address space left: plain reads still work
                    return None
            _mapped.append(weakref.ref(self))
            if len(_mapped) > tuning.MAX_MAPPINGS and (oldest := _mapped.popleft()()):
                oldest._bytes = None
        return values


def _fetch(url: str, info: remote.Info, start: int, end: int) -> Array:
    data = remote.read(url, info, start, end)
    if len(data) != end - start:
        raise remote.no_ranges(url)
    return np.frombuffer(data, np.uint8)


@lru_cache(maxsize=256)
def _block(url: str, info: remote.Info, owner: bytes, start: int) -> Array:
    return _fetch(url, info, start, min(start + _BLOCK, info.size))


class RemoteFile(Storage):
    """One version of an object. Small reads, such as those of an index, share the process's cache of blocks."""

    _gap = 1 << 20

    def __init__(self, location: str) -> None:
        if not (info := remote.follow(location)):
            raise damaged(location, "", "no such file", "Check the path, or copy or build the file again.")
        self.location, self.size, self._info = location, info.size, info
        # Without a version, cached blocks may be stale, so they are not shared.
        self._owner = b"" if info.version else os.urandom(8)

    @contextmanager
    def _reader(self) -> Iterator[Fill]:
        yield self._fill

    def _fill(self, offset: int, target: Array) -> None:
        end = offset + len(target)
        if len(target) > _BLOCK:
            target[:] = _fetch(self.location, self._info, offset, end)
            return
        for start in range(offset - offset % _BLOCK, end, _BLOCK):
            first = max(start, offset)
            piece = _block(self.location, self._info, self._owner, start)[first - start : end - start]
            target[first - offset :][: len(piece)] = piece


def open_storage(location: str | os.PathLike[str]) -> Storage:
    location = os.fspath(location)
    return RemoteFile(location) if is_url(location) else LocalFile(location)
