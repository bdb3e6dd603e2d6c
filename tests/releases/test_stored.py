"""What a release stored opens in every later one."""

import shutil
from pathlib import Path

from click.testing import CliRunner

import shardwright
from shardwright.cli.main import cli

V1 = Path(__file__).parent / "v1"
A = "a", [5, 6, 7, 8, 9, 0], [(0, 2)]
B = "b", [3, 0], []
C = "rows.jsonl:3", [65535, 4, 4, 0], [(1, 3)]


def documents(folder):
    data = shardwright.open(folder)
    return [(d.id, d.tokens.tolist(), d.loss_masking_spans) for d in map(data.document, range(data.num_documents))]


def test_datasets_and_views_of_version_1():
    assert documents(V1 / "stored/masked") == [A, B, C]
    assert documents(V1 / "stored/plain") == [(id, tokens, []) for id, tokens, _ in (A, B, C)]
    assert documents(V1 / "stored/long") == documents(V1 / "stored/short") == [A, C]
    assert shardwright.open(V1 / "stored/short").lengths.tolist() == [4, 2, 4]
    for name in ("masked", "plain", "long", "short"):
        assert CliRunner().invoke(cli, ["validate", str(V1 / "stored" / name)]).exit_code == 0


def test_a_mixture_of_version_1_keeps_its_order():
    alone, packed = [-100, -100, 7, 8, 9, 0], [-100, 0, -100, -100, -100, 0]
    assert [sample["labels"].tolist() for sample in shardwright.samples(V1 / "stored/mix")] == [
        packed,
        alone,
        alone,
        packed,
    ]


def test_its_pipeline_file_still_runs(tmp_path):
    project = shutil.copytree(V1, tmp_path / "v1", symlinks=True)
    shardwright.Pipeline.load(project / "pipeline.yaml").run()
    assert documents(project / "stored/short") == [A, C]
