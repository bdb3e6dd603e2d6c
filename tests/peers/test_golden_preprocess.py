"""What Megatron-LM d98e8a64's preprocess_data.py wrote, against `shardwright preprocess` with the same flags."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer

import shardwright
from shardwright.cli.main import cli

GOLDEN = Path(__file__).parents[2].parent / "shared" / "golden" / "preprocess"
CASES = [
    "gpt2_eod",
    "gpt2_partitions_sequential",
    "roberta_default",
    "roberta_no_special_tokens",
    "smollm2_two_keys",
    "xlmr_partitions",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def preprocess(*flags):
    result = CliRunner().invoke(cli, ["preprocess", *flags])
    assert result.exit_code == 0, result.output


def outputs(folder):
    return {path.name: path.read_bytes() for path in folder.glob("out_*")}


def replay(case, *more):
    shutil.copy(GOLDEN / case / "input.jsonl", ".")
    preprocess(*json.loads((GOLDEN / case / "args.json").read_text()), *more)
    assert outputs(Path()) == outputs(GOLDEN / case)


@pytest.mark.parametrize("case", CASES)
def test_the_same_flags_give_the_same_bytes(case):
    replay(case)
    assert {path.name for path in Path().iterdir()} == {"input.jsonl", *outputs(GOLDEN / case)}


def test_gpt2s_own_files_give_what_its_tokenizer_json_does():
    Tokenizer.from_pretrained("openai-community/gpt2").model.save(".")
    replay("gpt2_eod", "--tokenizer-type=GPT2BPETokenizer", "--vocab-file=vocab.json", "--merge-file=merges.txt")


@pytest.mark.parametrize(
    ("model", "ids"), [("google-bert/bert-base-uncased", [101, 102, 102]), ("FacebookAI/xlm-roberta-base", [0, 2, 2])]
)
def test_an_end_marker_that_only_the_tokenizers_class_names_is_found(model, ids):
    Path("in.jsonl").write_text('{"text": ""}\n')
    flags = ["--input=in.jsonl", "--output-prefix=out", "--tokenizer-type=HuggingFaceTokenizer", "--append-eod"]
    preprocess(*flags, "--tokenizer-model", model)
    assert shardwright.open("out_text_document")[0].tolist() == ids
