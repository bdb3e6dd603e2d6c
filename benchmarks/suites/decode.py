"""A corpus moved from GPT-2 to SmolLM2, against the one that SmolLM2 makes of the source."""

import json
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.commands import shardwright
from benchmarks.harness import SHARDWRIGHT, Bench, Case, Command, Result
from benchmarks.suites.exact import differences


def retokenize(corpus_name: str, bench: Bench) -> Iterator[Result]:
    corpus, new = bench.inputs.corpus(corpus_name), bench.inputs.tokenizer("smollm2")
    bench.run(old := shardwright(bench, corpus, bench.inputs.tokenizer("gpt2"), "GPT-2"))
    steps = [
        {"type": "open", "path": str(bench.folder(old) / "corpus")},
        {"type": "decode"},
        {"type": "tokenize", "tokenizer": str(new.path), "bos": False, "eos": new.eos},
        {"type": "write-shard"},
    ]
    (pipeline := bench.scratch / "retokenize.yaml").write_text(json.dumps({"steps": steps}))
    moved = Command("retokenized", [SHARDWRIGHT, "run", pipeline, "--output", bench.scratch / "runs" / "retokenized"])
    bench.run(direct := shardwright(bench, corpus, new, "from text"))
    ours, theirs = bench.race(moved, direct)

    built, expected = (bench.folder(command) / "corpus" for command in (moved, direct))
    files = [file.relative_to(expected) for file in expected.rglob("corpus_*")]
    yield Result("bytes compared", sum((expected / file).stat().st_size for file in files), at_least=1)
    yield Result("bytes that differ", sum(differences(built / f, expected / f, np.uint8) for f in files), at_most=0)
    yield Result("time against a build from text", ours.seconds / theirs.seconds, "×", at_most=2)
    yield Result("CPU time against a build from text", ours.cpu_seconds / theirs.cpu_seconds, "×")
    yield Result("peak memory", ours.peak_mb, " MB", at_most=500)


CASES = [Case("prose", partial(retokenize, "prose")), Case("code", partial(retokenize, "code"), long=True)]
