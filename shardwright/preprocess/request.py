"""What the flags ask for, checked against the world."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwright.core.reporter import Reporter
from shardwright.core.step import Scope
from shardwright.core.stream import FusedStages, Stream
from shardwright.errors import SettingError
from shardwright.preprocess.encoding import Encoding, NullEncoding, TextEncoding, gpt2_files
from shardwright.preprocess.lines import LineReader
from shardwright.preprocess.stage import Sequencing
from shardwright.sources.listing import PassedOver, list_files
from shardwright.tokenization.files import TokenizerFiles, find_tokenizer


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
        try:
            files = list_files([self.input], scope.base, scope.output, passed := PassedOver())
            encoding, eod = self._null() if self.tokenizer_type == "NullTokenizer" else self._text(scope.base)
        except SettingError as error:
            flags = {"path": "--input", "tokenizer": "--tokenizer-model"}
            raise SettingError(flags.get(error.setting, error.setting), error.problem) from error
        if self.tokenizer_type != "GPT2BPETokenizer" and (self.vocab_file or self.merge_file):
            reporter.warn(f"{self.tokenizer_type} does not use --vocab-file or --merge-file.")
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
        files = self._tokenizer_files(base)
        encoding = TextEncoding(files, marked=not (self.tokenizer_hf_no_include_special_tokens or self.fast_script))
        return encoding, encoding.end_marker(files) if self.append_eod else None

    def _tokenizer_files(self, base: Path) -> TokenizerFiles:
        if self.tokenizer_type == "HuggingFaceTokenizer":
            if not self.tokenizer_model:
                raise SettingError("--tokenizer-model", "HuggingFaceTokenizer needs it: a hub name or a folder.")
            return find_tokenizer(self.tokenizer_model, None, base)
        if self.vocab_file is None and self.merge_file is None:
            return find_tokenizer("openai-community/gpt2", None, base)
        if not self.vocab_file or not self.merge_file:
            missing = "--merge-file" if self.vocab_file else "--vocab-file"
            raise SettingError(missing, "GPT2BPETokenizer needs both files, or neither for the hub's GPT-2.")
        return gpt2_files(base / self.vocab_file, base / self.merge_file)
