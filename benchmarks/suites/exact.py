"""Whole corpora with GPT-2: the IDs of `tokenizers`, in the bytes of megatron-core's builder."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.commands import datasets_map, shardwright
from benchmarks.harness import Bench, Case, Result

BLOCK = 1 << 24


def compare(corpus_name: str, bench: Bench) -> Iterator[Result]:
    job = (bench, bench.inputs.corpus(corpus_name), bench.inputs.tokenizer("gpt2"))
    ours, reference = shardwright(*job), datasets_map(*job)
    bench.run(ours)
    bench.run(reference)
    built, expected = bench.folder(ours) / "corpus", bench.folder(reference)

    yield Result("IDs compared", (expected / "corpus.bin").stat().st_size // 2, at_least=1)
    for label, suffix, dtype in (("IDs", "bin", np.uint16), ("index bytes", "idx", np.uint8)):
        [shard] = built.glob(f"*.{suffix}")
        yield Result(f"{label} that differ", differences(shard, expected / f"corpus.{suffix}", dtype), at_most=0)


def differences(one: Path, other: Path, dtype: type[np.integer]) -> int:
    """The positions at which two arrays differ, counting those that only one of them has."""
    short, long = sorted((np.memmap(path, dtype, mode="r") for path in (one, other)), key=len)
    common = long[: len(short)]
    unequal = (
        np.count_nonzero(short[at : at + BLOCK] != common[at : at + BLOCK]) for at in range(0, len(short), BLOCK)
    )
    return int(sum(unequal)) + len(long) - len(short)


CASES = [Case("prose", partial(compare, "prose")), Case("code", partial(compare, "code"), long=True)]
