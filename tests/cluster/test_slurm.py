"""Whole pipelines on a real Slurm."""

import gzip
import os
import re
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest
import yaml

import shardwright
from shardwright.runners.slurm import runner as slurm
from tests.cluster.custom_pipeline import require_custom_results, with_custom_steps
from tests.cluster.slurm_server import ask, cancel_jobs, jobs, slurm_cluster, wait_until
from tests.project import contents, json_lines, texts

CPUS = 4
# Holds the last row back while the file `closed` exists, and leaves its process's id in `held`.
GATE = """
import os, pathlib, time
from shardwright.steps import RowStep

class Gate(RowStep):
    folder: str

    def process(self, row):
        folder = pathlib.Path(self.folder)
        if row["text"] == "last" and (folder / "closed").exists():
            (folder / "held" / str(os.getpid())).touch()
            while (folder / "closed").exists():
                time.sleep(0.05)
        return {**row, "text": row["text"].upper()}
"""


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with slurm_cluster(CPUS):
        yield


class Site:
    def __init__(self, project):
        self.project, self.gate, self.runs = project, project.root / "closed", []
        project.write("data/a.jsonl", texts(12_000, words=80))
        project.write("data/b.jsonl", [*texts(100, seed=1), "last"])
        project.write("gate.py", GATE)
        (project.root / "held").mkdir()

    def pipeline(self, then=(), write_shard=(), **runner):
        gate = {"type": "gate:Gate", "folder": str(self.project.root)}
        self.project.pipeline(between=[gate], then=then, documents_per_shard=5000, **dict(write_shard))
        data = yaml.safe_load(self.project.file.read_text())
        self.project.file.write_text(yaml.safe_dump(data | {"runner": {"type": "slurm", "cpus": 1, **runner}}))

    def start(self, *arguments):
        command = [sys.executable, "-m", "shardwright", "run", *arguments]
        heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job's children would ignore it
        self.runs.append(
            subprocess.Popen(command, preexec_fn=heed, cwd=self.project.root, stderr=subprocess.PIPE, text=True)
        )
        return self.runs[-1]

    def start_held(self, **runner):
        self.pipeline(**runner)
        self.gate.touch()
        run = self.start()
        self.held(1)
        return run

    def held(self, times):
        """The ids of the processes that have come to the gate, once there are that many."""
        folder = self.project.root / "held"
        wait_until(lambda: len(os.listdir(folder)) >= times or self.runs[-1].poll() is not None)
        assert self.runs[-1].poll() is None, self.runs[-1].stderr.read()
        return [int(path.name) for path in sorted(folder.iterdir(), key=os.path.getmtime)]

    def finish(self, run, status=0):
        said = " ".join(run.communicate(timeout=180)[1].split())
        assert run.returncode == status, said
        assert not jobs()
        return said

    def require_local_bytes(self):
        built = contents(self.project.build)
        self.project.build.rename(self.project.root / "built")  # a mixture's configs hold the output's path
        self.project.run(runner="local")
        assert built and built == contents(self.project.build)


@pytest.fixture
def site(project):
    site = Site(project)
    yield site
    for run in site.runs:
        run.kill()
        run.communicate()
    cancel_jobs()


def alive(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def on_nodes(project, monkeypatch, code):
    """Python runs this as it starts, in jobs only."""
    project.write("nodes/sitecustomize.py", f"import os\nif 'SLURM_JOB_ID' in os.environ:\n    {code}\n")
    monkeypatch.setenv("PYTHONPATH", str(project.root / "nodes"), prepend=os.pathsep)


def test_every_step_gives_the_local_bytes_on_one_set_of_jobs_and_a_rerun_submits_none(site):
    site.project.write("data/c.jsonl.gz", gzip.compress(json_lines(texts(15_000, seed=2, words=80)), 1))
    after = {"mixture": "mixture", "samples": 500, "replay": "megatron"}
    then = [
        {"type": "reindex", "deduplicate": True, "drop_shorter_than": 8},
        {"type": "resegment", "max_tokens": 64},
        {"type": "validate"},
        {"type": "read-dataset", "sequence_length": 64},
        {"type": "read-dataset", "name": "later", "input": "corpus", "sequence_length": 32, "after": after},
        {"type": "convert", "input": "corpus"},
        {"type": "open", "path": "foreign"},
        {"type": "convert", "name": "theirs"},
    ]
    site.project.pipeline(source={"path": "data/b.jsonl"}).run(output=site.project.root / "other")
    (site.project.root / "other" / "corpus").rename(site.project.root / "foreign")
    job = {"time": "1:30:00", "memory": "1G", "partition": "test", "options": {"comment": "a b", "nice": 1}}
    site.pipeline(then, {"shuffle": True, "splits": {"validation": "5%"}}, workers=4, cpus=2, **job)
    before = set(jobs("all"))
    site.finish(site.start())
    submitted = set(jobs("all")) - before
    asked = ask("squeue", "-h", "-r", "-tall", f"-j{','.join(submitted)}", "-o%l %C %m %k")
    assert asked.splitlines() == ["1:30:00 2 1G a b"] * 2
    site.finish(site.start())
    assert set(jobs("all")) - before == submitted
    site.require_local_bytes()


def test_custom_steps_of_each_kind_give_the_local_bytes(site, monkeypatch):
    with_custom_steps(site.project, monkeypatch)
    site.finish(site.start("--runner", "slurm"))
    require_custom_results(site.project)
    assert {step.status for step in site.project.plan()} == {"up-to-date"}
    site.require_local_bytes()


def test_more_jobs_than_an_array_or_the_cluster_holds(site):
    site.pipeline(workers=5, memory="5G")  # so only one runs at a time
    said = site.finish(site.start())
    assert re.findall(r"job \d+: (\d) ×", said) == ["2", "2", "1"]
    site.require_local_bytes()


def test_requeueing_and_pre_emption_cost_a_task_no_attempt(site):
    run = site.start_held()
    ask("scontrol", "requeue", *jobs())
    for times in 2, 3:
        site.held(times)
        ask("sbatch", "--partition=urgent", f"--cpus-per-task={CPUS}", "--output=/dev/null", "--wrap=true")
    *earlier, _ = site.held(4)
    assert not any(map(alive, earlier))
    site.gate.unlink()
    assert "Trying again" not in site.finish(run)
    site.require_local_bytes()


def test_a_job_that_slurm_has_given_up_is_gone_before_its_task_runs_again(site, monkeypatch):
    # A node that is cut off from the controller, but not from the files, goes on working.
    edits = site.project.root / "edits"
    edits.touch()
    site.project.write("bin/squeue", f'#!/bin/sh\n{shutil.which("squeue")} "$@" | sed -f {edits}\n')
    (site.project.root / "bin" / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(site.project.root / "bin"), prepend=os.pathsep)
    run = site.start_held()
    edits.write_text(f"s/^{jobs()[0]} RUNNING/{jobs()[0]} NODE_FAIL/")
    assert not alive(site.held(2)[0])
    site.gate.unlink()
    site.finish(run)
    site.require_local_bytes()


def test_a_job_near_its_time_limit_is_relieved_and_one_that_reaches_it_gives_its_task_back(site):
    run = site.start_held()
    [job] = jobs()
    ask("scontrol", "update", f"JobId={job}", "EndTime=now+1")  # Slurm looks every 30 s
    site.held(2)
    assert job in jobs("timeout")
    [second] = jobs()
    ask("scancel", "--batch", "--signal=USR2", second)  # Slurm's warning
    [log] = site.project.build.glob(f".state/slurm/*/logs/{second}_0_log.out")
    wait_until(lambda: "Taking no more tasks" in log.read_text())
    site.gate.unlink()
    said = site.finish(run)
    assert "time limit" in said and f"{job}_0_log.out" in said
    assert said.count("Submitted") == 3 and said.count("Trying again") == 1 and "was stopped" not in said
    site.require_local_bytes()


def test_a_task_that_outlives_three_jobs_ends_the_run_and_names_the_log(site):
    run = site.start_held()
    for times in 1, 2, 3:
        psutil.Process(site.held(times)[-1]).parent().kill()
    said = site.finish(run, status=1)
    assert "3 workers died" in said
    assert Path(re.findall(r"log: (\S+)\)", said)[-1]).exists()


def test_ctrl_c_ends_the_jobs_and_the_build_resumes_locally(site):
    run = site.start_held(workers=2)
    [worker] = site.held(1)
    wait_until(lambda: any(path.stat().st_size for path in site.project.build.glob(".state/steps/*/building/journal")))
    run.send_signal(signal.SIGINT)
    site.finish(run, status=130)
    assert not alive(worker)
    site.gate.unlink()
    [result] = site.project.run(runner="local", workers=2)
    assert 0 < result.rows_read < 12_101
    site.require_local_bytes()


@pytest.mark.parametrize("runner", ["slurm", "local"])
def test_a_rerun_first_stops_the_jobs_of_a_killed_run(site, runner):
    run = site.start_held()
    [job], [worker] = jobs(), site.held(1)
    run.kill()
    run.wait()
    ask("scontrol", "suspend", job)  # so it can't leave by itself
    assert alive(worker)
    rerun = site.start("--runner", runner)
    site.held(2)
    assert not alive(worker) and job not in jobs()
    site.gate.unlink()
    site.finish(rerun)
    site.require_local_bytes()


def test_jobs_leave_when_the_heartbeat_stops(site, monkeypatch):
    on_nodes(site.project, monkeypatch, "import shardwright.runners.slurm.queue as q; q.HEARTBEAT_PATIENCE = 10")
    site.start_held().kill()
    wait_until(lambda: not jobs())
    [log] = site.project.build.glob(".state/slurm/*/logs/*.out")
    assert "heartbeat has stopped" in log.read_text()


def test_idle_jobs_leave_and_more_come_for_the_next_step(site, monkeypatch):
    class Dawdler(slurm.Reporter):
        def finished(self, result):
            if result.name == "corpus":
                wait_until(lambda: not jobs())

    monkeypatch.setattr(slurm, "IDLE_SECONDS", 2)
    site.pipeline([{"type": "convert"}])
    results = shardwright.Pipeline.load(site.project.file).run(reporter=Dawdler())
    assert [result.status for result in results] == ["built", "built"]


def test_a_wrong_partition_gets_slurms_own_words(site):
    site.pipeline(partition="nowhere")
    assert "invalid partition specified: nowhere" in site.finish(site.start(), status=1)


def test_sbatch_variables_fill_in_what_the_file_leaves_open(site, monkeypatch):
    monkeypatch.setenv("SBATCH_PARTITION", "nowhere")
    site.pipeline()
    said = site.finish(site.start(), status=1)
    assert "SBATCH_PARTITION=nowhere" in said and "invalid partition" in said.lower()

    monkeypatch.setenv("SBATCH_ACCOUNT", "my-lab")
    monkeypatch.setenv("SBATCH_QOS", "low")
    monkeypatch.setenv("SBATCH_JOB_NAME", "mine")
    run = site.start_held(partition=ask("sinfo", "--noheader", "-o%R").split()[0])
    assert ask("squeue", "--noheader", "-o%a").split() == ["my-lab"]
    [script] = site.project.build.glob(".state/slurm/*/logs/*_submission.sh")
    assert "#SBATCH --qos=low\n" in script.read_text()  # without accounting, Slurm keeps no QOS
    site.gate.unlink()
    site.finish(run)

    monkeypatch.setenv("SBATCH_ACCOUNT", "a\nb")
    assert "SBATCH_ACCOUNT must be printable text on one line" in site.finish(site.start(), status=2)


def test_the_default_job_fits_a_small_node(site):
    site.project.pipeline()
    site.finish(site.start("--runner", "slurm"))
    assert site.project.manifest()["documents"] == 12_101


def test_a_job_too_large_for_the_partition_says_what_to_change(site):
    site.pipeline(cpus=CPUS + 1)
    run = site.start()
    said = next(line for line in run.stderr if "PartitionConfig" in line)
    assert f"Jobs of {CPUS + 1} CPU(s) and 60 minutes don't fit" in said
    run.send_signal(signal.SIGINT)
    site.finish(run, 130)


def test_another_version_on_the_nodes(site, monkeypatch):
    on_nodes(site.project, monkeypatch, "import shardwright; shardwright.__version__ = '0.0.0'")
    site.pipeline()
    said = site.finish(site.start(), status=1)
    assert "has shardwright 0.0.0" in said and f"started with shardwright {shardwright.__version__}" in said


def test_jobs_that_keep_dying_at_the_start_end_the_run_with_their_log(site, monkeypatch):
    on_nodes(site.project, monkeypatch, "os.write(2, b'libfoo is missing'); os._exit(1)")
    site.pipeline()
    said = site.finish(site.start(), status=1)
    assert "3 Slurm jobs in a row" in said and "_log.out ends: libfoo is missing" in said
