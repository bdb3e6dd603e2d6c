"""What the flags ask for, checked against the world."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwright.core.reporter import Reporter
from shardwright.core.step import Scope
from shardwright.core.stream import FusedStages, Stream
from shardwright.errors import SettingError
from shardwright.preprocess.encoding import Encoding, NullEncoding, TextEncoding, gpt2_files
from shardwright.preprocess.lines import LineReader
from shardwright.preprocess.sentencepiece_types import SENTENCEPIECE_TYPES, SentencePieceEncoding
from shardwright.preprocess.stage import Sequencing
from shardwright.preprocess.tiktoken_type import TiktokenEncoding
from shardwright.sources.listing import PassedOver, list_files
from shardwright.tokenization.converting import FileType, file_type
from shardwright.tokenization.files import TokenizerFiles, find_tokenizer

# The types that use each of these fields.
_USERS = {
    **dict.fromkeys(("vocab_file", "merge_file"), ("GPT2BPETokenizer",)),
    **dict.fromkeys(("tiktoken_pattern", "tiktoken_num_special_tokens"), ("TikTokenizer",)),
    **dict.fromkeys(
        ("tokenizer_sentencepiece_legacy", "no_tokenizer_sentencepiece_ignore_extra_whitespaces"), SENTENCEPIECE_TYPES
    ),
}


@dataclass(frozen=True)
class Request:
    """A field for each of Megatron's flags that decides the bytes."""

    input: str
    json_keys: tuple[str, ...]
    tokenizer_type: str
    tokenizer_model: str | None
    vocab_file: str | None
    merge_file: str | None
    vocab_size: int | None
    null_tokenizer_eod_id: int | None
    tokenizer_hf_no_include_special_tokens: bool
    tokenizer_special_tokens: tuple[str, ...]
    tiktoken_pattern: str | None
    tiktoken_num_special_tokens: int | None
    tokenizer_sentencepiece_legacy: bool
    no_tokenizer_sentencepiece_ignore_extra_whitespaces: bool
    append_eod: bool
    partitions: int
    keep_sequential_samples: bool
    fast_script: bool

    @property
    def round_robin_partitions(self) -> int:
        """The number of partitions that decides the order. Line i goes to partition i mod this."""
        return 1 if self.keep_sequential_samples else self.partitions

    def plan(self, scope: Scope, reporter: Reporter) -> tuple[list[Stream], str]:
        """A stream for each key, named after it, and the dtype. Reads no data and writes nothing."""
        self._check_special_tokens()
        try:
            files = list_files([self.input], scope.base, scope.output, passed := PassedOver())
            encoding, eod = self._null() if self.tokenizer_type == "NullTokenizer" else self._text(scope.base)
        except SettingError as error:
            flags = {"path": "--input", "tokenizer": "--tokenizer-model"}
            raise SettingError(flags.get(error.setting, error.setting), error.problem) from error
        if idle := [name for name, users in _USERS.items() if getattr(self, name) and self.tokenizer_type not in users]:
            reporter.warn(f"{self.tokenizer_type} does not use --{' or --'.join(idle).replace('_', '-')}.")
        if note := passed.note():
            reporter.note(note)
        encoding.announce(reporter)
        if eod is not None:
            reporter.note(f"Each document {'' if self.fast_script else 'that has tokens '}ends with ID {eod}.")
        passes = {
            key: FusedStages(LineReader(key, self.fast_script), (Sequencing(key, encoding, eod, self.fast_script),))
            for key in self.json_keys
        }
        return [Stream(key, fused, files, None, 0, key) for key, fused in passes.items()], encoding.dtype

    def _check_special_tokens(self) -> None:
        flag = "--tokenizer-special-tokens"
        if not self.tokenizer_special_tokens:
            return
        if not all(self.tokenizer_special_tokens):
            raise SettingError(flag, "one of these is empty. Remove it.")
        if self.tokenizer_type not in ("TikTokenizer", *SENTENCEPIECE_TYPES):
            remedy = "Add the tokens to the tokenizer, save it, and name that folder."
            raise SettingError(flag, f"this is not supported with {self.tokenizer_type}. {remedy}")
        if self.tokenizer_type in SENTENCEPIECE_TYPES and not self.tokenizer_sentencepiece_legacy:
            raise SettingError(flag, f"{self.tokenizer_type} takes these only with --tokenizer-sentencepiece-legacy.")

    def _null(self) -> tuple[Encoding, int | None]:
        if self.vocab_size is None or self.vocab_size < 1:
            raise SettingError("--vocab-size", "NullTokenizer needs it, to choose the dtype and the end marker.")
        encoding, given = NullEncoding(self.vocab_size), self.null_tokenizer_eod_id
        eod = self.vocab_size - 1 if given is None else given
        if self.append_eod and not 0 <= eod <= np.iinfo(encoding.dtype).max:
            flag = "--vocab-size" if given is None else "--null-tokenizer-eod-id"
            raise SettingError(flag, f"the end marker {eod} is negative, or too large for {encoding.dtype}.")
        return encoding, eod if self.append_eod else None

    def _text(self, base: Path) -> tuple[Encoding, int | None]:
        encoding: TextEncoding
        named = self.tokenizer_special_tokens
        if self.tokenizer_type == "TikTokenizer":
            files, reserved = self._model_file(base), self.tiktoken_num_special_tokens
            encoding = TiktokenEncoding(files, self.tiktoken_pattern, self.vocab_size, reserved, named)
        elif self.tokenizer_type in SENTENCEPIECE_TYPES:
            files = self._model_file(base)
            encoding = SentencePieceEncoding(files, named, self.no_tokenizer_sentencepiece_ignore_extra_whitespaces)
        else:
            files = (
                self._hugging_face_files(base) if self.tokenizer_type == "HuggingFaceTokenizer" else self._gpt2(base)
            )
            encoding = TextEncoding(files, marked=not (self.tokenizer_hf_no_include_special_tokens or self.fast_script))
        return encoding, encoding.end_marker(files) if self.append_eod else None

    def _model_file(self, base: Path) -> TokenizerFiles:
        if not self.tokenizer_model or not os.path.isfile(path := base / os.path.expanduser(self.tokenizer_model)):
            given = f", and {self.tokenizer_model} is not one" if self.tokenizer_model else ""
            raise SettingError("--tokenizer-model", f"{self.tokenizer_type} needs the path of a file{given}.")
        return find_tokenizer(str(path), None, base)

    def _hugging_face_files(self, base: Path) -> TokenizerFiles:
        if not self.tokenizer_model:
            raise SettingError("--tokenizer-model", "HuggingFaceTokenizer needs it: a hub name or a folder.")
        files = find_tokenizer(self.tokenizer_model, None, base)
        if found := file_type(files.text):
            other = ", or use --tokenizer-type SentencePieceTokenizer" if found is FileType.SENTENCEPIECE else ""
            raise SettingError(
                "--tokenizer-model",
                f"{files.name} has only a {found}, which transformers would convert by rules of its own. Save a "
                f"tokenizer.json with AutoTokenizer.from_pretrained(...).save_pretrained(folder){other}.",
            )
        return files

    def _gpt2(self, base: Path) -> TokenizerFiles:
        if self.vocab_file is None and self.merge_file is None:
            return find_tokenizer("openai-community/gpt2", None, base)
        if not self.vocab_file or not self.merge_file:
            missing = "--merge-file" if self.vocab_file else "--vocab-file"
            raise SettingError(missing, "GPT2BPETokenizer needs both files, or neither for the hub's GPT-2.")
        return gpt2_files(base / self.vocab_file, base / self.merge_file)
