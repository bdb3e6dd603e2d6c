"""Pipelines with hub tokenizers, checked against `tokenizers` and opened in the real trainers."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from megatron.core.datasets.indexed_dataset import IndexedDataset, IndexedDatasetBuilder
from returnn.datasets.basic import init_dataset
from tokenizers import Tokenizer

ROOT = Path(__file__).parents[2]
DOCUMENTS_PER_SHARD = 50

TOKENIZERS = {  # name: (BOS, EOS, dtype)
    "openai-community/gpt2": ([], 50256, np.uint16),
    "EleutherAI/pythia-70m": ([], 0, np.uint16),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ([], 2, np.uint16),
    "FacebookAI/xlm-roberta-base": ([0], 2, np.int32),
    "google-bert/bert-base-uncased": ([101], 102, np.uint16),
}

TRICKY = [
    "",
    " ",
    "\n\n\t \r\n",  # no tokens with BERT
    "\x04",  # nor with SmolLM2, whose vocabulary lacks this byte
    "!\x04! a\x00b \x1b[0m \x7f",
    "  two before, two after  ",
    "a" + " " * 70 + "b\n\n\n12 a  1 1900 3.14159 ١٢٣ ४५६ ½ Ⅷ ²",
    "it's IT'S we'll they'VE ’tis ''s",
    "quoting <|endoftext|>, <|im_start|>user<|im_end|>, <s> </s> <mask> <unk> [CLS] [SEP] [MASK] <|padding|>",
    "<|endoftext|>",
    "\u088f's \U000323b0's \U00010940 1\U00011de0",  # new in Unicode 17, where the engines' tables differ
    "a\u07fd\u0334 \U00011935\U00011930",  # and their NFC
    "e\u0301 \u00e9 \u212b \ufb01 İstanbul STRAßE \u1100\u1161\u11a8",
    "line\u2028separator\u2029next\x85no\xa0break\u3000wide\u200bzero\ufeffmark\ufffd",
    "👩\u200d🔬 🇯🇵 👍🏽 \U0010ffff",
    "▁already ▁marked ##piece Ġ",
    'a "quote", a \\ backslash and a \\n that is no newline',
    "x" * 20_000,
    "A long document, of many short sentences. " * 4_000,
]


@dataclass
class Built:
    prefixes: list[Path]
    manifest: dict
    expected: list[list[int]]
    dtype: type
    vocab_size: int


def shardwright(*arguments):
    done = subprocess.run([Path(sys.executable).with_name("shardwright"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def prefixes_in(folder):
    return [index.with_suffix("") for index in sorted(folder.glob("*.idx"))]


def read_with_megatron(prefix):
    dataset = IndexedDataset(str(prefix))
    return [dataset[i].tolist() for i in range(len(dataset))]


def demo_texts():
    with (ROOT / "data" / "sample.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line)["text"] for line in file]


@pytest.fixture(scope="module")
def texts():
    demo = demo_texts()
    return demo[:40] + TRICKY + demo[40:]


@pytest.fixture(scope="module", params=TOKENIZERS)
def built(request, texts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    lines = [json.dumps({"text": text}, ensure_ascii=number % 3 == 0) + "\n" for number, text in enumerate(texts)]
    (folder / "rows.jsonl").write_text("".join(lines), encoding="utf-8")
    steps = [
        {"type": "source", "path": "rows.jsonl"},
        {"type": "tokenize", "tokenizer": request.param},
        {"type": "write-shard", "documents_per_shard": DOCUMENTS_PER_SHARD},
    ]
    (folder / "pipeline.yaml").write_text(json.dumps({"steps": steps}))
    shardwright("run", folder / "pipeline.yaml", "--workers", "2")

    bos, eos, dtype = TOKENIZERS[request.param]
    reference = Tokenizer.from_file(hf_hub_download(request.param, "tokenizer.json"))
    reference.encode_special_tokens = True
    encoded = [reference.encode(text, add_special_tokens=False).ids for text in texts]
    corpus = folder / "build" / "corpus"
    return Built(
        prefixes=prefixes_in(corpus),
        manifest=json.loads((corpus / "manifest.json").read_text()),
        expected=[[*bos, *ids, eos] for ids in encoded if ids],
        dtype=dtype,
        vocab_size=reference.get_vocab_size(),
    )


def test_megatron_reads_back_the_ids_that_tokenizers_gives(built):
    assert [ids for prefix in built.prefixes for ids in read_with_megatron(prefix)] == built.expected


def test_returnn_reads_back_the_ids_that_tokenizers_gives(built):
    dataset = init_dataset(
        {
            "class": "MegatronDataset",
            "data_file": [f"{prefix}.bin" for prefix in built.prefixes],
            "index_file": [f"{prefix}.idx" for prefix in built.prefixes],
            "vocab_size": built.vocab_size,
        }
    )
    dataset.init_seq_order(epoch=1)
    found = []
    for number in range(dataset.num_seqs):
        dataset.load_seqs(number, number + 1)
        found.append(dataset.get_data(number, "data").tolist())
    assert found == built.expected


def test_each_pair_is_byte_for_byte_what_megatrons_builder_writes(built, tmp_path):
    starts = range(0, len(built.expected), DOCUMENTS_PER_SHARD)
    for prefix, start in zip(built.prefixes, starts, strict=True):
        builder = IndexedDatasetBuilder(str(tmp_path / "expected.bin"), dtype=built.dtype)
        for ids in built.expected[start : start + DOCUMENTS_PER_SHARD]:
            builder.add_document(ids, [len(ids)])
        builder.finalize(str(tmp_path / "expected.idx"))
        for suffix in (".bin", ".idx"):
            assert prefix.with_suffix(suffix).read_bytes() == (tmp_path / f"expected{suffix}").read_bytes()


def test_the_manifest_accounts_for_every_row(built, texts):
    assert built.manifest["documents"] == len(built.expected)
    assert built.manifest["tokens"] == sum(map(len, built.expected))
    assert sum(built.manifest["dropped"].values()) == len(texts) - len(built.expected)


@pytest.mark.parametrize("example", sorted(path.name for path in (ROOT / "examples").glob("*.yaml")))
def test_an_example_runs_as_it_is(example, tmp_path):
    for folder in ("data", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("build"))

    steps = json.loads(shardwright("run", tmp_path / "examples" / example, "--json"))["steps"]

    assert {step["status"] for step in steps} == {"built"}
    for step in steps:
        folder = tmp_path / "examples" / "build" / Path(example).stem / step["name"]
        manifest = json.loads((folder / "manifest.json").read_text())
        assert manifest["tokens"] > 0
        if manifest["format"] == "megatron":
            sequences = [ids for prefix in prefixes_in(folder) for ids in read_with_megatron(prefix)]
            assert sum(map(len, sequences)) == manifest["tokens"]
