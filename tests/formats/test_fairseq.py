"""fairseq's pairs, against the independent writer."""

import pytest

import shardwright
from shardwright.errors import DataError
from tests.cli.commands import as_json, call
from tests.independent import write_fairseq, write_megatron
from tests.project import documents

SENTENCES = [[4, 9, 2], [], [2], [100, 5, 6, 2]]


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64", "uint32", "uint64"])
@pytest.mark.parametrize("count", [0, 1, 4])
def test_each_dtype_is_read(tmp_path, dtype, count):
    data = shardwright.open(write_fairseq(tmp_path / "a", SENTENCES[:count], dtype))
    assert ([each.tolist() for each in data], data.dtype.name) == (SENTENCES[:count], dtype)


@pytest.mark.parametrize("given", [[[5]], SENTENCES, [[1], [], []]])
def test_a_megatron_index_that_is_cut_to_its_size_is_still_truncated(tmp_path, given):
    index = write_megatron(tmp_path / "a", given).with_suffix(".idx")
    index.write_bytes(index.read_bytes()[: 26 + 12 * len(given)])
    with pytest.raises(DataError, match="is truncated"):
        shardwright.open(index)


@pytest.mark.parametrize(("suffix", "cause"), [(".idx", "is truncated"), (".bin", "outside the data file")])
def test_damage_is_named(tmp_path, suffix, cause):
    file = write_fairseq(tmp_path / "a", SENTENCES, "uint32").with_suffix(suffix)
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(DataError, match=cause):
        list(shardwright.open(file))


def test_a_folder_is_split_viewed_and_described(project):
    folder = project.root / "in"
    for name, own in ("train", SENTENCES), ("valid", SENTENCES[:1]), ("test", SENTENCES[3:]):
        write_fairseq(folder / name, own, "uint32")
    facts = as_json("inspect", folder, "--scan")
    assert (facts["format"], facts["errors"], facts["warnings"]) == ("fairseq", [], [])
    assert "own dictionary" in facts["generation"]
    mix = {"type": "read-dataset", "name": "mix", "sequence_length": 2}
    assert "own dictionary" in project.steps({"type": "open", "path": "in"}, mix).warnings()[0]
    assert "do not read fairseq files" in project.manifest("mix")["mixture"]["refusals"]["Megatron"]
    assert "own dictionary" in " ".join(call("init", folder).output.split())
    shardwright.Pipeline.load(folder / "pipeline.yaml").run(workers=1)
    found = [documents(folder / "build/reindexed", split) for split in ("train", "validation", "test")]
    assert found == [SENTENCES, SENTENCES[:1], SENTENCES[3:]]
    with pytest.raises(DataError, match="this is fairseq's index"):
        shardwright.MegatronDataset(data_file=f"{folder}/train.bin", index_file=f"{folder}/train.idx", vocab_size=200)[
            0
        ]
