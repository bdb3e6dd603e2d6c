"""Some `.npy` files of tokens or masks are bare and some are real. A real one's header must not be read as values."""

import re
from typing import Any

import numpy as np

from shardwright.storage.faults import damaged
from shardwright.storage.files import Storage

SUFFIX = ".npy"


def header_size(file: Storage) -> int:
    head = file.head(12)
    if not head.startswith(b"\x93NUMPY"):
        return 0
    text = 10 if head[6:7] == b"\x01" else 12
    return text + int.from_bytes(head[8:text], "little")


def first_token(data: Storage, dtype: np.dtype[Any]) -> int:
    """The byte at which tokens of this dtype begin."""
    if not (start := header_size(data)):
        return 0
    head = data.head(1 << 12)
    described = head[10:start].decode("latin-1").lstrip("\0")
    if start > len(head) or f"'{dtype.str}'" not in described or "'fortran_order': False" not in described:
        cause = f"this NumPy array does not hold {dtype.name} in row order: {described.strip()[:100]!r}"
        raise damaged(data.location, "header", cause, "Give the dtype that the header names.")
    return start


def stated_dtype(data: Storage) -> str | None:
    """What a header says, if that is a type of token ID."""
    found = re.search(rb"'descr': '([<|][iu][1248])'", data.head(min(header_size(data), 1 << 12)))
    return found[1].decode() if found else None
