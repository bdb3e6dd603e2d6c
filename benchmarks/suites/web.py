"""The headline: web pages with the vocabularies that labs use, in the kinds of file that they keep."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from filecmp import cmp
from functools import partial

from benchmarks.commands import engine_megatron, gigatoken, shardwright
from benchmarks.harness import Bench, BenchmarkError, Case, Command, Result
from benchmarks.suites.build import WARM_UP_MB, read_into_page_cache, require_same_work

PEAK_MB = 750
VOCABULARIES = ("llama3", "tekken", "qwen")
_BUILDER = "megatron.core.datasets.indexed_dataset"


def whole_build(name: str, bench: Bench) -> Iterator[Result]:
    corpus, tokenizer = bench.inputs.corpus("web"), bench.inputs.tokenizer(name)
    sample = bench.inputs.head(corpus, WARM_UP_MB)
    for contender in shardwright, gigatoken, engine_megatron:
        bench.run(contender(bench, sample, tokenizer))
    sources = {"one file": corpus, "zstd": bench.inputs.zstd(corpus), "Parquet": bench.inputs.parquet(corpus)}
    for source in sources.values():
        for file in source.iterdir() if source.is_dir() else [source]:
            read_into_page_cache(file)

    builds = [shardwright(bench, source, tokenizer, name=kind) for kind, source in sources.items()]
    script = replace(engine_megatron(bench, corpus, tokenizer), slow=True)
    imports = Command("importing Megatron", [sys.executable, "-c", f"import {_BUILDER}"], slow=True)
    *ours, engine, theirs, importing = bench.race(*builds, gigatoken(bench, corpus, tokenizer), script, imports)
    _require_same_tokens(bench, *builds)
    require_same_work(bench, builds[0], script)

    yield Result("text a second", corpus.stat().st_size / 1e6 / ours[0].seconds, " MB")
    for kind, measured, most in zip(sources, ours, (1.1, 1.25, 1.25), strict=True):
        yield Result(f"{kind}: time against gigatoken", measured.seconds / engine.seconds, "×", at_most=most)
    yield Result(f"speed against {script.name}", theirs.seconds / ours[0].seconds, "×")
    yield Result("the same, less its imports", (theirs.seconds - importing.seconds) / ours[0].seconds, "×")
    yield Result("peak memory", max(measured.peak_mb for measured in ours), " MB", at_most=PEAK_MB)


def five_rows(bench: Bench) -> Iterator[Result]:
    corpus = bench.scratch / "five.jsonl"
    with bench.inputs.corpus("web").open("rb") as file:
        corpus.write_bytes(b"".join(file.readline() for _ in range(5)))
    for name in VOCABULARIES:
        command = shardwright(bench, corpus, bench.inputs.tokenizer(name), name=name)
        bench.run(command)
        [measured] = bench.race(command)
        yield Result(name, measured.seconds, " s", at_most=1.2)


def tenfold(name: str, bench: Bench) -> Iterator[Result]:
    corpus, tokenizer = bench.inputs.corpus("web"), bench.inputs.tokenizer(name)
    bench.run(shardwright(bench, bench.inputs.head(corpus, WARM_UP_MB), tokenizer))
    sources = {"once": corpus, "ten times": bench.inputs.tenfold(corpus)}
    for source in sources.values():
        read_into_page_cache(source)
    commands = [replace(shardwright(bench, path, tokenizer, name=size), slow=True) for size, path in sources.items()]
    once, ten_times = bench.race(*commands)
    growth = sources["ten times"].stat().st_size / corpus.stat().st_size
    yield Result("time for a byte against the plain corpus", ten_times.seconds / growth / once.seconds, "×", at_most=1)
    yield Result("peak memory", ten_times.peak_mb, " MB", at_most=PEAK_MB)


def _require_same_tokens(bench: Bench, first: Command, *others: Command) -> None:
    for other in others:
        pairs = zip(*(sorted(bench.folder(command).rglob("*.bin")) for command in (first, other)), strict=True)
        if not all(cmp(*pair, shallow=False) for pair in pairs):
            raise BenchmarkError(f"The builds from {first.name} and from {other.name} have different tokens.")


CASES = [
    *(Case(name, partial(whole_build, name)) for name in VOCABULARIES),
    Case("five-rows", five_rows),
    *(Case(f"{name}-tenfold", partial(tenfold, name), long=True) for name in VOCABULARIES),
]
