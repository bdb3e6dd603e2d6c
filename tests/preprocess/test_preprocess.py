"""Someone swaps `python tools/preprocess_data.py` for `shardwright preprocess` in an old script."""

import gzip
import json
import os
import shlex
from pathlib import Path

import pytest
from click.testing import CliRunner
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from shardwright.cli.main import cli
from shardwright.writers.shards.writing import Seal
from tests.independent import write_megatron
from tests.project import TOKENIZER, encoded, texts

pytestmark = pytest.mark.real_workers

NULL = "--tokenizer-type NullTokenizer --vocab-size 100"
WORDS = "--tokenizer-type HuggingFaceTokenizer --tokenizer-model ../words"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    monkeypatch.chdir(tmp_path / "data")


def lines(values):
    return "".join(json.dumps({"text": value}) + "\n" for value in values).encode()


def preprocess(flags, values=None, status=0):
    if values is not None:
        Path("in.jsonl").write_bytes(values if isinstance(values, bytes) else lines(values))
    result = CliRunner().invoke(cli, shlex.split(f"preprocess --input in.jsonl --output-prefix out {flags}"))
    assert result.exit_code == status, result.output
    return result


def assert_wrote(documents, dtype="uint16", stem="out_text_document"):
    write_megatron(Path("../expected"), [{"sequences": sequences} for sequences in documents], dtype)
    for suffix in ".bin", ".idx":
        assert Path(stem + suffix).read_bytes() == Path("../expected" + suffix).read_bytes()


def save_words(config, model=None):
    """A tokenizer that puts 0 before each text and 1 after it."""
    vocabulary = {word: id for id, word in enumerate(["<s>", "</s>", "<sep>", "a", "b", "c"])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<s>", "</s>", "<sep>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    tokenizer.enable_truncation(3)
    os.mkdir("../words")
    tokenizer.save("../words/tokenizer.json")
    Path("../words/tokenizer_config.json").write_text(json.dumps(config))
    Path("../words/config.json").write_text(json.dumps(model or {}))


def test_every_sequence_gets_the_post_processors_markers_and_the_last_gets_the_eod():
    save_words({"eos_token": "</s>", "sep_token": "<sep>"})
    result = preprocess(f"{WORDS} --append-eod", ["a b<sep>c", ["a", "", "b"], [], ""])
    assert_wrote([[[0, 3, 4, 2, 5, 1, 1]], [[0, 3, 1], [0, 1], [0, 4, 1, 1]], [], [[0, 1, 1]]])
    assert result.stdout == "out_text_document: 4 documents, 5 sequences, 19 tokens\n"
    assert sorted(os.listdir()) == ["in.jsonl", "out_text_document.bin", "out_text_document.idx"]


def test_without_markers_empty_sequences_go_and_their_documents_stay():
    save_words({"sep_token": {"content": "<sep>"}}, {"model_type": "bert", "eos_token_id": 1})
    preprocess(f"{WORDS} --append-eod --tokenizer-hf-no-include-special-tokens", ["", ["a", "", "b", " "], [""], "c"])
    assert_wrote([[], [[3], [4, 2]], [], [[5, 2]]])


@pytest.mark.parametrize(("flag", "end"), [("", []), ("--append-eod", [1])])
def test_the_fast_script_adds_no_markers_keeps_empty_texts_and_skips_blank_lines(flag, end):
    save_words({"eos_token": "</s>"})
    flags, data = f"{WORDS} --use-gigatoken {flag}", b"\n".join([b"", lines(["a b<sep>c", ""]), lines(["b", " "]), b""])
    assert "Add --fast-script" not in preprocess(f"{flags} --fast-script", data).stderr
    assert_wrote([[[3, 4, 2, 5, *end]], [end], [[4, *end]], [end]])
    assert "in.jsonl:8: 'text' is not a string" in preprocess(f"{flags} --fast-script", data + lines([["a"]]), 1).stderr
    preprocess(f"{flags} --fast-script", b"\n\n")
    assert_wrote([])


def test_flags_that_only_the_fast_script_takes_keep_their_bytes_and_draw_a_warning():
    assert "Add --fast-script" in preprocess(f"{NULL} --use-gigatoken", [["1", "2"]]).stderr
    assert_wrote([[[1], [2]]])
    assert "--fast-script" not in preprocess(f"{NULL} --use-gigatoken --workers 1").stderr


@pytest.mark.parametrize("model", [{}, {"model_type": "bert", "eos_token_id": 2}])
def test_an_end_marker_that_is_unnamed_or_in_doubt_is_not_guessed(model):
    save_words({}, model)
    assert "no eos_token and no sep_token" in preprocess(f"{WORDS} --append-eod", ["a"], 2).stderr
    assert "in.jsonl:2: 'text' can't be encoded" in preprocess(WORDS, ["a", "unknown"], 1).stderr


def test_gpt2s_two_files_are_honoured():
    Tokenizer.from_file(str(TOKENIZER / "tokenizer.json")).model.save("..")
    some = [*texts(20), "quoted <|endoftext|> here"]
    flags = "--tokenizer-type GPT2BPETokenizer --vocab ../vocab.json --append-eod --dataset-impl mmap --chunk-size 25"
    preprocess(f"{flags} --merge-file ../merges.txt", some)
    assert_wrote([[ids] for ids in encoded(some)])
    assert "--merge-file" in preprocess(flags, status=2).stderr
    assert "gone.txt is not a file" in preprocess(f"{flags} --merge-file gone.txt", status=2).stderr


@pytest.mark.parametrize(("size", "dtype"), [(65499, "uint16"), (65500, "int32")])
def test_the_dtype_changes_at_65500(size, dtype):
    preprocess(f"{NULL} --vocab-size={size} --append-eod", b'{"text": "1 2"}\r\n{"text": ["3", "4"]}')
    assert_wrote([[[1, 2, size - 1]], [[3], [4, size - 1]]], dtype)


@pytest.mark.parametrize("values", [[], [[], []]])
@pytest.mark.parametrize("partitions", [1, 3])
def test_an_input_without_tokens_still_gives_a_pair(values, partitions):
    preprocess(f"{NULL} --append-eod --partitions {partitions}", values)
    assert_wrote(values)


@pytest.mark.parametrize(
    ("flags", "order"),
    [
        ("", range(8)),
        ("--partitions 3", [0, 3, 6, 1, 4, 7, 2, 5]),
        ("--partitions 20 --workers 3", range(8)),
        ("--partitions 3 --keep-sequential-samples", range(8)),
    ],
)
def test_partitions_deal_out_the_lines_of_sorted_files(flags, order):
    values = [[str(n)] * (n % 3) for n in range(8)]
    Path("b.jsonl.gz").write_bytes(gzip.compress(lines(values[4:])))
    Path("a.jsonl").write_bytes(lines(values[:4]).rstrip())
    preprocess(f"{NULL} --input '*.jsonl*' {flags}")
    assert_wrote([[[n]] * (n % 3) for n in order])
    assert len(os.listdir()) == 4


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)])
def test_a_file_of_several_units_keeps_its_order_and_its_line_numbers(pack):
    rows = b"".join(b'{"text": "%d", "pad": "%s"}\n' % (n, b"x" * 5000) for n in range(700))
    preprocess(f"{NULL} --vocab-size 700 --partitions 4", pack(rows))
    assert_wrote([[[n]] for hand in range(4) for n in range(hand, 700, 4)])
    assert "in.jsonl:701: the line is blank" in preprocess(NULL, pack(rows + b"\n"), 1).stderr


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"body": "1"}', "missing or null. The line has: 'body'"),
        (b'{"text": null}', "missing or null"),
        (b'{"text": 1}', "not a string or a list of strings"),
        (b'{"text": [["1"]]}', "not a string or a list of strings"),
        (b"", "blank"),
        (b'{"text": "1"', "not valid JSON"),
        (b'\xef\xbb\xbf{"text": "1"}', "byte-order mark"),
        (b'{"text": "\\ud800"}', "lone surrogate"),
        (b'{"text": ""}', "single spaces"),
        (b'{"text": "65536"}', "65536 is not an ID"),
    ],
)
@pytest.mark.parametrize("before", [0, 2])
def test_the_first_bad_line_is_named_and_nothing_is_left(line, cause, before):
    error = preprocess(f"{NULL} --output-prefix new/out", lines(["1"] * before) + line + b"\n{\n", 1).stderr
    assert f"in.jsonl:{before + 1}: " in error
    assert cause in error
    assert os.listdir() == ["in.jsonl"]


@pytest.mark.parametrize("text", ["\ud800", "a " * 600 + "\udfff"])
def test_a_lone_surrogate_stops_a_real_tokenizer_too(text):
    flags = f"--tokenizer-type HuggingFaceTokenizer --tokenizer-model {TOKENIZER}"
    assert "in.jsonl:2: `text` has the lone surrogate" in preprocess(flags, ["a", ["b", text]], 1).stderr


def test_a_fault_under_the_second_key_keeps_both_old_pairs():
    flags = "--json-key text b --tokenizer-t=NullTokenizer --vocab-s 9 --app --null-tokenizer-eod 0 --log-i 5 --trust"
    preprocess(flags, b'{"text": "1", "b": "2"}\n')
    preprocess(flags, b'{"text": "3", "b": 4}\n', 1)
    assert_wrote([[[1, 0]]])
    assert_wrote([[[2, 0]]], stem="out_b_document")


def test_an_old_index_never_stands_beside_new_tokens(monkeypatch):
    preprocess(NULL, ["1"])
    replace = os.replace

    def interrupted(source, target):
        if str(target) == "out_text_document.idx":
            raise KeyboardInterrupt
        replace(source, target)

    monkeypatch.setattr(os, "replace", interrupted)
    preprocess(NULL, ["2 3"], 130)
    assert sorted(os.listdir()) == ["in.jsonl", "out_text_document.bin"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--split", "--split-sentences is not supported"),
        ("--tokenizer-special-tokens a b", "--tokenizer-special-tokens: this is not supported with NullTokenizer"),
        ("--tokenizer-type SFTTokenizer", "SFTTokenizer"),
        ("--dataset-impl lazy", "--dataset-impl"),
        ("--shuffle", "--shuffle"),
        ("--keep", "--keep-newlines"),
        ("--json-keys", "--json-keys needs a value"),
        ("--output-prefix ''", "--output-prefix needs a value"),
        ("--output-prefix in.jsonl/out", "in.jsonl is a file"),
        ("--input 'gone*'", "--input: no file matches gone*"),
        ("--partitions -1", "--partitions"),
        ("--tokenizer-type HuggingFaceTokenizer", "--tokenizer-model"),
    ],
)
def test_a_wrong_command_is_refused_by_name(flags, named):
    assert named in preprocess(f"{NULL} {flags}", ["1"], 2).stderr
    assert os.listdir() == ["in.jsonl"]


def test_a_dead_worker_leaves_nothing_and_promises_nothing(monkeypatch):
    monkeypatch.setattr(Seal, "run", lambda self: os._exit(9))
    error = preprocess(NULL, ["1 2"], status=1).stderr
    assert ("workers died" in error, "keeps" in error, os.listdir()) == (True, False, ["in.jsonl"])
