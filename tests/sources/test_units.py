import gzip
import json
import os
import random
import subprocess
import sys
from itertools import accumulate

import pytest
from blake3 import blake3

from shardwright.batches.rows import Tally
from shardwright.errors import DataError
from shardwright.sources.files import InputFile, digest_blocks
from shardwright.sources.units import by_bytes
from tests.sources.driver import MIB, jsonl, open_files, read, read_bytes


def uneven_texts():
    chance = random.Random(0)
    texts = [f"{n} é" + "x" * chance.randrange(9000) for n in range(700)]
    texts[300] = "y" * (2 * MIB + 99)
    return texts


TEXTS = uneven_texts()
ROWS = [{"text": text} for text in TEXTS]
FILES = {
    "a.jsonl": lambda: jsonl(ROWS),
    "a.jsonl.gz": lambda: gzip.compress(jsonl(ROWS), 0),
    "a.json": lambda: json.dumps(ROWS, indent=1).encode(),
    "a.csv": lambda: "\n".join(["text", *TEXTS]).encode(),
    "a.txt": lambda: "\r\n".join(TEXTS).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_one_large_file_becomes_many_units_with_the_same_rows(tmp_path, name):
    cut = read_bytes(tmp_path, name, FILES[name](), unit_bytes=MIB, document_per="line")
    assert len(cut.units) > 1
    assert (cut.texts, cut.places) == (TEXTS, [f"{name}:{n + 1}" for n in range(700)])
    assert cut == read(tmp_path, path=name, document_per="line")
    assert cut == read(tmp_path, path=name, unit_bytes=MIB, plenty=True, document_per="line")


@pytest.mark.parametrize("shift", range(-3, 3))
@pytest.mark.parametrize("limit", [None, 2])
def test_a_cut_beside_a_line_break_loses_and_repeats_nothing(tmp_path, shift, limit):
    data = jsonl([{"text": "x" * (MIB - 13 + shift)}]) + b'\nbad\n{"text": "b"}\nbad\n'
    cut = read_bytes(tmp_path, "a.jsonl", data, unit_bytes=MIB, limit=limit)
    assert cut.units[0].describe() == "a.jsonl, bytes 0 to 1048576"
    assert (cut.places, [row for row, _ in cut.bad]) == (["a.jsonl:1", "a.jsonl:4"], [3] if limit else [3, 5])


@pytest.mark.parametrize("unit_blocks", [1, 2, 5, 32])
@pytest.mark.parametrize("size", [0, 1, 15 * MIB, 16 * MIB + 1, 77 * MIB - 1, 900 * MIB])
def test_ranges_cover_a_file_in_whole_blocks(size, unit_blocks):
    units = by_bytes(InputFile("a", "a", size, ""), unit_blocks * MIB)
    assert [unit.begin for unit in units] + [size] == [0, *accumulate(unit.size for unit in units)]
    assert all(unit.begin % MIB == 0 and min(size, 1) <= unit.size <= unit_blocks * MIB for unit in units)
    if (size, unit_blocks) == (900 * MIB, 32):
        assert [unit.size // MIB for unit in units[-7:]] == [31, 16, 15, 8, 8, 8, 8]


def test_a_row_late_in_a_large_file_is_excluded_by_its_place(tmp_path):
    (tmp_path / "ids").write_text("a.jsonl:650")
    result = read_bytes(tmp_path, "a.jsonl", jsonl(ROWS), unit_bytes=MIB, exclude_ids="ids")
    assert result.texts == TEXTS[:649] + TEXTS[650:]


def test_small_files_share_units(tmp_path):
    for n in range(600):
        (tmp_path / f"{n:03}.txt").write_text(str(n))
    result = read(tmp_path, path="*.txt")
    assert [len(unit.files) for unit in result.units] == [512, 88]
    assert (result.texts, result.places[-1]) == ([str(n) for n in range(600)], "599.txt:1")


def test_block_digests(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a" * MIB + b"b" * MIB + b"c")
    (file,) = open_files(tmp_path, path="a.txt")[1]
    assert digest_blocks(file, MIB, file.size) == blake3(b"b" * MIB).digest() + blake3(b"c").digest()


@pytest.mark.parametrize("content", [b'{"text": "b"}', b'{"tex', b'{"body": "a"}', None])
def test_a_file_that_changes_after_it_was_listed(tmp_path, content):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'{"text": "a"}')
    os.utime(path, (1, 1))
    reader, files = open_files(tmp_path, path="a.jsonl")
    path.write_bytes(content) if content else path.unlink()
    with pytest.raises(DataError, match=r"a\.jsonl changed"):
        list(reader.read(next(reader.bundle(files, MIB)), Tally(), None))


def test_json_lines_import_no_heavy_library(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(ROWS[:2]))
    script = (
        "import sys, pathlib; from tests.sources.driver import read;"
        "assert len(read(pathlib.Path(sys.argv[1]), path='a.jsonl').rows) == 2;"
        "print(sorted({'pyarrow', 'fsspec', 'datasets', 'isal', 'zstandard'} & set(sys.modules)))"
    )
    root = os.path.join(os.path.dirname(__file__), "..", "..")
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=root, text=True) == "[]\n"
