"""What a training job pays: random reads, opening a large index, and start-up."""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.commands import PEERS
from benchmarks.harness import Bench, Case, Command, Result
from benchmarks.peers.readers import READS, VOCAB_SIZE, files


def write_pair(bench: Bench, count: int, longest: int) -> Path:
    """Random uint16 tokens, one sequence in each document."""
    prefix, random = bench.scratch / "corpus", np.random.default_rng(0)
    lengths = random.integers(1, longest, count, "<i4", endpoint=True)
    ends = np.cumsum(lengths, dtype="<i8")
    random.integers(0, VOCAB_SIZE, ends[-1], "<u2").tofile(f"{prefix}.bin")
    with prefix.with_suffix(".idx").open("wb") as index:
        index.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1))
        for table in (lengths, 2 * (ends - lengths), np.arange(count + 1, dtype="<i8")):
            table.tofile(index)
    return prefix


def timed(bench: Bench, job: str, prefix: Path) -> dict[str, float]:
    command = Command(job, [sys.executable, PEERS / "readers.py", job, prefix, str(bench.runs)])
    bench.run(command)
    return dict(json.loads((bench.folder(command) / "seconds.json").read_text()))


def random_reads(bench: Bench) -> Iterator[Result]:
    seconds = timed(bench, "reads", write_pair(bench, 50_000, 2048))
    checked = "megatron-core, copied and checked"
    for name, label, rivals in [
        ("open", "open()[i]", ["megatron-core", "RETURNN"]),
        ("MegatronDataset", "MegatronDataset[i]", [checked, "RETURNN"]),
        ("epoch", "an epoch, with tags", [checked, "RETURNN"]),
    ]:
        yield Result(f"{label}: one read", seconds[name] / READS * 1e6, " µs")
        # megatron-core alone gives a view and touches no token, so it sets no target for what must copy and check.
        for peer in dict.fromkeys(["megatron-core", *rivals]):
            least = 1 if peer in rivals else None
            yield Result(f"{label}: speed against {peer}", seconds[peer] / seconds[name], "×", at_least=least)


def large_index(bench: Bench) -> Iterator[Result]:
    seconds = timed(bench, "opening", write_pair(bench, 10_000_000, 4))
    for name in ("open", "MegatronDataset"):
        yield Result(f"{name}: opening and checking", seconds[name] * 1e3, " ms")
        yield Result(f"{name}: speed against RETURNN", seconds["RETURNN"] / seconds[name], "×", at_least=1)


def first_read(bench: Bench) -> Iterator[Result]:
    prefix = str(write_pair(bench, 50_000, 64))
    scripts = {
        "numpy": "import numpy",
        "open": f"import shardwright; shardwright.open({prefix!r})[0]",
        "MegatronDataset": f"import shardwright; shardwright.MegatronDataset(**{files(prefix)!r}).epoch(1)[0]",
    }
    commands = [Command(name, [sys.executable, "-c", script]) for name, script in scripts.items()]
    for command in commands:
        bench.run(command)
    numpy, *ours = bench.race(*commands)
    for command, measured in zip(commands[1:], ours, strict=True):
        extra = (measured.seconds - numpy.seconds) * 1e3
        yield Result(f"{command.name}: import and first read, beyond NumPy", extra, " ms", at_most=50)


CASES = [Case("random", random_reads), Case("large-index", large_index), Case("first-read", first_read)]
