"""What a cluster runner costs: the same build on this machine's cores, with the local runner and through a server."""

import json
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, SHARDWRIGHT, Bench, BenchmarkError, Case, Command, Result
from benchmarks.inputs import CORES

LEAST_SECONDS = 60
MOST_SLOWDOWN = 1.25
TINY_MB, TRIAL_MB = 0.01, 16


def against_local(name: str, runner: Mapping[str, Any]) -> Case:
    """`runner` is the pipeline's `runner:` block."""

    def run(bench: Bench) -> Iterator[Result]:
        corpus = bench.inputs.corpus("prose")
        tiny = [bench.inputs.head(corpus, TINY_MB)]
        local = {"type": "local", "workers": CORES}
        build(bench, tiny, local)  # compiles bytecode
        idle, waiting = build(bench, tiny, local), build(bench, tiny, runner)
        # Tokenizing is slow with XLM-R, so a long build needs little disk.
        piece = bench.inputs.head(corpus, TRIAL_MB)
        trying_out = bench.inputs.megabytes is not None
        files = [piece]
        while (here := build(bench, files, local)) < LEAST_SECONDS and not trying_out:
            files = copies(bench, piece, math.ceil(1.2 * LEAST_SECONDS * len(files) / max(here - idle, 1)))
        there = build(bench, files, runner)
        manifests = [bench.scratch / "runs" / kind / "corpus" / "manifest.json" for kind in ("local", runner["type"])]
        if manifests[0].read_bytes() != manifests[1].read_bytes():
            raise BenchmarkError(f"The {name} runner wrote other bytes than the local one.")
        yield Result("the local build", here, " s", at_least=LEAST_SECONDS)
        yield Result("start-up and queueing", waiting - idle, " s")
        yield Result("time against local, without those", (there - waiting + idle) / here, "×", at_most=MOST_SLOWDOWN)
        yield Result("time against local, in all", there / here, "×")

    return Case(name, run, long=True)


def copies(bench: Bench, piece: Path, count: int) -> list[Path]:
    paths = [bench.scratch / f"copy-{number}.jsonl" for number in range(count)]
    for path in paths:
        path.write_bytes(piece.read_bytes())
    return paths


def build(bench: Bench, files: list[Path], runner: Mapping[str, Any]) -> float:
    """Its seconds, timed inside the namespace once the servers are up."""
    steps = [
        {"type": "source", "path": list(map(str, files))},
        {"type": "tokenize", "tokenizer": str(bench.inputs.tokenizer("xlmr").path), "eos": "</s>"},
        {"type": "write-shard"},
    ]
    kind, pipeline, clock = runner["type"], bench.scratch / "pipeline.yaml", bench.scratch / "seconds"
    pipeline.write_text(json.dumps({"runner": runner, "steps": steps}))
    inside = [
        "env",
        f"PYTHONPATH={ROOT}",
        ROOT / "tests/cluster/isolated",
        sys.executable,
        "-m",
        "benchmarks.on_cluster",
    ]
    arguments = [SHARDWRIGHT, "run", pipeline, "--output", bench.scratch / "runs" / kind]
    bench.run(Command(kind, [*inside, kind, clock, *arguments]))
    seconds = float(clock.read_text())
    print(f"  {kind:<20} {seconds:8.2f} s   {sum(file.stat().st_size for file in files) / 1e6:.2f} MB", flush=True)
    return seconds


CASES = [
    against_local("slurm", {"type": "slurm", "workers": CORES, "cpus": CORES}),
    against_local("ray", {"type": "ray", "workers": CORES}),
]
