"""The engine whose IDs are right by definition: Hugging Face `tokenizers`, or the library of the tokenizer's maker."""

import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from shardwright.batches.ragged import Array, groups
from shardwright.tokenization.makers import MakerEngine, maker_engine, maker_of

_CHARACTERS_A_CALL = 1 << 16  # `tokenizers` needs over 100 bytes for each character in a call
_PARALLELISM = "TOKENIZERS_PARALLELISM"
_switch = threading.Lock()
_settings_before: list[str | None] = []  # one for each thread that is encoding; the first is the user's own


class Unencodable(ValueError):
    """A text that the tokenizer refuses."""


class Reference:
    """Encodes without truncation, padding, dropout or markers. Special tokens stay text, but for those in `parse`."""

    def __init__(self, text: bytes, parse: frozenset[str]) -> None:
        self.maker = maker_of(text)
        self._text, self._parse = text, parse

    @cached_property
    def backend(self) -> Any:
        """The tokenizer in `tokenizers`. If there is a `maker`, it is only for looking tokens up and decoding."""
        from tokenizers import Tokenizer

        backend: Any = Tokenizer.from_buffer(_made_ordinary(self._text, self._parse) if self._parse else self._text)
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = True
        if is_random(getattr(backend.model, "dropout", None)):
            backend.model.dropout = None
        return backend

    @cached_property
    def maker_engine(self) -> MakerEngine | None:
        return maker_engine(self.maker, self._text) if self.maker else None

    def encode(self, texts: Sequence[str]) -> list[Array]:
        if engine := self.maker_engine:
            return [engine.encode(text, self._parse) for text in texts]
        arrays: list[Array] = []
        backend = self.backend
        with _on_one_thread():
            for first, stop in groups(np.fromiter(map(len, texts), np.int64, len(texts)), _CHARACTERS_A_CALL):
                try:
                    encodings = backend.encode_batch_fast(texts[first:stop], add_special_tokens=False)
                except Exception as error:  # the library raises no narrower kind
                    raise Unencodable(str(error)) from error
                arrays += [np.fromiter(encoding.ids, np.uint32, len(encoding)) for encoding in encodings]
        return arrays

    def template(self) -> tuple[list[int], list[int]]:
        """What the post-processor would put before a text, and after it."""
        stand_in = 2**32 - 1
        encoding = self.backend.encode("", add_special_tokens=False)
        with _on_one_thread():
            encoding.pad(1, pad_id=stand_in)
            ids: list[int] = self.backend.post_process(encoding).ids
        at = ids.index(stand_in)
        return ids[:at], ids[at + 1 :]


def is_random(dropout: float | None) -> bool:
    return dropout is not None and 0 < dropout < 1


def _made_ordinary(text: bytes, tokens: frozenset[str]) -> bytes:
    """The tokenizer.json with `tokens` no longer marked as special.

    `tokenizers` parses all special tokens or none, but it always parses an ordinary added token.
    """
    file: dict[str, Any] = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    added = msgspec.json.decode(file["added_tokens"])
    file["added_tokens"] = [token | {"special": False} if token["content"] in tokens else token for token in added]
    return msgspec.json.encode(file)


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Turn off the thread pool of `tokenizers`, which reads the variable at every call.

    Workers are processes, and a thread pool does not survive a fork.
    """
    with _switch:
        _settings_before.append(os.environ.get(_PARALLELISM))
        if _settings_before[-1] != "false":
            os.environ[_PARALLELISM] = "false"
    try:
        yield
    finally:
        with _switch:
            if (before := _settings_before.pop()) is None:
                os.environ.pop(_PARALLELISM, None)
            elif before != "false":
                os.environ[_PARALLELISM] = before
