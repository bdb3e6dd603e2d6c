"""The shards that a build is to write."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from blake3 import blake3

from shardwright import tuning
from shardwright.errors import DataError
from shardwright.formats.appender import Mark
from shardwright.formats.format import Format
from shardwright.formats.shard_writer import ShardWriter, SideSettings


@dataclass(frozen=True)
class Target:
    folder: Path
    name: str
    format: Format
    dtype: str
    documents_per_shard: int
    drop_spans: bool
    shared: SideSettings = field(default_factory=SideSettings)
    nonce: bytes = field(default_factory=lambda: os.urandom(8))  # a worker may outlive a run and see the path again

    def shard_name(self, split: str, number: int) -> str:
        return self.format.shard_name(self.name, split, number)

    def has_room(self, documents: int) -> bool:
        return documents <= tuning.MOST_SHARDS * self.documents_per_shard

    def check_room(self, documents: int) -> None:
        if not self.has_room(documents):
            raise DataError(
                f"{self.name} would have more than {tuning.MOST_SHARDS:,} shards, too many files for one folder. "
                f"Raise `documents_per_shard` from {self.documents_per_shard:,} to "
                f"{10 ** len(str(10 * documents // tuning.MOST_SHARDS)):,}, or divide the input among several steps."
            )

    def writer(self, name: str, mark: Mark | None, hasher: blake3 | None = None) -> ShardWriter:
        return ShardWriter(self.folder, name, self.format, self.dtype, mark, hasher)
