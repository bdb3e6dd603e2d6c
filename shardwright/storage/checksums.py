"""The checksums that manifests record."""

import json
import mmap
import os
import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from shardwright.storage.files import open_storage

_SAMPLE = 1 << 20
_SETTLED_NS = 2 * 10**9  # sooner than this, a coarse clock may give a second write the same time
_SAMPLE_THREADS = 8
_WINDOW = 32 << 20  # mapped pages count as memory, so only this much is mapped at a time


def checksum_file(path: Path, threads: int = 1) -> str:
    from blake3 import blake3

    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        hasher = blake3(max_threads=threads if size > _WINDOW else 1)
        for offset in range(0, size, _WINDOW):
            length = min(_WINDOW, size - offset)
            with mmap.mmap(file.fileno(), length, offset=offset, access=mmap.ACCESS_READ) as window:
                hasher.update(memoryview(window))
    return hasher.hexdigest()


def checksum_bytes(data: bytes) -> str:
    from blake3 import blake3

    return blake3(data).hexdigest()


def sample_digest(location: str) -> str:
    """SHA-256 of a file's size and its first and last MiB: quick for any size, and in the standard library."""
    try:
        status = os.stat(location)
    except OSError:  # a URL, or a fault that reading will name
        return _sample(location)
    if time.time_ns() - status.st_ctime_ns < _SETTLED_NS:
        return _sample(location)
    return _known_sample(os.path.realpath(location), (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(maxsize=1 << 17)
def _known_sample(path: str, stamp: tuple[int, int, int]) -> str:
    """One run asks for a data file's sample through every link to it."""
    return _sample(path)


def _sample(location: str) -> str:
    file = open_storage(location)
    head = min(file.size, _SAMPLE)
    tail = max(head, file.size - _SAMPLE)
    hasher = sha256(b"%d:" % file.size)
    for begin, end in (0, head), (tail, file.size):
        hasher.update(file.array(begin, end - begin, np.dtype(np.uint8)).data)
    return hasher.hexdigest()


def sample_digests(locations: Sequence[str]) -> list[str]:
    """In threads, since reading and hashing both release the interpreter."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_SAMPLE_THREADS) as threads:
        return list(threads.map(sample_digest, locations))


def checksum_json(value: Any) -> str:
    return checksum_bytes(json.dumps(value, sort_keys=True).encode())
