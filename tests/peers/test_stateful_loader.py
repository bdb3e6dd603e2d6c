"""Resuming through torchdata's `StatefulDataLoader`."""

import gc
import io
from itertools import islice

import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

import shardwright
from tests import independent
from tests.mixtures import mix, unique

SAMPLES, BATCH = 23, 3
KINDS = [(kind, workers) for kind in ("map", "iterate") for workers in (0, 2)]


@pytest.fixture(autouse=True)
def brief_shutdown(monkeypatch):
    """A loader that failed to start waits this long for each worker when it is collected."""
    monkeypatch.setattr(torch.utils.data._utils, "MP_STATUS_CHECK_INTERVAL", 0.2)
    yield
    gc.collect()


def built(project, first=1, **settings):
    independent.write_megatron(project.root / "a/x", unique([16] * SAMPLES, first))
    return mix(project, **settings)


def loader(train, kind, workers, state=None, **place):
    dataset = train.iterate(batch_size=BATCH, **place) if kind == "iterate" else train
    made = StatefulDataLoader(dataset, BATCH, shuffle=kind == "shuffled", num_workers=workers)
    if state:
        made.load_state_dict(state)
    return made


def read(loader, batches=None):
    return [first for batch in islice(loader, batches) for first in batch["input_ids"][:, 0].tolist()]


def checkpoint(loader):
    torch.save(loader.state_dict(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def firsts(train):
    return [int(sample["input_ids"][0]) for sample in train]


@pytest.mark.parametrize(("kind", "workers"), KINDS)
def test_each_restart_goes_on_at_the_next_sample(project, kind, workers):
    expected, seen, state = firsts(built(project)), [], None
    for batches in (1, 2, 4, 1):  # the last batch is short
        resumed = loader(shardwright.samples(project.build / "mix"), kind, workers, state)
        seen += read(resumed, batches)
        state = checkpoint(resumed)
    assert seen == expected
    assert read(loader(built(project), kind, workers, state)) == []


@pytest.mark.parametrize(("kind", "workers"), KINDS)
def test_rebuilt_data_is_refused(project, kind, workers):
    read(stopped := loader(built(project), kind, workers), 3)
    state = checkpoint(stopped)
    with pytest.raises(shardwright.Error, match="from other samples"):
        read(loader(built(project, first=2), kind, workers, state))


def test_a_loader_that_shuffles_resumes_unless_the_budget_changed(project):
    train = built(project)
    seen = read(stopped := loader(train, "shuffled", 0), 3)
    state = checkpoint(stopped)
    assert sorted(seen + read(loader(train, "shuffled", 0, state))) == sorted(firsts(train))
    with pytest.raises(shardwright.Error, match=f"had {SAMPLES} samples"):
        read(loader(built(project, token_budget=16 * 40), "shuffled", 0, state))


@pytest.mark.parametrize("workers", [0, 1, 2])
def test_an_iterator_takes_a_larger_budget_and_with_one_worker_other_ranks(project, workers):
    read(stopped := loader(built(project), "iterate", workers, rank=1, world_size=2), 3)
    state, seen = checkpoint(stopped), 2 * 3 * BATCH
    longer = built(project, token_budget=16 * 40)
    assert read(loader(longer, "iterate", workers, state, rank=0, world_size=2)) == firsts(longer)[seen::2]
    wider = loader(longer, "iterate", workers, state, rank=2, world_size=3)
    if workers > 1:
        with pytest.raises(shardwright.Error, match="world_size=2, num_workers=2"):
            read(wider)
    else:
        assert read(wider) == firsts(longer)[seen + 2 :: 3]


def test_after_its_end_a_loader_with_workers_starts_again_so_a_longer_run_goes_on_by_count(project):
    seen = read(ended := loader(built(project), "iterate", 2))
    state, longer = checkpoint(ended), built(project, token_budget=16 * 40)
    assert read(loader(longer, "iterate", 2, state)) == firsts(longer)
    assert seen + read(loader(longer, "iterate", 2, start=len(seen))) == firsts(longer)
