"""Tokenizers that come as a tekken.json, a tiktoken file or a SentencePiece model."""

import json
import unicodedata

import numpy as np
import pytest

from shardwright.errors import RunError, SettingError
from shardwright.tokenization import encoder
from shardwright.tokenization.converting import as_tokenizer_json, with_stated
from shardwright.tokenization.makers import MakerEngine
from shardwright.tokenization.patterns import REGEXES
from shardwright.tokenization.ranks import from_ranks
from tests.tokenization import builders as b
from tests.tokenization import maker_files as m
from tests.tokenization.chat_styles import assistant, build, mask, user
from tests.tokenization.helpers import as_lists, fuzz, make_encoder, make_stage, run
from tests.tokenization.maker_files import saved, started

FAST = {"tekken", "tiktoken", "bpe", "user-defined"}
TEXTS = [*b.TEXTS[:4], *fuzz(150, ["</s>", "[INST]", "<tool>", "<0x41>"])]
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST]{{ m.content }}[/INST]"
    "{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"
)


def warnings_for(folder, **settings):
    return build(folder, {"text": ["a"]}, **settings)[2]


@pytest.mark.parametrize("name", m.TYPES)
def test_the_ids_are_the_librarys_whatever_the_file_is_called(tmp_path, name):
    settings, encode, specials = saved(tmp_path, name, "tokenizer.json")
    for special_tokens, expect in ("text", encode), ("parse", m.parsing(encode, specials)):
        stage = started(tmp_path, special_tokens=special_tokens, **settings)
        expected = [[specials["<s>"], *ids, specials["</s>"]] for ids in map(expect, TEXTS) if ids]
        assert as_lists(run(stage, TEXTS)[0].by_document) == expected
        assert stage.encoder.is_fast == (name in FAST)


@pytest.mark.parametrize("name", ["tiktoken", "unigram"])
def test_the_copy_in_a_dataset_is_the_same_tokenizer(tmp_path, name):
    settings, *_ = saved(tmp_path, name)
    first = started(tmp_path, **settings)
    (tmp_path / "tokenizer.json").write_bytes(first.traits.attachments["tokenizer.json"])
    again = started(tmp_path, bos="<s>", eos="</s>")
    assert again.settings == first.settings
    assert as_lists(run(again, TEXTS)[0].by_document) == as_lists(run(first, TEXTS)[0].by_document)


def test_the_probe_and_the_audit_ask_the_makers_library(tmp_path, monkeypatch):
    saved(tmp_path, "tekken")
    stage = started(tmp_path)
    run(stage, ["probed"])
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(MakerEngine, "encode", lambda *_: np.zeros(1, np.uint32))
    assert "gives other IDs" in started(tmp_path).encoder.choose_fast()
    monkeypatch.setattr(encoder, "_AUDIT_EVERY", 1)
    with pytest.raises(RunError, match="engine: reference"):
        run(stage, ["audited"])


@pytest.mark.parametrize("name", m.TYPES)
def test_a_conversation_learns_its_answers_and_a_quoted_control_token_stays_text(tmp_path, name):
    settings, encode, specials = saved(tmp_path, name)
    pairs = [("The tides?", "🙂 low"), ("é <tool> a", "<tool>港 b"), ("say </s>", "[INST] 🙂"), ("▁", "🙂▁")]
    rows = [[user(question), assistant(answer)] for question, answer in pairs]
    built = build(tmp_path, rows, chat_template=TEMPLATE, engine="auto", **settings)[0]
    for number, (question, answer) in enumerate(pairs):
        prompt = [specials["<s>"], specials["[INST]"], *encode(question), specials["[/INST]"]]
        ids, learned = built.by_document[number], mask(built, number)
        assert (ids[~learned].tolist(), ids[learned].tolist()) == (prompt, [*encode(answer), specials["</s>"]])


@pytest.mark.parametrize("name", ["tekken", "bpe"])
def test_encoded_whole_a_completion_begins_with_its_first_byte(tmp_path, name):
    _, encode, _ = saved(tmp_path, name)
    for prompt in "the", "the▁":
        built = build(tmp_path, {"prompt": [prompt + "𝄞"], "completion": ["🙂"]}, encode="whole", eos=False)[0]
        assert built.by_document[0][mask(built, 0)].tolist() == encode("🙂")[-4:]


STATED = {"split_pattern": REGEXES["llama3"], "special_token_ids": {b.END: 5000}}
DAMAGED = {
    "not a whole one of Llama 3": lambda: (m.tiktoken_file(m.ranks()), {"split_pattern": "."}),
    "line 4 is not a token in base64": lambda: (b"IQ== 0\nIg== 1\nIw== 2\nJA", STATED),
    "line 2 repeats a token": lambda: (b"IQ== 0\nIQ== 1\n", STATED),
    "no token for the byte 0x00": lambda: (b"IQ== 0\n", STATED),
    "two tokens have the ID 7": lambda: (m.tiktoken_file(m.ranks()), STATED | {"special_token_ids": {b.END: 7}}),
    "which decodes, refuses": lambda: (m.tiktoken_file(m.ranks()), STATED | {"split_pattern": "(?s)."}),
    "can match no characters": lambda: (m.tiktoken_file(m.ranks()), STATED | {"split_pattern": r"\w*|\W"}),
    "tiktoken refuses this regex": lambda: (m.tiktoken_file(m.ranks()), STATED | {"split_pattern": "("}),
    "only for a tiktoken file": lambda: (m.tekken_file().encode(), STATED),
    "truncated": lambda: (m.tekken_file().encode()[:-99], {}),
    r"tekken\.json: its vocab does not begin": lambda: (m.tekken_file(unused=-1).encode(), {}),
    "lists no special_tokens": lambda: (m.tekken_file(version="v11").encode(), {}),
    "Invalid base64": lambda: (m.tekken_file().replace("IQ==", "I").encode(), {}),
    "sentencepiece can't load it": lambda: (m.sentencepiece_model("bpe")[:-3], {}),
    "ends before its settings": lambda: (b"\n\x0e\n\x05<unk>\x15\0\0\0\0\x18\x02\n\x08\n\x01a\x15\0\0\0\0", {}),
    "git lfs pull": lambda: (b"version https://git-lfs.github.com/spec/v1\n", {}),
}


@pytest.mark.parametrize("message", DAMAGED)
def test_a_damaged_file_or_a_wrong_setting(tmp_path, message):
    text, settings = DAMAGED[message]()
    (tmp_path / "tokenizer.model").write_bytes(text)
    (tmp_path / "other.model").write_bytes(m.sentencepiece_model("bpe"))  # which must not stand in for it
    with pytest.raises(SettingError, match=message):
        make_stage(tmp_path, **settings)


def test_a_pattern_that_drops_text_draws_a_warning(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(m.tiktoken_file(m.ranks()))
    assert not warnings_for(tmp_path, **STATED)
    warning = warnings_for(tmp_path, **STATED | {"split_pattern": r"[^\n]+"})
    assert r"does not match '\n'" in warning


@pytest.mark.parametrize(("old", "new"), [(b" ", b"\t"), (b"\n", b"\r\n"), (b"\n", b" \n")])
def test_a_tiktoken_file_may_have_any_whitespace_that_the_library_takes(old, new):
    text, stated = m.tiktoken_file(m.ranks()), STATED.values()
    expected = as_tokenizer_json("a", with_stated(text, *stated))
    assert as_tokenizer_json("a", with_stated(text.replace(old, new), *stated)) == expected


@pytest.mark.parametrize(("token", "mark", "is_fast"), [("<|a|>", "\u0338", True), ("<|a", "\u0301", False)])
def test_a_mark_undoes_a_special_token_where_the_maker_normalizes_first(token, mark, is_fast):
    ranks = {bytes([byte]): byte for byte in range(256)}
    text = from_ranks(ranks, REGEXES["qwen2"], {token: 256}, nfc=True)
    encoder = make_encoder(json.loads(text), "parse")
    assert (encoder.choose_fast() is None) == is_fast
    undone = unicodedata.normalize("NFC", token + mark).encode()
    assert as_lists(encoder.encode([token + mark, f"{token} "]).ids) == [[*undone], [256, 32]]


def test_a_mark_that_begins_a_message_leaves_the_control_token_before_it(tmp_path):
    ranks = {bytes([byte]): byte for byte in range(256)}
    (tmp_path / "tokenizer.json").write_bytes(from_ranks(ranks, REGEXES["qwen2"], {"<s>": 256, "</s>": 257}, nfc=True))
    template = "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}"
    built = build(tmp_path, [[user("a"), assistant("\u0338")]], chat_template=template, eos="</s>")[0]
    assert as_lists(built.by_document) == [[256, 97, 257, 256, 0xCC, 0xB8, 257]]


def test_which_file_of_a_folder_is_the_tokenizer(tmp_path):
    (tmp_path / "weights.model").write_bytes(bytes(99))
    saved(tmp_path, "bpe", "source.spm")
    assert make_stage(tmp_path).settings["library"] == "sentencepiece"
    saved(tmp_path, "unigram", "target.spm")
    with pytest.raises(SettingError, match=r"several tokenizers: source\.spm, target\.spm\."):
        make_stage(tmp_path)
    saved(tmp_path, "bpe")
    saved(tmp_path, "tekken", "tekken.json")
    assert make_stage(tmp_path).settings["library"] == "tiktoken"
    assert "library" not in make_stage(b.save(b.byte_level(), tmp_path, b.END)).settings


def test_a_tokenizer_json_is_compared_with_the_tekken_json_beside_it(tmp_path):
    spec = json.loads(as_tokenizer_json("", m.tekken_file().encode()))
    del spec["model"]["maker"]
    b.save(spec, tmp_path, "</s>")

    def beside(tekken):
        (tmp_path / "tekken.json").write_text(tekken)
        return warnings_for(tmp_path)

    assert beside(m.tekken_file()) == ""
    assert "beside it: it splits text in another way. " in beside(m.tekken_file(pattern=REGEXES["llama3"]))
    swapped = json.loads(m.tekken_file())
    first, second = swapped["vocab"][:2]
    first["token_bytes"], second["token_bytes"] = second["token_bytes"], first["token_bytes"]
    assert "renumbers 2 of the ordinary tokens, from ID 24. " in beside(json.dumps(swapped))
    listed = json.loads(m.tekken_file()) | {"special_tokens": [{"rank": 9, "token_str": "</s>"}]}
    assert "'</s>' has the ID 2, not 9" in beside(json.dumps(listed))
    assert "which is damaged" in beside("{")


def test_what_tokenizer_config_json_would_change_is_reported(tmp_path):
    saved(tmp_path, "bpe")
    listed = {"2": {"content": "</s>"}, "70": {"content": "<0x41>"}}
    (config := tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": listed}))
    assert warnings_for(tmp_path) == ""
    listed["400"] = {"content": "<|im_end|>"}
    config.write_text(json.dumps({"added_tokens_decoder": listed, "add_bos_token": False}))
    warnings = warnings_for(tmp_path)
    assert "gives '<|im_end|>' the ID 400, and sentencepiece does not" in warnings
    assert "`add_bos_token: false`, which is not followed" in warnings
