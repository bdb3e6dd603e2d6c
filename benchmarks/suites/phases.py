"""Continuing with `after`: the cost of finding what was seen, and the speed of the samples that follow."""

import json
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import PEERS
from benchmarks.harness import SHARDWRIGHT, Bench, Case, Command, Result

SHARDS, DOCUMENTS, LENGTH, SEEN = 1000, 40_000, 2048, 10_000_000


def write_corpus(folder: Path) -> None:
    """About 13 million samples of documents like web pages. To spare the disk, the shards share their tokens."""
    folder.mkdir()
    random = np.random.default_rng(0)
    lengths = random.lognormal(6, 1, DOCUMENTS).astype("<i4") + 1
    random.integers(50_257, size=lengths.sum(), dtype="<u2").tofile(tokens := folder.with_name("tokens"))
    for number in range(SHARDS):
        random.shuffle(lengths)
        ends = np.cumsum(lengths, dtype="<i8")
        os.link(tokens, folder / f"{number:04}.bin")
        with (folder / f"{number:04}.idx").open("wb") as index:
            index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, DOCUMENTS, DOCUMENTS + 1))
            for table in (lengths, 2 * (ends - lengths), np.arange(DOCUMENTS + 1, dtype="<i8")):
                table.tofile(index)


def mixing(bench: Bench, name: str, **settings: object) -> Command:
    opening = {"type": "open", "path": str(bench.scratch / "corpus"), "vocab_size": 50_257}
    pipeline = bench.scratch / f"{name}.yaml"
    pipeline.write_text(
        json.dumps({"steps": [opening, {"type": "read-dataset", "sequence_length": LENGTH, **settings}]})
    )
    return Command(name, [SHARDWRIGHT, "run", pipeline, "--output", bench.scratch / "runs" / name], slow=True)


def ten_million(bench: Bench) -> Iterator[Result]:
    write_corpus(bench.scratch / "corpus")
    [plain] = bench.race(first := mixing(bench, "first"))
    earlier = bench.folder(first) / "mixture"
    yield Result("the first phase", plain.seconds, " s")
    for replay in "shardwright", "megatron":
        after = {"mixture": str(earlier), "samples": SEEN, "replay": replay}
        [measured] = bench.race(later := mixing(bench, replay, after=after, token_budget=2_000_000 * LENGTH))
        yield Result(f"{replay}'s order: the whole run", measured.seconds, " s", at_most=30)
        yield Result(f"{replay}'s order: peak memory", measured.peak_mb, " MB", at_most=500)
        script = [PEERS / "phases.py", earlier, bench.folder(later) / "mixture", replay, str(bench.runs)]
        bench.run(race := Command("samples", [sys.executable, *script]))
        without, continued = json.loads((bench.folder(race) / "seconds.json").read_text())
        yield Result(f"{replay}'s order: samples, against none", without / continued, "×", at_least=0.95)


CASES = [Case("ten-million", ten_million)]
