"""What a user says of the tokenizer behind IDs that were made elsewhere."""

from pathlib import Path

from shardwright.errors import SettingError
from shardwright.schemas.manifest import TokenizerRecord
from shardwright.steps.base import Scope


def stated_tokenizer(
    tokenizer: str | Path | None, vocab_size: int | None, scope: Scope
) -> tuple[TokenizerRecord | None, dict[str, bytes]]:
    """Its record, if either setting is given, and its files."""
    if tokenizer is None:
        return TokenizerRecord(name="", identity="", vocab_size=vocab_size) if vocab_size else None, {}
    if vocab_size:
        raise SettingError("vocab_size", "give `vocab_size` or `tokenizer`, not both: the tokenizer knows its size.")
    from shardwright.steps.tokenize import describe_tokenizer

    return describe_tokenizer(str(tokenizer), scope)
