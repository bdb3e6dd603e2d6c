"""What a manifest records of a tokenizer."""

from pathlib import Path
from typing import TYPE_CHECKING

from shardwright.core.step import Scope
from shardwright.errors import SettingError
from shardwright.schemas.manifest import TokenizerRecord

if TYPE_CHECKING:
    from shardwright.tokenization.files import TokenizerFiles
    from shardwright.tokenization.summary import Prepared


def stated_tokenizer(
    tokenizer: str | Path | None, vocab_size: int | None, scope: Scope
) -> tuple[TokenizerRecord | None, dict[str, bytes]]:
    """The record and the files of the tokenizer behind IDs that were made elsewhere, if either setting is given."""
    if tokenizer is None:
        return TokenizerRecord(name="", identity="", vocab_size=vocab_size) if vocab_size else None, {}
    if vocab_size:
        raise SettingError("vocab_size", "give `vocab_size` or `tokenizer`, not both: the tokenizer knows its size.")
    return describe_tokenizer(str(tokenizer), scope)


def describe_tokenizer(name: str, scope: Scope) -> tuple[TokenizerRecord, dict[str, bytes]]:
    """The record and the files of a tokenizer that made a corpus elsewhere, with markers unknown."""
    from shardwright.tokenization.files import MAIN_FILE, find_tokenizer
    from shardwright.tokenization.summary import prepare

    files = find_tokenizer(name, None, scope.base)
    prepared = prepare(files, "text", False, False)
    return record_of(files, prepared), {MAIN_FILE: prepared.encoder.definition.text}


def record_of(files: "TokenizerFiles", prepared: "Prepared") -> TokenizerRecord:
    definition, markers = prepared.encoder.definition, prepared.markers
    return TokenizerRecord(
        name=files.name,
        identity=definition.identity,
        vocab_size=definition.vocab_size,
        bos=markers.bos,
        eos=markers.eos,
        end_marker=markers.end_marker,
    )
