"""A mixture's `returnn.py`, loaded and read by RETURNN itself."""

import pickle
import random
from collections import Counter

import pytest
from returnn.config import Config, global_config_ctx
from returnn.datasets import init_dataset

import shardwright
from tests.independent import write_megatron
from tests.project import texts


def loaded(project):
    config = Config()
    config.load_file(str(project.build / "mixture/returnn.py"))
    return config


def training(config):
    """Pickled, as it is for a DataLoader's worker."""
    with global_config_ctx(config):
        return pickle.loads(pickle.dumps(init_dataset(config.typed_value("train"))))


def read(dataset, epoch):
    dataset.init_seq_order(epoch=epoch)
    found = []
    while dataset.is_less_than_num_seqs(number := len(found)):
        dataset.load_seqs(number, number + 1)
        found.append((dataset.get_tag(number), dataset.get_data(number, "data").tolist()))
    return found


def ours(path, split=None):
    data = shardwright.open(path, split=split)
    return [(data.tag(i), data[i].tolist()) for i in range(len(data))]


def blend(project, inputs, **settings):
    opens = [{"type": "open", "name": name, "path": name, "vocab_size": 100} for name in inputs]
    project.steps(*opens, {"type": "read-dataset", "input": inputs, "sequence_length": 16, **settings}).run(workers=1)
    return training(loaded(project))


@pytest.mark.parametrize(("per_shard", "kind"), [(50, "MegatronDataset"), (4, "DistributeFilesDataset")])
def test_an_epoch_has_every_sequence_once_under_our_tag(project, per_shard, kind):
    project.write("data/a.jsonl", texts(120))
    then = [
        {"type": "resegment", "max_tokens": 20},
        {"type": "read-dataset", "sequence_length": 32, "partition_epoch": 3},
    ]
    project.pipeline(then=then, documents_per_shard=per_shard, splits={"held-out": "20%"}).run()
    config, view = loaded(project), project.build / "resegmented"
    train = training(config)
    assert type(train).__name__ == kind
    first, second = ([seq for epoch in epochs for seq in read(train, epoch)] for epochs in ((1, 2, 3), (4, 5, 6)))
    assert sorted(first) == sorted(second) == sorted(ours(view, "train"))
    assert first != second
    assert read(init_dataset(config.typed_value("held-out")), 1) == ours(view, "held-out")


def test_foreign_shards_keep_their_tags_unless_two_share_a_name(project):
    write_megatron(project.root / "web/it's é.v2", [[1] * 20])
    write_megatron(project.root / "web/part", [[2] * 20])
    write_megatron(project.root / "code/part", [[3] * 20])
    assert read(blend(project, ["web", "code"], order="sequential"), 1) == [
        ("it's é.v2/doc-0/seq-0", [1] * 20),
        ("web__part/doc-0/seq-0", [2] * 20),
        ("code__part/doc-0/seq-0", [3] * 20),
    ]


@pytest.mark.parametrize("partition_epoch", [1, 4])
def test_weights_are_shares_of_tokens_in_every_sub_epoch(project, partition_epoch):
    rng = random.Random(1)
    web = [[1] * size for size in sorted(rng.randint(2, 20) for _ in range(2000))]
    for shard in range(4):
        write_megatron(project.root / f"web/part{shard}", web[shard * 500 : shard * 500 + 500])
    write_megatron(project.root / "code/part0", [[2] * rng.randint(40, 120) for _ in range(800)])
    train, seen = blend(project, {"web": 3, "code": 1}, partition_epoch=partition_epoch), Counter()
    for epoch in range(1, 4 * partition_epoch + 1):
        found = read(train, epoch)
        tokens = Counter(token for _, sequence in found for token in sequence)
        assert tokens[1] / tokens.total() == pytest.approx(0.75, abs=0.02)
        assert tokens.total() * partition_epoch == pytest.approx(2000 * 11 + 800 * 80, rel=0.05)
        assert {sequence[0] for _, sequence in found[:200]} == {1, 2}
        seen.update((sequence[0], tag) for tag, sequence in found)
    for source, sequences in ((1, 2000), (2, 800)):
        counts = [count for (first, _), count in seen.items() if first == source]
        assert len(counts) == sequences
        assert max(counts) - min(counts) <= 1


def test_each_input_is_one_of_the_eval_datasets(project):
    steps = []
    for number, name in enumerate(("web", "code"), 1):
        write_megatron(project.root / f"{name}/{name}", [[number, n] * 9 for n in range(20)])
        steps += [
            {"type": "open", "path": name, "vocab_size": 100},
            {"type": "reindex", "name": name, "splits": {"validation": 0.3}},
        ]
    mix = {"type": "read-dataset", "input": ["web", "code"], "sequence_length": 16, "validation_sets": "per-input"}
    project.steps(*steps, mix).run(workers=1)
    sets = loaded(project).typed_value("eval_datasets")
    found = {name: read(init_dataset(each, default_kwargs={"name": name}), 1) for name, each in sets.items()}
    assert found == {f"validation-{name}": ours(project.build / name, "validation") for name in ("web", "code")}
