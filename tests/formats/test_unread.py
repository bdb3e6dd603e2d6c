"""Kinds of file that are named for what they are, and never read as tokens."""

import io
import json
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest

import shardwright
from shardwright.errors import DataError
from tests.cli.commands import call


class Trap:
    def __reduce__(self):
        return os.abort, ()


def saved_objects():
    np.save(file := io.BytesIO(), np.array([Trap()], object))
    return file.getvalue()


def zipped(name):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(name, pickle.dumps(Trap()))
    return file.getvalue()


def index(**content):
    return {"index.json": json.dumps(content).encode()}


KINDS = [
    ("MDS", {"shard.00000.mds": bytes(64), **index(shards=[{"column_encodings": ["bytes"], "format": "mds"}])}),
    ("litdata", {"chunk-0-0.bin": bytes(64), **index(chunks=[{"chunk_bytes": 64, "filename": "chunk-0-0.bin"}])}),
    ("TNTIDX", {"a.idx": b"TNTIDX\0\0" + struct.pack("<5Q", 1, 4, 4, 0, 0), "a.bin": bytes(8)}),
    ("pickled objects", {"a.npy": saved_objects()}),
    ("pickled PyTorch", {"a.pt": zipped("a/data.pkl")}),
    ("zip archive", {"a.npz": zipped("tokens.npy")}),
    *(("a pickle", {"a.pkl": pickle.dumps(each, p)}) for p in (2, 3, 4, 5) for each in ([Trap()], np.arange(9))),
    ("multiple-choice", {"hellaswag_val.bin": struct.pack("<3i", 20240522, 1, 0) + bytes(1012)}),
]


@pytest.mark.parametrize(("kind", "files"), KINDS, ids=[kind for kind, _ in KINDS])
def test_it_is_named_however_it_is_reached(tmp_path, kind, files):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for path in tmp_path, tmp_path / next(iter(files)):
        for dtype in None, "uint8":
            with pytest.raises(DataError, match=f"{kind}.*which is not read"):
                shardwright.open(path, dtype=dtype)
    assert kind in " ".join(call("init", tmp_path, status=2).output.split())


def test_a_chunk_without_such_an_index_is_bare_tokens(tmp_path):
    (tmp_path / "chunk-0-0.bin").write_bytes(b"\1\2")
    (tmp_path / "index.json").write_text("{}")
    assert shardwright.open(tmp_path, dtype="uint8")[0].tolist() == [1, 2]
