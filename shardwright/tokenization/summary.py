"""What planning needs of a tokenizer. It is kept as a memo, because loading a large one takes seconds."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

import msgspec

from shardwright.storage.checksums import checksum_bytes
from shardwright.tokenization.converting import as_tokenizer_json
from shardwright.tokenization.definition import TokenizerDefinition, load
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.files import TokenizerFiles
from shardwright.tokenization.markers import Markers, find_markers
from shardwright.tokenization.memos import recall, remember


@dataclass(frozen=True)
class _Summary:
    definition: TokenizerDefinition  # with `text` left empty
    parse: frozenset[str]
    markers: Markers
    spelled: dict[int, str]
    beside: dict[str, str]  # the checksums of the files in which the markers were looked for


@dataclass(frozen=True)
class Prepared:
    encoder: Encoder
    markers: Markers
    spelled: dict[int, str]  # the text of each marker and added token, by its ID


def prepare(
    files: TokenizerFiles, special_tokens: Literal["text", "parse"] | Collection[str], bos: bool | str, eos: bool | str
) -> Prepared:
    """The encoder and the markers. If these files and settings were seen before, no engine is loaded."""
    inputs = ["summary", files.text, special_tokens, bos, eos]
    if memo := recall(inputs):
        known = msgspec.json.decode(memo, type=_Summary)
        if known.beside == {name: checksum_bytes(files.beside(name) or b"") for name in known.beside}:
            encoder = Encoder(replace(known.definition, text=as_tokenizer_json(files.name, files.text)), known.parse)
            return Prepared(encoder, known.markers, known.spelled)

    consulted: dict[str, str] = {}

    def beside(name: str) -> bytes | None:
        text = files.beside(name)
        consulted[name] = checksum_bytes(text or b"")
        return text

    definition, parse, reference = load(files, special_tokens)
    markers = find_markers(replace(files, beside=beside), reference, bos, eos)
    spelled = {token.id: token.content for token in definition.added}
    spelled |= {id: reference.backend.id_to_token(id) for id in markers.bos + markers.after}
    remember(inputs, msgspec.json.encode(_Summary(replace(definition, text=b""), parse, markers, spelled, consulted)))
    return Prepared(Encoder(definition, parse, reference), markers, spelled)
