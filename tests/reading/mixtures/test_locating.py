import random
from collections import defaultdict

import numpy as np
import pytest

import shardwright
from shardwright.reading.mixtures.megatron_schedule import MegatronSchedule
from shardwright.reading.mixtures.schedule import Schedule
from tests import independent
from tests.cli.commands import as_json
from tests.mixtures import mix, unique


def assert_found(samples, ids):
    held = defaultdict(set)
    for number in range(len(samples)):
        for piece in samples.sources(number):
            held[piece.id].add(number)
    assert held and held.keys() <= set(ids)
    assert {id: samples.find(id) for id in ids} == {id: sorted(held[id]) for id in ids}


@pytest.mark.parametrize("seed", range(6))
def test_find_gives_the_samples_whose_sources_name_the_document(project, seed):
    rng, ids = random.Random(seed), ["absent"]
    for shard in ("a/x", "a/y", "b/z", "c/x"):  # the last has the first one's ids
        sizes = [20, *rng.choices([0, 1, 3, 7, 8, 9, 30], k=5), 20]
        independent.write_megatron(project.root / shard, unique(sizes))
        ids += [f"{shard[2:]}/doc-{number}" for number in range(len(sizes))] * (shard != "c/x")
    repeat = [{"where": {"tokens": {"min": 9}}, "times": 2}]
    views = [
        {"type": "reindex", "name": "twice", "input": "a", "repeat": repeat, "splits": {"validation": 0.3}},
        {"type": "resegment", "name": "cut", "input": "b", "max_tokens": 5},
    ]
    train = mix(
        project,
        between=views,
        input={"twice": 3, "cut": rng.choice([1, 9]), "c": 0.5},
        sequence_length=8,
        packing=["concatenate", "best-fit", "none"][seed % 3],
        order="sequential" if seed == 4 else "shuffled",
        token_budget=8 * (20 if seed == 3 else 130),
    )
    assert_found(train[100:3:-3] if seed == 5 else train, ids)
    assert_found(shardwright.samples(project.build / "mix", "validation"), ids)
    if seed in (0, 3):
        assert_found(shardwright.samples(project.build / "mix", replay="megatron"), ids)


@pytest.mark.parametrize(("replay", "packing"), [(None, "concatenate"), (None, "best-fit"), ("megatron", "auto")])
def test_find_in_a_later_phase(project, replay, packing):
    for shard in "xy":
        independent.write_megatron(project.root / "a" / shard, unique([30, 3, 9, 40, 1, 17]))
    main = {"type": "read-dataset", "name": "main", "sequence_length": 5, "token_budget": 80}
    after = {"mixture": "main", "replay": replay or "shardwright"}
    mix(project, between=[main], after=after, sequence_length=8, packing=packing, token_budget=160 if replay else 500)
    assert all(member["tiers"][1]["pieces"] for member in project.manifest("mix")["mixture"]["sources"][0]["members"])
    ids = [f"{shard}/doc-{number}" for shard in "xy" for number in range(6)]
    assert_found(shardwright.samples(project.build / "mix", replay=replay), ids)


@pytest.mark.parametrize(("replay", "overlap"), [(None, 0), (None, 5), ("megatron", 5)])
def test_a_row_is_found_anywhere_in_a_window(project, replay, overlap):
    rows = unique([30, 3, 2, 9, 1, 40, 1, 1, 17])
    independent.write_megatron(project.root / "a/x", rows)
    between = [
        {"type": "write-shard"},
        {"type": "resegment", "by": "window", "max_tokens": 12, "overlap": overlap},
        {"type": "reindex", "name": "some", "fraction": 0.8},
        {"type": "read-dataset", "name": "main", "sequence_length": 5, "token_budget": 30},
    ]
    after = {"mixture": "main", "replay": replay or "shardwright"}
    mix(project, between=between, input="some", after=after, sequence_length=8, token_budget=400)
    for name in ("main", "mix"):
        samples = shardwright.samples(project.build / name, replay=replay)
        tokens = [set(sample["input_ids"].tolist()) for sample in samples]
        held = [[number for number, own in enumerate(tokens) if own.intersection(row)] for row in rows]
        assert [samples.find(f"x/doc-{number}") for number in range(len(rows))] == held
    flags = ["--id", "x/doc-2", *["--replay", replay] * bool(replay)]  # no window starts in that row
    assert as_json("show", project.build / "mix", *flags)["found_in"]["train"]["samples"] == held[2] != []


def test_our_schedule_is_inverted_at_any_position():
    rng = random.Random(0)
    for count in (1, 2, 3, 7):
        for largest in (1, 4, 10**15):
            schedule = Schedule([rng.randint(1, largest) for _ in range(count)])
            for position in [*range(40), *range(10**13, 10**13 + 40)]:
                assert schedule.position(*schedule[position]) == position


def test_megatrons_schedule_is_inverted_even_for_a_rare_member():
    schedule = MegatronSchedule(np.array([0.6, 0.2998, 0.1, 0.0002]))
    chosen = [schedule[position] for position in range(16_000)]
    rare = [position for position, (member, _) in enumerate(chosen) if member == 3]
    assert len(rare) >= 3
    for position in [*rare, *range(12), *range(15_990, 16_000)]:
        assert schedule.position(*chosen[position], position + 1) == position
        assert schedule.position(*chosen[position], position) is None
