"""What a tokenizer.json says, in one form however it was written."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from blake3 import blake3

from shardwright.errors import SettingError, did_you_mean
from shardwright.tokenization.converting import as_tokenizer_json
from shardwright.tokenization.files import LFS_POINTER, TokenizerFiles
from shardwright.tokenization.makers import Maker
from shardwright.tokenization.reference import Reference, is_random

Component = dict[str, Any]  # a normalizer or pre-tokenizer, without its settings that are false, empty or null
SPACE_MARK = "▁"

_MODEL_OPTIONS = (
    "dropout",
    "unk_token",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "fuse_unk",
    "byte_fallback",
    "ignore_merges",
    "max_input_chars_per_word",
)


@dataclass(frozen=True)
class AddedToken:
    id: int
    content: str
    special: bool
    normalized: bool
    single_word: bool
    lstrip: bool
    rstrip: bool


@dataclass(frozen=True)
class VocabularySummary:
    """A summary of the model's vocabulary and merges, which would take much memory as Python objects."""

    digest: str
    size: int  # the largest ID + 1
    repeats: bool  # a merge is listed twice, or two tokens share an ID
    missing_bytes: str  # those characters of the byte-level alphabet that are not tokens
    has_fallback_bytes: bool  # all of <0x00> to <0xFF>
    joins_words: bool  # with byte fallback: some token spans the end of a word and the space after it


@dataclass(frozen=True)
class TokenizerDefinition:
    text: bytes  # of a tokenizer.json, to which any other kind of file is converted
    model: str
    options: dict[str, Any]  # the model's options, without those that are false, empty or null
    normalizers: list[Component]
    pre_tokenizers: list[Component]
    added: list[AddedToken]  # with the IDs that `tokenizers` assigns, which are not always the file's
    vocabulary: VocabularySummary
    had_dropout: bool
    maker: Maker | None = None  # without its `model`, which is in `text`

    @property
    def library(self) -> str:
        """The name of the reference engine."""
        return self.maker.library if self.maker else "tokenizers"

    @property
    def vocab_size(self) -> int:
        return max([self.vocabulary.size, *(token.id + 1 for token in self.added)])

    @property
    def specials(self) -> frozenset[str]:
        return frozenset(token.content for token in self.added if token.special)

    @property
    def identity(self) -> str:
        """A digest of all that decides a text's IDs. BOS and EOS are left out: they are settings of the step."""
        parts = [self.model, self.options, self.normalizers, self.pre_tokenizers, self.added, self.vocabulary.digest]
        if self.maker and self.maker.digest:
            parts.append(self.maker.digest)
        return blake3(msgspec.json.encode(parts, order="sorted")).hexdigest(16)


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]
    merges: list[str | tuple[str, str]] = []
    unk_id: int | None = None
    byte_fallback: bool | None = None
    dropout: float | None = None


class _Declared(msgspec.Struct):
    content: str
    special: bool


class _File(msgspec.Struct):
    model: _Model
    added_tokens: list[_Declared] = []


def load(
    files: TokenizerFiles, special_tokens: Literal["text", "parse"] | Collection[str]
) -> tuple[TokenizerDefinition, frozenset[str], Reference]:
    """The tokenizer's definition, the special tokens to parse, and the reference that parses them."""
    text = as_tokenizer_json(files.name, files.text)
    try:
        file = msgspec.json.decode(text, type=_File)
    except ValueError as error:
        raise _unusable(files, error) from error
    specials = frozenset(token.content for token in file.added_tokens if token.special)
    parse = _to_parse(special_tokens, specials)
    vocabulary, had_dropout = _summarize(file.model), is_random(file.model.dropout)
    del file  # before the reference loads, so that the two never take memory at once
    try:
        reference = Reference(text, parse)
        backend = reference.backend
    except BaseException as error:
        # A malformed file can make the library panic, which Python sees as a BaseException.
        if isinstance(error, KeyboardInterrupt | SystemExit | ImportError):
            raise
        raise _unusable(files, error) from error
    model = backend.model
    definition = TokenizerDefinition(
        text,
        type(model).__name__,
        {name: value for name in _MODEL_OPTIONS if (value := getattr(model, name, None))},
        _components(backend.normalizer),
        _components(backend.pre_tokenizer),
        [
            AddedToken(id, t.content, t.content in specials, t.normalized, t.single_word, t.lstrip, t.rstrip)
            for id, t in sorted(backend.get_added_tokens_decoder().items())
        ],
        vocabulary,
        had_dropout,
        msgspec.structs.replace(reference.maker, model=b"") if reference.maker else None,
    )
    return definition, parse, reference


def byte_alphabet() -> str:
    """The 256 characters that stand for bytes in a byte-level vocabulary."""
    return "".join(map(chr, [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x144)]))


def _unusable(files: TokenizerFiles, error: BaseException) -> SettingError:
    hint = "Give a tokenizer.json, a tekken.json, a tiktoken file or a SentencePiece model, not a vocab.json."
    if files.text.startswith(LFS_POINTER):
        hint = "It is a Git LFS pointer: run `git lfs pull`."
    return SettingError("tokenizer", f"{files.name} is not a usable tokenizer ({error}). {hint}")


def _to_parse(setting: str | Collection[str], specials: frozenset[str]) -> frozenset[str]:
    if isinstance(setting, str):
        return specials if setting == "parse" else frozenset()
    for token in setting:
        if token not in specials:
            problem = f"{token!r} is not a special token of this tokenizer.{did_you_mean(token, sorted(specials))}"
            raise SettingError("special_tokens", problem)
    return frozenset(setting)


def _summarize(model: _Model) -> VocabularySummary:
    vocab = model.vocab
    if isinstance(vocab, list):  # Unigram
        digest = blake3(msgspec.json.encode([vocab, model.unk_id, bool(model.byte_fallback)]))
        return VocabularySummary(digest.hexdigest(), len(vocab), False, "", False, False)
    ids, tokens = np.fromiter(vocab.values(), "<i8", len(vocab)), list(vocab)
    shared = False
    if (np.diff(ids) <= 0).any():
        tokens.sort(key=lambda token: (vocab[token], token))
        ids.sort()
        shared = bool((np.diff(ids) == 0).any())
    merges = model.merges
    if merges and not isinstance(merges[0], str):  # newer files have pairs where older ones have "left right"
        merges = [pair if " " in pair[0] or " " in pair[1] else " ".join(pair) for pair in merges]
    fallback = bool(model.byte_fallback)
    return VocabularySummary(
        digest=blake3(msgspec.json.encode([tokens, merges])).update(ids.tobytes()).hexdigest(),
        size=int(ids.max(initial=-1)) + 1,
        repeats=shared or len(set(merges)) < len(merges),
        missing_bytes="".join(byte for byte in byte_alphabet() if byte not in vocab),
        has_fallback_bytes=all(f"<0x{byte:02X}>" in vocab for byte in range(256)),
        joins_words=fallback and re.search(rf"{SPACE_MARK}(?:(?<=\w.)|(?<=<0x..>.))", "\0".join(tokens)) is not None,
    )


def _components(part: Any) -> list[Component]:
    """The components as `tokenizers` loaded them, so with defaults filled in and old spellings replaced."""
    return [] if part is None else _flatten(msgspec.json.decode(part.__getstate__()))


def _flatten(part: Component) -> list[Component]:
    if part["type"] == "Sequence":
        members = part.get("normalizers") or part.get("pretokenizers") or []
        return [component for member in members for component in _flatten(member)]
    if part.get("strip_accents", False) is None:  # the one null that doesn't mean false
        part["strip_accents"] = part["lowercase"]
    return [{name: value for name, value in part.items() if value and name != "trim_offsets"}]
