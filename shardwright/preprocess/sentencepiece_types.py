"""Megatron's three SentencePiece types, which are one tokenizer."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardwright.batches.ragged import Array, Ragged
from shardwright.batches.rows import Tally
from shardwright.errors import SettingError
from shardwright.preprocess.encoding import TextEncoding
from shardwright.tokenization.converting import FileType, file_type
from shardwright.tokenization.definition import SPACE_MARK
from shardwright.tokenization.files import LFS_POINTER, TokenizerFiles

SENTENCEPIECE_TYPES = ("SentencePieceTokenizer", "GPTSentencePieceTokenizer", "Llama2Tokenizer")

_SPACER = "☯"  # Megatron's choice of a character to keep spaces apart
_SQUEEZED = re.compile(r"(?<= )(?= )|\A | $")  # in this order, so that two spaces at the end match twice


class _Stretch(NamedTuple):
    """Text that is encoded by itself."""

    text: str
    special: int | None = None  # the ID that follows it
    loses_space: bool = False  # its first token, if that is a lone space
    loses_last: bool = False


class SentencePieceEncoding(TextEncoding):
    """No markers are added, and only the `named` special tokens are parsed. Those that the model lacks get new IDs."""

    def __init__(self, files: TokenizerFiles, named: Sequence[str], keeps_spaces: bool) -> None:
        from sentencepiece import SentencePieceProcessor

        if file_type(files.text) is not FileType.SENTENCEPIECE and not files.text.startswith(LFS_POINTER):
            problem = f"{files.name} is not a SentencePiece model. Check the file and --tokenizer-type."
            raise SettingError("--tokenizer-model", problem)
        super().__init__(files, marked=False, special_tokens="text")
        model = SentencePieceProcessor(model_proto=files.text)
        self._end: int = model.eos_id()
        self._space: int = model.piece_to_id(SPACE_MARK)
        self._spaced = keeps_spaces and model.encode_as_pieces("x  y") == model.encode_as_pieces("x y")
        self._specials: dict[str, int] = {token: model.piece_to_id(token) for token in named}
        for token in [token for token, id in self._specials.items() if id == model.unk_id()]:
            self._specials[token] = self.vocab_size
            self.vocab_size += 1
        # Of two that start at one place, the first named wins.
        self._special = re.compile(f"({'|'.join(map(re.escape, named))})") if named else None

    def encode(self, texts: Sequence[str], tally: Tally) -> Ragged:
        if not texts or not (self._special or self._spaced):
            return super().encode(texts, tally)
        cut = [list(self._stretches(text)) for text in texts]
        encoded = super().encode([stretch.text for stretches in cut for stretch in stretches], tally)
        each = (encoded[position] for position in range(len(encoded)))
        joined = [np.concatenate([self._finished(stretch, next(each)) for stretch in stretches]) for stretches in cut]
        return Ragged.from_lengths(np.concatenate(joined), np.fromiter(map(len, joined), np.int64, len(joined)))

    def end_marker(self, files: TokenizerFiles) -> int:
        if self._end < 0:
            raise SettingError("--append-eod", f"{files.name} was trained without an EOS piece. Leave the flag out.")
        return self._end

    def _stretches(self, text: str) -> Iterator[_Stretch]:
        """At least one. Only those between two special tokens lose a space, and only the last is cut at spacers."""
        if self._spaced:
            text = _SQUEEZED.sub(f" {_SPACER} ", text).rstrip()
        *parts, last = self._special.split(text) if self._special else [text]
        for at in range(0, len(parts), 2):
            yield _Stretch(parts[at], self._specials[parts[at + 1]], loses_space=at > 0)
        if self._spaced:
            yield from (_Stretch(part and part + _SPACER, loses_last=True) for part in last.split(_SPACER))
        else:
            yield _Stretch(last)

    def _finished(self, stretch: _Stretch, ids: Array) -> Array:
        if stretch.loses_space and len(ids) and ids[0] == self._space:
            ids = ids[1:]
        ids = (ids[:-1] if stretch.loses_last else ids).astype(np.uint32)
        return ids if stretch.special is None else np.append(ids, np.uint32(stretch.special))
