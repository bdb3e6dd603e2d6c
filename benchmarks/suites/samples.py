"""From shards to samples: their speed, the wait for the first, and how well and quickly best-fit packs."""

import json
import struct
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import PEERS, shardwright
from benchmarks.harness import SHARDWRIGHT, Bench, Case, Command, Result


def mixing(bench: Bench, name: str, corpus: Path, **settings: Any) -> Command:
    """Writes `mixture` in the command's folder."""
    steps = [{"type": "open", "path": str(corpus)}, {"type": "read-dataset", "pad": 0, **settings}]
    pipeline = bench.scratch / f"{name}.yaml"
    pipeline.write_text(json.dumps({"steps": steps}))
    return Command(name, [SHARDWRIGHT, "run", pipeline, "--output", bench.scratch / "runs" / name])


def mixture(bench: Bench, name: str, corpus: Path, **settings: Any) -> Path:
    bench.run(command := mixing(bench, name, corpus, **settings))
    return bench.folder(command) / "mixture"


def padding(folder: Path) -> float:
    """In percent."""
    described = json.loads((folder / "manifest.json").read_text())
    blend = described["mixture"]
    return float(100 * (1 - described["tokens"] / (blend["samples"]["train"] * blend["sequence_length"])))


def on_corpus(name: str, packed_length: int) -> Case:
    def run(bench: Bench) -> Iterator[Result]:
        bench.run(build := shardwright(bench, bench.inputs.corpus(name), bench.inputs.tokenizer("gpt2")))
        corpus = bench.folder(build) / "corpus"
        packed = mixture(bench, "packed", corpus, sequence_length=packed_length, packing="best-fit")
        yield Result(f"best-fit at {packed_length}: padding", padding(packed), "%", at_most=0.1)

        endless = mixture(bench, "endless", corpus, sequence_length=2048, token_budget="1T")
        script = f"import shardwright; shardwright.samples({str(endless)!r})[0]"
        [first] = bench.race(Command("first sample", [sys.executable, "-c", script]))
        yield Result("first sample of a trillion tokens, from launch", first.seconds, " s", at_most=1)

        arguments = [endless, corpus / "corpus_00000", str(bench.runs)]
        bench.run(race := Command("samplers", [sys.executable, PEERS / "samplers.py", *arguments]))
        seconds = json.loads((bench.folder(race) / "seconds.json").read_text())
        yield Result("samples of 2048 a second", 1 / seconds["shardwright"])
        yield Result("speed against GPTDataset", seconds["GPTDataset"] / seconds["shardwright"], "×", at_least=2)

    return Case(name, run)


def ten_million(bench: Bench) -> Iterator[Result]:
    """One shard, so one core packs it. Packing reads only the index, so the data file is left sparse."""
    count, prefix = 10_000_000, bench.scratch / "corpus"
    lengths = np.random.default_rng(0).lognormal(6, 1, count).astype("<i4") + 1  # like web pages
    ends = np.cumsum(lengths, dtype="<i8")
    with prefix.with_suffix(".bin").open("wb") as data:
        data.truncate(2 * int(ends[-1]))
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1))
        for table in (lengths, 2 * (ends - lengths), np.arange(count + 1, dtype="<i8")):
            table.tofile(index)
    command = mixing(bench, "best-fit", prefix, sequence_length=2048, packing="best-fit")
    [measured] = bench.race(replace(command, slow=True))
    yield Result("the whole run", measured.seconds, " s", at_most=30)
    yield Result("padding", padding(bench.folder(command) / "mixture"), "%")
    yield Result("peak memory", measured.peak_mb, " MB", at_most=500)


CASES = [on_corpus("code", 2048), on_corpus("prose", 8192), Case("ten-million", ten_million)]
