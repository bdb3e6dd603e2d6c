"""Views over other formats, read by megatron-core and RETURNN."""

import random
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.indexed_dataset import IndexedDataset
from megatron.core.datasets.utils import Split
from returnn.datasets.basic import init_dataset

import shardwright
from shardwright import steps
from tests import independent

END, LENGTH = 65535, 6
RANDOM = random.Random(0)
DOCUMENTS = [[*RANDOM.choices(range(1, 9), k=RANDOM.randint(0, 14)), END] for _ in range(40)]
STREAM = [token for document in DOCUMENTS for token in document]

WRITERS = {
    "megatron": independent.write_megatron,
    "legacy": independent.write_legacy,
    **{
        f"fast-llm {dtype}": lambda prefix, documents, dtype=dtype: independent.write_fast_llm(
            f"{prefix}.fast_llm_dataset", documents, dtype
        )
        for dtype in ("uint16", "uint32", "int64")  # at byte 52, int64 tokens are not aligned
    },
}
VIEWS = {
    "length": ([steps.Resegment(max_tokens=5)], [d[n : n + 5] for d in DOCUMENTS for n in range(0, len(d), 5)]),
    "overlap": (
        [steps.Resegment(max_tokens=5, overlap=2)],
        [d[n : n + 5] for d in DOCUMENTS for n in range(0, max(len(d) - 2, 1), 3)],
    ),
    "document": ([steps.Resegment(name="cut", max_tokens=2), steps.Resegment(by="document")], DOCUMENTS),
    "window": ([steps.Resegment(by="window", max_tokens=7)], [STREAM[n : n + 7] for n in range(0, len(STREAM), 7)]),
    "token": (
        [steps.Resegment(name="cut", by="window", max_tokens=7), steps.Resegment(by="token", token=END)],
        DOCUMENTS,
    ),
    "reindex": ([steps.Reindex(drop_shorter_than=8)], [d for d in DOCUMENTS if len(d) >= 8]),
    "repeat": (
        [steps.Reindex(where={"tokens": {"min": 3}}, repeat=[{"where": {"tokens": {"min": 9}}, "times": 3}])],
        [d for least in (3, 9, 9) for d in DOCUMENTS if len(d) >= least],
    ),
}


BEGUN = [[END, *document[:-1]] for document in DOCUMENTS]
CUT_BEFORE = [steps.Resegment(by="token", token=END, cut="before")], BEGUN


def write_stream(prefix, _, dtype):
    independent.write_llm_c(f"{prefix}.bin", [token for document in BEGUN for token in document], dtype)


CASES = {f"{w} {v}": (WRITERS[w], *VIEWS[v]) for w in WRITERS for v in VIEWS}
for dtype in "uint16", "uint32":
    CASES[f"llm.c {dtype}"] = partial(write_stream, dtype=dtype), *CUT_BEFORE
    CASES[f"fairseq {dtype}"] = partial(independent.write_fairseq, dtype=dtype), [steps.Reindex()], DOCUMENTS
CASES["written as llm.c"] = independent.write_megatron, [steps.Convert(format="llm.c")], DOCUMENTS


@pytest.fixture(scope="module", params=list(CASES))
def view(request, tmp_path_factory):
    folder, (write, chain, expected) = tmp_path_factory.mktemp("view"), CASES[request.param]
    write(folder / "in" / "c", DOCUMENTS)
    results = shardwright.Pipeline(output=folder / "out", steps=[steps.Open(path=folder / "in"), *chain]).run(workers=1)
    [index] = (folder / "out" / results[-1].name).glob("*.idx")
    return str(index.with_suffix("")), expected


def test_megatron_reads_each_sequence(view):
    prefix, expected = view
    for mmap in (True, False):
        dataset = IndexedDataset(prefix, mmap=mmap)
        assert [dataset[i].tolist() for i in range(len(dataset))] == expected


def test_megatron_trains_on_the_same_tokens(view, tmp_path):
    prefix, expected = view
    tokenizer = SimpleNamespace(vocab_size=END + 1, eod=END, pad=-1, unique_identifiers={})
    config = GPTDatasetConfig(
        random_seed=1,
        sequence_length=LENGTH,
        blend=([prefix], None),
        split="1,0,0",
        path_to_cache=str(tmp_path),
        tokenizer=tokenizer,
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
    )
    dataset = GPTDataset(
        IndexedDataset(prefix), prefix, np.arange(len(expected), dtype=np.int32), None, Split.train, config
    )
    stream = [token for number in dataset.document_index for token in expected[number]]
    assert len(dataset) == (sum(map(len, expected)) - 1) // LENGTH
    for position, number in enumerate(dataset.shuffle_index.tolist()):
        sample, wanted = dataset[position], stream[number * LENGTH :][: LENGTH + 1]
        assert (sample["tokens"].tolist(), sample["labels"].tolist()) == (wanted[:-1], wanted[1:])


def test_returnn_reads_each_sequence_under_the_same_tag(view):
    prefix, expected = view
    files = {"data_file": f"{prefix}.bin", "index_file": f"{prefix}.idx"}
    dataset, ours = init_dataset({"class": "MegatronDataset", "vocab_size": END + 1, **files}), shardwright.open(prefix)
    dataset.init_seq_order(epoch=1)
    assert dataset.num_seqs == len(expected)
    for number, tokens in enumerate(expected):
        dataset.load_seqs(number, number + 1)
        assert (dataset.get_data(number, "data").tolist(), dataset.get_tag(number)) == (tokens, ours.tag(number))
