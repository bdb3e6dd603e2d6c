"""What a stopped run keeps, and what it leaves behind."""

import gzip
import os
import resource
import shutil
import signal
import time
from multiprocessing.context import ForkProcess
from types import SimpleNamespace

import pytest

import shardwright
from shardwright import tuning
from shardwright.runners.local import LocalRunner
from tests.crashing import Run, at_commit_points, before, finish, kill
from tests.project import Project, contents, json_lines, texts

ROWS = 300
VIEW = {"type": "resegment", "name": "view", "max_tokens": 8}
CRASHER = """
import os, signal
from shardwright.steps import RowStep

class Crash(RowStep):
    once: str = ""

    def process(self, row):
        if row["text"].startswith("0.150 ") and not os.path.exists(self.once):
            if self.once:
                open(self.once, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return row
"""


def large(project, name="data/large.jsonl", rows=ROWS, seed=0):
    """Ten rows to a megabyte."""
    data = json_lines({"text": text, "pad": "x" * 100_000} for text in texts(rows, seed))
    return project.write(name, gzip.compress(data, compresslevel=1) if name.endswith(".gz") else data)


def small_files(project):
    for seed, name in enumerate("abc"):
        large(project, f"data/{name}.jsonl", 12, seed)
    return project.pipeline(documents_per_shard=10)


def stop(project, call, text, *arguments, skip=0, workers=2):
    run = Run(project, *arguments, workers=workers, prepare=before(project, call, text, skip=skip))
    assert run.end() == -signal.SIGKILL


def rows_to_finish(project, *arguments, **options):
    steps = finish(project, *arguments, **options)
    assert contents(project.build) == project.clean_build()
    return steps[0]["rows_read"]


@pytest.mark.parametrize("side_lane", [True, False])
@pytest.mark.parametrize("name", ["data/large.jsonl", "data/large.jsonl.gz"])
def test_work_is_kept_in_the_middle_of_one_large_file(project, monkeypatch, name, side_lane):
    if not side_lane:
        monkeypatch.setattr(LocalRunner, "has_side_lane", False)
        monkeypatch.setattr("shardwright.writers.shards.cutting.Spool.waits", False)
    path = large(project, name, 2 * ROWS)  # more than the look-ahead can finish before the stop
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0))
    project.pipeline(documents_per_shard=70)
    stop(project, "add", "Joined", skip=4, workers=1)
    assert 0 < rows_to_finish(project, workers=3) <= 2 * ROWS - 4 * 10


@pytest.mark.parametrize("rebuild", [False, True])
def test_finished_files_are_kept_in_a_copy_of_the_project_unless_they_differ(project, tmp_path, rebuild):
    small_files(project)
    if rebuild:
        project.run()
        large(project, "data/b.jsonl", 12, 7)
    large(project, "data/d.jsonl", 12, 8)
    stop(project, "replace", "inputs.json")
    copy, edited = (Project(shutil.copytree(project.root, tmp_path / name)) for name in ("copy", "edited"))
    assert rows_to_finish(copy) == 0
    path = edited.root / "data/d.jsonl"
    path.write_bytes(path.read_bytes().replace(b"8.0 ", b"8.x "))
    assert rows_to_finish(edited) == 12


@pytest.mark.parametrize(("format", "mask"), [("datatrove", "corpus_00001.ds.loss"), ("olmo", "corpus_00001.mask")])
def test_shards_with_masks_are_finished_after_a_stop(project, format, mask):
    project.write("data/a.jsonl", [{"prompt": "why", "completion": t, "pad": "x" * 100_000} for t in texts(90)])
    columns = {"prompt": "prompt", "completion": "completion"}
    project.pipeline({"columns": columns}, format=format, documents_per_shard=25)
    stop(project, "add", "Joined", skip=2, workers=1)
    stop(project, "replace", mask)
    assert rows_to_finish(project) == 0


def test_a_stopped_conversion_goes_on_after_a_move(project, tmp_path):
    small_files(project).pipeline(documents_per_shard=10, then=[{"type": "convert"}])
    stop(project, "add", "Rewritten")
    assert rows_to_finish(Project(project.root.rename(tmp_path / "moved"))) == 0


def test_force_starts_afresh_and_a_plain_rerun_finishes_what_was_forced(project):
    stop(small_files(project), "replace", "inputs.json")
    assert rows_to_finish(project, "--force", "corpus") == 36
    stop(project, "replace", "inputs.json", "--force", "corpus")
    [step] = finish(project)
    assert (step["reason"], step["rows_read"]) == ("it was forced, and the last run did not finish it", 0)
    assert finish(project)[0]["status"] == "up-to-date"


@pytest.mark.parametrize("call, text", [("replace", "corpus_00001.bin"), ("unlink", "UNFINISHED")])
def test_the_plan_tells_of_a_build_that_only_needs_moving_in(project, call, text):
    stop(small_files(project), call, text)
    reason = "the last run built it, but did not finish moving it into place"
    assert [step.reason for step in (*project.plan(), *project.run())] == [reason, reason]


def test_a_half_committed_folder_may_be_deleted(project):
    stop(small_files(project), "replace", "corpus_00002.bin")
    shutil.rmtree(project.corpus)
    assert rows_to_finish(project) == 36


def test_a_staged_file_that_vanishes_never_lets_the_old_one_pass_as_new(project):
    small_files(project).run()
    old = contents(project.build)
    large(project, "data/a.jsonl", 12, 7)
    staged = project.build / ".state/steps/corpus/building/staging/corpus_00000.idx"
    run = Run(project, prepare=before(project, "replace", "inputs.json", staged.unlink))
    assert run.end() == 1 and "corpus_00000.idx was deleted or altered" in run.errors
    assert contents(project.build) == old
    assert rows_to_finish(project) == 12


@pytest.mark.parametrize("call, text", [("replace", "inputs.json"), ("replace", "UNFINISHED"), ("replace", "03.idx")])
@pytest.mark.parametrize("event", ["deleted", "altered", "cut short", "replaced", "backed up", "input removed"])
def test_a_stopped_run_does_not_rely_on_the_shards_that_it_meant_to_keep(project, call, text, event):
    small_files(project).run()
    large(project, "data/d.jsonl", 2, 8)
    stop(project, call, f"{text}'")
    first, last, backup = project.corpus / "corpus_00000.bin", project.corpus / "corpus_00003.bin", project.root / "old"
    before = last.read_bytes()
    if event == "deleted":
        shutil.rmtree(project.corpus)
    elif event == "altered":
        first.write_bytes(first.read_bytes()[::-1])
    elif event == "cut short":
        last.write_bytes(before[:2])
    elif event == "replaced":
        other = Project(project.root / "other")
        other.write("data/a.jsonl", texts(36, 5))
        other.pipeline(documents_per_shard=10).run()
        shutil.copytree(other.corpus, project.corpus, dirs_exist_ok=True)
    elif event == "backed up":
        os.link(last, backup)
    else:
        (project.root / "data/c.jsonl").unlink()
    rows_to_finish(project)
    assert event != "backed up" or backup.read_bytes() == before


@pytest.mark.parametrize("call, text", [("replace", "UNFINISHED"), ("replace", "03.idx")])
@pytest.mark.parametrize("name", ["corpus_00000.bin", "corpus_00002.idx"])
def test_a_stopped_commit_is_not_finished_over_other_tokens(project, call, text, name):
    small_files(project).run()
    large(project, "data/d.jsonl", 2, 8)
    stop(project, call, f"{text}'")
    with (project.corpus / name).open("r+b") as file:
        file.write(b"\x07\x01")
    manifest = (project.corpus / "manifest.json").read_bytes()
    project.write("data/e.jsonl", b"{oops\n")
    assert Run(project).end() == 1
    assert (project.corpus / "manifest.json").read_bytes() == manifest
    (project.root / "data/e.jsonl").unlink()
    rows_to_finish(project)


def test_a_half_committed_view_is_never_completed_over_new_data(project):
    small_files(project).pipeline(documents_per_shard=10, then=[VIEW])
    stop(project, "replace", "view/corpus_00002.bin")
    assert list(project.build.glob("view/*.idx"))
    large(project, "data/a.jsonl", 12, 7)
    stop(project, "add", "links=[LinkRecord")
    assert not list(project.build.glob("view/*.idx"))
    assert rows_to_finish(project) == 0


def test_splitting_stored_documents_goes_on_where_it_stopped(project, monkeypatch):
    monkeypatch.setattr(tuning, "INCREMENT_TOKENS", 300)
    project.write("data/a.jsonl", texts(200))
    project.pipeline(then=[{"type": "write-shard", "name": "split", "splits": {"test": 0.3}}]).run(until="corpus")
    for skip in 2, 3:
        stop(project, "add", "Joined", skip=skip)
    assert rows_to_finish(project, workers=3) == 0


def test_limits_on_several_compressed_sources_leave_no_reader_waiting(project):
    steps = []
    for name in "abc":
        large(project, f"{name}.jsonl.gz", 1000)
        steps += [
            {"type": "source", "path": f"{name}.jsonl.gz", "limit": 5},
            {"type": "tokenize", "name": name, "tokenizer": "tokenizer"},
        ]
    project.steps(*steps, {"type": "write-shard", "input": list("abc")})
    assert finish(project, workers=1)[0]["rows_read"] == 15


def test_a_dead_workers_task_is_retried_and_a_repeated_death_names_the_range(project):
    large(project)
    project.write("crasher.py", CRASHER)
    run = Run(project.pipeline(between=[{"type": "crasher:Crash"}]))
    assert run.end() == 1
    assert f"data/large.jsonl, bytes {14 << 20} to {15 << 20}: 3 workers died on this" in run.errors
    run = Run(project.pipeline(between=[{"type": "crasher:Crash", "once": str(project.root / "died")}]))
    assert run.end() == 0 and run.errors.count("Trying again") == 1
    assert contents(project.build) == project.clean_build()


@pytest.mark.parametrize("call, text", [("fsync", ""), ("replace", ".unit"), ("replace", ".receipt")])
def test_a_worker_may_die_as_it_writes(project, call, text):
    large(project, "data/large.jsonl.gz", 900)
    died = project.root / "died"

    def die_once():
        if os.getpid() != os.getsid(0) and not died.exists():
            died.touch()
            os.kill(os.getpid(), signal.SIGKILL)

    assert rows_to_finish(project.pipeline(), prepare=before(project, call, text, die_once, skip=1)) == 900
    assert died.exists()


def test_a_file_size_limit_keeps_the_old_dataset_and_the_new_work(project):
    project.write("data/a.jsonl", texts(5))
    project.pipeline().run()
    old = contents(project.build)
    project.write("data/b.jsonl", [{"text": text * 20, "pad": "x" * 10_000} for text in texts(2000)])
    run = Run(project, prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
    assert run.end() == 1 and "File too large. Make room and run again" in run.errors
    assert contents(project.build) == old
    assert rows_to_finish(project) < 2000


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_build_that_cannot_fit_says_so_at_its_start(project, monkeypatch, shuffle):
    large(project)
    size = 2 * project.pipeline().run(output=project.root / "other")[0].manifest.tokens
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=size if shuffle else size // 4))
    with pytest.raises(shardwright.Error, match="will need about"):
        project.pipeline(shuffle=shuffle).run(workers=1)
    assert not list(project.build.rglob("*.bin"))


def test_the_lock_refuses_a_second_run_and_dies_with_the_parent_as_the_workers_do(project):
    waiting = project.root / "waiting"
    first = Run(
        small_files(project), prepare=before(project, "replace", ".receipt", lambda: (waiting.touch(), time.sleep(600)))
    )
    try:
        while not waiting.exists():
            time.sleep(0.01)
        with pytest.raises(shardwright.Error, match=rf"Another run \(process {first.pid} on"):
            project.run()
    finally:
        os.kill(first.pid, signal.SIGKILL)
    assert first.end() == -signal.SIGKILL
    assert rows_to_finish(project) == 36


def test_an_interrupt_while_a_worker_starts_leaves_none_behind(project):
    def interrupt_each_start():
        start = ForkProcess.start
        ForkProcess.start = lambda process: (start(process), signal.raise_signal(signal.SIGINT))

    assert Run(small_files(project), prepare=interrupt_each_start).end() == 130


@pytest.mark.parametrize("skip", [0, 25])
def test_an_input_that_changes_during_a_run_is_an_error(project, skip):
    path = large(project)

    def edit():
        with path.open("r+b") as file:
            file.write(b'{"text": "9')

    run = Run(project.pipeline(), prepare=before(project, "add", "Joined", edit, skip))
    assert run.end() == 1 and "data/large.jsonl changed or was removed during the run" in run.errors
    assert not project.corpus.exists()
    assert rows_to_finish(project) == ROWS


@pytest.mark.parametrize("name", ["data/large.jsonl", "data/large.jsonl.gz"])
def test_scratch_holds_a_few_units_and_for_a_shuffle_one_copy(project, name):
    large(project, name, 1500)

    def measure(*_):
        names = [file for _, _, files in os.walk(project.build / ".state") for file in files]
        if max(sum(file.endswith(suffix) for file in names) for suffix in (".spool", ".tokens")) > 12:
            kill()
        if names.count("corpus_00000.bin") > 2:
            kill()

    assert finish(project.pipeline(shuffle=True), workers=1, prepare=at_commit_points(project, measure))
    assert (project.root / "points").stat().st_size > 200  # so there were far more units than that


def test_the_state_does_not_grow_from_run_to_run(project):
    sizes = []
    for turn in range(10, 22):
        shutil.rmtree(project.root / "data", ignore_errors=True)
        project.write(f"data/{turn}.jsonl", texts(20))
        project.pipeline(then=[VIEW, {"type": "validate"}]).run()
        sizes.append([path.stat().st_size for path in sorted(project.build.glob(".state/**/*")) if path.is_file()])
    assert len(sizes[-1]) == len(sizes[0])
    assert sum(sizes[-1]) <= sum(sizes[-4]) + 20


def test_the_steps_that_were_built_are_summed_up_when_a_later_one_fails(project):
    run = Run(small_files(project).pipeline(then=[{"type": "validate", "max_tokens": 1}]))
    assert run.end() == 1 and "corpus: built in" in run.output
