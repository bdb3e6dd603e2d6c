"""A format is one module: once that is imported, every step and reader takes the format."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor

import pytest

import shardwright
from shardwright.errors import ConfigError
from shardwright.formats import registry
from tests.cli.commands import as_json, call
from tests.project import contents, documents, encoded, ids, texts

ROWS = texts(40)


@pytest.fixture(autouse=True)
def toy(monkeypatch):
    monkeypatch.setattr(registry, "_FORMATS", dict(registry._FORMATS))  # so that no other test sees it
    from tests.formats.toy_format import Toy

    registry.register(Toy)


@pytest.fixture
def built(project):
    project.write("data/a.jsonl", ROWS)
    project.pipeline(format="toy", documents_per_shard=16, then=[{"type": "validate"}]).run()
    return project


def test_it_is_written_read_inspected_and_kept(built):
    assert documents(built.corpus) == encoded(ROWS)
    assert ids(built.corpus)[17] == "data/a.jsonl:18"
    assert (built.corpus / "corpus_00002.toy").read_bytes().startswith(b"TOY!")
    facts = as_json("inspect", built.corpus, "--scan")
    assert (facts["format"], facts["dtype"], facts["errors"]) == ("toy", "uint32", [])
    first = (built.corpus / "corpus_00000.toy").stat().st_ctime_ns
    built.write("data/b.jsonl", texts(3, 1))
    assert built.run()[0].rows_read == 3
    assert (built.corpus / "corpus_00000.toy").stat().st_ctime_ns == first
    assert contents(built.build) == built.clean_build()


def test_it_is_shuffled_like_any_other_on_workers_that_start_afresh(built):
    built.pipeline(format="megatron", shuffle=True).run()
    expected = documents(built.corpus)
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
        built.pipeline(format="toy", shuffle=True, documents_per_shard=16).run(executor=pool)
    assert documents(built.corpus) == expected != encoded(ROWS)


def test_its_files_are_recognised_and_validated_without_a_manifest(built, tmp_path):
    for name in "corpus_00000.toy", "corpus_00000.ends":
        shutil.copy(built.corpus / name, tmp_path)
    for path in "corpus_00000", "corpus_00000.toy", "corpus_00000.ends", "*.toy":
        assert documents(tmp_path / path) == encoded(ROWS[:16])
    assert (
        "outside the vocabulary of 9" in call("validate", tmp_path / "corpus_00000", "--vocab-size=9", status=1).output
    )


def test_it_converts_both_ways_and_is_viewed_and_sampled(built):
    later = [
        {"type": "convert", "name": "pair", "format": "megatron"},
        {"type": "convert", "name": "back", "format": "toy"},
        {"type": "reindex", "name": "long", "drop_shorter_than": 30},
        {"type": "read-dataset", "name": "ours", "input": "back", "sequence_length": 32},
        {"type": "read-dataset", "name": "theirs", "input": "pair", "sequence_length": 32},
    ]
    built.pipeline(format="toy", documents_per_shard=16, then=later).run()
    assert documents(built.build / "pair") == documents(built.build / "back") == encoded(ROWS)
    assert documents(built.build / "long") == [tokens for tokens in encoded(ROWS) if len(tokens) >= 30]
    ours, theirs = (
        sorted(s["input_ids"].tolist() for s in shardwright.samples(built.build / n)) for n in ("ours", "theirs")
    )
    assert ours == theirs != []
    assert "do not read Toy files" in built.manifest("ours")["mixture"]["refusals"]["Megatron"]


def test_it_refuses_spans_and_sequences_without_having_said_so(built):
    built.write("chat.jsonl", [{"prompt": "a river", "completion": " of stone"}])
    source = {"path": "chat.jsonl", "columns": {"prompt": "prompt", "completion": "completion"}}
    refusal = "loss_masking_spans, which Toy files can't hold. Set format: fast-llm, or drop_spans: true"
    with pytest.raises(ConfigError, match=refusal):
        built.pipeline(source, format="toy").run()
    with pytest.raises(shardwright.Error, match=refusal):
        built.pipeline(source, then=[{"type": "convert", "format": "toy"}]).run()
    pieces = [{"type": "resegment", "max_tokens": 8}, {"type": "write-shard", "name": "again", "format": "toy"}]
    with pytest.raises(shardwright.Error, match="has several sequences, and Toy files can't keep their boundaries"):
        built.pipeline(then=pieces).run()


def test_settings_list_it(project):
    with pytest.raises(ConfigError, match=r"'fast-llm', .* or 'toy', but got 'toi'. Did you mean 'toy'"):
        project.pipeline(format="toi").run()
