import json
import shutil

import numpy as np
import pytest

import shardwright
from shardwright import tuning
from shardwright.errors import ConfigError, DataError
from tests.cli.commands import as_json, call
from tests.custom import in_threads, with_step
from tests.project import TOKENIZER, Heard, contents, documents, encoded, ids, reference, texts
from tests.tokenization import maker_files
from tests.words import save_tokenizer, small_tokenizer

END = reference().token_to_id("<|endoftext|>")
NEW = {"type": "tokenize", "tokenizer": "tokenizer"}
DECODE, WRITE = {"type": "decode"}, {"type": "write-shard"}


def retokenizing(project, rows, source=(), old=(), new=(), between=(), **first):
    """`corpus` comes from the old tokenizer's `old`, and `direct` from the source."""
    if not old:
        save_tokenizer("byte_level", project.root / "old")
    project.write("data/a.jsonl", rows)
    source, new = {"type": "source", "name": "rows", "path": "data", **dict(source)}, NEW | dict(new)
    return project.steps(
        *(source, {"type": "tokenize", "tokenizer": "old", **dict(old)}, WRITE | {"name": "old", **first}),
        *(DECODE, *between, new, WRITE),
        *([] if between else [new | {"input": "rows"}, WRITE | {"name": "direct"}]),
    )


def given_tokens(project, rows, tokenizer="tokenizer", **new):
    project.write("data/a.jsonl", [row if isinstance(row, dict) else {"tokens": row} for row in rows])
    columns = {role: role for role in (rows[0] if isinstance(rows[0], dict) else ["tokens"])}
    source = {"type": "source", "path": "data", "columns": columns, "tokenizer": tokenizer}
    source |= {"span_end": "exclusive"} if len(columns) > 1 else {}
    return project.steps(source, WRITE | {"name": "old"}, DECODE, NEW | new, WRITE)


def assert_as_direct(project):
    ours, theirs = (
        {file.name.removeprefix(name): file.read_bytes() for file in (project.build / name).rglob(f"{name}_0*")}
        for name in ("corpus", "direct")
    )
    assert ours == theirs
    assert len(ours) > 1


def test_it_gives_the_shards_of_a_build_from_the_source(project, monkeypatch):
    monkeypatch.setattr(tuning, "DECODED_TOKENS", 300)
    rows = [{"text": t, "id": f"é{n}", "score": n / 2 or None, "tags": ["a"] * n} for n, t in enumerate(texts(20))]
    source = {"columns": {"text": "text", "id": "id"}, "attributes": ["score", "tags"]}
    assert retokenizing(project, rows, source, documents_per_shard=7).warnings() == []
    assert_as_direct(project)
    assert documents(project.corpus) == encoded(texts(20)) != documents(project.build / "old")
    assert (project.corpus / "trace/tokenizer.json").read_bytes() == (TOKENIZER / "tokenizer.json").read_bytes()
    assert project.manifest()["tokenizer"] == project.manifest("direct")["tokenizer"]
    call("validate", project.corpus)
    assert {result.status for result in project.plan()} == {"up-to-date"}


def test_a_change_of_either_tokenizers_file_makes_it_stale(project):
    retokenizing(project, texts(3)).run()
    for name, reason in ("tokenizer", "the tokenizer's file changed"), ("old", "its input old will be built"):
        with (project.root / name / "tokenizer.json").open("a") as file:
            file.write(" ")
        assert project.plan()[1].reason == reason
        project.run()
    assert contents(project.build) == project.clean_build()


@pytest.mark.parametrize("kind", ["tekken", "tiktoken", "bpe", "no space"])
def test_every_type_of_file_can_be_the_old_tokenizer(project, kind):
    settings = maker_files.saved(project.root / "old", kind)[0]
    old = {"tokenizer": "old/tokenizer.model", **settings}
    assert retokenizing(project, [*texts(5), " a space first", "\n\ntwo  lines\n"], old=old).warnings() == []
    assert_as_direct(project)


@pytest.mark.parametrize("bos", [False, "<|endoftext|>"])
@pytest.mark.parametrize("encode", ["pieces", "whole"])
@pytest.mark.parametrize("roles", [("text", "loss_masking_spans"), ("prompt", "completion"), ("prompt", "chosen")])
def test_spans_are_those_of_a_build_from_the_source(project, roles, encode, bos):
    rows = [
        {"text": text, "loss_masking_spans": [[1, 3], [5, len(text)]][: n % 3], "prompt": text[: 2 * n]}
        | {"completion": text[2 * n :] + "🚀", "chosen": "ü" + text, "rejected": " 你好"}
        for n, text in enumerate(text + " grüße" for text in texts(6))
    ]
    source = {"columns": {role: role for role in (*roles, *["rejected"] * ("chosen" in roles))}}
    save_tokenizer("byte_level", project.root / "old")
    source |= {"span_end": "exclusive"} if "text" in roles else {}
    retokenizing(project, rows, source, {"bos": "<s>"}, {"encode": encode, "bos": bos}).run()
    assert_as_direct(project)
    assert project.manifest()["masked_tokens"]
    assert not [note for note in project.manifest()["noted"] if "decoded" in note]


def test_a_masked_end_marker_stays_masked_and_a_cut_character_is_learned(project):
    [tokens] = encoded(["a🚀"])
    assert len(tokens) > 3
    rows = [{"tokens": tokens, "loss_masking_spans": spans} for spans in ([[len(tokens) - 1, len(tokens)]], [[0, 2]])]
    [warning] = given_tokens(project, rows).warnings()
    assert warning.startswith("1 decoded document(s) had the edge of a span inside a character")
    data = shardwright.open(project.corpus)
    assert [data.document(d).loss_masking_spans for d in (0, 1)] == [[(len(tokens) - 1, len(tokens))], [(0, 1)]]
    assert documents(project.corpus) == [tokens, tokens]


def test_special_tokens_become_text_and_cut_characters_are_counted(project):
    [a], [rocket] = encoded(["a"]), encoded(["🚀"])
    warnings = given_tokens(project, [a + a, [END, *a[:-1]], rocket[:1], [END]], special_tokens="parse").warnings()
    assert documents(project.corpus) == [a + a, a, *encoded(["\ufffd"])]
    assert project.manifest()["dropped"] == {"empty": 1}
    assert project.manifest()["noted"] == {
        "decoded with part of a character": 1,
        "decoded with the special token <|endoftext|>": 1,
    }
    assert "'<|endoftext|>' in 1." in warnings[-1]
    assert "by: token" in warnings[-1]
    given_tokens(project, [a + a]).run()
    assert documents(project.corpus)[0].count(END) == 1


def test_unknown_tokens_are_counted_and_normalizing_is_only_named(project):
    save_tokenizer("wordpiece", project.root / "old")
    warnings = retokenizing(project, ["The FOX", "the ☃ fox ☃"], old={"bos": "auto"}).warnings()
    assert documents(project.corpus) == encoded(["the fox", "the <unk> fox <unk>"])
    assert project.manifest()["noted"] == {"decoded with an unknown token": 1}
    assert "normalizes text (BertNormalizer) and drops what lies between words" in warnings[0]
    assert "can't be counted" in warnings[0]


def test_an_opened_corpus_loses_the_tokenizers_own_markers(project):
    old = small_tokenizer("sentencepiece")
    save_tokenizer("sentencepiece", project.root / "old")
    project.write("raw.bin", np.array([id for text in texts(4) for id in old.encode(text).ids], np.uint16).tobytes())
    opened = {"type": "open", "path": "raw.bin", "dtype": "uint16"}
    project.steps(opened | {"tokenizer": "old"}, {"type": "resegment", "by": "token"}, DECODE, NEW, WRITE).run()
    assert documents(project.corpus) == encoded(texts(4))
    assert ids(project.corpus) == ids(project.build / "resegmented")
    with pytest.raises(ConfigError, match="text is read with the tokenizer of 'open', which is not known"):
        project.steps(opened, DECODE, NEW, WRITE).run()


@pytest.mark.parametrize("id", [-100, 60_000])
def test_an_id_without_text_is_an_error_that_names_its_document(project, id):
    project.write("raw.bin", np.array([5, id, 6], np.int32).tobytes())
    project.steps({"type": "open", "path": "raw.bin", "dtype": "int32", "tokenizer": "tokenizer"}, DECODE, NEW, WRITE)
    with pytest.raises(DataError, match=f"raw/doc-0: the ID {id} is not a token of tokenizer"):
        project.run()


def test_spans_that_the_first_documents_hide_are_not_lost(project, monkeypatch):
    monkeypatch.setattr("shardwright.steps.open._DOCUMENTS_LOOKED_AT", 1)
    given_tokens(project, [{"tokens": [7, 8, 9], "loss_masking_spans": spans} for spans in ([], [[0, 1]])]).run()
    shutil.copy(next((project.build / "old").glob("old_0*")), project.root / "lone.fast_llm_dataset")
    project.steps({"type": "open", "path": "lone.fast_llm_dataset", "tokenizer": "tokenizer"}, DECODE, NEW, WRITE)
    project.run()
    assert [len(shardwright.open(project.corpus).document(n).loss_masking_spans) for n in range(2)] == [0, 1]
    shutil.rmtree(project.corpus)
    monkeypatch.setattr("shardwright.steps.open._may_be_masked", lambda _: False)  # as at a URL
    with pytest.raises(DataError, match="doc-1: the document has loss_masking_spans"):
        project.run()


def test_a_tokenizer_that_respells_text_needs_a_decoder(project):
    described = json.loads((TOKENIZER / "tokenizer.json").read_bytes())
    project.write("bare.json", json.dumps(described | {"decoder": None}))
    with pytest.raises(ConfigError, match="has no `decoder`"):
        given_tokens(project, [[5]], "bare.json").run()


HALVES = """
    class Mine(RowStep):
        step_adds = ("size",)
        def process(self, row):
            row["size"] = len(row["text"])
            return None if row["n"] == 0 else [row, {**row, "text": "again"}] if row["n"] == 1 else row
"""


def test_row_steps_may_stand_between_and_documents_stay_in_their_splits(project):
    rows = [{"text": text, "n": n} for n, text in enumerate(texts(12))]
    with_step(project, HALVES)
    retokenizing(project, rows, {"attributes": ["n"]}, between=[{"type": "mine:Mine"}], splits={"test": 0.4})
    in_threads(project)
    names = {"data/a.jsonl:1": [], "data/a.jsonl:2": ["data/a.jsonl:2#0", "data/a.jsonl:2#1"]}
    for split in "train", "test":
        old = ids(project.build / "old", split)
        assert ids(project.corpus, split) == [new for id in old for new in names.get(id, [id])]
        for row in shardwright.open(project.corpus, split=split).attributes().to_pylist():
            assert row["size"] == len(rows[row["n"]]["text"])
    steps = as_json("inspect", project.corpus)["steps"][-4:]
    assert [(step["name"], step["rows_in"], step["rows_out"], step["dropped"]) for step in steps] == [
        ("decode", 12, 12, {}),
        ("Mine", 12, 12, {"Mine": 1}),
        ("tokenize", 12, 12, {}),
        ("corpus", 12, 12, {}),
    ]


def test_a_bad_row_stops_the_run_and_a_rerun_keeps_the_finished_parts(project, monkeypatch):
    monkeypatch.setattr(tuning, "CUSTOM_STEP_TOKENS", 50)
    step = """
        class Mine(RowStep):
            def process(self, row):
                with open(os.environ["SEEN"], "a") as seen:
                    seen.write(row["text"][:4] + "|")
                return {"text": "\\ud800"} if row["text"][:4] == os.environ["BAD"] else row
    """
    retokenizing(with_step(project, step), texts(12), between=[{"type": "mine:Mine"}])
    monkeypatch.setenv("SEEN", str(project.root / "seen"))
    monkeypatch.setenv("BAD", "0.11")
    with pytest.raises(DataError, match=r"data/a\.jsonl:12: `text` has the lone surrogate"):
        in_threads(project)
    monkeypatch.setenv("BAD", "")
    in_threads(project, reporter=(heard := Heard()))
    assert "Going on from where the last run stopped." in heard.notes
    assert documents(project.corpus) == encoded(texts(12))
    assert (project.root / "seen").read_text().count("0.0 ") == 1
