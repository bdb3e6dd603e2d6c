"""Kinds of file that are known but not read. Only their first bytes are looked at, and nothing is unpickled."""

import os
import re
import struct
from contextlib import suppress

from shardwright.errors import Error
from shardwright.storage.faults import Fault
from shardwright.storage.files import Storage, open_storage
from shardwright.storage.locations import is_file

# The names under which such files are worth a look, in a folder that holds nothing else.
USUAL_NAMES = re.compile(r".*\.(mds(\.\w+)?|pkl|pickle|pt|pth|npy|npz|bin|idx)")

_AS_ROWS = "write each document's IDs as a row of Parquet or JSON Lines, and give that to `source` as `tokens`."
_PICKLED = f"Unpickling can run any code, so shardwright never does. If you trust the file, load it, {_AS_ROWS}"
_TO_MMAP = "Run fairseq-preprocess again with --dataset-impl mmap, which is read."
_NO_TOKENS = "Leave it out: name the token files with a glob, such as *_train_*.bin."

# A pattern for the first bytes, what such a file is, and the remedy.
_BY_START = [
    (rb"TNTIDX\0\0", "a TNTIDX index, the `lazy` or `cached` kind of fairseq and early Megatron", _TO_MMAP),
    (rb"HUFFIDX\0\0", "the index of fairseq's Huffman-coded files", _TO_MMAP),
    (rb"\x93NUMPY.{4,6}\{'descr': '\|O", "a NumPy array of pickled objects", _PICKLED),
    (rb"PK\x03\x04.{26}[^\0]*data\.pkl", "a pickled PyTorch file", _PICKLED),
    (rb"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19", "a pickled PyTorch file", _PICKLED),
    (rb"PK\x03\x04.{26}[^\0]*\.npy", "a zip archive of NumPy arrays", "Unpack it, and open the array of tokens."),
    (rb"\x80[\x04\x05]\x95.{4}\0{4}[]}(\x8c]|\x80[\x02\x03]([]}]q\0|cnumpy)", "a pickle", _PICKLED),
    (re.escape(struct.pack("<2i", 20240522, 1)), "one of llm.c's multiple-choice evaluation files", _NO_TOKENS),
]
# These have no magic number, but an `index.json` beside them. A pattern for the name, one for that index, and so on.
_BY_INDEX = [
    (
        r".*\.mds(\.\w+)?",
        rb'"column_encodings"|"format": ?"mds"',
        "a shard of MosaicML Streaming (MDS)",
        f"Read it with the `streaming` package, {_AS_ROWS}",
    ),
    (
        r"chunk-.*\.bin",
        rb'"chunk_bytes"|"chunks": ?\[',
        "a chunk of litdata",
        f"Read it with the `litdata` package, {_AS_ROWS}",
    ),
]


def unread_kind(file: Storage) -> Fault | None:
    head, location = file.head(256), file.location
    found = [said for start, *said in _BY_START if re.match(start, head, re.DOTALL)]
    for name, content, *said in _BY_INDEX:
        if re.fullmatch(name, os.path.basename(location)) and re.search(content, _index_beside(location)):
            found.append(said)
    return next((Fault(location, "", f"this is {kind}, which is not read", remedy) for kind, remedy in found), None)


def first_unread(files: list[str]) -> Fault | None:
    """What the first of these files is that can be named. Only a few are tried."""
    for file in [file for file in files if USUAL_NAMES.fullmatch(file)][:16]:
        with suppress(Error):
            if fault := unread_kind(open_storage(file)):
                return fault
    return None


def _index_beside(location: str) -> bytes:
    index = f"{os.path.dirname(location)}/index.json"
    return open_storage(index).head(1 << 12) if is_file(index) else b""
