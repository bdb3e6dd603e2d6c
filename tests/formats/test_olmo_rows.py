"""An OLMo index reads as `csv` reads it, whichever of its blocks are plain enough to be split at once."""

import csv
import gzip
import io
from random import Random

import numpy as np

from shardwright import tuning
from shardwright.formats.olmo import rows
from shardwright.storage.files import open_storage


def test_any_rows_read_back(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "_TEXT_AT_ONCE", 40)
    monkeypatch.setattr(tuning, "COLUMN_BYTES", 64)
    for seed in range(40):
        rng, text = Random(seed), io.StringIO()
        ids = [rng.choices([f"é{n}", "a,b", 'a"b', "a\nb", "a\r\n1,2,3,4,5\n"], [80, 1, 1, 1, 1])[0] for n in range(20)]
        writer = csv.writer(text, lineterminator=rng.choice(["\n", "\r\n"]))
        for n, id in enumerate(ids):
            writer.writerow([3 * n, 3 * n + 3, id, f"file{n % 2}", n + 1, *["more"] * (rng.random() < 0.02)])
            text.write("\n" * (rng.random() < 0.02))
        content = text.getvalue().rstrip() if seed % 2 else text.getvalue()
        (file := tmp_path / f"{seed}.csv.gz").write_bytes(gzip.compress(content.encode()))
        read = rows.DocumentRows(open_storage(file))
        origins = read.take(np.arange(20))
        assert read.ends.read(0, read.ends.count).tolist() == list(range(3, 61, 3))
        assert origins.all_ids() == ids
        assert list(map(origins.place, range(20))) == [f"file{n % 2}:{n + 1}" for n in range(20)]
