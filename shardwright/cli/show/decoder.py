"""What each token of a tokenizer stands for, as bytes, since a token may hold part of a character."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from shardwright.storage.files import open_storage
from shardwright.storage.locations import leads_to_file
from shardwright.tokenization.definition import byte_alphabet, load
from shardwright.tokenization.files import TokenizerFiles, find_tokenizer

_SELF_STANDING = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = dict(zip(byte_alphabet(), _SELF_STANDING + sorted({*range(256)} - {*_SELF_STANDING}), strict=True))
_FALLBACK = re.compile(r"<0x([0-9A-F]{2})>")


class Decoder:
    def __init__(self, files: TokenizerFiles) -> None:
        definition, _, reference = load(files, "parse")
        self._backend = backend = reference.backend
        self.specials = {token.id: token.content for token in definition.added if token.special}
        self._added = {token.id for token in definition.added}
        state = json.loads(backend.decoder.__getstate__()) if backend.decoder else {}
        kinds = {part.get("type") for part in state.get("decoders", [state])}
        self._byte_level = "ByteLevel" in kinds or any(p["type"] == "ByteLevel" for p in definition.pre_tokenizers)
        self._size = definition.vocab_size
        words = (id for id in range(self._size) if id not in self._added and (backend.id_to_token(id) or "").isalpha())
        self._word = next(words, 0)
        self._known: dict[tuple[int, bool], bytes | None] = {}

    @classmethod
    def named(cls, tokenizer: str) -> "Decoder":
        """The decoder for a hub name, a folder or a tokenizer's file."""
        return cls(find_tokenizer(tokenizer, None, Path.cwd()))

    @classmethod
    def kept_in(cls, folders: Iterable[str]) -> "Decoder | None":
        """The decoder of the first of these datasets that stores its tokenizer, or None."""
        for folder in folders:
            if leads_to_file(file := os.path.join(folder, "trace", "tokenizer.json")):
                storage = open_storage(file)
                return cls(TokenizerFiles(file, storage.read(0, storage.size), lambda _: None))
        return None

    def bytes_of(self, id: int, first: bool = False) -> bytes | None:
        """The token's bytes, or None for an unknown ID.

        A text's `first` token loses the space that the tokenizer added.
        """
        if (id, first) not in self._known:
            self._known[id, first] = self._bytes(id, first)
        return self._known[id, first]

    def _bytes(self, id: int, first: bool) -> bytes | None:
        token: str | None = self._backend.id_to_token(id) if 0 <= id < self._size else None
        if token is None:
            return None
        if self._byte_level:
            plain = id in self._added or not _BYTE_OF.keys() >= {*token}
            return token.encode() if plain else bytes(_BYTE_OF[each] for each in token)
        if id not in self.specials and (byte := _FALLBACK.fullmatch(token)):
            return bytes.fromhex(byte[1])
        # Decoders treat the two ends of a text specially, so a token is read between two words.
        word = self._word
        alone, twice, around = (
            str(self._backend.decode(ids, skip_special_tokens=False))
            for ids in ([word], [word, word], [word] * (not first) + [id, word])
        )
        return around[0 if first else len(alone) : len(around) - len(twice) + len(alone)].encode()
