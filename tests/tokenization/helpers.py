"""Driving the encoder and the step, and asking `tokenizers` directly for what they should give."""

import json
import random
import unicodedata
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from shardwright.batches.rows import Rows, Tally
from shardwright.core.reporter import Reporter
from shardwright.core.step import Scope
from shardwright.core.traits import Traits
from shardwright.steps.tokenize import Tokenize
from shardwright.tokenization.definition import load
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.files import TokenizerFiles

FRAGMENTS = [
    *["the", "The", "harbour", "book", "foo", "bar", "a", "b", "c", "_", "'s", "'LL", "é", "e\u0301", "гавань", "港口"],
    *[" ", " ", " ", " ", "  ", "\n", "\n", "\n\n", "\r\n", "\t", "\u00a0", "\u3000", "\x1f", "▁"],
    *["1", "12", "1900", "²", "٣", "!", ".", ",", "/", "<", ">", "。", "\x04", "🙂", "\u0338", "\u0295", "\u07fd"],
]


def fuzz(count, extra=(), longest=14, seed=0):
    rng, fragments = random.Random(seed), [*FRAGMENTS, *extra, *extra]
    return ["".join(rng.choices(fragments, k=rng.randint(1, longest))) for _ in range(count)]


def in_contexts(code):
    """Beside letters of both cases, a digit, a symbol, spaces, a contraction and marks of low and high class."""
    c = chr(code)
    return f"a{c}'s\n{c}Ab\n1{c}!\n  {c}\na{c}\u0334\na\u0345{c}\n{unicodedata.normalize('NFD', c)}"


def expected_ids(spec, texts, parse=False):
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = not parse
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def make_encoder(spec, special_tokens="text"):
    return Encoder(*load(TokenizerFiles("test", json.dumps(spec).encode(), lambda name: None), special_tokens))


def as_lists(ragged):
    return [ragged[item].tolist() for item in range(len(ragged))]


class Log(Reporter):
    def __init__(self):
        self.notes, self.warnings = [], []

    def note(self, text):
        self.notes.append(text)

    def warn(self, text):
        self.warnings.append(text)


def make_stage(tokenizer, base=Path(), roles=("text",), **settings):
    step = Tokenize(tokenizer=tokenizer, **settings)
    return step.make_stage(Scope(base, base / "build"), Traits(roles=frozenset(roles)))


def run(stage, texts):
    """The documents made of one file's rows, and that file's account."""
    tally = Tally()
    rows = Rows({"text": list(texts)}, ["a.jsonl:"], np.zeros(len(texts), np.int64), np.arange(1, len(texts) + 1))
    return stage(rows, tally), tally.files[0]
