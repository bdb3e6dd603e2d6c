import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from shardwright.tokenization import encoder as encoder_module
from shardwright.tokenization import memos, summary
from shardwright.tokenization.files import TokenizerFiles
from tests.tokenization import builders as b
from tests.tokenization.helpers import as_lists, expected_ids


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def prepare(spec, special_tokens="text", eos=False):
    files = TokenizerFiles("test", json.dumps(spec).encode(), lambda name: None)
    return summary.prepare(files, special_tokens, "auto", eos)


@pytest.mark.parametrize("special_tokens", ["text", "parse"])
def test_a_summary_says_what_loading_says(monkeypatch, special_tokens):
    loaded = prepare(spec := b.wordpiece(), special_tokens, True)
    monkeypatch.delattr(summary, "load")
    read = prepare(spec, special_tokens, True)
    assert (read.markers, read.spelled, read.encoder.parse) == (loaded.markers, loaded.spelled, loaded.encoder.parse)
    assert read.encoder.definition == loaded.encoder.definition


def test_a_known_tokenizer_is_probed_again_without_the_reference(monkeypatch):
    spec = b.byte_level()
    assert prepare(spec).encoder.choose_fast() is None
    monkeypatch.delattr(summary, "load")
    monkeypatch.delattr(encoder_module, "Reference")
    encoder = prepare(spec).encoder
    assert encoder.choose_fast() is None
    assert as_lists(encoder.encode(["the tide"]).ids) == expected_ids(spec, ["the tide"])
    encode = encoder_module.FastEngine.encode  # as on a processor where the engine has a fault
    monkeypatch.setattr(encoder_module.FastEngine, "encode", lambda self, texts: encode(self, [t[1:] for t in texts]))
    assert "other IDs" in prepare(spec).encoder.choose_fast()


def test_only_an_intact_memo_of_these_inputs_this_software_and_this_user_counts(folder, monkeypatch):
    memos.remember([b"a", 1], b"first")
    [path] = folder.iterdir()
    whole = path.read_bytes()
    assert [memos.recall(inputs) for inputs in ([b"a", 1], [b"b", 1], [b"a", 2])] == [b"first", None, None]
    for target, name in (memos, "_software"), (os, "geteuid"):
        with monkeypatch.context() as patch:
            patch.setattr(target, name, lambda: -1)
            assert memos.recall([b"a", 1]) is None
    memos.remember([b"b"], b"second")
    [other] = set(folder.iterdir()) - {path}
    for damaged in b"", whole[:-1], whole.replace(b"first", b"frost"), bytes(len(whole)), other.read_bytes():
        path.write_bytes(damaged)
        assert memos.remembered([b"a", 1], lambda: b"first") == b"first"
        assert path.read_bytes() == whole


def test_a_folder_that_cannot_be_written_is_done_without(folder):
    folder.write_text("a file")
    assert memos.remembered(["a"], lambda: b"made") == b"made"
    assert memos.recall(["a"]) is None


def test_many_may_write_one_memo(folder):
    data = os.urandom(1 << 18)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: memos.remember(["a"], data) or memos.recall(["a"]), range(16))) == {data}
    assert len(list(folder.iterdir())) == 1


def test_the_memos_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setattr(memos, "_MOST_BYTES", 2500)
    for name in "ab":
        memos.remember([name], bytes(1000))
    (folder / "notes.memo").write_bytes(bytes(5000))
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    memos.recall(["a"])
    memos.remember(["c"], bytes(1000))
    assert [name for name in "abc" if memos.recall([name])] == ["a", "c"]
    assert (folder / "notes.memo").exists()
