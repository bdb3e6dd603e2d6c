"""What Megatron's tokenizer types share, and those that need no file of their own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np

from shardwright.batches.ragged import Ragged
from shardwright.batches.rows import Tally
from shardwright.core.reporter import Reporter
from shardwright.errors import SettingError
from shardwright.tokenization.allow_list import refusal
from shardwright.tokenization.definition import load
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.files import TokenizerFiles, template_variables

_NARROW_BELOW = 65500  # Megatron's bound, a little under what uint16 holds
_GPT2_END = "<|endoftext|>"
_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # those of transformers with no default tokens


class Encoding(ABC):
    vocab_size: int
    slow = False

    @property
    def dtype(self) -> str:
        return "uint16" if self.vocab_size < _NARROW_BELOW else "int32"

    @abstractmethod
    def encode(self, texts: Sequence[str], tally: Tally) -> Ragged:
        """Each text's IDs, or a ValueError that says why one has none."""

    def announce(self, reporter: Reporter) -> None:
        return


class NullEncoding(Encoding):
    """The text spells the IDs."""

    def __init__(self, vocab_size: int) -> None:
        self.vocab_size = vocab_size

    def encode(self, texts: Sequence[str], tally: Tally) -> Ragged:
        words = [text.split(" ") for text in texts]
        try:
            ids = list(map(int, chain.from_iterable(words)))
        except ValueError:
            raise ValueError("NullTokenizer takes whole numbers with single spaces between them") from None
        for id in min(ids, default=0), max(ids, default=0):
            if not 0 <= id <= np.iinfo(self.dtype).max:
                raise ValueError(f"{id} is not an ID of a vocabulary of {self.vocab_size:,}")
            if id >= self.vocab_size:
                tally.warnings.add(f"Some IDs are not below --vocab-size {self.vocab_size}. They are stored as given.")
        return Ragged.from_lengths(np.array(ids, self.dtype), np.fromiter(map(len, words), np.int64, len(words)))


class TextEncoding(Encoding):
    """A tokenizer.json. `marked` adds the post-processor's markers."""

    def __init__(self, files: TokenizerFiles, marked: bool, special_tokens: Literal["text", "parse"] = "parse") -> None:
        definition, parse, reference = load(files, special_tokens)
        self._encoder = Encoder(definition, parse, reference)
        self._before, self._after = reference.template() if marked else ([], [])
        self._refusal = refusal(definition)
        self.slow = self._refusal is not None
        self._unprobed = not self.slow
        self.vocab_size = reference.backend.get_vocab_size(with_added_tokens=True)

    def encode(self, texts: Sequence[str], tally: Tally) -> Ragged:
        if self._unprobed:  # in each worker, as in `tokenize`
            self._unprobed = False
            if reason := self._encoder.choose_fast():
                tally.warnings.add(f"Using the slower reference engine after all, because {reason}.")
        return self._encoder.encode(texts, self._before, self._after).ids

    def announce(self, reporter: Reporter) -> None:
        reference = f"the reference ({self._encoder.definition.library}), because {self._refusal}"
        reporter.note(f"Engine: {reference if self.slow else 'gigatoken'}.")
        if self._encoder.definition.had_dropout:
            reporter.warn("The tokenizer's BPE dropout is turned off, because it would give other IDs in every run.")

    def end_marker(self, files: TokenizerFiles) -> int:
        """`eos_token`, or else `sep_token`."""
        declared, backend = template_variables(files), self._encoder.reference.backend
        token = declared.get("eos_token") or declared.get("sep_token")
        id: int | None = backend.token_to_id(token) if token else self._implied_end(files)
        if id is None:
            problem = f"lacks its own end marker {token!r}" if token else "names no eos_token and no sep_token"
            remedy = "Set eos_token in its tokenizer_config.json to one of its tokens, or leave the flag out."
            raise SettingError("--append-eod", f"{files.name} {problem}. {remedy}")
        return id

    def _implied_end(self, files: TokenizerFiles) -> int | None:
        """Older models leave the marker to their class in transformers. Their other files show it, if they agree."""
        model, reference = files.settings("config.json"), self._encoder.reference
        kind = files.settings("tokenizer_config.json").get("tokenizer_class") or model.get("model_type")
        if not kind or kind in _PLAIN_CLASSES:
            return None
        signs = [model.get("eos_token_id"), *reference.template()[1][:1]]
        ids = {id for id in signs if type(id) is int and 0 <= id < self._encoder.definition.vocab_size}
        return ids.pop() if len(ids) == 1 else None


def gpt2_files(vocabulary: Path, merges: Path) -> TokenizerFiles:
    """The tokenizer.json that GPT-2's two files stand for."""
    from tokenizers import Tokenizer, models, pre_tokenizers

    for flag, path in ("--vocab-file", vocabulary), ("--merge-file", merges):
        if not path.is_file():
            raise SettingError(flag, f"{path} is not a file. Leave out both files to use the hub's GPT-2.")
    try:
        tokenizer = Tokenizer(models.BPE.from_file(str(vocabulary), str(merges)))
    except Exception as error:  # the library raises no narrower kind
        problem = f"{vocabulary} and {merges} are not a vocab.json and its merges.txt ({error})."
        raise SettingError("--vocab-file", problem) from error
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.add_special_tokens([_GPT2_END])
    beside = {"tokenizer_config.json": f'{{"eos_token": "{_GPT2_END}"}}'.encode()}
    return TokenizerFiles(vocabulary.name, tokenizer.to_str().encode(), beside.get)
