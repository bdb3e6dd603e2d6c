import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright.errors import DataError
from tests.sources.driver import read, read_bytes

TEXTS = [f"é {n} " + "x" * (n % 200) for n in range(3000)]


def saved(table, kind, rows=500):
    sink = pa.BufferOutputStream()
    if kind == "parquet":
        pq.write_table(table, sink, row_group_size=rows)
    else:
        with (pa.ipc.new_file if kind == "file" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table, rows)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
@pytest.mark.parametrize(
    "type", [pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int32(), pa.string())]
)
def test_every_kind_of_string(tmp_path, kind, type):
    meta = [{"id": n, "when": 2**62} if n else None for n in range(3000)]
    meta = pa.array(meta, pa.struct({"id": pa.int64(), "when": pa.timestamp("s" if kind != "parquet" else "us")}))
    data = saved(pa.table({"meta": meta, "text": pa.array(TEXTS, type)}), kind)
    result = read_bytes(tmp_path, "a", data, unit_bytes=100_000, columns={"id": "meta.id"})
    assert result.rows == [{"text": text, "id": str(n) if n else None} for n, text in enumerate(TEXTS)]
    assert result.places == [f"a:{n + 1}" for n in range(3000)]
    assert len(result.units) > 1


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_one_giant_row_group_is_spooled(tmp_path, pack):
    data = pack(saved(pa.table({"text": TEXTS}), "parquet", 3000))
    result = read_bytes(tmp_path, "a.parquet", data, unit_bytes=20_000)
    assert result.texts == TEXTS
    assert len([unit for unit in result.units if unit.scratch]) > 1
    assert result == read(tmp_path, path="a.parquet")


@pytest.mark.parametrize("kind", ["parquet", "file"])
def test_a_writer_stored_invalid_text(tmp_path, kind):
    text = pa.array([b"ok", b"a\xffb", None]).view(pa.string())
    messages = pa.ListArray.from_arrays([0, 1, 2, 3], pa.StructArray.from_arrays([text], ["content"]))
    data = saved(pa.table({"text": text, "chat": messages}), kind)
    assert [row for row, _ in read_bytes(tmp_path, "a", data).bad] == [2, 3]
    result = read(tmp_path, path="a", columns={"messages": "chat"}, invalid_text="replace")
    assert [row["messages"] for row in result.rows] == [[{"content": text}] for text in ("ok", "a\ufffdb", None)]


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_a_missing_column_and_a_truncated_file(tmp_path, kind):
    data = saved(pa.table({"text": TEXTS, "a.b": TEXTS}), kind)
    assert read_bytes(tmp_path, "a", data, columns={"text": "a.b"}).texts == TEXTS
    with pytest.raises(DataError, match=r"no column 'id'. The columns are: 'text', 'a\.b'"):
        read(tmp_path, path="a", columns={"id": "id"})
    for lost in (8, 1000):
        with pytest.raises(DataError, match="truncated"):
            read_bytes(tmp_path, "a", data[:-lost])
