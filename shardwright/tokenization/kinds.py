"""The kinds of tokenizer whose splitting we know well enough to take a short cut."""

from enum import StrEnum

from shardwright.tokenization.definition import SPACE_MARK, Component, TokenizerDefinition
from shardwright.tokenization.patterns import REGEXES


class TokenizerKind(StrEnum):
    BYTE_LEVEL = "byte-level BPE"
    DIGITS = "byte-level BPE with single digits"
    BYTE_FALLBACK = "SentencePiece-style BPE"


NFC: Component = {"type": "NFC"}
PREPEND: Component = {"type": "Prepend", "prepend": SPACE_MARK}
BYTE_LEVEL: Component = {"type": "ByteLevel", "use_regex": True}
PREFIXED_BYTE_LEVEL: Component = BYTE_LEVEL | {"add_prefix_space": True}
_DIGITS: Component = {"type": "Digits", "individual_digits": True}
_REPLACE: Component = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_SPACE_SPLIT: Component = {"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"}

_REGEX_SPLITS: list[list[Component]] = [
    [{"type": "Split", "pattern": {"Regex": regex}, "behavior": "Isolated"}, {"type": "ByteLevel"}]
    for regex in REGEXES.values()
]
_BYTE_LEVEL_SPLITS = [[BYTE_LEVEL], [PREFIXED_BYTE_LEVEL], *_REGEX_SPLITS]


def kind_of(definition: TokenizerDefinition) -> TokenizerKind | None:
    """The tokenizer's kind, or None. Components must match exactly, so an unfamiliar setting gives None."""
    normalizers, splits = definition.normalizers, definition.pre_tokenizers
    if definition.model != "BPE" or (definition.maker and definition.maker.inexact):
        return None
    if not definition.options.get("byte_fallback"):
        if not normalizers and splits == [_DIGITS, BYTE_LEVEL]:
            return TokenizerKind.DIGITS
        return TokenizerKind.BYTE_LEVEL if normalizers in ([], [NFC]) and splits in _BYTE_LEVEL_SPLITS else None
    llama = normalizers == [PREPEND, _REPLACE] and not splits
    gemma = normalizers == [_REPLACE] and splits == [_SPACE_SPLIT]
    mistral = not normalizers and [(s["type"], s.get("replacement")) for s in splits] == [("Metaspace", SPACE_MARK)]
    return (
        TokenizerKind.BYTE_FALLBACK
        if (llama or gemma or mistral) and definition.vocabulary.has_fallback_bytes
        else None
    )


def adds_space(definition: TokenizerDefinition) -> bool:
    """Whether the tokenizer puts a space before a text."""
    return PREPEND in definition.normalizers or any(
        split.get("add_prefix_space") or split.get("prepend_scheme") in ("always", "first")
        for split in definition.pre_tokenizers
    )
