"""A mixture's configs, loaded by OLMo-core's own classes, and by datatrove's reader as nanotron calls it."""

from collections import Counter

import numpy as np
import pytest
from datatrove.utils.dataset import DatatroveFolderDataset
from megatron.core.datasets import helpers
from olmo_core.data import NumpyDatasetConfig, NumpyPaddedFSLDataset
from transformers import AutoTokenizer

import shardwright
from shardwright.reading.catalog import discover
from tests.independent import write_megatron
from tests.project import documents, texts
from tests.whole_files import ROLES, answers, both, loaded, mix, written

WEIGHTS = {"web": 1, "code": 3}


def windows(folder, width):
    """Of each training shard in turn."""
    shards = [ref.open() for ref in discover(folder).shards if ref.split == "train"]
    streams = [np.concatenate([batch.tokens for batch in shard.batches()]).tolist() for shard in shards]
    return [tuple(each[at : at + width]) for each in streams for at in range(0, len(each) - width + 1, width)]


def olmo_core(project, file="olmo_core.yaml", name="mix"):
    config = NumpyDatasetConfig.from_file(project.build / name / file)
    config.work_dir = str(project.root / "work")
    dataset = config.build()
    dataset.prepare()
    return dataset, [dataset[number] for number in range(len(dataset))]


def learnt(items):
    return Counter(token for item in items for token in item["input_ids"][item["label_mask"]].tolist())


def to_learn(folder, split="train"):
    data, counts = shardwright.open(folder, split=split), Counter()
    for document in map(data.document, range(data.num_documents)):
        masked = {at for span in document.loss_masking_spans for at in range(*span)}
        counts.update(token for at, token in enumerate(document.tokens.tolist()) if at not in masked)
    return counts


@pytest.mark.parametrize("settings", [{"input": WEIGHTS, "token_budget": 8000}, {"input": ["web", "code"]}])
def test_nanotron_reads_each_input_in_order_for_as_long_as_its_blend_asks(project, settings):
    blend = mix(project, both(project, "datatrove"), **settings).mixture
    config, size = loaded(project, "nanotron.yaml"), blend.samples["train"]
    dataset = config["data_stages"][0]["data"]["dataset"]
    tokenizer = AutoTokenizer.from_pretrained(config["tokenizer"]["tokenizer_name_or_path"])
    assert (len(tokenizer), tokenizer.name_or_path) == (dataset["vocab_size"], dataset["tokenizer_name"])
    assert tokenizer.eos_token_id == documents(project.build / "code")[0][-1]
    chosen, numbers = np.zeros(size, np.int16), np.zeros(size, np.int64)  # nanotron has a copy of Megatron's blend
    helpers.build_blending_indices(chosen, numbers, np.array(dataset["dataset_weights"]), 2, size, False)
    for place, (name, folder) in enumerate(zip(WEIGHTS, dataset["dataset_folder"], strict=True)):
        reader = DatatroveFolderDataset(
            folder,
            16,
            "*.ds",
            recursive=False,
            token_size=dataset["token_size_in_bytes"],
            shuffle=dataset["shuffle_files"],
            return_positions=True,
            positions_from_eos_token_id=tokenizer.eos_token_id,
        )
        read = [tuple(reader[number]["input_ids"].tolist()) for number in numbers[chosen == place]]
        assert read == (windows(project.build / name, 17) * 9)[: len(read)]
        assert abs(len(read) - blend.draws()[name]) <= 1


def test_olmo_core_gives_the_shares_the_repeats_and_the_validation_sets(project):
    mix(project, both(project, "olmo"), input=WEIGHTS, token_budget=8000, validation_sets="per-input")
    read = Counter(tuple(item["input_ids"].tolist()) for item in olmo_core(project)[1])
    web, code = ([read[window] for window in windows(project.build / name, 16)] for name in WEIGHTS)
    assert sum(web) + sum(code) == read.total() == 500
    assert abs(sum(web) - 125) <= 2
    assert set(web) == {0, 1}
    assert set(code) == {375 // len(code), 375 // len(code) + 1} != {0, 1}
    dataset, items = olmo_core(project, "olmo_core_validation.yaml")
    assert isinstance(dataset, NumpyPaddedFSLDataset)  # as its evaluator demands
    assert {item["metadata"]["label"] for item in items} == {"web"}
    held_out = [tokens[:16] for tokens in documents(project.build / "web", "validation")]
    assert [item["input_ids"][item["label_mask"]].tolist() for item in items] == held_out


def test_olmo_core_packs_whole_documents_with_their_masks(project, monkeypatch):
    rows = [{"prompt": f"{text}<|endoftext|>", "completion": text} for text in texts(40, words=5)]
    how = {"source": {"columns": ROLES}, "tokenize": {"special_tokens": "parse"}, "splits": {"validation": "20%"}}
    mix(project, written(project, "chat", "olmo", rows, **how), sequence_length=64)
    items, stored = olmo_core(project)[1], documents(project.build / "chat", "train")
    assert learnt(items) == to_learn(project.build / "chat")
    rows = [f" {' '.join(map(str, item['input_ids'].tolist()))} " for item in items]
    for tokens in stored:
        assert tokens.count(tokens[-1]) == 2
        assert sum(f" {' '.join(map(str, tokens))} " in row for row in rows) == 1
    monkeypatch.setenv("OLMO_DATA_PREP_USE_ARRAY_IF_LOCAL", "false")
    items = olmo_core(project, "olmo_core_validation.yaml")[1]
    assert len(items) == len(documents(project.build / "chat", "validation"))
    assert learnt(items) == to_learn(project.build / "chat", "validation")


def test_olmo_core_loses_no_token_of_a_long_document_and_is_given_no_empty_one(project):
    write_megatron(project.root / "old/c", [[*range(1, 41)], [7, 8]])
    steps = [{"type": "open", "path": "old", "tokenizer": "tokenizer"}, {"type": "convert", "format": "olmo"}]
    mix(project, steps, packing="best-fit")
    assert learnt(olmo_core(project)[1]) == Counter([*range(1, 41), 7, 8])
    write_megatron(project.root / "old/c", [[*range(1, 41)], [], [7, 8]])
    assert "empty document" in mix(project, steps, packing="best-fit").mixture.refusals["OLMo-core"]


def test_the_remedy_for_weights_with_masks_gives_olmo_core_our_samples(project):
    steps = [*answers(project, "olmo"), *written(project, "code", "olmo")]
    then = [{"type": "write-shard", "name": "drawn", "format": "olmo"}]
    then.append({"type": "read-dataset", "name": "last", "sequence_length": 64})
    mix(project, steps, then, input={"answers": 3, "code": 1}, sequence_length=64)
    assert learnt(olmo_core(project, name="last")[1]) == to_learn(project.build / "drawn")
