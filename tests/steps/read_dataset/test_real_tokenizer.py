"""`megatron_tokenizer`. tests/peers/ builds the tokenizer with megatron-core."""

import json
import shlex

import pytest
import sentencepiece

import shardwright
from shardwright.errors import ConfigError
from tests.independent import write_megatron
from tests.project import contents, texts
from tests.tokenization import builders

PLAIN = {"type": "read-dataset", "sequence_length": 8}
REAL = PLAIN | {"megatron_tokenizer": True}


@pytest.fixture(autouse=True)
def data(project):
    project.write("data/a.jsonl", texts(10))


def test_the_setting_adds_a_folder_and_its_flags_and_changes_no_sample(project):
    mixture = project.build / "mixture"
    project.pipeline(then=[PLAIN]).run(workers=1)
    before, fingerprint = contents(mixture), shardwright.samples(mixture, replay="megatron").fingerprint
    assert "megatron_tokenizer" not in before["manifest.json"].decode()

    assert not project.pipeline(then=[REAL | {"root": "/seen there"}]).warnings()
    words = shlex.split((mixture / "megatron.args").read_text())
    assert words[words.index("--tokenizer-type") + 1 :] == [
        "HuggingFaceTokenizer",
        "--tokenizer-model",
        "/seen there/mixture/megatron-tokenizer",
        "--tokenizer-hf-no-include-special-tokens",
    ]
    written = contents(mixture / "megatron-tokenizer")
    assert written["tokenizer.json"] == (project.root / "tokenizer" / "tokenizer.json").read_bytes()
    assert json.loads(written["tokenizer_config.json"])["eos_token"] == "<|endoftext|>"
    assert shardwright.samples(mixture, replay="megatron").fingerprint == fingerprint

    project.pipeline(then=[PLAIN]).run(workers=1)
    assert contents(mixture) == before


def test_inputs_that_no_tokenizer_of_megatrons_would_fit_are_refused_before_any_work(project):
    write_megatron(project.root / "foreign" / "a", [{"sequences": [[1] * 20]}], "uint16")
    project.steps({"type": "open", "path": "foreign", "vocab_size": 9}, REAL)
    with pytest.raises(ConfigError, match="Give `open` a `tokenizer`"):
        project.plan()

    builders.save(builders.from_merges([]), project.root / "endless")
    with pytest.raises(ConfigError, match="no known end marker"):
        project.pipeline(tokenize={"tokenizer": "endless", "eos": False}, then=[REAL]).plan()

    steps = [
        step
        for name, eos in {"one": "a", "two": "b"}.items()
        for step in (
            {"type": "source", "path": "data"},
            {"type": "tokenize", "tokenizer": "endless", "eos": eos},
            {"type": "write-shard", "name": name},
        )
    ]
    with pytest.raises(ConfigError, match="the end marker is 64 in 'one' and 65 in 'two'"):
        project.steps(*steps, REAL | {"input": ["one", "two"]}).plan()
    warnings = project.steps(*steps, REAL | {"input": ["one", "two"], "trainers": ["returnn"]}).warnings("plan")
    assert any("megatron_tokenizer" in warning and "without `megatron`" in warning for warning in warnings)


def test_a_vocabulary_with_a_gap_is_refused_since_megatron_counts_its_tokens(project):
    spec = builders.from_merges([])
    spec = builders.with_model(spec, vocab=spec["model"]["vocab"] | {builders.END: 256, "far": 999})
    builders.save(spec, project.root / "gapped", builders.END)
    with pytest.raises(ConfigError, match=r"has 258 tokens.* go up to 999"):
        project.pipeline(tokenize={"tokenizer": "gapped"}, then=[REAL]).run(workers=1)


def test_a_conversion_that_may_split_text_otherwise_draws_a_warning(project):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(builders.TEXTS), model_prefix=project.root / "pieces", vocab_size=90, minloglevel=2
    )
    warnings = project.pipeline(tokenize={"tokenizer": "pieces.model"}, then=[REAL]).warnings()
    assert any("not known to split text as sentencepiece does" in warning for warning in warnings)
