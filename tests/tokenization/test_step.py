"""The tokenize step: markers, limits, counts and what it records."""

import json
import pickle
import shutil
import subprocess
import sys

import pytest

from shardwright.batches.rows import RowFailure
from shardwright.errors import SettingError
from tests.tokenization import builders as b
from tests.tokenization.helpers import Log, as_lists, expected_ids, make_stage, run

SPEC = b.byte_level()
END_ID = SPEC["added_tokens"][0]["id"]


@pytest.fixture
def folder(tmp_path):
    return b.save(SPEC, tmp_path / "tokenizer", eos=b.END)


@pytest.fixture(params=["auto", "reference"])
def started(request, folder):
    def start(**settings):
        stage = make_stage(folder, engine=request.param, **settings)
        stage.start(Log())
        assert stage.traits.slow == (request.param == "reference")
        return stage

    return start


def test_each_document_gets_one_end_marker_and_empty_ones_are_counted(started):
    documents, account = run(started(), [b.TEXTS[0], "", b.TEXTS[1]])
    assert as_lists(documents.by_document) == [[*ids, END_ID] for ids in expected_ids(SPEC, b.TEXTS[:2])]
    assert documents.origins.row.tolist() == [1, 3]
    assert account.dropped == {"empty": 1}


@pytest.mark.parametrize("texts", [[], [""], [None]])
def test_a_batch_can_give_no_documents(started, texts):
    documents, account = run(started(), texts)
    assert (len(documents), len(documents.tokens), account.dropped.total()) == (0, 0, len(texts))


def test_text_that_gives_no_tokens_is_dropped(tmp_path):
    documents, account = run(make_stage(b.save(b.wordpiece(), tmp_path)), [" \n", "the"])
    assert (documents.tokens[0], documents.tokens[-1], account.dropped) == (1, 2, {"empty": 1})


def test_a_quoted_end_marker_stays_text_and_is_warned_of(started):
    stage, log = started(), Log()
    documents, account = run(stage, [f"a{b.END}b{b.END}", "c"])
    assert documents.tokens.tolist().count(END_ID) == 2
    stage.conclude(account.dropped, account.noted, log)
    assert log.warnings == [
        "1 document quotes a special token, which was encoded as ordinary text. "
        "Set `special_tokens: parse`, or list the tokens, if they are meant as control tokens."
    ]


def test_only_the_listed_special_tokens_are_parsed(started, folder):
    b.save(b.with_token(SPEC, "<|user|>", special=True), folder)
    documents, account = run(started(special_tokens=["<|user|>"], eos=False), ["<|user|>", f"<|user|>{b.END}"])
    assert as_lists(documents.by_document) == [[END_ID + 1], [END_ID + 1, *expected_ids(SPEC, [b.END])[0]]]
    assert account.noted == {"quoted_special_token": 1}


def test_the_warning_admits_that_a_unigram_piece_is_its_special_token(tmp_path):
    stage, log = make_stage(b.save(b.unigram(), tmp_path)), Log()
    documents, account = run(stage, ["the </s> book"])
    stage.conclude(account.dropped, account.noted, log)
    assert documents.tokens.tolist().count(1) == 2
    assert "'</s>' (ID 1) for ordinary text too" in log.warnings[0]


def test_overlong_documents(started):
    texts = ["~~", f"~~~~{b.END}", "~~~", ""]
    tilde = SPEC["model"]["vocab"]["~"]
    short, full = [END_ID, tilde, tilde, END_ID], [END_ID, tilde, tilde, tilde, END_ID]
    documents, account = run(started(bos=b.END, max_tokens=5, overlong="truncate"), texts)
    assert as_lists(documents.by_document) == [short, full, full]
    assert account.noted == {"truncated": 1, "quoted_special_token": 1}
    documents, account = run(started(bos=b.END, max_tokens=5, overlong="drop"), texts)
    assert as_lists(documents.by_document) == [short, full]
    assert (account.dropped, account.noted) == ({"overlong": 1, "empty": 1}, {})
    documents, _ = run(started(eos=False, max_tokens=2, overlong="truncate"), texts)
    assert as_lists(documents.by_document) == [[tilde, tilde]] * 3
    with pytest.raises(RowFailure, match="`max_tokens` is 4") as failure:
        run(started(max_tokens=4), texts)
    assert failure.value.row == 2


@pytest.mark.parametrize(("bad", "cause"), [(b"x", "bytes"), (("a", "b"), "tuple"), ("a\ud800", "lone surrogate")])
def test_a_custom_step_made_something_that_is_not_text(started, bad, cause):
    documents, account = run(started(), ["a", bad, "b"])
    assert documents.origins.row.tolist() == [1, 3]
    assert [(row, cause in why) for row, why in account.bad] == [(2, True)]


def test_a_word_that_the_tokenizer_refuses_is_a_bad_row(tmp_path):
    stage = make_stage(b.save(b.with_model(b.wordpiece(), unk_token="[NONE]"), tmp_path))
    documents, account = run(stage, ["the", "☃"])
    assert (len(documents), [row for row, _ in account.bad]) == (1, [2])


def test_the_files_truncation_padding_and_dropout_are_ignored(started, folder):
    truncation = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 99}, "direction": "Right", "pad_id": 0, "pad_type_id": 0, "pad_token": "!"}
    b.save(b.with_model(SPEC, dropout=0.5) | {"truncation": truncation, "padding": padding}, folder)
    assert as_lists(run(started(eos=False), b.TEXTS)[0].by_document) == expected_ids(SPEC, b.TEXTS)
    make_stage(folder).start(log := Log())
    assert "dropout is turned off" in log.warnings[0]


def test_the_run_says_which_engine_and_markers_it_chose(folder, tmp_path):
    log = Log()
    make_stage(folder).start(log)
    make_stage(b.save(b.wordpiece(), tmp_path / "bert")).start(log)
    assert log.notes == [
        "Engine: gigatoken, which gives the reference's IDs for byte-level BPE.",
        f"Each document ends with '<|endoftext|>' (ID {END_ID}).",
        "Engine: the reference (tokenizers), because the fast engine has no WordPiece model.",
        "Each document begins with '[CLS]' (ID 1) and ends with '[SEP]' (ID 2).",
    ]


@pytest.mark.parametrize(
    ("files", "settings", "markers"),
    [
        ({"tokenizer_config": {"eos_token": "</s>"}, "config": {"eos_token_id": 7}}, {}, ([1], 2, 2)),
        ({"tokenizer_config": {}, "special_tokens_map": {"eos_token": {"content": "</s>"}}}, {}, ([1], 2, 2)),
        ({"tokenizer_config": {"eos_token": None}, "config": {"eos_token_id": [0, 2]}}, {}, ([1], 0, 0)),
        ({"config": {"eos_token_id": 2}}, {"bos": False, "eos": False}, ([], None, 2)),
        ({"config": {"eos_token_id": 9999}}, {"bos": True, "eos": False}, ([1], None, None)),
        ({}, {"bos": "</s>", "eos": "<unk>"}, ([2], 0, 0)),
    ],
)
def test_where_markers_come_from(tmp_path, files, settings, markers):
    b.save(b.sentencepiece_style(), tmp_path)
    for name, content in files.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    record = make_stage(tmp_path / "tokenizer.json", **settings).traits.tokenizer
    assert (record.bos, record.eos, record.end_marker) == markers


def test_bos_is_added_only_on_request_if_the_post_processor_adds_none(folder):
    (folder / "config.json").write_text(json.dumps({"bos_token_id": END_ID}))
    assert [make_stage(folder, bos=bos).settings["bos"] for bos in ("auto", True)] == [[], [END_ID]]


@pytest.mark.parametrize(
    ("files", "settings", "setting", "problem"),
    [
        ({"tokenizer_config.json": "{}"}, {}, "eos", "names no EOS token"),
        ({"tokenizer_config.json": '{"eos_token": "</s>"}'}, {}, "eos", "which tokenizer_config.json names"),
        ({"tokenizer_config.json": "{"}, {}, "tokenizer", "is not JSON"),
        ({}, {"bos": True}, "bos", "names no BOS token"),
        ({}, {"eos": "<|endoftxt|>"}, "eos", "Did you mean '<|endoftext|>'?"),
        ({}, {"special_tokens": ["the"]}, "special_tokens", "not a special token"),
        ({}, {"max_tokens": 1}, "max_tokens", "no room for text"),
        ({}, {"overlong": "drop"}, "overlong", "needs `max_tokens`"),
        ({}, {"revision": "main"}, "revision", "local path"),
        ({}, {"train_on": "last"}, "train_on", "for conversations"),
        ({"tokenizer.json": '{"the": 0}'}, {}, "tokenizer", "not a usable tokenizer"),
        ({"tokenizer.json": "version https://git-lfs"}, {}, "tokenizer", "git lfs pull"),
        ({"tokenizer.json": json.dumps(b.with_model(SPEC, merges=["no such"]))}, {}, "tokenizer", "not a usable"),
    ],
)
def test_what_cannot_work_is_refused_before_any_row(folder, files, settings, setting, problem):
    for name, content in files.items():
        (folder / name).write_text(content)
    with pytest.raises(SettingError) as error:
        make_stage(folder, **settings)
    assert error.value.setting == setting
    assert problem in error.value.problem


def test_settings_follow_behaviour_and_not_spelling(folder, tmp_path):
    def settings(spec, **dump):
        (tmp_path / "other.json").write_text(json.dumps(spec, **dump))
        return make_stage("other.json", base=tmp_path, eos=b.END, engine="reference").settings

    original, model = make_stage(folder).settings, SPEC["model"]
    older = b.with_model(SPEC, merges=[" ".join(pair) for pair in model["merges"]], end_of_word_suffix="")
    older["pre_tokenizer"] = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    assert settings(SPEC, indent=2, ensure_ascii=False, sort_keys=True) == original
    assert settings(older | {"decoder": b.byte_level_split()}) == original
    changed = [
        b.with_model(SPEC, merges=model["merges"][::-1]),
        b.with_model(SPEC, vocab=model["vocab"] | {"!": 1, '"': 0}),
        b.with_model(SPEC, ignore_merges=True),
        b.with_token(SPEC, "<X>"),
        b.byte_level("prefixed"),
        b.byte_level("pythia"),
    ]
    assert len({original["tokenizer"], *(settings(spec)["tokenizer"] for spec in changed)}) == len(changed) + 1


def test_a_remote_worker_needs_only_the_pickle(started, folder):
    stage = started()
    assert stage.traits.attachments == {"tokenizer.json": (folder / "tokenizer.json").read_bytes()}
    shutil.rmtree(folder)
    copy = pickle.loads(pickle.dumps(stage))
    assert copy.encoder.is_fast == stage.encoder.is_fast
    assert run(copy, [*b.TEXTS, b.END])[0].tokens.tolist() == run(stage, [*b.TEXTS, b.END])[0].tokens.tolist()


FORKING = """
import os, sys
from tests.tokenization.helpers import Log, make_stage, run
def threads():
    return len(os.listdir("/proc/self/task"))
before = threads()
stage = make_stage(sys.argv[1])
stage.start(Log())
assert threads() == before and "TOKENIZERS_PARALLELISM" not in os.environ
if not os.fork():
    run(stage, ["a <|endoftext|>", "b <|endoftext|>"] * 50)
    print(threads(), sorted({"awkward", "huggingface_hub"} & set(sys.modules)))
else:
    os.wait()
"""


def test_a_forked_worker_is_one_quiet_thread(folder, pytestconfig, monkeypatch):
    monkeypatch.delenv("TOKENIZERS_PARALLELISM", raising=False)
    command = [sys.executable, "-c", FORKING, folder]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("1 []\n", "")
