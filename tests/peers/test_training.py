"""`shardwright.samples` in torch, Hugging Face's Trainer and `datasets`."""

import runpy
import statistics
from itertools import islice
from pathlib import Path

import datasets
import pytest
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

import shardwright
from tests import independent
from tests.mixtures import mix, plain, unique

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    output = tmp_path_factory.mktemp("blend")
    shardwright.Pipeline.load(EXAMPLES / "blend.yaml", output=output).run(workers=1)
    return output / "mix"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def test_the_example_trains_and_its_loss_falls(mixture, capsys):
    runpy.run_path(str(EXAMPLES / "train.py"))["main"](mixture)
    losses = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(losses) == 50
    assert statistics.mean(losses[-5:]) < statistics.mean(losses[:5]) - 1


def test_the_example_trains_through_two_phases_with_restarts_as_without(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    shardwright.Pipeline.load(EXAMPLES / "phases.yaml", output=tmp_path).run(workers=1)
    train, mixtures = (
        runpy.run_path(str(EXAMPLES / "train_phases.py"))["train"],
        [tmp_path / "main", tmp_path / "anneal"],
    )
    launches = [(mixtures[:1], None), (mixtures, 3), (mixtures, None)]
    steps = [step for given, stop in launches for step in islice(train(tmp_path / "restarted.pt", given), stop)]
    assert [name for name, _, _ in steps] == ["main"] * 20 + ["anneal"] * 10
    phases = list(map(shardwright.samples, mixtures))
    trained = [row for _, batch, _ in steps for row in batch["input_ids"].tolist()]
    assert trained == [sample["input_ids"].tolist() for phase in phases for sample in phase]
    pieces = [piece for phase in phases for position in range(len(phase)) for piece in phase.sources(position)]
    assert len({(piece.input, piece.tag, at) for piece in pieces for at in range(piece.begin, piece.end)}) == 120 * 32
    losses = [loss for _, _, loss in steps]
    assert losses == pytest.approx([loss for _, _, loss in train(tmp_path / "unbroken.pt", mixtures)], abs=1e-4)
    assert statistics.mean(losses[-5:]) < statistics.mean(losses[:5])


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loader_with_workers_keeps_the_order(mixture, start):
    samples = shardwright.samples(mixture)
    expected = list(map(plain, samples))
    batches = list(DataLoader(samples, batch_size=8, num_workers=2, multiprocessing_context=start))
    for key in ("input_ids", "labels", "position_ids"):
        assert [row for batch in batches for row in batch[key].tolist()] == [sample[key] for sample in expected]


def test_hugging_faces_trainer_takes_the_samples_in_their_order(mixture, tmp_path):
    train, held_out = shardwright.samples(mixture), shardwright.samples(mixture, "validation")
    vocab_size = 1 + max(int(sample["input_ids"].max()) for sample in [*train, *held_out])
    model = GPT2LMHeadModel(GPT2Config(vocab_size=vocab_size, n_positions=32, n_embd=32, n_layer=1, n_head=2))
    arguments = TrainingArguments(
        tmp_path, num_train_epochs=1, learning_rate=0.005, use_cpu=True, train_sampling_strategy="sequential"
    )
    trainer = Trainer(model, arguments, train_dataset=train, eval_dataset=held_out)
    first = next(iter(trainer.get_train_dataloader()))
    assert first["labels"].tolist() == [train[i]["labels"].tolist() for i in range(8)]
    before = trainer.evaluate()["eval_loss"]
    trainer.train()
    assert trainer.evaluate()["eval_loss"] < before - 0.1


@pytest.mark.parametrize("streaming", [False, True])
def test_to_hf_gives_the_same_samples_and_never_a_stale_cache(project, streaming):
    independent.write_megatron(project.root / "a/x", unique([7] * 30))
    for seed in (1, 2):
        samples = mix(project, seed=seed)
        assert list(samples.to_hf(streaming=streaming)) == list(map(plain, samples))


def test_to_hf_gives_preference_pairs(project):
    pair = {"sequences": [[1, 2, 3, 1, 4]], "chosen_spans": [(1, 3)], "rejected_spans": [(4, 5)]}
    independent.write_fast_llm(project.root / "a/x.fast_llm_dataset", [pair])
    assert list(mix(project).to_hf()) == [{"prompt_ids": [1], "chosen_ids": [2, 3], "rejected_ids": [4]}]
