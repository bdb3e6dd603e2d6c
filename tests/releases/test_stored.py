"""What a release stored opens in every later one."""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import shardwright
from shardwright.cli.main import cli
from tests.cli.commands import as_json, call
from tests.project import contents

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


def test_its_pipeline_file_finds_it_up_to_date(tmp_path):
    project = shutil.copytree(V1, tmp_path / "v1", symlinks=True)
    assert {step.status for step in shardwright.Pipeline.load(project / "pipeline.yaml").run()} == {"up-to-date"}
    assert documents(project / "stored/short") == [A, C]


@pytest.fixture
def custom(tmp_path):
    root = shutil.copytree(V1 / "custom", tmp_path / "custom", symlinks=True)
    (root / "tokenizer").mkdir()
    shutil.copy(root / "stored/corpus/trace/tokenizer.json", root / "tokenizer")
    (root / "tokenizer/tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}')
    return root


def run(root):
    return [(step["status"], step["rows_read"]) for step in as_json("run", root / "pipeline.yaml")["steps"]]


def edit(file, old, new):
    file.write_text(file.read_text().replace(old, new))


def test_a_build_with_a_custom_step_stays_up_to_date_and_lends_its_tokens(custom):
    output = call("run", custom / "pipeline.yaml").output
    assert "did not record its rules/case.py, secret values. If that has changed since" in output
    assert contents(custom / "stored") == contents(V1 / "custom/stored")
    edit(custom / "salted.py", "class Salted", "# A new comment.\nclass Salted")
    assert run(custom) == [("up-to-date", 0)] * 2
    (custom / "b.jsonl").write_text('{"text": "light"}')
    assert run(custom)[0] == ("built", 1)
    edit(custom / "rules/case.py", "upper", "capitalize")
    assert run(custom)[0] == ("built", 3)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("rules/case.py", "upper", "capitalize"), ("pipeline.yaml", "pepper", "mace"), ("salted.py", " + ", " * 2 + ")],
)
def test_what_its_release_did_not_record_counts_from_the_first_run_on(custom, file, old, new):
    assert run(custom) == [("up-to-date", 0)] * 2
    edit(custom / file, old, new)
    assert run(custom)[0] == ("built", 2)


def test_phases_keep_their_samples_their_lock_and_what_they_saw(tmp_path):
    root = shutil.copytree(V1 / "phases", tmp_path / "phases", symlinks=True)
    whole = shardwright.samples(root / "stored/later", whole_run=True)
    given = [token for sample in whole for token in sample["input_ids"].tolist()]
    assert given == [*range(17, 21), *range(13, 17), *range(33, 37), *range(7, 11), *range(27, 31), 11, 12, 21, 22]
    assert shardwright.samples(root / "stored/later").fingerprint == "d451b95428da21f4e80c7825b632368f"
    assert {step["status"] for step in as_json("run", root / "pipeline.yaml", "--locked")["steps"]} == {"up-to-date"}
    with (root / "pipeline.yaml").open("a") as file:
        file.write("  - {type: read-dataset, input: corpus, sequence_length: 4, token_budget: 12, after: later}\n")
    run(root)
    rest = [token for sample in shardwright.samples(root / "stored/mixture") for token in sample["input_ids"].tolist()]
    assert sorted(given + rest) == list(range(1, 37))
