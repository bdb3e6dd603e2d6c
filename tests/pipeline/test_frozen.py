"""Frozen folders, and the views in other outputs that depend on a dataset."""

import errno
import shutil

import pytest

import shardwright
from shardwright.errors import ConfigError, RunError
from shardwright.pipeline import frozen as marks
from tests.cli.commands import as_json, call
from tests.project import Heard, contents, documents, encoded, texts

MIXTURE = {"type": "read-dataset", "input": "corpus", "sequence_length": 8}
PHASES = [MIXTURE | {"name": "first"}, MIXTURE | {"name": "second", "after": "first"}]


@pytest.fixture
def built(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("data/a.jsonl", texts(20))
    project.pipeline(then=PHASES).run()
    return project


def frozen(path="build"):
    return {each["name"] for each in as_json("inspect", path)["datasets"] if each["frozen_for"]}


def test_a_run_stops_before_any_work_until_the_freeze_is_undone(built):
    manifests = [built.manifest(name) for name in ("corpus", "first", "second")]
    call("freeze", "build/second")
    assert frozen() == {"corpus", "first", "second"}
    assert f"for {built.build / 'second'}" in call("inspect", "build/corpus").stdout
    shutil.rmtree(built.build / ".state")
    assert [result.manifest.fingerprint for result in built.run()] == [each["fingerprint"] for each in manifests]
    before = contents(built.build)
    assert "it was forced" in call("run", "--force", "first", status=2).stderr
    assert "frozen for" in call("reindex", "build/corpus", "build/first", status=2).stderr
    early = [
        {"type": "source", "name": "s", "path": "data"},
        {"type": "tokenize", "name": "t", "tokenizer": "tokenizer"},
    ]
    rest = [{"type": "source", "path": "data"}, {"type": "tokenize", "tokenizer": "tokenizer"}]
    built.steps(*early, {"type": "write-shard", "name": "early"}, *rest, {"type": "write-shard"}, *PHASES)
    built.write("data/z.jsonl", texts(3, 1))
    error = call("run", status=2).stderr
    assert "though data/z.jsonl was added. It also refuses first, second. Take" in error
    assert f"`shardwright freeze {built.build / 'second'} --undo`" in error
    assert f"{built.corpus} is frozen for" in call("plan").stderr
    assert contents(built.build) == before
    call("freeze", "build/second", "--undo")
    built.run()
    assert documents(built.corpus) == encoded([*texts(20), *texts(3, 1)])


def test_undoing_one_leaves_anothers_even_after_a_move(built):
    for path in "build/first", "build/second", "build":
        call("freeze", path)
    shutil.move(built.build, "moved")
    call("freeze", "moved", "--undo")
    assert "still frozen for" in call("freeze", "moved/corpus", "--undo").stdout
    call("freeze", "moved/second", "--undo")
    assert frozen("moved") == {"corpus", "first"}
    before = contents("moved/first")
    built.run(output="moved", reporter=(heard := Heard()))
    assert contents("moved/first") == before
    assert [each.split(",")[0] for each in heard.warnings] == ["first is frozen"]
    shutil.rmtree("moved/first")
    with pytest.raises(ConfigError, match=r"freeze \S+/moved/corpus --undo"):
        built.run(output="moved", force="corpus")
    call("freeze", "moved/corpus", "--undo")
    assert frozen("moved") == set()


def test_new_steps_are_built_beside_frozen_ones(built):
    call("freeze", "build")
    results = built.pipeline(then=[*PHASES, {"type": "reindex", "input": "corpus"}]).run()
    assert [result.status for result in results] == ["up-to-date"] * 3 + ["built"]


def test_a_frozen_view_keeps_its_indexes_when_its_data_has_lost_its_mark(built):
    call("freeze", "build/first")
    shutil.rmtree(built.corpus)
    built.write("data/z.jsonl", texts(3, 1))
    with pytest.raises(ConfigError, match=r"first links to \S+corpus and is frozen"):
        built.run(until="corpus")


@pytest.mark.parametrize("undo", [False, True])
def test_the_commit_checks_again(built, undo):
    class Freezer(Heard):
        def started(self, *_):
            call("freeze", "build/first")

    added = built.write("data/z.jsonl", texts(3, 1))
    with pytest.raises(RunError, match="was left as it is"):
        built.run(force="corpus", reporter=Freezer())
    assert documents(built.corpus) == encoded(texts(20))
    if undo:
        call("freeze", "build/first", "--undo")
        assert built.run()[0].rows_read == 0
        assert documents(built.corpus) == encoded([*texts(20), *texts(3, 1)])
    else:
        added.unlink()
        assert {result.status for result in built.run()} == {"up-to-date"}


def test_only_a_whole_dataset_can_be_frozen(built):
    for path in "data", "nothing", "", "data/a.jsonl":
        call("freeze", path, status=2)
    built.write("data/z.jsonl", texts(3, 1))
    built.run(until="corpus")
    assert "UNFINISHED" in call("freeze", "build/first", status=1).stderr
    assert not list(built.build.glob("*/.*frozen*"))


def test_a_folder_that_cannot_be_marked_is_named_and_the_rest_is_frozen(built, monkeypatch):
    write = marks.write_whole

    def refuse(path, data):
        if path.parent == built.corpus:
            raise PermissionError(errno.EACCES, "Permission denied")
        write(path, data)

    monkeypatch.setattr(marks, "write_whole", refuse)
    assert f"not frozen: {built.corpus} (Permission denied)" in call("freeze", "build/first", status=1).stderr
    assert frozen() == {"first"}


def test_a_rebuild_names_the_views_elsewhere_that_still_depend_on_it(built):
    for name in "kept", "deleted", "redone":
        call("reindex", "build/corpus", name)
    shutil.rmtree("deleted")
    call("convert", "build/corpus", "copied", "--format", "megatron")
    call("reindex", "copied", "redone", "--drop-shorter-than", 2)
    built.write("data/z.jsonl", texts(3, 1))
    [warning] = [each for each in built.warnings("plan") if "other outputs" in each]
    assert f"changes: {built.root / 'kept'}. A trainer" in warning
    call("freeze", "kept")
    with pytest.raises(ConfigError, match=f"frozen for {built.root / 'kept'}"):
        built.run()
    call("freeze", "kept", "--undo")
    assert warning in built.warnings()
    assert (
        f"changes: {built.root / 'redone'}." in call("convert", "build/corpus", "copied", "--format", "megatron").stderr
    )


def test_a_command_that_writes_into_an_output_disables_none_of_its_views(built):
    call("reindex", "build/corpus", "build")
    assert len(shardwright.samples(built.build / "first"))


def test_preprocess_replaces_no_file_of_a_frozen_folder(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("a.jsonl", texts(10))
    preprocess = ["preprocess", "--input", "a.jsonl", "--workers", 1, "--tokenizer-type", "HuggingFaceTokenizer"]
    preprocess += ["--tokenizer-model", "tokenizer", "--output-prefix"]
    call(*preprocess, "pair/x")
    call("reindex", "pair", "view", "--fraction", 0.5)
    call("freeze", "view")
    before = contents("view")
    assert "x_text_document.bin is frozen" in call(*preprocess, "view/x", status=2).stderr
    assert contents("view") == before
