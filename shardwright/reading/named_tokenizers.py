"""The tokenizers that a corpus's own files name."""

from collections.abc import Iterable
from contextlib import suppress

from shardwright.errors import Error
from shardwright.reading.refs import METADATA, ShardRef
from shardwright.storage.locations import is_url


def named_tokenizers(refs: Iterable[ShardRef]) -> list[str]:
    """Of the shards at URLs only the first is asked, since each costs several requests."""
    described = [ref for ref in refs if METADATA in ref.side]
    names = []
    for ref in described[:1] + [ref for ref in described[1:] if not is_url(ref.data)]:
        with suppress(Error):  # damage is reported by whatever reads the shard
            names.append(ref.open(check=False).tokenizer_name)
    return list(dict.fromkeys(filter(None, names)))
