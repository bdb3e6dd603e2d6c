import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

import shardwright
from tests.project import json_lines, texts

WRITERS = {
    "jsonl": lambda rows, path: path.write_bytes(json_lines(rows)),
    "jsonl.gz": lambda rows, path: path.write_bytes(gzip.compress(json_lines(rows), 1)),
    "jsonl.zst": lambda rows, path: path.write_bytes(zstandard.compress(json_lines(rows))),
    "json": lambda rows, path: path.write_text(json.dumps([{"text": row} for row in rows], indent=1)),
    "csv": lambda rows, path: path.write_text("text\n" + "".join(f'"{row}"\n' for row in rows)),
    "parquet": lambda rows, path: pq.write_table(pa.table({"text": rows}), path),
}


@pytest.fixture(scope="module")
def rows():
    return texts(15_000, words=400)


@pytest.mark.parametrize("ending", WRITERS)
def test_a_part_of_a_file_tells_its_tokens(project, rows, ending):
    WRITERS[ending](rows, project.write(f"data/a.{ending}", ""))
    [result] = shardwright.Pipeline.load(project.pipeline().file).plan(estimate=True)
    project.run()
    assert result.estimate.tokens == pytest.approx(project.manifest()["tokens"], rel=0.1)
