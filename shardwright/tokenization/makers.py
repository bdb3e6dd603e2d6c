"""The libraries of the tokenizers that do not come as a tokenizer.json: tiktoken and sentencepiece.

Such a tokenizer is converted to a tokenizer.json, which decodes and feeds the fast engine. Its model has one more key,
`maker`, which other readers ignore. That makes the maker's library the reference engine.
"""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any, Literal

import msgspec
import numpy as np

from shardwright.batches.ragged import Array
from shardwright.tokenization.memos import remembered

_SHOWN = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# The bytes that a byte-level token spells as other characters, and those characters.
RESPELLED = {byte: code for code, byte in enumerate(sorted({*range(256)} - {*_SHOWN}), 256)}


class Maker(msgspec.Struct, frozen=True, omit_defaults=True):
    library: Literal["tiktoken", "sentencepiece"]
    bos: int | None = None
    eos: int | None = None
    inexact: str | None = None  # why the rest of the tokenizer.json may give other IDs than the library
    digest: str | None = None  # of what decides IDs and is missing from the rest of the tokenizer.json
    pattern: str = ""  # tiktoken's
    nfc: bool = False
    model: bytes = b""  # sentencepiece's file


class _Marked(msgspec.Struct):
    maker: Maker | None = None


class _MarkedFile(msgspec.Struct):
    model: _Marked


class _Added(msgspec.Struct):
    id: int
    content: str
    special: bool


class _Model(msgspec.Struct):
    vocab: msgspec.Raw


class _File(msgspec.Struct):
    model: _Model
    added_tokens: list[_Added]


def maker_of(text: bytes) -> Maker | None:
    """None for a tokenizer.json that was not converted here."""
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text, type=_MarkedFile).model.maker
    return None


class MakerEngine(ABC):
    """Cuts a text at the special tokens to parse, and gives each stretch between them to the library."""

    def __init__(self, maker: Maker, text: bytes) -> None:
        file = msgspec.json.decode(text, type=_File)
        self.specials = {token.content: token.id for token in file.added_tokens if token.special}
        self._nfc = maker.nfc
        self._load(maker, file.model.vocab)

    def encode(self, text: str, parse: frozenset[str]) -> Array:
        parts = _cutting_at(parse)(self._normalized(text))
        ids = [self._ids(part) if n % 2 == 0 else [self.specials[part]] for n, part in enumerate(parts) if part]
        return np.concatenate(ids, dtype=np.uint32, casting="unsafe") if ids else np.zeros(0, np.uint32)

    def locate(self, pieces: Sequence[str], parse: Mapping[str, int]) -> tuple[Array, Array, list[int]]:
        """The IDs of the joined pieces, each token's start and end, and where the pieces meet, all in bytes."""
        ids: list[int] = []
        extents: list[tuple[int, int]] = []
        base = 0
        for number, part in enumerate(_cutting_at(frozenset(parse))(self._normalized("".join(pieces)))):
            size = len(part.encode())
            for id, start, end in [(parse[part], 0, size)] if number % 2 else self._extents(part):
                ids.append(id)
                extents.append((base + start, base + end))
            base += size
        edges = [len(self._normalized(before).encode()) for before in accumulate(pieces[:-1])]
        return np.array(ids, np.uint32), np.array(extents, np.int64).reshape(-1, 2), edges

    def _normalized(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self._nfc else text

    @abstractmethod
    def _load(self, maker: Maker, vocab: msgspec.Raw) -> None: ...

    @abstractmethod
    def _ids(self, text: str) -> Array | list[int]: ...

    @abstractmethod
    def _extents(self, text: str) -> Iterator[tuple[int, int, int]]: ...


class _Tiktoken(MakerEngine):
    def _load(self, maker: Maker, vocab: msgspec.Raw) -> None:
        from tiktoken import Encoding

        def packed_ranks() -> bytes:
            table = {code: code for code in _SHOWN} | {code: byte for byte, code in RESPELLED.items()}
            listed = msgspec.json.decode(vocab, type=dict[str, int]).items()
            ordinary = ((token, id) for token, id in listed if token not in self.specials)
            return msgspec.msgpack.encode({token.translate(table).encode("latin-1"): id for token, id in ordinary})

        ranks = msgspec.msgpack.decode(remembered(["ranks", bytes(vocab), sorted(self.specials)], packed_ranks))
        self._pattern = maker.pattern
        self._encoding = Encoding("", pat_str=maker.pattern, mergeable_ranks=ranks, special_tokens={})

    def _ids(self, text: str) -> Array | list[int]:
        text.encode()  # refuses a lone surrogate, which tiktoken would replace
        try:
            return self._encoding.encode(text, disallowed_special=())
        except ValueError:  # its regex engine gives up on a run of about a million spaces
            from tokenizers import Regex, pre_tokenizers

            words = pre_tokenizers.Split(Regex(self._pattern), "removed", invert=True).pre_tokenize_str(text)
            return [id for word, _ in words for id in self._encoding._encode_single_piece(word)]

    def _extents(self, text: str) -> Iterator[tuple[int, int, int]]:
        ids = list(self._ids(text))
        bounds = list(accumulate(map(len, self._encoding.decode_tokens_bytes(ids)), initial=0))
        if bounds[-1] != len(text.encode()):
            raise ValueError("the tokenizer's pattern skips some of the text, so its tokens can't be located")
        return zip(ids, bounds, bounds[1:], strict=False)


class _SentencePiece(MakerEngine):
    def _load(self, maker: Maker, vocab: msgspec.Raw) -> None:
        from sentencepiece import SentencePieceProcessor

        self._processor: Any = SentencePieceProcessor(model_proto=maker.model)

    def _ids(self, text: str) -> Array | list[int]:
        ids: list[int] = self._processor.encode(text.encode())
        return ids

    def _extents(self, text: str) -> Iterator[tuple[int, int, int]]:
        found = self._processor.encode(text.encode(), return_type="offset_mapping")
        return ((id, start, end) for id, (start, end) in zip(found["ids"], found["offsets"], strict=True))


def maker_engine(maker: Maker, text: bytes) -> MakerEngine:
    return (_Tiktoken if maker.library == "tiktoken" else _SentencePiece)(maker, text)


@lru_cache(maxsize=8)
def _cutting_at(tokens: frozenset[str]) -> Any:
    """A function from a text to its stretches and the tokens between them, in turn."""
    if not tokens:
        return lambda text: [text]
    return re.compile(f"({'|'.join(map(re.escape, sorted(tokens, key=len, reverse=True)))})").split
