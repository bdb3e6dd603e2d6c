"""The guard's table belongs to particular versions of the engines. This checks it against the installed ones."""

import json
import unicodedata

import pytest
from tiktoken import Encoding
from tokenizers import Tokenizer

from shardwright.tokenization.guard import Guard
from shardwright.tokenization.patterns import REGEXES
from shardwright.tokenization.ranks import from_ranks
from tests.tokenization import builders as b
from tests.tokenization.helpers import as_lists, fuzz, in_contexts, make_encoder
from tests.tokenization.maker_files import ranks_of

PLANE_0 = [*range(0xD800), *range(0xE000, 0x10000)]
# Unicode assigns nothing in planes 4 to 13, and 15 and 16 are private, so a sample of those will do.
ALL_PLANES = [*PLANE_0, *range(0x10000, 0x40000), *range(0xE0000, 0xE1000), *range(0x40000, 0x110000, 257)]
# Between them, these styles use every character class, the numerals and NFC.
THOROUGH = ("gpt2", "o200k", "qwen2", "smollm2")


def differing(spec, texts):
    encoder, reference = make_encoder(spec, "parse"), Tokenizer.from_str(json.dumps(spec))
    assert encoder.choose_fast() is None
    for start in range(0, len(texts), 8192):
        batch = texts[start : start + 8192]
        expected = reference.encode_batch_fast(batch, add_special_tokens=False)
        found = as_lists(encoder.encode(batch).ids)
        yield from (text for text, ours, theirs in zip(batch, found, expected, strict=True) if ours != theirs.ids)


@pytest.fixture(autouse=True)
def no_thread_pool(monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")  # later tests fork


@pytest.mark.parametrize("style", [*b.BYTE_LEVEL_STYLES, *b.SENTENCEPIECE_STYLES])
def test_the_engines_agree_on_every_code_point(style):
    spec = b.every_pair(style) if style in b.BYTE_LEVEL_STYLES else b.sentencepiece_style(style)
    texts = [*map(in_contexts, ALL_PLANES if style in THOROUGH else PLANE_0), *fuzz(10_000, [b.END, "</s>"])]
    assert list(differing(spec, texts))[:10] == []


@pytest.mark.parametrize("style", ["o200k", "qwen2"])
def test_the_fast_engine_agrees_with_tiktoken_on_every_code_point(style):
    ranks, nfc = ranks_of(b.every_pair(style)), style == "qwen2"
    encoder = make_encoder(json.loads(from_ranks(ranks, REGEXES[style], {}, nfc=nfc)))
    assert encoder.choose_fast() is None
    library = Encoding("", pat_str=REGEXES[style], mergeable_ranks=ranks, special_tokens={})
    texts = list(map(in_contexts, PLANE_0 if nfc else ALL_PLANES))
    expected = (library.encode_ordinary(unicodedata.normalize("NFC", text) if nfc else text) for text in texts)
    found = encoder.encode(texts).ids
    assert [texts[n] for n, ids in enumerate(expected) if found[n].tolist() != ids][:10] == []


@pytest.mark.parametrize(("style", "code"), [("gpt2", 0x88F), ("o200k", 0x295), ("qwen2", 0x7FD), ("smollm2", 0xB2)])
def test_the_sweep_would_notice_a_hole_in_the_table(monkeypatch, style, code):
    risky = Guard.risky
    monkeypatch.setattr(Guard, "risky", lambda self, texts: risky(self, texts) if len(texts) > 1 else [])
    assert list(differing(b.every_pair(style), [in_contexts(code)]))
