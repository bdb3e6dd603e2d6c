"""Telling the kinds of tokenizer file apart by content, and making a tokenizer.json of each."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum

import msgspec

from shardwright.errors import SettingError
from shardwright.tokenization.known_ranks import Conventions, conventions_of
from shardwright.tokenization.memos import recall, remember
from shardwright.tokenization.patterns import check_pattern
from shardwright.tokenization.ranks import from_ranks, from_tekken, read_tiktoken
from shardwright.tokenization.sentencepiece_model import from_sentencepiece

_STATED = b"#stated "  # begins a line that puts the settings before a tiktoken file's own
_RANK = re.compile(rb"\s*[A-Za-z0-9+/]+=*[ \t]+\d+[ \t]*[\r\n]")
_PIECE = re.compile(rb"\n[^\x00-\x02]\n.+?\x15", re.DOTALL)  # the first piece's text, and the tag of its score


class FileType(StrEnum):
    TEKKEN = "tekken.json"
    TIKTOKEN = "tiktoken file"
    SENTENCEPIECE = "SentencePiece model"


class _Keys(msgspec.Struct):
    model: msgspec.Raw = msgspec.Raw()
    config: msgspec.Raw = msgspec.Raw()
    vocab: msgspec.Raw = msgspec.Raw()


def file_type(text: bytes) -> FileType | None:
    """None for a tokenizer.json, and for what is no tokenizer at all."""
    if text.startswith(_STATED) or _RANK.match(text):
        return FileType.TIKTOKEN
    if _PIECE.match(text[:140]):
        return FileType.SENTENCEPIECE
    if b'"token_bytes"' in text:
        with suppress(msgspec.DecodeError):
            keys = msgspec.json.decode(text, type=_Keys)
            return FileType.TEKKEN if len(keys.config) and len(keys.vocab) and not len(keys.model) else None
    return None


def with_stated(text: bytes, pattern: str | None, specials: Mapping[str, int] | None) -> bytes:
    """A tiktoken file together with its settings, so that these bytes alone decide the IDs, as with any other file."""
    if pattern is None and specials is None:
        return text
    if file_type(text) is not FileType.TIKTOKEN:
        setting = "special_token_ids" if pattern is None else "split_pattern"
        raise SettingError(setting, "this is only for a tiktoken file. Other tokenizers have their own. Remove it.")
    return _STATED + msgspec.json.encode([pattern, specials], order="sorted") + b"\n" + text


def as_tokenizer_json(name: str, text: bytes) -> bytes:
    """Converting takes seconds for a large vocabulary, so the result is a memo."""
    if (converted := recall(inputs := ["converted", text])) is None:
        if (found := file_type(text)) is None:
            return text
        remember(inputs, converted := _convert(name, text, found))
    return converted


def _convert(name: str, text: bytes, found: FileType) -> bytes:
    try:
        if found is FileType.TIKTOKEN:
            return _from_tiktoken(name, text)
        return from_tekken(text) if found is FileType.TEKKEN else from_sentencepiece(text)
    except SettingError:
        raise
    except ValueError as error:
        raise SettingError("tokenizer", f"{name} is not a usable {found}: {error}. Get a whole, sound copy.") from error


def _from_tiktoken(name: str, text: bytes) -> bytes:
    pattern = specials = None
    if text.startswith(_STATED):
        line, _, text = text.removeprefix(_STATED).partition(b"\n")
        pattern, specials = msgspec.json.decode(line)
    ranks = read_tiktoken(text)
    if (known := conventions_of(ranks)) is None and (pattern is None or specials is None):
        raise SettingError(
            "tokenizer",
            f"{name} is a tiktoken file of {len(ranks):,} tokens, and not a whole one of Llama 3, Llama 4 or Qwen. "
            "Such a file does not say how text is split, nor which special tokens there are. Copy both from the "
            "model's code to `split_pattern` (a regex) and `special_token_ids` (each token's text and ID) of the "
            "tokenize or open step. Elsewhere, give the trace/tokenizer.json of a dataset that was built so.",
        )
    used = known or Conventions("", {})
    if pattern is not None:
        check_pattern(pattern)
        used = replace(used, pattern=pattern)
    try:
        return from_ranks(
            ranks, used.pattern, used.specials if specials is None else specials, used.bos, used.eos, used.nfc
        )
    except ValueError as error:
        remedy = "Check it and `special_token_ids`."
        raise SettingError("tokenizer", f"{name} is not a usable {FileType.TIKTOKEN}: {error}. {remedy}") from error
