"""The checksums that manifests record."""

import json
import mmap
import os
from pathlib import Path
from typing import Any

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


def checksum_json(value: Any) -> str:
    return checksum_bytes(json.dumps(value, sort_keys=True).encode())
