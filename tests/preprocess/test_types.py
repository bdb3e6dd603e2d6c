"""TikTokenizer and the SentencePiece types. tests/peers/ compares their bytes with megatron-core's."""

import base64
import json
import os
import tempfile

import pytest
import sentencepiece

from tests.preprocess.test_preprocess import assert_wrote, preprocess
from tests.tokenization.builders import TEXTS

TIK = "--tokenizer-type TikTokenizer --tokenizer-model ../ranks.json --tiktoken-num-special-tokens 10 --vocab-size 267"
PIECES = "--tokenizer-type Llama2Tokenizer --tokenizer-model ../pieces.model"
NEEDED = "--tokenizer-special-tokens <unk> <s> </s> <mask> <pad> <cls> <sep>"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    tokens = [*(bytes([byte]) for byte in range(256)), b"ab", b"abc"]
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for rank, token in enumerate(tokens)]
    (folder / "ranks.json").write_text(json.dumps(vocab))
    (folder / "tekken.json").write_text(json.dumps({"config": {}, "vocab": vocab}))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS), model_prefix=folder / "pieces", vocab_size=90, eos_id=-1, minloglevel=2
    )
    return folder


@pytest.fixture(autouse=True)
def folder(models, monkeypatch):

    monkeypatch.chdir(tempfile.mkdtemp(dir=models))


def test_tiktokenizer_puts_its_special_tokens_first_and_cuts_the_ranks():
    result = preprocess(f"{TIK} --append-eod --tokenizer-sentencepiece-legacy", ["abc<SPECIAL_9><pad>"])
    assert_wrote([[[266, 10 + ord("c"), 9, 4, 2]]])
    assert "TikTokenizer does not use --tokenizer-sentencepiece-legacy." in result.stderr


def test_sentencepiece_parses_only_the_named_tokens_and_numbers_the_new_ones():
    encode = sentencepiece.SentencePieceProcessor("../pieces.model").encode
    preprocess(f"{PIECES} --tokenizer-sentencepiece-legacy --tokenizer-special-tokens <x> <y>", ["the<y>tide<s>", []])
    assert_wrote([[[*encode("the"), 91, *encode("tide<s>")]], []])


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--tokenizer-type TikTokenizer", "needs the path of a file."),
        (f"{PIECES} --tokenizer-model ..", ".. is not one"),
        (f"{TIK} --vocab-size 269", "gives no tokenizer of 269 IDs"),
        (f"{TIK} --vocab-size 265", "can't hold 10 special tokens and 256 bytes"),
        (f"{TIK} --tiktoken-num-special-tokens 0", "less than the 7"),
        (f"{TIK} --tokenizer-special-tokens <unk> <s> </s> <pad>", "also needs <mask> <cls> <sep>"),
        (f"{TIK} {NEEDED} <SPECIAL_9>", "'<SPECIAL_9>' would have two IDs"),
        (f"{TIK} {NEEDED} ''", "one of these is empty"),
        (f"{TIK} --tokenizer-model ../tekken.json", "Save this file's `vocab`"),
        (f"{TIK} --tokenizer-model ../pieces.model", "takes a JSON list"),
        (f"{PIECES} --tokenizer-model ../ranks.json", "not a SentencePiece model"),
        (f"{PIECES} --tokenizer-special-tokens <x>", "only with --tokenizer-sentencepiece-legacy"),
        (f"{PIECES} --append-eod", "without an EOS piece"),
        (f"{PIECES} --tokenizer-type HuggingFaceTokenizer", "or use --tokenizer-type SentencePieceTokenizer"),
    ],
)
def test_flags_that_give_no_tokenizer_are_refused(flags, said):
    assert said in " ".join(preprocess(flags, ["a"], 2).stderr.split())
    assert os.listdir() == ["in.jsonl"]
