import json
import shutil

import pytest

from shardwright.cli.inspect.facts import StepFacts
from shardwright.cli.inspect.layout import lay_out
from tests.project import Project, encoded, texts

STEP = """
from shardwright.steps import RowStep

class DropSpam(RowStep):
    def process(self, row):
        return None if row["text"] == "spam" else row
"""
COUNTS = ("format", "dtype", "documents", "sequences", "tokens", "trained_tokens", "rows_read", "dropped", "tokenizer")
WEB, CODE = texts(20), texts(10, seed=1)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("inspected"))
    rows = [{"text": text, "score": 1} for text in [*WEB, WEB[0], "spam", "spam", "", "", ""]]
    project.write("web.jsonl", [*rows, *[{"text": "low", "score": 0}] * 4])
    project.write("code.jsonl", CODE)
    project.write("spam.py", STEP)
    tokenize = {"type": "tokenize", "tokenizer": "tokenizer"}
    project.steps(
        {"type": "source", "path": "web.jsonl", "where": {"score": {"min": 1}}},
        {"type": "spam:DropSpam"},
        tokenize,
        {"type": "write-shard", "name": "web", "documents_per_shard": 8},
        {"type": "reindex", "name": "clean", "deduplicate": True},
        {"type": "source", "path": "code.jsonl"},
        tokenize,
        {"type": "write-shard", "name": "code"},
        {"type": "resegment", "name": "windows", "by": "window", "max_tokens": 16},
        {
            "type": "read-dataset",
            "name": "mix",
            "input": {"clean": 1, "code": 3},
            "sequence_length": 256,
            "packing": "none",
        },
    ).run(workers=1)
    return project


@pytest.fixture
def copy(built, tmp_path):
    return shutil.copytree(built.build, tmp_path / "build", symlinks=True)


@pytest.mark.parametrize(("name", "kind"), [("web", "dataset"), ("clean", "view"), ("mix", "mixture")])
def test_the_counts_are_the_manifests(built, inspect, name, kind):
    facts, manifest = inspect(built.build / name, "--json"), built.manifest(name)
    assert {key: facts[key] for key in COUNTS} == {key: manifest[key] for key in COUNTS}
    assert all(
        ours.items() >= theirs.items() for ours, theirs in zip(facts["shards"], manifest["shards"], strict=False)
    )
    assert (facts["kind"], facts["end_marker"]["text"]) == (kind, "<|endoftext|>")


def test_each_drop_is_laid_at_the_step_that_made_it(built, inspect):
    steps = inspect(built.build / "clean", "--json")["steps"]
    assert [(step["type"], step["rows_in"], step["rows_out"]) for step in steps] == [
        ("source", 30, 26),
        ("DropSpam", 26, 24),
        ("tokenize", 24, 21),
        ("write-shard", 21, 21),
        ("reindex", 21, 20),
    ]
    assert [step["inputs"] for step in steps[1:]] == [[step["id"]] for step in steps[:-1]]
    assert (steps[0]["dropped"], steps[-1]["settings"]) == ({"where": 4}, {"deduplicate": True})


def test_a_step_that_makes_new_documents_takes_in_the_old_ones(built, inspect):
    step = inspect(built.build / "windows", "--json")["steps"][-1]
    assert (step["rows_in"], step["rows_out"]) == (10, built.manifest("windows")["documents"])


def test_a_build_counts_each_token_once(built, inspect):
    facts = inspect(built.build, "--json", "--scan")
    assert {each["name"] for each in facts["datasets"]} == {"web", "clean", "code", "windows", "mix"}
    assert (sorted(facts["counted"]), facts["documents"]) == (["code", "web"], 31)
    assert facts["tokens"] == sum(map(len, encoded([*WEB, WEB[0], *CODE])))


def test_shares_epochs_and_packing(built, inspect):
    mix = inspect(built.build / "mix", "--json")["mixture"]
    assert {source["name"]: source["share"] for source in mix["sources"]} == {"clean": 0.25, "code": 0.75}
    assert sum(source["epochs"] * size for source, size in zip(mix["sources"], (20, 10), strict=True)) == 30
    assert mix["splits"]["train"]["efficiency"] == sum(map(len, encoded(WEB + CODE))) / (30 * 256)


def test_one_shard_has_its_own_counts_and_its_datasets_tokenizer(built, inspect):
    facts = inspect(built.build / "web" / "web_00002", "--json")
    assert (facts["documents"], facts["dropped"], facts["tokenizer"]["vocab_size"]) == (5, {}, 1024)


@pytest.mark.parametrize(
    ("file", "content", "check"),
    [
        ("code/UNFINISHED", "", "unfinished"),
        ("mix/UNFINISHED", "", "unfinished"),
        ("code/manifest.json", "{", "manifest"),
        ("mix/manifest.json", '{"rows_read": ', "manifest"),
        ("code/code_00000.bin", None, "missing-file"),
        ("code/trace/inputs.json", None, "missing-file"),
        ("code/trace/tokenizer.json", "{", "changed-file"),
        ("code/trace/code_00000.trace", "junk", "changed-file"),
    ],
)
def test_damage_is_reported_and_the_rest_is_still_described(copy, inspect, file, content, check):
    (copy / file).unlink() if content is None else (copy / file).write_text(content)
    facts = inspect(copy, "--json", "--html", copy / "page.html", "--samples", 1, status=1)
    assert check in {error["check"] for error in facts["errors"]}
    assert [(each["documents"], each["errors"]) for each in facts["datasets"] if each["name"] == "web"] == [(21, [])]
    assert f"[{check}]" in inspect(copy / file.split("/")[0], status=1)


def test_an_input_that_was_rebuilt_since(copy, inspect):
    manifest = json.loads((copy / "code" / "manifest.json").read_text())
    (copy / "code" / "manifest.json").write_text(json.dumps(manifest | {"fingerprint": "other"}))
    assert "code may have changed since this was built" in inspect(copy / "windows")


def test_a_copy_of_a_view_over_opened_data_is_not_said_to_be_stale(built, tmp_path, inspect):
    project = Project(tmp_path)
    project.steps(
        {"type": "open", "path": str(built.build / "web")},
        {"type": "reindex", "name": "long", "drop_shorter_than": 2},
        {"type": "convert", "name": "copied"},
    ).run(workers=1)
    assert project.manifest("copied")["inputs"]["long"] != project.manifest("long")["fingerprint"]
    assert "may have changed" not in inspect(project.build)


@pytest.mark.parametrize("length", [4, 12])
def test_an_edge_that_skips_steps_goes_around_them(length):
    chain = [StepFacts(str(n), "", "", [str(n - 1)] if n else []) for n in range(length)]
    graph = lay_out([*chain, StepFacts("fork", "", "", ["0"]), StepFacts("join", "", "", ["0", str(length - 1)])])
    assert len({(x, y) for _, x, y in graph.nodes}) == length + 2
    assert graph.edges[-2].count("C") == length
    assert (graph.height > graph.width) == (length == 12)
