import json
import random

import numpy as np
import pytest

import shardwright
from shardwright.reading.mixtures.schedule import Schedule
from tests import independent
from tests.mixtures import PAD, mix, plain, unique
from tests.project import contents, documents, texts


@pytest.fixture
def two(project):
    """`a` has 320 tokens in short sequences and many shards, and `b` 1,600 in one."""
    for number in range(8):
        independent.write_megatron(project.root / f"a/x{number}", unique([4] * 10, first=1 + 40 * number))
    independent.write_megatron(project.root / "b/y", unique([1600], first=1001))
    return project


def test_shares_hold_in_every_window_of_a_thousand_samples():
    rng = random.Random(0)
    for count in (1, 2, 3, 8, 21):
        weights = [int(10 ** rng.uniform(11, 15)) for _ in range(count)]
        schedule, start = Schedule(weights), rng.choice([0, 10**12])
        drawn, chosen = schedule.counts(start), []
        for position in range(start, start + 3000):
            source, before = schedule[position]
            assert before == drawn[source]
            drawn[source] += 1
            chosen.append(source)
        for source, weight in enumerate(weights):
            windows = np.convolve(np.equal(chosen, source), np.ones(1000), "valid")
            assert np.abs(windows - 1000 * weight / sum(weights)).max() <= (count - 1).bit_length()


@pytest.mark.parametrize("packing", ["concatenate", "best-fit", "none"])
def test_weights_are_shares_of_real_tokens(two, packing):
    samples = mix(two, input={"a": "30%", "b": "70%"}, packing=packing, token_budget=32_000)
    tokens = np.concatenate([sample["input_ids"] for sample in samples])
    assert len(tokens) == 32_000
    assert np.mean(tokens[tokens != PAD] < 1000) == pytest.approx(0.3, abs=0.005)


def test_a_list_gives_one_epoch_of_each(two):
    tokens = np.concatenate([sample["input_ids"] for sample in mix(two, input=["a", "b"])])
    assert sorted(tokens) == [*range(1, 321), *range(1001, 2601)]


def test_held_out_splits_are_read_once_in_order_and_no_token_is_copied(project):
    steps = []
    for seed, name in enumerate("abc"):
        project.write(f"{name}.jsonl", texts(30, seed))
        steps += [
            {"type": "source", "path": f"{name}.jsonl"},
            {"type": "tokenize", "tokenizer": "tokenizer"},
            {"type": "write-shard", "name": name, **({"splits": {"validation": 0.3}} if name != "b" else {})},
        ]
    blend = {"input": {"a": 1, "b": 5, "c": 9}, "sequence_length": 8, "token_budget": 80}
    project.steps(*steps, {"type": "read-dataset", **blend}).run(workers=1)
    streams = [np.concatenate(documents(project.build / name, "validation")).tolist() for name in "ac"]
    expected = [stream[at : at + 8] for stream in streams for at in range(0, len(stream) - 7, 8)]
    folder = project.build / "mixture"
    assert [plain(sample)["input_ids"] for sample in shardwright.samples(folder, "validation")] == expected
    assert len(shardwright.samples(folder)) == 10
    assert {path.is_symlink() for path in folder.rglob("*.bin")} == {True}


def test_a_built_step_has_a_summary_and_an_up_to_date_one_a_line(two):
    mix(two, input={"a": 3, "b": 1}, token_budget=3200)
    forced, again = (two.command("run", "--workers", 1, *flags) for flags in (["--force", "mix"], []))
    assert again.stdout == "mix: up to date in build/mix\n"
    assert forced.stdout.splitlines()[:6] == [
        "mix: built in build/mix",
        "  16 tokens a sample, packing: concatenate",
        "  train: 200 samples, 100.00% full",
        "  source  tokens   share  epochs",
        "  a          320  75.00%    7.50",
        "  b        1,600  25.00%    0.50",
    ]
    assert "megatron.json" in forced.stdout.splitlines()[6]
    assert "a is repeated 7.5 times" in forced.stderr
    assert "b is repeated" not in forced.stderr


def test_the_summary_shows_padding_and_refused_configs(project):
    document = {"sequences": [[1, 2, 3, 4]], "loss_masking_spans": [(0, 2)]}
    independent.write_fast_llm(project.root / "a/x.fast_llm_dataset", [document])
    mix(project)
    printed = project.command("run", "--force", "mix").stdout
    assert "train: 1 sample, 25.00% full" in printed
    assert "no config for megatron" in printed.lower()


def test_changed_weights_rebuild_to_what_a_first_run_gives(two):
    mix(two, input={"a": 1, "b": 1}, root="/data")
    mix(two, input={"a": 1, "b": 3}, root="/data")
    assert [source["share"] for source in two.manifest("mix")["mixture"]["sources"]] == [0.25, 0.75]
    assert contents(two.build) == two.clean_build()


def test_reordered_inputs_rebuild_to_what_a_first_run_gives(two):
    mix(two, input={"a": 1, "b": 3}, root="/data")
    mix(two, input={"b": 3, "a": 1}, root="/data")
    assert contents(two.build) == two.clean_build()


def test_weights_may_name_the_keys_of_a_group(two):
    group = {
        "each": {"web": {"at": "a"}, "code": {"at": "b"}},
        "steps": [{"type": "open", "path": "${at}"}, {"type": "validate"}],
    }
    two.steps(group, {"type": "read-dataset", "input": {"code": 3, "web": 1}, "sequence_length": 16}).run(workers=1)
    sources = two.manifest("mixture")["mixture"]["sources"]
    found = [(source["name"], source["share"], source["portions"]["train"]["tokens"]) for source in sources]
    assert found == [("code", 0.75, 1600), ("web", 0.25, 320)]


def test_different_tokenizers_are_refused_by_name(project):
    spec = json.loads((project.root / "tokenizer/tokenizer.json").read_text())
    spec["model"]["merges"].pop()
    project.write("other/tokenizer.json", json.dumps(spec))
    project.write("data/x.jsonl", texts(5))
    second = [
        {"type": "source", "path": "data"},
        {"type": "tokenize", "tokenizer": "other", "eos": "<|endoftext|>"},
        {"type": "write-shard", "name": "second"},
        {"type": "read-dataset", "input": ["corpus", "second"], "sequence_length": 8},
    ]
    with pytest.raises(shardwright.Error, match="'corpus' and 'second' have different tokenizers"):
        project.pipeline(then=second).run(workers=1)


def test_an_unfinished_input_is_refused_by_name(two):
    two.write("b/UNFINISHED", "{}")
    with pytest.raises(shardwright.Error, match=r"(?is)/b\b.*unfinished"):
        mix(two, input=["a", "b"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sequence_length": 321}, "'a' has 320 training tokens, too few"),
        ({"token_budget": 15}, "less than one sample"),
        ({"packing": "none", "pad": None}, "end marker is not known"),
        ({"pad": 60_000}, "outside the vocabulary"),
        ({"seed": 0}, "seed"),
        ({"root": "data"}, "absolute path"),
        ({"input": {"a": 0, "b": "0%"}}, "every weight is 0"),
        ({"input": {"a": -1, "b": 1}}, "at least 0"),
        ({"input": ["a", "a"]}, "twice"),
        ({"input": {}}, "input"),
        ({"input": []}, "input"),
    ],
)
def test_settings_that_cannot_work(two, settings, message):
    with pytest.raises(shardwright.Error, match=message):
        mix(two, **settings)


def test_a_weight_of_0_changes_nothing(two):
    mix(two, input={"b": 1})
    before = contents(two.build / "mix")
    mix(two, input={"a": 0, "b": 1})
    assert contents(two.build / "mix") == before
    assert "trainers" not in two.manifest("mix")["mixture"]


def test_only_the_chosen_trainers_get_configs_and_notices(two):
    mix(two, packing="none", partition_epoch=1000)
    assert "no config for RETURNN" in two.command("run", "--force", "mix").stdout
    two.file.write_text(f"{two.file.read_text()}  trainers: [fast-llm]\n")
    said = two.command("run")
    assert two.manifest("mix")["located"] == ["fast_llm_config_training.yaml"]
    assert not (two.build / "mix/megatron.args").exists()
    assert "Megatron" not in said.stdout + said.stderr and "RETURNN" not in said.stdout + said.stderr
    assert "`partition_epoch` has no effect without `returnn`" in said.stderr


def test_the_run_says_what_the_default_budget_comes_to(two):
    mix(two, input={"a": 1, "b": 1})
    said = two.command("run", "--output", "other")
    assert "together, 120. With these weights that is not one epoch of each: it is 3.00 of a and 0.60 of b" in (
        said.stdout + said.stderr
    )
