"""Mixtures of corpora in which every token is different, so that a sample shows where it came from."""

from itertools import pairwise

import shardwright
from tests.independent import running

PAD = 0


def unique(sizes, first=1):
    return [list(range(first + begin, first + end)) for begin, end in pairwise(running(sizes))]


def mix(project, opening=(), between=(), **settings):
    """Opens the project's folders `a`, `b` and `c`, where they exist, and blends them."""
    names = [name for name in "abc" if (project.root / name).exists()]
    project.steps(
        *({"type": "open", "name": name, "path": name, "vocab_size": 60_000, **dict(opening)} for name in names),
        *between,
        {"type": "read-dataset", "name": "mix", "input": "a", "sequence_length": 16, "pad": PAD, **settings},
    ).run(workers=1)
    return shardwright.samples(project.build / "mix")


def plain(sample):
    assert {values.dtype.name for values in sample.values()} == {"int64"}
    return {key: values.tolist() for key, values in sample.items()}


def pieces(sample):
    """Without the padding."""
    starts = [at for at, position in enumerate(sample["position_ids"]) if position == 0]
    parts = [sample["input_ids"][begin:end] for begin, end in pairwise([*starts, None])]
    return [part for part in parts if part[0] != PAD]
