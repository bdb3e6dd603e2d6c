"""What a second run costs: with nothing to do, and with a little more data."""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.harness import SHARDWRIGHT, Bench, BenchmarkError, Case, Command, Result
from benchmarks.suites.build import read_into_page_cache

# With this, the hub's client raises an error in place of making a request.
OFFLINE = ["env", "HF_HUB_OFFLINE=1"]


def code(bench: Bench) -> Iterator[Result]:
    corpus, tokenizer = bench.inputs.corpus("code"), bench.inputs.tokenizer("gpt2")
    more = bench.inputs.head(bench.inputs.corpus("prose"), corpus.stat().st_size / 1e8)
    output = bench.scratch / "build"

    def command(name: str, *files: Path) -> Command:
        steps = [
            {"type": "source", "path": [str(file) for file in files]},
            {"type": "tokenize", "tokenizer": str(tokenizer.path), "eos": tokenizer.eos},
            {"type": "write-shard"},
        ]
        pipeline = bench.scratch / f"{name}.yaml"
        pipeline.write_text(json.dumps({"output": str(output), "steps": steps}))
        return Command(
            name, [*OFFLINE, "sh", "-c", 'exec "$@" > result.json', "-", SHARDWRIGHT, "run", pipeline, "--json"]
        )

    def step(ran: Command) -> dict[str, object]:
        return dict(json.loads((bench.folder(ran) / "result.json").read_text())["steps"][0])

    commands = _, again, added = command("full", corpus), command("again", corpus), command("added", corpus, more)
    read_into_page_cache(corpus)
    rounds = []
    for _turn in range(bench.runs):
        shutil.rmtree(output, ignore_errors=True)
        rounds.append([bench.run(each) for each in commands])
        if step(again)["status"] != "up-to-date" or step(added)["status"] != "built":
            raise BenchmarkError(f"The reruns did other work than expected: {step(again)}, {step(added)}")
    full, idle, adding = (median(run.seconds for run in runs) for runs in zip(*rounds, strict=True))
    full_cpu, idle_cpu, adding_cpu = (median(run.cpu_seconds for run in runs) for runs in zip(*rounds, strict=True))
    rows = int(str(step(added)["rows_read"])) / more.read_bytes().count(b"\n")
    yield Result("up-to-date rerun", idle, " s", at_most=1)
    yield Result("up-to-date rerun, CPU time", idle_cpu, " s")
    yield Result("1% more data: rows tokenized against the new file's", rows, "×", at_least=1, at_most=1)
    yield Result("1% more data: time against a full build", adding / full, "×", at_most=0.5)
    yield Result("1% more data: CPU time against a full build", adding_cpu / full_cpu, "×")


CASES = [Case("gpt2-code", code)]
