import json
import pickle
import shutil

import pytest

import shardwright
from tests import independent
from tests.mixtures import mix, unique


@pytest.fixture
def train(project):
    independent.write_megatron(project.root / "a/x", unique([16] * 23))
    return mix(project)


def firsts(samples):
    return [int(sample["input_ids"][0]) for sample in samples]


def test_any_ranks_state_resumes_any_number_of_ranks_after_a_move(project, train):
    expected, ranks = firsts(train), [train.iterate(2, rank, 3) for rank in range(3)]
    assert [int(next(rank)["input_ids"][0]) for _ in range(2) for rank in ranks] == expected[2:8]
    [state] = {json.dumps(rank.state_dict()) for rank in ranks}
    moved = shardwright.samples(shutil.move(project.build, project.root / "moved") / "mix")
    for rank in range(4):
        resumed = moved.iterate(rank=rank, world_size=4)
        resumed.load_state_dict(json.loads(state))
        assert firsts(resumed) == expected[8 + rank :: 4]
        assert resumed.state_dict()["seen"] == 23


def test_a_larger_budget_resumes_an_iterator_and_other_data_does_not(project, train):
    done = train.iterate(world_size=2)
    firsts(done)
    longer = mix(project, token_budget=16 * 30)
    (resumed := longer.iterate()).load_state_dict(done.state_dict())
    assert firsts(resumed) == firsts(longer)[23:]
    with pytest.raises(shardwright.Error, match="had 23 samples"):
        longer.load_state_dict(train.state_dict())
    for wrong in ({}, None, train.state_dict()):
        with pytest.raises(shardwright.Error, match="not a state"):
            resumed.load_state_dict(wrong)
    independent.write_megatron(project.root / "a/x", unique([16] * 23, first=2))
    rebuilt = mix(project)
    for target, state in [(rebuilt, train.state_dict()), (rebuilt.iterate(), done.state_dict())]:
        with pytest.raises(shardwright.Error, match="from other samples"):
            target.load_state_dict(state)


def test_slices_are_those_of_a_list(train):
    expected, cuts = firsts(train), [slice(5), slice(6), slice(3, None, 2), slice(None, None, -4), slice(99, None)]
    for cut in cuts:
        for part in (train[cut], pickle.loads(pickle.dumps(train[cut]))):
            assert (len(part), firsts(part), firsts(part[1:])) == (len(own := expected[cut]), own, own[1:])
            assert part.fingerprint == train[cut].fingerprint
    assert len({train.fingerprint, *(train[cut].fingerprint for cut in cuts)}) == 6
    assert train[3:][::2].fingerprint == train[3::2].fingerprint
    assert train[3:9].sources(-1) == train.sources(8)
    with pytest.raises(IndexError, match="there are 5"):
        train[:5][5]


def test_each_input_has_its_own_held_out_samples(project):
    for number, name in enumerate("abc"):
        independent.write_megatron(project.root / name / "x", unique([16] * 20, first=1 + 1000 * number))
    views = [{"type": "reindex", "name": name * 2, "input": name, "splits": {"validation": 0.3}} for name in "ab"]
    mix(project, between=views, input=["aa", "bb", "c"])
    path = project.build / "mix"
    first, second = (shardwright.samples(path, "validation", input=name) for name in ("aa", "bb"))
    assert max(firsts(first)) < 1000 < min(firsts(second))
    assert firsts(first) + firsts(pickle.loads(pickle.dumps(second))) == firsts(shardwright.samples(path, "validation"))
    with pytest.raises(shardwright.Error, match=r"no 'validation' samples from 'c'.*'aa', 'bb'"):
        shardwright.samples(path, "validation", input="c")
    with pytest.raises(shardwright.Error, match="other than 'train'"):
        shardwright.samples(path, input="aa")
    mix(project, between=views, input={"bb": 1}, seed=9)
    assert shardwright.samples(path, "validation").fingerprint == second.fingerprint != first.fingerprint
