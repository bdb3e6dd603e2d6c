import gzip

import pytest

from tests.cli.commands import as_json, call
from tests.project import contents, json_lines, texts

HALF = """
from shardwright.steps import RowStep

class Half(RowStep):
    def process(self, row):
        print("seen")
        return row if len(row["text"]) % 2 else None
"""


def estimates(project):
    return [step.get("estimate") for step in as_json("plan", project.file)["steps"]]


@pytest.mark.parametrize("settings", [{}, {"source": {"limit": 300}}, {"between": [{"type": "half:Half"}]}])
def test_the_estimate_is_near_the_build_and_writes_nothing(project, settings):
    project.write("half.py", HALF)
    project.write("data/a.jsonl", texts(600))
    project.write("data/b.jsonl.gz", gzip.compress(json_lines(texts(600, seed=1))))
    project.pipeline(**settings)
    (project.build / ".state").mkdir(parents=True)
    [estimate] = estimates(project)
    assert list(project.build.rglob("*")) == [project.build / ".state"]
    project.run(workers=1)
    stored = sum(len(data) for name, data in contents(project.corpus).items() if not name.endswith(".json"))
    assert estimate["tokens"] == pytest.approx(project.manifest()["tokens"], rel=0.1)
    assert estimate["output_bytes"] == pytest.approx(stored, rel=0.15)


def test_only_files_that_would_be_tokenized_are_counted(project):
    project.write("data/a.jsonl", texts(200))
    project.pipeline().run(workers=1)
    before = project.manifest()["tokens"]
    assert estimates(project) == [None]
    project.pipeline(documents_per_shard=50)
    assert "nothing to tokenize" in call("plan", project.file).stdout
    added = project.write("data/b.jsonl", texts(20, seed=1))
    [estimate] = estimates(project)
    assert "estimate, from a sample: about" in call("plan", project.file).stdout
    project.run(workers=1)
    assert (estimate["files"], estimate["input_bytes"]) == (1, added.stat().st_size)
    assert estimate["tokens"] == project.manifest()["tokens"] - before


def test_files_that_cannot_be_sampled_still_plan(project):
    project.write("data/a.parquet", b"PAR1 cut short")
    project.pipeline()
    [estimate] = estimates(project)
    assert (estimate["files"], estimate["tokens"]) == (1, None)
    assert "no estimate: data/a.parquet: the Parquet file is truncated" in call("plan", project.file).stdout
