"""`shardwright preprocess` against megatron-core's own tokenizers and builder, with published vocabularies."""

import json
import random
from pathlib import Path

import gigatoken
import pytest
import sentencepiece
from click.testing import CliRunner
from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder
from megatron.core.tokenizers import MegatronTokenizer
from transformers import AutoTokenizer

from benchmarks.inputs import published
from shardwright.cli.main import cli
from tests.project import json_lines
from tests.tokenization.builders import TEXTS

NEEDED = ["<unk>", "<s>", "</s>", "<mask>", "<pad>", "<cls>", "<sep>"]
PARTS = [*NEEDED, "<SPECIAL_7>", "<SPECIAL_999>", "[INST]", "[REFERENCE_DOC_1]", "<new>", "<new>er", "☯", "▁", "ﬁ"]
PARTS += [
    " ",
    " ",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "'S",
    "HTTPServer",
    "\u088f's",
    "🚀",
    *" ".join(TEXTS[:4]).split()[::4],
]
PARTS += ["नमस्ते", ";\n//"]  # which the two patterns split differently
RANDOM = random.Random(0)
STRINGS = [*TEXTS[:4], "", " ", *("".join(RANDOM.choices(PARTS, k=RANDOM.randint(1, 12))) for _ in range(600))]
VALUES = [*STRINGS, [], [""], STRINGS[:9], ["a", ""]]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_same_bytes(flags, values, documents, vocab_size):
    builder = IndexedDatasetBuilder("theirs.bin", DType.optimal_dtype(vocab_size))
    for sequences in documents:
        builder.add_document([id for ids in sequences for id in ids], list(map(len, sequences)))
    builder.finalize("theirs.idx")
    Path("in.jsonl").write_bytes(json_lines({"text": value} for value in values))
    result = CliRunner().invoke(cli, ["preprocess", "--input=in.jsonl", "--output-prefix=out", *map(str, flags)])
    assert result.exit_code == 0, result.output
    for suffix in ".bin", ".idx":
        assert Path(f"out_text_document{suffix}").read_bytes() == Path(f"theirs{suffix}").read_bytes()


def assert_as_megatron(kind, model, flags, **settings):
    library = "tiktoken" if kind == "TikTokenizer" else "sentencepiece"
    tokenizer = MegatronTokenizer.from_pretrained(str(model), {"library": library}, **settings)
    documents = [list(filter(None, map(tokenizer.tokenize, v if isinstance(v, list) else [v]))) for v in VALUES]
    for sequences in filter(None, documents) if "--append-eod" in flags else ():
        sequences[-1].append(tokenizer.eod)
    flags = ["--tokenizer-type", kind, "--tokenizer-model", model, *flags]
    assert_same_bytes(flags, VALUES, documents, tokenizer.vocab_size)


@pytest.fixture
def ranks():
    Path("ranks.json").write_text(json.dumps(json.loads(published("tekken").read_bytes())["vocab"]))
    return "ranks.json"


def test_tiktokenizer_with_its_defaults(ranks):
    assert_as_megatron("TikTokenizer", ranks, ["--append-eod"])


@pytest.mark.parametrize(("pattern", "size"), [("v1", 20_000), ("v2", 65_500)])
def test_tiktokenizer_with_all_its_flags(ranks, pattern, size):
    named = ["[INST]", *reversed(NEEDED)]
    flags = ["--tiktoken-pattern", pattern, "--vocab-size", size, "--tiktoken-num-special-tokens", 20, "--append-eod"]
    settings = {"pattern": pattern, "vocab_size": size, "num_special_tokens": 20, "special_tokens": named}
    assert_as_megatron("TikTokenizer", ranks, [*flags, "--tokenizer-special-tokens", *named], **settings)


@pytest.mark.parametrize(
    ("kind", "model"),
    [
        ("SentencePieceTokenizer", "mistral-v1"),
        ("GPTSentencePieceTokenizer", "mistral-v3"),
        ("Llama2Tokenizer", "mistral-v1"),
    ],
)
def test_the_sentencepiece_types(kind, model):
    assert_as_megatron(kind, published(model), ["--append-eod"])


@pytest.mark.parametrize("keeps_spaces", [False, True])
@pytest.mark.parametrize("named", [[], ["<new>", "</s>", "<new>er", "<unk>", "<new>", "[INST]"]])
@pytest.mark.parametrize("squeezes", [False, True])
def test_sentencepiece_with_special_tokens_and_kept_spaces(squeezes, named, keeps_spaces):
    if squeezes:  # a Unigram model with NFKC, as the library makes by default
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_prefix="small", vocab_size=90, minloglevel=2, num_threads=1
        )
    flags = ["--tokenizer-sentencepiece-legacy", "--tokenizer-special-tokens", *named] if named else ["--append-eod"]
    flags += ["--no-tokenizer-sentencepiece-ignore-extra-whitespaces"] * keeps_spaces
    settings = {"legacy": bool(named), "special_tokens": named, "ignore_extra_whitespaces": not keeps_spaces}
    assert_as_megatron("Llama2Tokenizer", "small.model" if squeezes else published("mistral-v3"), flags, **settings)


def test_the_fast_script_is_gigatokens_encode_files_and_the_builder():
    Path("texts.jsonl").write_bytes(json_lines(texts := [text for text in STRINGS if "\u088f" not in text]))
    theirs = AutoTokenizer.from_pretrained(model := "FacebookAI/roberta-base")
    encoded = gigatoken.Tokenizer(theirs).encode_files(gigatoken.JsonlFileSource(["texts.jsonl"]), parallel=False)
    flags = ["--tokenizer-type=HuggingFaceTokenizer", f"--tokenizer-model={model}", "--use-gigatoken", "--append-eod"]
    documents = [[[*ids, theirs.eos_token_id]] for ids in encoded.tolist()]
    assert_same_bytes([*flags, "--fast-script"], texts, documents, len(theirs))
