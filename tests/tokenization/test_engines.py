"""The fast engine gives the reference's IDs, or is not used."""

import base64
import json
import random

import gigatoken
import numpy as np
import pytest
import tokenizers

from shardwright import tuning
from shardwright.errors import RunError
from shardwright.tokenization import encoder as encoder_module
from shardwright.tokenization import fast
from shardwright.tokenization.allow_list import fast_copy, refusal, separator
from shardwright.tokenization.cutting import Cutter
from shardwright.tokenization.guard import Guard
from shardwright.tokenization.patterns import REGEXES
from tests.tokenization import builders as b
from tests.tokenization.helpers import as_lists, expected_ids, fuzz, make_encoder

FAST_STYLES = [*b.BYTE_LEVEL_STYLES, *b.SENTENCEPIECE_STYLES]


def fast_encoder(spec, special_tokens="text"):
    encoder = make_encoder(spec, special_tokens)
    assert encoder.choose_fast() is None
    return encoder


def assert_exact(spec, texts):
    specials = [token["content"] for token in spec["added_tokens"] if token["special"]]
    for parse in (False, True):
        encoded = fast_encoder(spec, "parse" if parse else "text").encode(texts)
        assert as_lists(encoded.ids) == expected_ids(spec, texts, parse)
        quoting = [n for n, text in enumerate(texts) if not parse and any(token in text for token in specials)]
        assert encoded.quoting == quoting


def unguarded(spec, text):
    return gigatoken.Tokenizer.from_json(json.dumps(spec)).encode(text).tolist()


@pytest.mark.parametrize("style", FAST_STYLES)
def test_each_allowed_kind_gives_the_reference_ids(style):
    assert_exact(b.of_style(style), ["", *b.TEXTS[:4], *fuzz(400, [b.END, "<s>", "</s>"])])


@pytest.mark.parametrize("style", b.SENTENCEPIECE_STYLES)
def test_a_vocabulary_with_tokens_of_several_words(style):
    spec = b.sentencepiece_style(style, across_words=True)
    assert_exact(spec, [*b.TEXTS[:4], *(text * 9 + "</s>" for text in b.TEXTS[:4]), *fuzz(200)])


@pytest.mark.parametrize("split", [True, False])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_each_setting_of_metaspace(scheme, split):
    spec = b.sentencepiece_style(across_words=split)
    spec["pre_tokenizer"] |= {"prepend_scheme": scheme, "split": split}
    texts = [*(text * 9 + "</s>" for text in b.TEXTS[:4]), *fuzz(200, ["</s>", "<X>"])]
    assert_exact(b.with_token(spec, "<X>"), texts)


@pytest.mark.parametrize("ignore_merges", [True, False])
def test_a_token_that_no_merge_makes(ignore_merges):
    spec = b.from_merges([("a", "r")], "llama3")
    spec = b.with_model(spec | {"added_tokens": []}, ignore_merges=ignore_merges)
    spec["model"]["vocab"] |= {"foo": 257, "Ġbar": 258}
    assert (expected_ids(spec, ["foo bar"]) == [[257, 258]]) == ignore_merges
    assert_exact(spec, ["foo bar", *fuzz(200)])


def test_the_guard_tells_texts_apart_after_characters_of_any_width():
    texts = ["🙂" * 9, "\u0295", "a", "é🙂", "🙂\U0001e900", "中", "²", "\u07fd"]
    assert Guard(nfc=False, numerals=False).risky(texts) == [1, 4]
    assert Guard(nfc=True, numerals=True).risky(texts) == [1, 4, 6, 7]


@pytest.mark.parametrize("nfc", [False, True])
def test_the_guards_first_look_clears_no_character_of_its_table(nfc):
    guard = Guard(nfc, numerals=False)
    texts = [f"é{chr(code)}" for code in np.flatnonzero(guard._table).tolist()]
    assert len(texts) > 50_000
    assert guard.risky(texts) == list(range(len(texts)))


def pairs_of(text):
    """Merges that join each two neighbouring bytes of the text, the last two first."""
    split = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False).pre_tokenize_str
    letters = split(text)[0][0]
    return [(letters[at - 1], letters[at]) for at in range(len(letters) - 1, 0, -1)]


@pytest.mark.parametrize(
    ("style", "text"),
    [
        ("gpt2", "\u088f'"),
        ("o200k", "\u0295A"),
        ("pythia", "a\u07fd\u0334"),
        ("pythia", "\U00011935\U00011930"),
        ("smollm2", "a  1"),
        ("smollm2", "²²"),
        ("smollm2", "\U0001d7d8\U0001d7d8"),
    ],
)
def test_characters_that_the_engines_treat_differently(style, text):
    spec = b.from_merges(list(dict.fromkeys(pairs_of(text)[len(text[-1].encode()) - 1 :])), style)
    text += "s"
    alone = spec | {"pre_tokenizer": b.byte_level_split()} if style == "smollm2" else spec
    assert unguarded(alone, text) != expected_ids(spec, [text])[0]
    assert_exact(spec, ["plain", text, "é", f"{'many words ' * 60}{text} and more words"])


@pytest.mark.parametrize(
    ("change", "token", "text"),
    [
        ({"pre_tokenizer": b.byte_level_split() | {"add_prefix_space": True}}, " qux", "qux"),
        ({"normalizer": {"type": "NFC"}}, "Kq", "\u212aq"),
        ({"normalizer": {"type": "NFC"}}, "한국", "\u1112\u1161\u11ab국"),
    ],
)
def test_a_word_that_equals_an_added_token_only_after_the_prefix_space_or_nfc(change, token, text):
    spec = b.with_token(b.from_merges([]) | change, token)
    assert unguarded(spec, text) != expected_ids(spec, [text])[0]
    assert_exact(spec, [text, token, f"a {text}{token}"])


def test_a_byte_without_a_token_is_dropped_before_merging():
    spec = b.from_merges([("!", "!")], "smollm2", alphabet=[byte for byte in b.ALPHABET if byte != "Ą"])
    assert expected_ids(spec, ["!\x04!"]) == [[spec["model"]["vocab"]["!!"]]]
    assert_exact(spec, ["!\x04!", "\x04", "1\x04 2"])


def after_split(regex=REGEXES["llama3"], behavior="Isolated", between=(), last=b.BYTES_ONLY):
    return {"pre_tokenizer": b.in_sequence(b.regex_split(regex, behavior), *between, last)}


POSSESSIVE = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]"
    r"|\s+(?!\S)|\s+"
)
UNKNOWN_SPLITS = {
    "none": {"pre_tokenizer": None},
    "no regex": {"pre_tokenizer": b.BYTES_ONLY},
    "two regexes": after_split(last=b.byte_level_split()),
    "prefix after a split": after_split(last=b.BYTES_ONLY | {"add_prefix_space": True}),
    "removed": after_split(behavior="Removed"),
    "contiguous": after_split(behavior="Contiguous"),
    "digits beside a split": after_split(between=[b.DIGITS]),
    "punctuation beside a split": after_split(between=[{"type": "Punctuation", "behavior": "Isolated"}]),
    "possessive": after_split(POSSESSIVE),
    "runs of digits": {"pre_tokenizer": b.in_sequence(b.DIGITS | {"individual_digits": False}, b.byte_level_split())},
    "NFKC": {"normalizer": {"type": "NFKC"}},
}
REFUSED = {
    **{name: (lambda change=change: b.byte_level() | change, "splitting") for name, change in UNKNOWN_SPLITS.items()},
    "dropout": (lambda: b.with_model(b.byte_level(), dropout=1.0), "dropout"),
    "prefix": (lambda: b.with_model(b.from_merges([]), continuing_subword_prefix="#"), "continuing_subword_prefix"),
    "suffix": (lambda: b.with_model(b.byte_level(), end_of_word_suffix="</w>"), "end_of_word_suffix"),
    "repeated merge": (lambda: b.with_model(b.from_merges([("a", "b")]), merges=["a b", "a b"]), "twice"),
    "ignore_merges": (lambda: b.with_model(b.sentencepiece_style(), ignore_merges=True), "ignore_merges"),
    "made by NFC": (lambda: b.with_token(b.byte_level("pythia"), "é!", normalized=True), "normalizing"),
    "unigram": (b.unigram, "Unigram"),
    "wordpiece": (b.wordpiece, "WordPiece"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_other_tokenizers_get_the_reference_and_a_reason(case):
    build, reason = REFUSED[case]
    spec, texts = build(), fuzz(40)
    encoder = make_encoder(spec)
    assert reason in refusal(encoder.definition)
    assert encoder.choose_fast() == refusal(encoder.definition)
    assert as_lists(encoder.encode(texts).ids) == expected_ids(spec, texts)


AWKWARD_TOKENS = {
    "single word": [("<X>", {"single_word": True})],
    "normalized": [("<X>", {"normalized": True})],
    "normalized special": [("<X>", {"normalized": True, "special": True})],
    "strips beside spaces": [("<X>", {"lstrip": True}), ("<Y>", {"rstrip": True}), ("\t\t", {}), ("  ", {})],
    "normalized over plain": [("foob", {"normalized": True}), ("bar", {})],
    "plain over normalized": [("foob", {}), ("bar", {"normalized": True})],
    "inside a special": [("endof", {})],
    "hides a special": [("a<|", {}), ("a<", {}), (f"{b.END}b", {})],
    "gap in the IDs": [("<X>", {"id": 5000})],
    "with digits": [("1<X>", {}), ("<2>", {"special": True}), ("12", {})],
}


@pytest.mark.parametrize("style", ["prefixed", "pythia", "smollm2", *b.SENTENCEPIECE_STYLES])
@pytest.mark.parametrize("case", AWKWARD_TOKENS)
def test_awkward_added_tokens(case, style):
    spec = b.of_style(style)
    for content, flags in AWKWARD_TOKENS[case]:
        spec = b.with_token(spec, content, **flags)
    contents = [token["content"] for token in spec["added_tokens"]]
    assert_exact(spec, ["a<X>b", "<X>\u0338", "  <X>", "foobar", f"a{b.END}b", *fuzz(100, contents, longest=6)])


def test_runs_of_spaces_as_normalized_tokens_stay_on_the_fast_engine(monkeypatch):
    spec = b.with_token(b.with_token(b.byte_level("pythia"), "   ", normalized=True), "  ", normalized=True)
    encoder, texts = fast_encoder(spec), ["a    b  \u0301c"]
    monkeypatch.delattr(encoder.reference, "backend")
    assert as_lists(encoder.encode(texts).ids) == expected_ids(spec, texts)


def test_an_unswept_version_of_the_reference_is_used_alone(monkeypatch):
    encoder = make_encoder(b.byte_level())
    for version in ("0.21.0", "0.24.0", "1.0.0"):
        monkeypatch.setattr(tokenizers, "__version__", version)
        assert version in encoder.choose_fast()


def test_the_probe_catches_what_the_allow_list_lets_through(monkeypatch):
    monkeypatch.setattr(encoder_module, "refusal", lambda definition: None)
    assert "other IDs" in make_encoder(b.byte_level() | UNKNOWN_SPLITS["no regex"]).choose_fast()
    assert "can't load" in make_encoder(b.byte_level() | UNKNOWN_SPLITS["NFKC"]).choose_fast()


@pytest.mark.parametrize(("style", "added"), [("prefixed", "a<"), ("qwen2", "a<\x01"), ("mistral", "a<")])
@pytest.mark.parametrize(("before", "after"), [([], []), ([], [7]), ([5], []), ([5, 6], [7])])
def test_the_texts_of_one_call_stay_apart(style, added, before, after):
    spec = b.with_token(b.of_style(style), added)
    encoder = fast_encoder(spec)
    parting = separator(encoder.definition) or "<\x01~0"
    edges = ["", "", "a", "\u0301e", " ", " ", b.END[:5], b.END[5:], "\u0295", b.END, parting[:2], parting[2:], ""]
    for texts in [], edges, [*edges, "the tide " * 7000], [parting, *edges, f"the {parting * 2} tide"]:
        found = as_lists(encoder.encode(texts, before, after).ids)
        assert found == [before + ids + after for ids in expected_ids(spec, texts)]


def test_ignore_merges_is_dropped_only_if_merges_make_every_token():
    def reaches_the_engine():
        assert_exact(spec, ["abc", "abcd", "bc"])
        return json.loads(fast_copy(make_encoder(spec).definition, frozenset()))["model"]["ignore_merges"]

    spec = b.from_merges([("a", "b"), ("b", "c"), ("ab", "c")], "gpt2")
    spec["model"]["ignore_merges"] = True
    assert not reaches_the_engine()
    spec["model"]["merges"][:2] = spec["model"]["merges"][1::-1]  # "abc" now stops at "a", "bc"
    assert reaches_the_engine()


def test_the_audit_stops_a_run_whose_fast_engine_is_wrong():
    encoder = make_encoder(b.byte_level() | UNKNOWN_SPLITS["no regex"])
    encoder.is_fast = True
    with pytest.raises(RunError, match="engine: reference"):
        encoder.encode([b.TEXTS[0] * 50] * 1000)


@pytest.mark.parametrize("size_is_known", [True, False])
def test_the_word_cache_is_dropped_when_the_process_grows(monkeypatch, size_is_known):
    spec, resident, loads = b.byte_level(), [400 << 20], []
    monkeypatch.setattr(fast, "_resident_bytes", lambda: resident[0] if size_is_known else None)
    monkeypatch.setattr(tuning, "MEMORY_CHECK_CHARACTERS", 100)
    monkeypatch.setattr(tuning, "RELOAD_CHARACTERS", 2500)
    encoder, from_json = fast_encoder(spec), gigatoken.Tokenizer.from_json
    encoder.encode([""])
    monkeypatch.setattr(gigatoken.Tokenizer, "from_json", lambda text: loads.append(text) or from_json(text))
    texts = [base64.b64encode(random.Random(0).randbytes(750)).decode()]
    for step in range(5):  # a process that is large from the start, and stays larger after one reload
        resident[0] += (step == 2) * (100 << 20)
        assert as_lists(encoder.encode(texts).ids) == expected_ids(spec, texts)
    assert len(loads) == 1


@pytest.mark.parametrize("style", [*FAST_STYLES, "unigram", "wordpiece"])
def test_a_text_cut_at_every_seam_gives_the_ids_of_the_whole(style):
    spec, texts = b.of_style(style), [*b.TEXTS[:4], *fuzz(150, [b.END, "</s>", "a b"], longest=30)]
    cutter = Cutter(make_encoder(spec).definition)
    pieces = [list(cutter.pieces(text, 1)) for text in texts]
    assert sum(map(len, pieces)) > 2 * len(texts)
    ids = iter(expected_ids(spec, [piece for cut in pieces for piece in cut], parse=True))
    assert [[id for _ in cut for id in next(ids)] for cut in pieces] == expected_ids(spec, texts, parse=True)


@pytest.mark.parametrize(
    "build",
    [
        lambda: b.with_token(b.byte_level(), "the book"),
        lambda: b.with_token(b.byte_level(), "the", rstrip=True),
        lambda: b.with_token(b.sentencepiece_style("llama2"), "book"),
        lambda: b.sentencepiece_style(across_words=True),
        lambda: b.byte_level() | UNKNOWN_SPLITS["no regex"],
    ],
)
def test_a_text_stays_whole_where_a_token_could_cross(build):
    assert list(Cutter(make_encoder(build()).definition).pieces(b.TEXTS[0], 1)) == [b.TEXTS[0]]


@pytest.mark.parametrize("use_fast", [True, False])
def test_huge_documents_reach_the_engines_in_pieces(monkeypatch, use_fast):
    monkeypatch.setattr(tuning, "FAST_ENGINE_CHARACTERS", 500)
    monkeypatch.setattr(tuning, "REFERENCE_ENGINE_CHARACTERS", 500)
    spec, sizes = b.byte_level(), []
    encoder = fast_encoder(spec) if use_fast else make_encoder(spec)
    engine = fast.FastEngine if use_fast else type(encoder.reference)
    encode = engine.encode
    monkeypatch.setattr(
        engine, "encode", lambda self, texts, *markers: sizes.extend(map(len, texts)) or encode(self, texts, *markers)
    )
    texts = ["short", "".join(b.TEXTS) * 3 + b.END + b.TEXTS[0], b.END, "港口的潮水很高。\n" * 300]
    encoded = encoder.encode(texts)
    assert as_lists(encoded.ids) == expected_ids(spec, texts)
    assert encoded.quoting == [1, 2]
    assert max(sizes) < 600
