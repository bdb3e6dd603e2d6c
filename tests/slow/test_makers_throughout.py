"""A tekken.json, a tiktoken file or a SentencePiece model, in the commands and in whole pipelines."""

import shutil

import numpy as np
import pytest
import yaml

import shardwright
from shardwright.errors import ConfigError
from shardwright.tokenization.patterns import REGEXES
from tests.cli.commands import call
from tests.project import documents
from tests.tokenization.helpers import run
from tests.tokenization.maker_files import saved, started


@pytest.mark.parametrize(
    ("name", "file"), [("tekken", "tekken_v3.json"), ("bpe", "spiece.model"), ("unigram", "a.spm")]
)
def test_the_commands_and_the_word_steps_take_it(project, monkeypatch, name, file):
    shutil.rmtree(project.root / "tokenizer")
    _, encode, _ = saved(project.root / "tokenizer", name, file)
    texts = ["The harbour master wrote the tides", "the book was never wrong", "the harbour master wrote the tides"]
    project.write("data/a.jsonl", texts)
    monkeypatch.chdir(project.root)
    assert "left out" not in call("init").output
    source, tokenize, *_ = yaml.safe_load(project.file.read_text())["steps"]
    assert tokenize["tokenizer"] == "tokenizer"
    project.steps(source, tokenize, {"type": "write-shard"}, {"type": "deduplicate"}, {"type": "validate"}).run()
    assert documents(project.build / "deduplicated") == [[1, *encode(text), 2] for text in texts[:2]]
    assert shardwright.open(project.corpus).document(0).text == texts[0]

    (bare := project.root / "bare").mkdir()
    for path in project.corpus.glob("corpus_00000.*"):
        shutil.copy(path, bare)
    named = "--tokenizer", f"tokenizer/{file}"
    assert "never wrong" in call("show", bare, "corpus_00000/doc-1", *named).output
    assert "doc-1" in call("search", bare, "was never", *named).output
    assert file in call("inspect", bare, *named).output


def test_open_takes_the_settings_of_a_tiktoken_file(project):
    settings, *_ = saved(project.root / "ranks", "tiktoken")
    project.write("data/a.jsonl", ["the tides"])
    project.pipeline(tokenize={"tokenizer": "ranks", **settings}).run(output=project.root / "first")
    stated = {key: settings[key] for key in ("split_pattern", "special_token_ids")}
    step = {"type": "open", "path": "first/corpus", "tokenizer": "ranks"}
    project.steps(step | stated, {"type": "validate"}).run()
    for wrong, message in [
        ({}, "`split_pattern` .* `special_token_ids`"),
        (stated | {"tokenizer": None}, "Name that file"),
        (stated | {"split_pattern": REGEXES["qwen2"]}, "tokenizer"),
    ]:
        with pytest.raises(ConfigError, match=message):
            project.steps(step | wrong, {"type": "validate"}).plan()


def test_a_run_of_spaces_that_tiktoken_refuses_has_the_same_ids_with_both_engines(tmp_path):
    _, encode, _ = saved(tmp_path, "tekken")
    texts = [" " * 1_100_000 + "tides"]
    with pytest.raises(ValueError, match="stack size"):
        encode(texts[0])
    fast, reference = (run(started(tmp_path, engine=engine), texts)[0] for engine in ("auto", "reference"))
    assert np.array_equal(fast.by_document.values, reference.by_document.values)
