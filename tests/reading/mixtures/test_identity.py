import shutil

import pytest

import shardwright
from shardwright.reading.mixtures.identity import stream_digest
from shardwright.reading.mixtures.mixture import Mixture
from tests import independent
from tests.mixtures import mix, unique

BASE = {"input": {"a": 1, "b": 2}, "token_budget": 640}


def streams(folder):
    """For our order and Megatron's: the digest, and the first samples."""
    return [
        (stream_digest(Mixture.open(folder), "train", replay), [read[at]["input_ids"].tolist() for at in range(30)])
        for replay in (None, "megatron")
        for read in [shardwright.samples(folder, replay=replay)]
    ]


@pytest.fixture
def first(project):
    independent.write_megatron(project.root / "a/x", unique([5, 9, 30] * 4))
    independent.write_megatron(project.root / "b/y", unique([7, 21] * 9, first=1001))
    mix(project, **BASE)
    return streams(project.build / "mix")


def test_the_digest_changes_exactly_when_the_samples_do(project, first):
    def check(own, megatron, **settings):
        mix(project, **BASE | settings)
        for changes, before, after in zip((own, megatron), first, streams(project.build / "mix"), strict=True):
            assert (before[0] != after[0], before[1] != after[1]) == (changes, changes), settings

    check(False, False, trainers=["returnn"], partition_epoch=2, root="/elsewhere", input={"a": 2, "b": 4})
    check(False, True, token_budget=6400)
    check(True, False, packing="best-fit")
    check(True, False, order="sequential")
    check(True, True, seed=5)
    check(True, True, sequence_length=15)
    check(True, True, input={"a": 2, "b": 1})
    independent.write_megatron(project.root / "b/y", unique([7, 21] * 9, first=2001))
    check(True, True)


def test_the_digest_survives_a_move_and_an_upgrade(project, first):
    shutil.move(project.build, project.root / "moved")
    assert streams(project.root / "moved/mix") == first
    stored = ["9778ce4d9d9e51d87a90dcdf5e052d62", "0d5c8ca532c566302b7188f89fa7d1cd"]  # as in checkpoints
    assert [digest for digest, _ in first] == stored
