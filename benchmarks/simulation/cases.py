"""Measure a build of web text with Llama 3's vocabulary, check the model against it, and simulate many workers."""

import json
import random
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from benchmarks.harness import ROOT, SHARDWRIGHT, Bench, Case, Command, Result
from benchmarks.inputs import CORES
from benchmarks.simulation.costs import Costs
from benchmarks.simulation.workers import GROUP_ROWS


@dataclass(frozen=True)
class Shape:
    gigabytes: int  # of text
    files: int
    target: int | None = None  # for the efficiency
    workers: int = 128


@dataclass(frozen=True)
class Source:
    name: str
    suffix: str
    files: int  # that are measured
    shapes: Sequence[Shape]


SOURCES = [
    Source("jsonl", ".jsonl", 1, [Shape(1000, 1, 80), Shape(100, 1)]),
    Source("zstd", ".jsonl.zst", 16, [Shape(1000, 2048, 80), Shape(1000, 256), Shape(1000, 16)]),
    Source("parquet", ".parquet", 16, [Shape(1000, 256, 80)]),
    Source("one-zstd", ".jsonl.zst", 1, [Shape(20, 1, workers=8), Shape(20, 1)]),
]


def simulation(module: str, *arguments: object) -> Command:
    python = ["env", f"PYTHONPATH={ROOT}", sys.executable]
    return Command(module, [*python, "-m", f"benchmarks.simulation.{module}", *map(str, arguments)])


def _write_source(corpus: Path, source: Source, folder: Path) -> None:
    folder.mkdir()
    with corpus.open("rb") as file:
        for number in range(source.files):
            lines, path = (
                file.readlines(corpus.stat().st_size // source.files + 1),
                folder / f"{number:02}{source.suffix}",
            )
            if path.suffix == ".parquet":
                pq.write_table(pa.Table.from_pylist(list(map(json.loads, lines))), path, row_group_size=GROUP_ROWS)
            else:
                path.write_bytes(zstandard.compress(b"".join(lines)) if path.suffix == ".zst" else b"".join(lines))


class _Study:
    def __init__(self, bench: Bench, source: Source) -> None:
        self._bench, self._source, corpus = bench, source, bench.inputs.corpus("web")
        self._text_bytes, self._data = corpus.stat().st_size, bench.scratch / "data"
        _write_source(corpus, source, self._data)
        bench.run(self._real(self._pipeline(bench.inputs.head(corpus, 0.2)), 1))  # fills the caches
        log, self._costs_file = bench.scratch / "costs.log", bench.scratch / "costs.json"
        bench.run(simulation("costs", log, *self._real(self._pipeline(self._data), 1).argv[1:]))
        self._costs = Costs.measured(log, bench.scratch / "runs" / "costs" / "out" / "corpus")
        self._costs_file.write_text(json.dumps(asdict(self._costs)))

    def _pipeline(self, data: Path) -> Path:
        tokenizer, file = self._bench.inputs.tokenizer("llama3"), self._bench.scratch / "pipeline.yaml"
        steps = [
            {"type": "source", "path": str(data)},
            {"type": "tokenize", "tokenizer": str(tokenizer.path), "eos": tokenizer.eos},
            {"type": "write-shard"},
        ]
        file.write_text(json.dumps({"output": "runs/node/out", "steps": steps}))
        return file

    def _real(self, pipeline: Path, workers: int) -> Command:
        argv = [SHARDWRIGHT, "run", pipeline, "--output", "out", "--workers", str(workers)]
        return Command("shardwright", list(map(str, argv)), slow=True)

    def _simulate(self, sizes: Sequence[int], workers: int, cores: int) -> dict[str, float]:
        folder = self._bench.scratch / "imaginary"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for number, size in enumerate(sizes):
            (folder / f"{number:05}{self._source.suffix}").write_text(str(size))
        command = simulation("node", self._pipeline(folder), self._costs_file, self._text_bytes, workers, cores)
        self._bench.run(command)
        return dict(json.loads((self._bench.folder(command) / "simulated.json").read_text()))

    def costs(self) -> Iterator[Result]:
        costs, gigabytes = self._costs, self._text_bytes / 1e9
        for label, seconds in {
            "tokenizing": sum(seconds for _, seconds in costs.units),
            "unpacking for other workers": costs.spool,
            "appending and hashing": costs.append,
            "sealing": costs.seal,
            "hashing a shard again": costs.checksum,
            "deleting parts": costs.delete * costs.shard_bytes,
        }.items():
            if seconds:
                yield Result(f"CPU time for a GB of text: {label}", seconds / gigabytes, " s")
        yield Result("CPU time for each worker: its fork", costs.fork * 1000, " ms")
        yield Result("CPU time for each worker: loading", costs.load, " s")

    def checked(self, workers: int) -> Iterator[Result]:
        (real,) = self._bench.race(self._real(self._pipeline(self._data), workers))
        model = self._simulate([file.stat().st_size for file in sorted(self._data.iterdir())], workers, CORES)
        label = f"{workers} workers, the model against the real build"
        yield Result(f"{label}: CPU time", model["cpu_seconds"] / real.cpu_seconds, "×", 0.8, 1.25)
        yield Result(f"{label}: time", model["seconds"] / real.seconds, "×", 0.8, 1.25)

    def simulated(self, shape: Shape) -> Iterator[Result]:
        text_bytes, draw = shape.gigabytes * 10**9, random.Random(0)
        weights = [draw.uniform(0.5, 1.5) for _ in range(shape.files)]  # real files differ in size
        total = text_bytes * self._costs.source_bytes / self._text_bytes
        model = self._simulate([int(total * weight / sum(weights)) for weight in weights], shape.workers, shape.workers)
        label = f"{shape.workers} workers, {shape.gigabytes:,} GB in {shape.files:,} file(s)"
        efficiency = 100 * total * self._costs.work / (shape.workers * model["seconds"])
        yield Result(f"{label}: efficiency", round(efficiency), "%", at_least=shape.target)
        if shape.target:
            yield Result(f"{label}: time", model["seconds"], " s")
            yield Result(f"{label}: the parent's CPU time", model["parent_seconds"], " s")
            yield Result(f"{label}: scratch", model["scratch_bytes"] / 1e9, " GB")


def many_workers(source: Source) -> Case:
    def run(bench: Bench) -> Iterator[Result]:
        study = _Study(bench, source)
        yield from study.costs()
        yield from study.checked(2)
        for shape in source.shapes:
            yield from study.simulated(shape)

    return Case(f"workers-{source.name}", run)
