"""What a manifest records of a tokenizer."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shardwright.core.step import Scope
from shardwright.errors import SettingError
from shardwright.schemas.manifest import TokenizerRecord

if TYPE_CHECKING:
    from shardwright.tokenization.files import TokenizerFiles
    from shardwright.tokenization.summary import Prepared


def stated_tokenizer(
    tokenizer: str | Path | None,
    vocab_size: int | None,
    scope: Scope,
    split_pattern: str | None = None,
    special_token_ids: Mapping[str, int] | None = None,
) -> tuple[TokenizerRecord | None, dict[str, bytes]]:
    """The record and the files of the tokenizer behind IDs that were made elsewhere, if either setting is given."""
    if tokenizer is None:
        if split_pattern is not None or special_token_ids is not None:
            setting = "special_token_ids" if split_pattern is None else "split_pattern"
            raise SettingError(setting, "this describes a tiktoken file. Name that file under `tokenizer`.")
        return TokenizerRecord(name="", identity="", vocab_size=vocab_size) if vocab_size else None, {}
    if vocab_size:
        raise SettingError("vocab_size", "give `vocab_size` or `tokenizer`, not both: the tokenizer knows its size.")
    return describe_tokenizer(str(tokenizer), scope, split_pattern, special_token_ids)


def describe_tokenizer(
    name: str, scope: Scope, split_pattern: str | None = None, special_token_ids: Mapping[str, int] | None = None
) -> tuple[TokenizerRecord, dict[str, bytes]]:
    """The record and the files of a tokenizer that made a corpus elsewhere, with markers unknown."""
    from shardwright.tokenization.converting import with_stated
    from shardwright.tokenization.files import MAIN_FILE, find_tokenizer
    from shardwright.tokenization.summary import prepare

    files = find_tokenizer(name, None, scope.base, scope.hub)
    files = replace(files, text=with_stated(files.text, split_pattern, special_token_ids))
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
