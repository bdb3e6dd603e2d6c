"""Mixtures, loaded as Megatron-LM loads them: from megatron.args, through megatron-core's builders."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from megatron.core.datasets import helpers

import shardwright
from shardwright import tuning
from shardwright.reading.mixtures.megatron_schedule import MegatronSchedule
from tests import independent
from tests.peers.megatron_trainer import arguments, build, tokens
from tests.project import documents, texts


def load(folder, cached=False, more=""):
    args = arguments(folder / "megatron.args", more=more)
    return build(args, [args.train_samples, None if args.full_validation else args.eval_iters, args.eval_iters], cached)


def assert_replayed(folder, train):
    replay = shardwright.samples(folder, replay="megatron")
    assert len(replay) == arguments(folder / "megatron.args").train_samples <= len(train)
    for position in [len(replay) - 1, *range(len(replay))]:
        assert replay[position]["input_ids"].tolist() == tokens(train, position)
    return replay


def write_shards(folder, shards, first=0):
    """Each shard is a list of sequence lengths. No ID occurs twice."""
    ids = iter(range(first, 2**20))
    for number, lengths in enumerate(shards):
        rows = [{"sequences": [[next(ids) for _ in range(length)]]} for length in lengths]
        independent.write_megatron(folder / f"part{number:03}", rows, "int32")


def random_steps(root, rng):
    steps, weights = [], {}
    for number in range(rng.randint(1, 3)):
        name, count = f"in{number}", rng.choice([0, 0, 2, 25])
        shards = [rng.choices([0, 0, 1, 3, 8, 9, 40], k=rng.randint(1, 30)) for _ in range(count)]
        write_shards(root / name, [[0, 30, *rng.choices(range(20), k=20), 0], *shards], number * 100_000)
        steps.append({"type": "open", "name": name, "path": name})
        chosen = {
            "type": "reindex",
            "drop_shorter_than": 4,
            "repeat": [{"where": {"tokens": {"min": 9}}, "times": 2.5}],
        }
        if view := rng.choice([None, {"type": "resegment", "max_tokens": 7, "overlap": 2}, chosen]):
            steps.append(view | {"name": (name := f"view{number}")})
        weights[name] = rng.choice([1, 1, 3, 0.37])
    return [
        *steps,
        {
            "type": "read-dataset",
            "input": rng.choice([weights, list(weights)]),
            "sequence_length": (length := rng.choice([2, 8, 13])),
            "token_budget": rng.choice([None, length * rng.randint(1, 60), length * rng.randint(300, 1500)]),
            "seed": rng.randint(1, 2**32 - 1),
        },
    ]


@pytest.mark.parametrize("seed", range(30))
def test_replay_gives_megatrons_samples(project, seed):
    project.steps(*random_steps(project.root, random.Random(seed))).run(workers=1)
    train, valid, test = load(project.build / "mixture")
    assert valid is test is None
    assert_replayed(project.build / "mixture", train)


@pytest.mark.parametrize("samples", [1, 24, 25, 26, 42, 43, 49, 50, 67, 68, 75])
def test_replay_at_the_edges_of_epochs_and_of_a_separate_last_one(project, samples):
    write_shards(project.root / "a", [[0, 5, 15, 0] * 10])  # 24 samples in an epoch; the last is apart below 19
    mix = {"type": "read-dataset", "sequence_length": 8, "token_budget": 8 * samples}
    project.steps({"type": "open", "path": "a"}, mix).run(workers=1)
    replay = assert_replayed(project.build / "mixture", load(project.build / "mixture")[0])
    data = shardwright.open(project.root / "a")
    pieces = [data[data.find(piece.tag)][piece.begin : piece.end] for piece in replay.sources(samples - 1)]
    assert np.concatenate(pieces).tolist() == replay[samples - 1]["input_ids"].tolist()


def test_a_blend_that_megatron_would_overdraw_gets_a_larger_surplus(project, monkeypatch):
    write_shards(project.root / "a", [[40] * 100, *[[10]] * 40])
    mix = {"type": "read-dataset", "sequence_length": 8, "token_budget": 8 * 540}
    project.steps({"type": "open", "path": "a"}, mix).run(workers=1)
    with pytest.raises(IndexError, match="oversamples"):
        load(project.build / "mixture", more="--mid-level-dataset-surplus 0.005")
    monkeypatch.setattr(tuning, "REPLAY_TABLE_BYTES", 500)  # so that tables are dropped and made again
    assert_replayed(project.build / "mixture", load(project.build / "mixture")[0])


@pytest.mark.parametrize("splits", [{"heldout": 0.2, "test": 0.2}, {"test": 0.2}])
def test_shares_count_tokens_and_nothing_held_out_is_trained_on(project, splits):
    write_shards(project.root / "few", [[20] * 200])
    write_shards(project.root / "many", [[20] * count for count in (30, 60, 90, 400)], 100_000)
    project.steps(
        {"type": "open", "path": "few"},
        {"type": "reindex", "name": "few", "splits": splits},
        {"type": "open", "name": "opened", "path": "many"},
        {"type": "reindex", "name": "many", "splits": splits},
        {"type": "read-dataset", "input": {"few": 3, "many": 1}, "sequence_length": 16, "token_budget": 16_000},
    ).run(workers=1)
    loaded = dict(zip(("train", "heldout", "test"), load(project.build / "mixture"), strict=True))
    for split in ("train", *splits):
        own = {token for name in ("few", "many") for row in documents(project.build / name, split) for token in row}
        seen = Counter(token for n in range(len(loaded[split])) for token in tokens(loaded[split], n))
        assert seen.keys() <= own
        assert bool(seen) == ("heldout" in splits or split == "train")
        if split == "train":
            share = sum(count for token, count in seen.items() if token < 100_000) / seen.total()
            assert share == pytest.approx(0.75, abs=0.005)


def test_a_run_with_the_cache_in_an_oddly_named_folder(project):
    project.write("data/a.jsonl", texts(120))
    mix = {"type": "read-dataset", "sequence_length": 32}
    output = project.root / "it's $odd; grüße"
    project.pipeline(documents_per_shard=40, splits={"validation": 0.2}, then=[mix]).run(output=output, workers=1)
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        for _ in ("built", "from the cache"):
            assert_replayed(output / "mixture", load(output / "mixture", cached=True)[0])
    finally:
        torch.distributed.destroy_process_group()
    assert list((output / "mixture" / "megatron-cache").glob("*/*.npy"))


@pytest.mark.parametrize("members", [2, 3, 10, 64, 500])
@pytest.mark.parametrize("kind", ["equal", "two sizes", "near", "spread"])
def test_a_jump_far_into_a_blend_lands_where_megatrons_loop_does(members, kind):
    rng, size = np.random.default_rng(members), 30_000 if kind == "spread" else 300_000
    sizes = {
        "equal": np.ones(members),
        "two sizes": rng.choice([1.0, 7.0], members),
        "near": rng.normal(1, 0.01, members),
        "spread": rng.lognormal(0, 3, members),
    }[kind]
    weights, chosen, items = sizes / sizes.sum(), np.zeros(size, np.int16), np.zeros(size, np.int64)
    helpers.build_blending_indices(chosen, items, weights, members, size, False)
    for position in rng.integers(size, size=5).tolist():
        assert np.array_equal(MegatronSchedule(weights).counts(position), np.bincount(chosen[:position], None, members))
        assert MegatronSchedule(weights)[position] == (chosen[position], items[position])


@pytest.mark.parametrize("later", [{}, {"after": {"mixture": "main", "replay": "megatron"}, "token_budget": 900}])
def test_each_input_has_its_own_named_validation_sets(project, later):
    write_shards(project.root / "one", [[20] * 40])
    write_shards(project.root / "two", [[20] * 40] * 2, 100_000)
    splits = {"validation": 0.3, "test": 0.2}
    mix = {"type": "read-dataset", "input": ["web", "code"], "sequence_length": 16}
    project.steps(
        {"type": "open", "path": "one"},
        {"type": "reindex", "name": "web", "splits": splits},
        {"type": "open", "path": "two"},
        {"type": "reindex", "name": "code", "splits": splits},
        mix | {"name": "main", "token_budget": 600},
        mix | {"validation_sets": "per-input"} | later,
    ).run(workers=1)
    train, valid, test = load(project.build / "mixture")
    assert_replayed(project.build / "mixture", train)
    assert test is None
    names, seen = arguments(project.build / "mixture/megatron.args").validation_set_names, {"web": set(), "code": set()}
    assert names == ["web", "code.0", "code.1"]
    for name, dataset in zip(names, valid, strict=True):
        seen[name.partition(".")[0]] |= {token for n in range(len(dataset)) for token in tokens(dataset, n)}
    for name, shards in [("web", 1), ("code", 2)]:
        own = {token for row in documents(project.build / name, "validation") for token in row}
        assert seen[name] <= own
        assert len(own - seen[name]) < 16 * shards
