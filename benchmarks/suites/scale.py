"""What the submitting machine pays for 100 TB in 100,000 files, which here are sparse, and how 128 workers do."""

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import ROOT, SHARDWRIGHT, Bench, BenchmarkError, Case, Command, Result
from benchmarks.simulation.cases import SOURCES, many_workers, simulation

FILES = 100_000
FILE_BYTES = 10**9
UNITS_PER_FILE = 2


def pipeline(folder: Path, files: int) -> Path:
    for number in range(files):
        path = folder / "data" / f"crawl-{number // 1000:03d}" / f"part-{number:06d}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.truncate(FILE_BYTES)
    steps = [
        {"type": "source", "path": "data"},
        {"type": "tokenize", "tokenizer": str(ROOT / "data" / "tokenizer")},
        {"type": "write-shard"},
    ]
    (folder / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    return folder / "pipeline.yaml"


def planned(bench: Bench, file: Path, label: str, status: str) -> Iterator[Result]:
    command = Command("plan", ["sh", "-c", 'exec "$@" > plan.json', "-", SHARDWRIGHT, "plan", file, "--json"])
    (took,) = bench.race(command)
    (step,) = json.loads((bench.folder(command) / "plan.json").read_text())["steps"]
    if step["status"] != status:
        raise BenchmarkError(f"The plan should say {status}: {step}")
    yield Result(f"{label}: time", took.seconds, " s", at_most=10)
    yield Result(f"{label}: CPU time", took.cpu_seconds, " s")
    yield Result(f"{label}: memory", took.peak_mb, " MB", at_most=500)


def listing(bench: Bench) -> Iterator[Result]:
    yield from planned(bench, pipeline(bench.scratch, FILES), "plan of 100,000 files", "would-build")


def parent(bench: Bench) -> Iterator[Result]:
    def simulate(file: Path, *units: int) -> Command:
        return simulation("parent", file, *units)

    file = pipeline(bench.scratch, FILES)
    first = bench.run(simulate(file, FILES * UNITS_PER_FILE * 9 // 10))
    yield Result("the parent, for 90% of the build: CPU time", first.cpu_seconds, " s")
    yield Result("the parent, for 90% of the build: memory", first.peak_mb, " MB")
    rest = bench.run(simulate(file))
    yield Result("the parent, resuming to the end: CPU time", rest.cpu_seconds, " s")
    yield Result("the parent, resuming to the end: memory", rest.peak_mb, " MB")
    yield from planned(bench, file, "plan of the finished build", "up-to-date")


CASES = [Case("plan", listing), Case("parent", parent, long=True), *map(many_workers, SOURCES)]
