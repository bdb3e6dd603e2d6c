"""What the tokenizer of a dataset does to a text, and what its IDs stand for."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from shardwright.batches.ragged import Array, Ragged
from shardwright.errors import SettingError
from shardwright.text.vocabulary import Vocabulary
from shardwright.tokenization.definition import SPACE_MARK, TokenizerDefinition
from shardwright.tokenization.files import TokenizerFiles
from shardwright.tokenization.kinds import PREPEND
from shardwright.tokenization.makers import RESPELLED
from shardwright.tokenization.summary import prepare

ORDINARY, SPECIAL, UNKNOWN, ABSENT = range(4)

_MARKS_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE_MARK}
_DROP_SPACES = ("Whitespace", "WhitespaceSplit", "BertPreTokenizer", "CharDelimiterSplit")
_IN_NO_TEXT = {chr(RESPELLED.get(byte, byte)) for byte in (0xC0, 0xC1, *range(0xF5, 0x100))}


class _Model(msgspec.Struct):
    unk_id: int | None = None
    unk_token: str | None = None


class _File(msgspec.Struct):
    model: _Model
    decoder: dict[str, object] | None = None


@dataclass(frozen=True)
class OldTokenizer:
    vocabulary: Vocabulary
    starts: list[list[int]]  # the markers that may begin a document
    specials: dict[int, str]
    unknown: int | str | None  # the token for text that it can't spell
    changes: list[str]  # that it makes to a text, and that leave no trace

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> "OldTokenizer":
        name, text = vocabulary.record["name"], vocabulary.tokenizer
        prepared = prepare(TokenizerFiles(name, text, lambda _: None), "text", "auto", False)
        definition, file = prepared.encoder.definition, msgspec.json.decode(text, type=_File)
        kinds = {part["type"] for part in definition.pre_tokenizers}
        if not file.decoder and (kinds & {"ByteLevel", "Metaspace"} or _MARKS_SPACES in definition.normalizers):
            raise SettingError(
                "input",
                f"the tokenizer {name} respells text, but its file has no `decoder` to undo that. Add one to a copy, "
                "and name the copy under `tokenizer` where the corpus is opened.",
            )
        # Where no marker is recorded, a document may begin with the tokenizer's BOS, or as in llm.c with its EOS.
        maker = [definition.maker.bos] if definition.maker and definition.maker.bos is not None else []
        guessed = [prepared.markers.bos, maker, *([id] for id in sorted(vocabulary.ends))]
        starts = [vocabulary.bos] if vocabulary.bos or vocabulary.record["eos"] is not None else guessed
        specials = {token.id: token.content for token in definition.added if token.special}
        unknown = file.model.unk_token if file.model.unk_id is None else file.model.unk_id
        changes = [*_changes(definition), *([] if file.decoder else ["has no decoder, so spaces join its tokens"])]
        return cls(vocabulary, [start for start in starts if start], specials, unknown, list(dict.fromkeys(changes)))

    @property
    def name(self) -> str:
        return str(self.vocabulary.record["name"])

    @cached_property
    def classes(self) -> Array:
        """By ID. The last entry stands for every higher one."""
        vocabulary = self.vocabulary
        if vocabulary.spelling:
            tokens = vocabulary.spelling.tokens
        else:
            tokens = [*map(vocabulary.backend.id_to_token, range(vocabulary.record["vocab_size"])), None]
        classes = np.array([ABSENT if token is None else ORDINARY for token in tokens], np.uint8)
        classes[list(self.specials)] = SPECIAL
        unknown = tokens.index(self.unknown) if self.unknown and self.unknown in tokens else self.unknown
        if isinstance(unknown, int) and unknown not in vocabulary.ends:
            classes[unknown] = UNKNOWN
        return classes

    def without_markers(self, tokens: Ragged) -> tuple[Ragged, Array]:
        """The documents without their markers, and how many tokens each has lost at its start."""
        starts, lengths = self.vocabulary.bare_ranges(tokens, self.starts)
        return self.vocabulary.all_bare(tokens, self.starts), np.where(lengths, starts - tokens.offsets[:-1], 0)


def _changes(definition: TokenizerDefinition) -> Iterator[str]:
    if kinds := [part["type"] for part in definition.normalizers if part not in (PREPEND, _MARKS_SPACES)]:
        yield f"normalizes text ({', '.join(dict.fromkeys(kinds))})"
    for split in definition.pre_tokenizers:
        if split["type"] in _DROP_SPACES or split.get("behavior") == "Removed":
            yield "drops what lies between words"
        elif split.get("add_prefix_space") or split.get("prepend_scheme") in ("always", "first"):
            yield "reads a text alike with and without a space at its start"
    if any(token.lstrip or token.rstrip for token in definition.added if not token.special):
        yield "drops the spaces beside some added tokens"
    is_byte_level = any(split["type"] == "ByteLevel" for split in definition.pre_tokenizers)
    vocabulary = definition.vocabulary
    spells_all = {*vocabulary.missing_bytes} <= _IN_NO_TEXT if is_byte_level else vocabulary.has_fallback_bytes
    if definition.model == "BPE" and not spells_all and "unk_token" not in definition.options:
        yield "drops the characters that it has no token for"
