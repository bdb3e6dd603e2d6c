"""Phases, launched one after another from the configs, through megatron-core's builders."""

import random
from collections import Counter

import pytest

import shardwright
from tests import independent
from tests.mixtures import unique
from tests.peers.megatron_trainer import Checkpoint
from tests.project import documents

BATCH = 4
EVALUATE = "--eval-iters 2 --eval-interval 3"


def phase(name, samples, after=None, stop=None, length=8, **settings):
    step = {"type": "read-dataset", "name": name, "sequence_length": length, "token_budget": samples * length}
    earlier = {"after": {"mixture": after, "samples": stop, "replay": "megatron"}} if after else {}
    return step | {"input": {"a": 3, "b": 1}, "global_batch_size": BATCH, "trainers": ["megatron"]} | earlier | settings


def corpus(project, name, shards, first=1):
    for number, sizes in enumerate(shards):
        independent.write_megatron(project.root / name / f"s{number}", unique(sizes, first + 3000 * number))
    return {"type": "open", "name": name, "path": name, "vocab_size": 60_000}


@pytest.fixture
def inputs(project):
    """About 3,000 training tokens in each, all different."""
    rng, steps = random.Random(0), []
    for name, first in ("a", 1), ("b", 20_000):
        opened = corpus(project, name, [rng.choices([1, 5, 12, 30], k=count) for count in (40, 90, 170)], first)
        steps += [opened | {"name": f"all-{name}"}, {"type": "reindex", "name": name, "splits": {"validation": 0.15}}]
    return steps


def replay(folder):
    return [sample["input_ids"].tolist() for sample in shardwright.samples(folder, replay="megatron")]


def assert_no_repeats(*launches):
    """Within a phase, the last token of a sample is the first of another. Between phases not even that is shared."""
    seen = set()
    for samples in launches:
        assert max(Counter(token for sample in samples for token in sample[:-1]).values()) == 1
        own = {token for sample in samples for token in sample}
        assert seen.isdisjoint(own)
        seen |= own


def test_a_planned_run_of_three_phases(project, inputs):
    steps = [
        phase("main", 200),
        phase("anneal", 120, "main", input={"a": 1, "b": 2}),
        phase("long", 32, "anneal", length=24),
    ]
    project.steps(*inputs, *steps).run(workers=1)
    run, build = Checkpoint(), project.build
    main = run.launch(build / "main/megatron.args", build / "long/megatron-phase-1.args", more=EVALUATE)
    files = build / "anneal/megatron.args", build / "long/megatron-phase-2.args"
    anneal = run.launch(*files, more=f"{EVALUATE} --exit-interval 61")
    assert run.step == 61
    anneal += run.launch(*files, more=EVALUATE)
    long = run.launch(build / "long/megatron.args", more=EVALUATE)
    assert [main, anneal, long] == [replay(build / step["name"]) for step in steps]
    assert_no_repeats(main, anneal, long)
    held_out = {token for name in "ab" for row in documents(build / name, "validation") for token in row}
    assert len(run.validated) == 88 // 3 * 2 * BATCH
    assert {token for sample in run.validated for token in sample} <= held_out


def test_changes_in_a_run_that_was_started_without_one(project, inputs):
    """The first mixture takes `a` more than once, so that Megatron's order of it depends on the size."""
    steps = [*inputs, phase("main", 1001, global_batch_size=None)]
    project.steps(*steps).run(workers=1)
    run, build = Checkpoint(), project.build
    main = run.launch(build / "main/megatron.args", more=f"{EVALUATE} --global-batch-size 4 --exit-interval 25")
    steps += [phase("second", 150, "main", stop=100, input={"a": 1, "b": 1})]
    assert [result.status for result in project.steps(*steps).run(workers=1)][-2] == "up-to-date"
    second = run.launch(build / "second/megatron.args", more=f"{EVALUATE} --exit-interval 45")
    steps += [phase("third", 103, "second", stop=80), phase("fourth", 40, "third")]
    project.steps(*steps).run(workers=1)
    third = run.launch(build / "third/megatron.args", more=EVALUATE)
    fourth = run.launch(build / "fourth/megatron.args", more=EVALUATE)
    assert not list(build.glob("*/megatron-phase-*"))
    for name, trained, count in (
        ("main", main, 100),
        ("second", second, 80),
        ("third", third, 100),
        ("fourth", fourth, 40),
    ):
        assert trained == replay(build / name)[:count]
    once_each = sorted({token for sample in main for token in sample})  # it shuffles its epochs together
    assert_no_repeats([once_each], second, third, fourth)


@pytest.mark.parametrize("seed", range(4))
def test_unseen_tokens_that_only_just_suffice_are_not_repeated_in_silence(project, seed):
    rng, small = random.Random(seed), seed % 2
    shards = [rng.choices([3, 9, 14], k=rng.randint(2, 8) if small else rng.randint(15, 60)) for _ in range(8)]
    settings = {"input": "a", "global_batch_size": 1}
    steps = corpus(project, "a", shards), phase("main", sum(map(sum, shards)) // 8 // 3, **settings)
    project.steps(*steps).run(workers=1)
    seen = {token for sample in replay(project.build / "main") for token in sample}
    left = [
        sum(token not in seen for row in unique(own, 1 + 3000 * n) for token in row) for n, own in enumerate(shards)
    ]
    most = sum(max(tokens - 1, 0) // 8 for tokens in left)
    for samples in most - 1, most, most + 1, sum(left) // 8:
        heard = project.steps(*steps, phase("later", samples, "main", **settings)).warnings(workers=1)
        trained = Checkpoint(steps[1]["token_budget"] // 8).launch(project.build / "later/megatron.args")
        assert trained == replay(project.build / "later")
        given, repeating = set(seen), 0
        for sample in trained:
            repeating += not given.isdisjoint(sample[:-1])
            given.update(sample[:-1])
        said = [int(text.split("up to ")[1].split()[0]) for text in heard if "in Megatron's order" in text]
        assert repeating <= sum(said)
        if not small:
            assert repeating == sum(said)
            assert bool(repeating) == (samples > most)
