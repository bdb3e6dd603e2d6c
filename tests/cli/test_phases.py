"""Following one run across its phases, in Python, `show` and `inspect`."""

import pickle
import shutil

import pytest

import shardwright
from shardwright.errors import DataError
from tests.cli.commands import as_json, call
from tests.project import Project, texts

ROWS = [{"id": f"row{number}", "text": text} for number, text in enumerate(texts(60))]
TRAINED = {"main": ("megatron", 12), "long": (None, 8)}


def phase(name, input, length, **settings):
    return {"type": "read-dataset", "name": name, "input": input, "sequence_length": length, **settings}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("phases"))
    project.write("data/rows.jsonl", ROWS)
    then = [
        {"type": "reindex", "name": "half", "fraction": 0.5},
        phase("main", "corpus", 16, token_budget=320, after=None),
        phase("long", {"corpus": 3, "half": 1}, 32, after={"mixture": "main", "samples": 12, "replay": "megatron"}),
        phase("anneal", "half", 8, token_budget=160, after={"mixture": "long", "samples": 8}),
        phase("other", "half", 8, after={"mixture": "main", "replay": "all"}),
    ]
    project.pipeline({"columns": {"text": "text", "id": "id"}}, then=then).run()
    return project.build


def trained(build):
    """Each sample of the run, with the ids in it."""
    for name, (replay, count) in (TRAINED | {"anneal": (None, 20)}).items():
        samples = shardwright.samples(build / name, replay=replay)
        yield from ((samples[n]["input_ids"].tolist(), {each.id for each in samples.sources(n)}) for n in range(count))


def test_the_whole_run_is_each_phase_as_far_as_it_went(build):
    run, expected = shardwright.samples(build / "anneal", whole_run=True), list(trained(build))
    assert [sample["input_ids"].tolist() for sample in run] == [tokens for tokens, _ in expected]
    assert [{each.id for each in run.sources(n)} for n in range(len(run))] == [ids for _, ids in expected]
    part = pickle.loads(pickle.dumps(run[10:25:2]))
    assert [sample["input_ids"].tolist() for sample in part] == [tokens for tokens, _ in expected[10:25:2]]
    for row in ROWS[:20]:
        assert run.find(row["id"]) == [n for n, (_, ids) in enumerate(expected) if row["id"] in ids]
    assert run.fingerprint != shardwright.samples(build / "anneal").fingerprint


def test_steps_count_over_all_phases(build):
    expected = [tokens for tokens, _ in trained(build)]
    for step, name in [(0, "main"), (2, "main"), (3, "long"), (4, "long"), (5, "anneal"), (9, "anneal")]:
        shown = as_json("show", build / "anneal", "--step", step, "--batch-size", 4)
        assert (shown["phase"], shown["order"]) == (name, "megatron" if name == "main" else "shardwright")
        assert [each["tokens"] for each in shown["samples"]] == expected[4 * step : 4 * step + 4]
    assert as_json("show", build / "anneal", "--sample", 0)["samples"][0]["tokens"] == expected[20]
    assert "past the end" in call("show", build / "anneal", "--step", 10, "--batch-size", 4, status=1).output


def test_a_document_leads_to_its_steps_in_every_phase(build):
    expected = [ids for _, ids in trained(build)]
    half = shardwright.open(build / "half")
    lacking = min(expected[0].union(*expected) - {half.document(n).id for n in range(half.num_documents)})
    for id in lacking, min(expected[-1]):
        shown = as_json("show", build / "anneal", "--id", id, "--batch-size", 4)
        steps = [step for each in [*shown["earlier_phases"], shown["found_in"]["train"]] for step in each["steps"]]
        assert steps == sorted({n // 4 for n, ids in enumerate(expected) if id in ids})


def test_a_phase_without_an_order_or_a_folder_is_refused_only_when_it_is_read(build, tmp_path):
    run = shardwright.samples(build / "other", whole_run=True)
    assert run[20]["input_ids"].tolist() == shardwright.samples(build / "other")[0]["input_ids"].tolist()
    with pytest.raises(DataError, match="names no order"):
        run[0]
    moved = shutil.copytree(build, tmp_path / "moved", symlinks=True, ignore=shutil.ignore_patterns("main"))
    run = shardwright.samples(moved / "anneal", whole_run=True)
    assert run[12]["input_ids"].tolist() == list(trained(build))[12][0]
    with pytest.raises(DataError, match="'main' can't be replayed"):
        run[11]


def test_inspect_lays_the_phases_along_the_tokens(build, tmp_path):
    mixture = as_json("inspect", build / "anneal")["mixture"]
    edges = [(each["name"], each["first_token"], each["tokens"]) for each in mixture["phases"]]
    assert edges == [("main", 0, 192), ("long", 192, 256), ("anneal", 448, 160)]
    assert list(mixture["exposures"]) == ["half"]
    assert "seen before" in call("inspect", build / "anneal", "--html", page := tmp_path / "page.html").stdout
    assert page.read_text().count('<div class="phase') == 4
