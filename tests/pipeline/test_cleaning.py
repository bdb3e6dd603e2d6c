import os
import shutil
from pathlib import Path

import pytest

import shardwright
from shardwright.core.reporter import Reporter
from shardwright.runners.workspace import Workspace
from tests.cli.commands import as_json, call
from tests.project import Project, contents, move_and_link, texts

MIXTURE = {"type": "read-dataset", "name": "mix", "sequence_length": 8}


@pytest.fixture
def renamed(project, monkeypatch):
    """`corpus` and `mix` are left over."""
    monkeypatch.chdir(project.root)
    project.write("data/a.jsonl", texts(20))
    project.pipeline(then=[MIXTURE]).run()
    project.pipeline(name="new").run()
    return project


def unused(*arguments):
    return {os.path.relpath(each["path"], "build") for each in as_json("clean", *arguments)["unused"]}


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file() and not path.is_symlink())


def test_only_yes_deletes_and_only_our_files(renamed):
    renamed.write("build/corpus/trace/notes.txt", "MINE")
    renamed.write("build/mine/manifest.json", "{}")
    before, total, listed = contents("build"), size("build"), as_json("clean")["unused"]
    assert unused() == {"corpus", "mix"}
    assert "--yes" in call("clean").stdout
    with Workspace(renamed.build).locked(Reporter()):
        assert "Another run" in call("clean", "--yes", status=1).stderr
    assert contents("build") == before
    call("clean", "--yes")
    mine = ("new/", "mine/", "corpus/trace/notes.txt")
    assert contents("build") == {name: data for name, data in before.items() if name.startswith(mine)}
    assert total - size("build") == sum(each["bytes"] for each in listed)
    assert (sorted(os.listdir("build")), os.listdir("build/.state/steps")) == (
        [".state", "corpus", "mine", "new"],
        ["new"],
    )
    assert call("clean").stdout == "Nothing to delete.\n"


def test_inspect_gives_each_folders_size_without_what_it_links_to(renamed):
    facts = as_json("inspect", "build")
    sizes = {each["name"]: each["bytes_on_disk"] for each in facts["datasets"]}
    assert sizes == {name: size(f"build/{name}") for name in ("corpus", "mix", "new")}
    assert facts["bytes_on_disk"] == size("build")


def test_what_is_frozen_or_linked_to_stays(renamed):
    call("freeze", "build/mix")
    assert unused() == set()
    call("freeze", "build/mix", "--undo")
    call("reindex", "build/corpus", "elsewhere")
    assert unused() == {"mix"}
    shutil.rmtree("elsewhere")
    Path("build/latest").symlink_to("mix")
    assert unused() == set()


def test_what_a_step_reads_stays(renamed):
    renamed.pipeline(name="new", then=[MIXTURE | {"name": "later", "after": "build/mix"}])
    assert unused() == set()
    renamed.pipeline(name="new", then=[{"type": "open", "path": "build/corpus"}, {"type": "validate"}])
    assert unused() == {"mix"}
    renamed.pipeline(name="new", tokenize={"tokenizer": "build/corpus/trace/tokenizer.json", "eos": False})
    assert unused() == {"mix"}


def test_what_another_pipeline_or_a_command_made_stays(renamed):
    renamed.pipeline()
    shutil.copy("pipeline.yaml", "other.yaml")
    for file in "other.yaml", "pipeline.yaml":
        call("run", file)
    renamed.pipeline(name="new")
    assert unused() == {"mix"}
    assert "other.yaml made it" in call("clean").stderr
    Path("other.yaml").unlink()
    assert unused() == {"corpus", "mix"}
    call("reindex", "build/new", "build/corpus")
    call("reindex", "build/new", "build/once")
    assert unused() == {"mix"}
    shutil.rmtree("build/.state")
    assert unused("--yes") == set()
    assert "nothing in .state says" in call("clean").stderr


def test_two_projects_whose_links_lead_to_one_output_keep_each_others_folders(tmp_path):
    (tmp_path / "shared").mkdir()
    for name in "a", "b", "a2":
        project = Project(tmp_path / name[0])
        project.write("data/a.jsonl", texts(5))
        if not project.build.exists():
            project.build.symlink_to("../shared")
        project.pipeline(name=name).run(workers=1)
    call("clean", project.file, "--yes")
    assert sorted(os.listdir(tmp_path / "shared")) == [".state", "a2", "b"]


def test_a_moved_output_names_no_pipeline_file_that_never_was(renamed):
    move_and_link(renamed.build, renamed.root)
    assert unused() == set()
    assert "can't be found from here" in call("clean").stderr


def test_a_folder_that_another_output_shares_by_a_link_stays_for_both(renamed):
    other = Project(renamed.root / "other")
    other.write("data/a.jsonl", texts(20))
    other.build.mkdir()
    other.corpus.symlink_to(renamed.corpus)
    assert [result.status for result in other.pipeline().run()] == ["up-to-date"]
    before = contents(renamed.corpus)
    call("clean", other.pipeline(name="new").file, "--yes")
    assert unused("--yes") == {"mix"}
    assert contents(renamed.corpus) == before


def test_what_another_pipeline_file_has_read_stays_while_that_file_does(renamed):
    other = Project(renamed.root / "other")
    other.steps({"type": "open", "path": "../build/corpus"}, {"type": "write-shard"}).run(workers=1)
    assert unused() == {"mix"}
    assert f"{other.file} has read it" in call("clean").stderr
    other.file.unlink()
    assert unused() == {"corpus", "mix"}


def test_a_view_in_an_output_around_this_one_keeps_its_data(renamed):
    view = [shardwright.steps.Open(path="build/corpus"), shardwright.steps.Reindex(fraction=0.5)]
    shardwright.Pipeline(steps=view, output=".").run(workers=1)
    assert unused() == {"mix"}


def test_a_step_that_an_override_replaces_stays(renamed):
    renamed.pipeline(name="new", then=["${last}"])
    renamed.file.write_text(renamed.file.read_text() + "vars: {last: {type: reindex, name: mix, fraction: 0.5}}\n")
    assert unused("--set", "last={type: validate}") == set()


def test_steps_that_a_variable_names_stay(renamed, monkeypatch):
    monkeypatch.setenv("TAG", "_short")
    renamed.pipeline(name="new${env:TAG}").run()
    renamed.pipeline(name="new${tag}")
    renamed.file.write_text(renamed.file.read_text() + "vars: {tag: ''}\n")
    call("run", "--set", "tag=_long")
    assert (unused(), unused("--set", "tag=_long")) == ({"corpus", "mix"}, set())


def test_unfinished_work_is_abandoned_only_with_its_step(renamed):
    call("clean", "--yes")
    renamed.write("data/z.jsonl", "{")
    with pytest.raises(shardwright.Error):
        renamed.pipeline(name="failed").run()
    assert unused() == {"new"}
    renamed.pipeline(name="new")
    assert unused("--yes") == {".state/steps/failed/building"}
    assert os.listdir("build/.state/steps") == ["new"]


def test_a_stopped_deletion_is_refused_by_readers_and_can_be_completed(renamed, monkeypatch):
    unlink = Path.unlink

    def stop(path, **options):
        if path.name.endswith(".trace"):
            raise KeyboardInterrupt
        unlink(path, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "unlink", stop)
        call("clean", "--yes", status=130)
    with pytest.raises(shardwright.Error, match="`clean` is deleting it"):
        shardwright.open("build/corpus")
    assert unused("--yes") == {"corpus", "mix"}
    assert sorted(os.listdir("build")) == [".state", "new"]
