"""Speed and memory of a whole build, from JSON Lines to checksummed Megatron shards on disk."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks.commands import datasets_map, datatrove, gigatoken, shardwright
from benchmarks.harness import SHARDWRIGHT, Bench, BenchmarkError, Case, Command, Result
from benchmarks.inputs import TokenizerFile

PEAK_MB = 500
WARM_UP_MB = 0.2

Contender = Callable[[Bench, Path, TokenizerFile], Command]


def start_up(bench: Bench) -> Iterator[Result]:
    command = Command("shardwright", [SHARDWRIGHT, "--help"])
    bench.run(command)
    [measured] = bench.race(command)
    yield Result("shardwright --help", measured.seconds, " s", at_most=0.3)


def versus(name: str, peers: Mapping[Contender, float | None], *, slow: bool = False, long: bool = False) -> Case:
    """A race named `<tokenizer>-<corpus>[-<more>]`. `peers` gives the speed-up to reach over each, if any."""
    tokenizer_name, corpus_name, *_ = name.split("-")

    def run(bench: Bench) -> Iterator[Result]:
        corpus, tokenizer = bench.inputs.corpus(corpus_name), bench.inputs.tokenizer(tokenizer_name)
        contenders = [shardwright, *peers]
        for contender in contenders:
            bench.run(contender(bench, bench.inputs.head(corpus, WARM_UP_MB), tokenizer))
        read_into_page_cache(corpus)

        commands = [contender(bench, corpus, tokenizer) for contender in contenders]
        ours, *theirs = bench.race(*(replace(command, slow=slow or command.slow) for command in commands))
        yield Result("text a second", corpus.stat().st_size / 1e6 / ours.seconds, " MB")
        for peer, command, measured in zip(peers, commands[1:], theirs, strict=True):
            if peer is not gigatoken:
                require_same_work(bench, commands[0], command)
            yield Result(f"speed against {command.name}", measured.seconds / ours.seconds, "×", at_least=peers[peer])
        yield Result("peak memory", ours.peak_mb, " MB", at_most=PEAK_MB)

    return Case(name, run, long)


def tenfold(tokenizer_name: str, corpus_name: str, *, long: bool = False) -> Case:
    def run(bench: Bench) -> Iterator[Result]:
        corpus, tokenizer = bench.inputs.corpus(corpus_name), bench.inputs.tokenizer(tokenizer_name)
        [once] = bench.race(replace(shardwright(bench, corpus, tokenizer), slow=True))
        [ten_times] = bench.race(replace(shardwright(bench, bench.inputs.tenfold(corpus), tokenizer), slow=True))
        yield Result("peak memory", ten_times.peak_mb, " MB", at_most=PEAK_MB)
        yield Result("peak memory against the plain corpus", ten_times.peak_mb / once.peak_mb, "×")

    return Case(f"{tokenizer_name}-{corpus_name}-tenfold", run, long)


def read_into_page_cache(path: Path) -> None:
    with path.open("rb") as file:
        while file.read(1 << 24):
            pass


def require_same_work(bench: Bench, *commands: Command) -> None:
    """Sizes may differ a little, because datatrove turns a quoted special token into its ID."""
    sizes = {c.name: sum(file.stat().st_size for file in bench.folder(c).rglob("*.bin")) for c in commands}
    if not min(sizes.values()) or not math.isclose(min(sizes.values()), max(sizes.values()), rel_tol=1e-3):
        raise BenchmarkError(f"The contenders wrote different amounts of tokens, in bytes: {sizes}")


CASES = [
    Case("help", start_up),
    versus("gpt2-code", {gigatoken: 1}),
    versus("gpt2-prose", {gigatoken: None, datatrove: 25, datasets_map: None}),
    # gigatoken by itself cannot take SmolLM2 or XLM-R.
    versus("smollm2-prose", {}),
    versus("smollm2-code", {}, slow=True),
    versus("sentencepiece-prose", {gigatoken: None}, slow=True),
    versus("sentencepiece-code", {}, slow=True),
    versus("xlmr-prose", {datatrove: 1}, slow=True),
    tenfold("gpt2", "prose"),
    versus("gpt2-code-peers", {datatrove: None, datasets_map: None}, long=True),
    versus("smollm2-prose-peers", {datatrove: None, datasets_map: None}, long=True),
    versus("smollm2-code-peers", {datatrove: None, datasets_map: None}, long=True),
    versus("sentencepiece-prose-peers", {datatrove: None, datasets_map: None}, long=True),
    versus("sentencepiece-code-peers", {gigatoken: None, datatrove: None, datasets_map: None}, slow=True, long=True),
    versus("xlmr-code", {datatrove: 1}, slow=True, long=True),
    tenfold("gpt2", "code", long=True),
    tenfold("smollm2", "prose", long=True),
    tenfold("sentencepiece", "prose", long=True),
    tenfold("xlmr", "prose", long=True),
]
