"""Megatron's TikTokenizer: a JSON list of ranked bytes, with the rest of the tokenizer in flags."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from shardwright.errors import SettingError
from shardwright.preprocess.encoding import TextEncoding
from shardwright.tokenization.converting import FileType, file_type
from shardwright.tokenization.files import TokenizerFiles
from shardwright.tokenization.patterns import REGEXES
from shardwright.tokenization.ranks import RankedBytes, from_ranks, leading_ranks

_PATTERNS = {
    "v1": r"[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+",
    "v2": REGEXES["tekken"],
}
_NEEDED = ("<unk>", "<s>", "</s>", "<mask>", "<pad>", "<cls>", "<sep>")


class TiktokenEncoding(TextEncoding):
    """The first `reserved` IDs are special tokens, which are parsed. None is Megatron's default."""

    def __init__(
        self, files: TokenizerFiles, pattern: str | None, size: int | None, reserved: int | None, named: Sequence[str]
    ) -> None:
        size, reserved = size or 1 << 17, 1000 if reserved is None else reserved
        specials = _specials(named or _NEEDED, reserved)
        if size < reserved + 256:
            raise SettingError("--vocab-size", f"{size:,} IDs can't hold {reserved:,} special tokens and 256 bytes.")
        try:
            ranks = leading_ranks(_entries(files), reserved, size)
            text = from_ranks(ranks, _PATTERNS[pattern or "v2"], specials)
        except ValueError as error:
            raise SettingError(
                "--tokenizer-model",
                f"{files.name} gives no tokenizer of {size:,} IDs with {reserved:,} special tokens: {error}. "
                "Check --vocab-size, --tiktoken-num-special-tokens and --tokenizer-special-tokens.",
            ) from error
        super().__init__(replace(files, text=text), marked=False)
        self._end = specials["</s>"]

    def end_marker(self, files: TokenizerFiles) -> int:
        return self._end


def _specials(named: Sequence[str], reserved: int) -> dict[str, int]:
    if lacking := [token for token in _NEEDED if token not in named]:
        raise SettingError("--tokenizer-special-tokens", f"TikTokenizer also needs {' '.join(lacking)} among these.")
    if reserved < len(named):
        raise SettingError("--tiktoken-num-special-tokens", f"this is less than the {len(named)} that have names.")
    tokens = [*named, *(f"<SPECIAL_{id}>" for id in range(len(named), reserved))]
    specials = {token: id for id, token in enumerate(tokens)}
    if repeated := [token for id, token in enumerate(tokens) if specials[token] != id]:
        raise SettingError("--tokenizer-special-tokens", f"{repeated[0]!r} would have two IDs. Name it once.")
    return specials


def _entries(files: TokenizerFiles) -> list[RankedBytes]:
    try:
        return msgspec.json.decode(files.text, type=list[RankedBytes])
    except ValueError as error:
        remedy = "A pipeline's tokenize step takes other kinds of file."
        if file_type(files.text) is FileType.TEKKEN:
            remedy = "Save this file's `vocab` as a file of its own."
        problem = f"TikTokenizer takes a JSON list of `rank` and `token_bytes`, and {files.name} is none ({error})."
        raise SettingError("--tokenizer-model", f"{problem} {remedy}") from error
