"""Files that are named as held-out data."""

import pytest

import shardwright
from shardwright.reading.named_splits import splits_by_name
from tests.independent import write_megatron, write_raw
from tests.project import Heard, documents

TRAINED, HELD = [[n, n, 0] for n in range(1, 41)], [[n, 0] for n in range(100, 120)]
OPEN = {"type": "open", "path": "in", "dtype": "uint16"}
CUT = {"type": "resegment", "by": "token", "token": 0}


@pytest.fixture
def nano(project):
    for name, own in ("train", TRAINED), ("val", HELD):
        write_raw(project.root / f"in/{name}.bin", [token for document in own for token in document])
    return project


@pytest.mark.parametrize(
    "splits",
    [
        {"a_val_0.bin": "validation", "Valid1.de-en.bin": "validation", "validation/0.ds": "validation"},
        {"interval.bin": "train", "evaluation.bin": "train", "test.bin": "train", "dev/a.bin": "train"},
        {"train.bin": "train", "test.bin": "test", "dev.bin": "validation", "test_train_0.bin": "train"},
        {"train_val_0.bin": "validation", "val/train.bin": "train"},
    ],
)
def test_only_whole_words_count_and_no_shared_folder(splits):
    assert splits_by_name([f"/val/{name}" for name in splits]) == list(splits.values())


def test_a_program_that_names_no_split_gets_train_and_is_told(nano):
    with pytest.warns(UserWarning, match="val is named as validation data"):
        assert shardwright.open(nano.root / "in", dtype="uint16").num_tokens == 120
    for split, tokens in ("train", 120), ("validation", 40):
        assert shardwright.open(nano.root / "in", split, dtype="uint16").num_tokens == tokens


@pytest.mark.parametrize("split", [None, "train", "validation"])
def test_such_a_file_opens_alone(nano, split):
    assert shardwright.open(nano.root / "in/val.bin", split, dtype="uint16").num_tokens == 40


def test_the_run_says_what_it_did(nano):
    nano.steps(OPEN, CUT).run(reporter=(heard := Heard()))
    assert "val is named as validation data, and so held out" in heard.notes[0]
    assert documents(nano.build / "resegmented", "validation") == HELD
    nano.steps(OPEN | {"path": "in/val.bin"}, CUT).run(reporter=(heard := Heard()))
    assert "but read as 'train'" in heard.notes[0]
    assert documents(nano.build / "resegmented") == HELD


@pytest.mark.parametrize(
    ("step", "size"), [("write-shard", 0.25), ("reindex", 0.25), ("reindex", {"tokens": 30})], ids=str
)
def test_a_pipeline_draws_its_own_split_from_the_rest(nano, step, size):
    nano.steps(OPEN, CUT, {"type": step, "name": "out", "splits": {"validation": size}}).run()
    train, held = (documents(nano.build / "out", split) for split in ("train", "validation"))
    drawn = [document for document in held if document not in HELD]
    assert sorted(train + drawn) == TRAINED
    assert len(held) == len(drawn) + len(HELD)
    assert len(drawn) == 10 if size != 0.25 else 3 < len(drawn) < 20


def test_what_is_built_from_them_is_as_lenient(nano):
    nano.steps(OPEN, CUT, {"type": "write-shard"}).run()
    with pytest.warns(UserWarning, match="Only 'train' was opened"):
        assert documents(nano.corpus) == TRAINED
    nano.steps({"type": "open", "path": "build/corpus"}, {"type": "reindex", "splits": {"test": 0.25}})
    nano.run(output=nano.root / "later")
    assert documents(nano.root / "later/reindexed", "validation") == HELD
    with pytest.raises(shardwright.Error, match="Choose one"):
        shardwright.open(nano.root / "later/reindexed")


def test_a_filter_may_empty_it(nano):
    assert "no split 'validation'" in nano.steps(OPEN, CUT, {"type": "reindex", "drop_shorter_than": 3}).warnings()[0]
    assert documents(nano.build / "reindexed") == TRAINED


def test_megatron_files_keep_their_split_with_a_warning(project):
    write_megatron(project.root / "in/train", TRAINED)
    write_megatron(project.root / "in/valid", HELD)
    [warning] = project.steps({"type": "open", "path": "in"}, {"type": "write-shard"}).warnings()
    assert "valid is named as validation data, but read as 'train'" in warning
    with pytest.warns(UserWarning, match="but read as 'train'"):
        assert documents(project.root / "in") == documents(project.corpus) == TRAINED + HELD
