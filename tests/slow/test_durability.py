"""A kill loses nothing that was written, so only the system calls can tell whether a power cut would."""

import copy
import gzip
import os
import signal
import subprocess
import sys

import pytest

from tests.crashing import Run, before
from tests.project import contents, json_lines, texts
from tests.slow.power_cuts import STRACE, Disk, read_calls

LATER_STEPS = {
    "reindex": {"type": "reindex", "name": "later", "deduplicate": True, "splits": {"validation": 0.3}},
    "selection": {
        "type": "reindex",
        "where": {"tokens": {"top": "90%", "within": "tokens"}},
        "repeat": [{"where": {"tokens": {"bottom": "50%"}}, "times": 2.5}],
    },
    "deduplicate": {"type": "deduplicate", "name": "later"},
    "decontaminate": {"type": "decontaminate", "name": "later", "benchmarks": {"quiz": "data/b.jsonl.gz"}},
    "resegment": {"type": "resegment", "name": "later", "max_tokens": 16},
    "read-dataset": {"type": "read-dataset", "name": "later", "sequence_length": 16},
    "convert": {"type": "convert", "name": "converted"},
    "export": {"type": "export", "tokens_per_file": 500},
}
PREPROCESS = ["preprocess", "--input", "data/a.jsonl", "--output-prefix", "build/pair", "--workers", "2"]
PREPROCESS += ["--tokenizer-type", "HuggingFaceTokenizer", "--tokenizer-model", "tokenizer", "--append-eod"]
WITHOUT_SYNC = """
import os, pathlib

def fsync(descriptor, real=os.fsync):
    if not pathlib.Path(os.readlink(f"/proc/self/fd/{descriptor}")).match(os.environ["UNSYNCED"]):
        real(descriptor)

os.fsync = fsync
"""


@pytest.fixture(autouse=True)
def data(project):
    """The first file has several units, and the second repeats some of its texts."""
    project.write("data/a.jsonl", [{"text": text, "pad": "x" * 100_000} for text in texts(25, 0)])
    project.write("data/b.jsonl.gz", gzip.compress(json_lines(texts(5, 0) + texts(20, 1))))
    project.pipeline(documents_per_shard=20)


def record(project, arguments=("run", "--workers", "2"), **environment):
    """The disk before a command, and the command's calls."""
    disk, log, messages = Disk(project.build), project.root / "calls", project.root / "messages"
    command = [*STRACE, "-o", log, sys.executable, "-m", "shardwright", *arguments]
    with messages.open("w") as file:  # a pipe would pass for a worker's
        options = {"cwd": project.root, "env": os.environ | environment, "stdout": file, "stderr": file}
        assert subprocess.run(command, timeout=120, **options).returncode == 0, messages.read_text()
    return disk, list(read_calls(log.read_text(), project.root))


def faults(project, *arguments, **environment):
    """Those of a command whose every new byte is accounted for, since a call that went unseen would break no rule."""
    old = contents(project.build)
    disk, calls = record(project, *arguments, **environment)
    disk.replay(calls)
    changed = {project.build / name for name, data in contents(project.build).items() if old.get(name) != data}
    assert changed and {path for path in changed if not path.is_symlink()} <= disk.written
    assert disk.journal_entries and disk.results
    return disk.faults


@pytest.mark.parametrize(
    "settings",
    [{}, {"shuffle": True}, {"splits": {"validation": 0.3}}, {"format": "fast-llm"}],
    ids=["plain", "shuffle", "splits", "fast-llm"],
)
def test_a_first_build(project, settings):
    assert faults(project.pipeline(documents_per_shard=20, **settings)) == []


@pytest.mark.parametrize("format", ["megatron", "fast-llm", "olmo"])
def test_a_rebuild_with_a_file_added_at_the_end(project, format):
    project.pipeline(documents_per_shard=20, format=format).run()
    project.write("data/c.jsonl", texts(15, 2))
    assert faults(project) == []


def test_masks_and_metadata(project):
    project.write("masked/a.jsonl", [{"prompt": "a question", "completion": text} for text in texts(30)])
    source = {"path": "masked", "columns": {"prompt": "prompt", "completion": "completion"}}
    later = [{"type": "convert", "format": "olmo"}]
    assert faults(project.pipeline(source, documents_per_shard=20, format="datatrove", then=later)) == []
    assert {".loss", ".metadata", ".mask"} <= {path.suffix for path in project.build.glob("*/corpus_00001.*")}


@pytest.mark.parametrize("shuffle", [False, True])
def test_attributes_that_are_read_again_and_those_of_a_new_file(project, shuffle):
    project.pipeline(documents_per_shard=20, shuffle=shuffle).run()
    project.write("data/c.jsonl", texts(15, 2))
    assert faults(project.pipeline({"attributes": ["text"]}, documents_per_shard=20, shuffle=shuffle)) == []


def test_a_rebuild_with_fewer_shards_beneath_a_view_and_a_mixture(project):
    later = [LATER_STEPS["resegment"], LATER_STEPS["read-dataset"] | {"name": "mix"}]
    project.pipeline(documents_per_shard=20, then=later).run()
    (project.root / "data/a.jsonl").unlink()
    assert faults(project) == []


def test_a_later_phase(project):
    main = LATER_STEPS["read-dataset"] | {"name": "main"}
    after = {"mixture": "main", "samples": 20, "replay": "megatron"}
    later = LATER_STEPS["read-dataset"] | {"input": "corpus", "token_budget": 160, "after": after}
    project.pipeline(documents_per_shard=20, then=[main]).run()
    assert faults(project.pipeline(documents_per_shard=20, then=[main, later])) == []


def test_a_rerun_that_goes_back_in_the_journal(project):
    assert Run(project, prepare=before(project, "replace", "staging/manifest.json")).end() == -signal.SIGKILL
    project.write("data/b.jsonl.gz", gzip.compress(json_lines(texts(25, 2))))
    assert faults(project) == []


@pytest.mark.parametrize("step", LATER_STEPS)
def test_a_step_on_stored_data(project, step):
    project.run()
    assert faults(project.pipeline(documents_per_shard=20, then=[LATER_STEPS[step]])) == []


def test_a_command_with_a_folder_of_its_own(project):
    project.run()
    assert faults(project, ["convert", "build/corpus", "build/converted"]) == []


def test_preprocess_and_its_rerun_over_the_old_pair(project):
    assert faults(project, PREPROCESS) == []
    project.write("data/a.jsonl", texts(30, 3))
    assert faults(project, [*PREPROCESS, "--partitions", "2"]) == []


@pytest.mark.parametrize(
    ("unsynced", "fault"),
    [
        ("corpus_00001.bin", "corpus/corpus_00001.bin was not synced before its rename"),
        ("corpus_00000.log", "corpus_00000.log was not synced before its worker's result, which may enter the journal"),
        ("staging/trace", "staging/trace/corpus_00002.trace was not synced before the staged manifest"),
        ("corpus/trace", "corpus/trace/inputs.json was not synced before the manifest"),
    ],
    ids=["data", "log", "staged-folder", "published-folder"],
)
def test_a_run_without_one_sync_is_caught(project, unsynced, fault):
    site = project.write("site/sitecustomize.py", WITHOUT_SYNC).parent
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    found = faults(project, PYTHONPATH=path, UNSYNCED=unsynced)
    assert any(each.endswith(fault) for each in found), found


def without_each_sync(disk, calls, folder):
    """The faults of the record, as each sync of that folder in turn is left out."""
    syncs = [call for call in calls if call.name == "fsync" and call.paths == [folder]]
    return [copy.deepcopy(disk).replay(call for call in calls if call is not sync).faults for sync in syncs]


def test_each_sync_of_a_dataset_s_folder_is_missed(project):
    project.pipeline(documents_per_shard=20, then=[LATER_STEPS["resegment"]]).run()
    project.write("data/0.jsonl", texts(3, 2))
    disk, calls = record(project)
    marked, moved, described, unmarked = without_each_sync(disk, calls, project.corpus)
    assert "corpus/UNFINISHED was not synced before a change to a published file" in marked
    assert "corpus/corpus_00000.idx was not synced before the manifest" in moved
    assert "corpus/manifest.json was not synced before the removal of the mark" in described
    assert "corpus/UNFINISHED was not synced before a change to a published file" in unmarked
    marked, disabled, *_, unmarked = without_each_sync(disk, calls, project.build / "later")
    assert "later/UNFINISHED was not synced before a change to a published file" in marked
    assert "later/corpus_00000.idx was not synced before a change to a published file" in disabled
    assert unmarked == ["later/UNFINISHED was not synced before the end of the run"]


def test_each_sync_of_a_pair_s_folder_is_missed(project):
    project.write("build/pair_text_document.idx", b"old")
    assert without_each_sync(*record(project, PREPROCESS), project.build) == [
        ["pair_text_document.idx was not synced before a change to a .bin"],
        ["pair_text_document.bin was not synced before a change to a .idx"],
        ["pair_text_document.idx was not synced before the end of the run"],
    ]
