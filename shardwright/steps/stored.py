"""A dataset or mixture on disk, as one step hands it to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from shardwright.reading.catalog import ShardRef, shards_of_manifest
from shardwright.schemas.manifest import Manifest, TokenizerRecord

TOKENIZER_FILE = "trace/tokenizer.json"


@dataclass(frozen=True)
class Stored:
    name: str  # of the step that gave it
    fingerprint: str
    shards: Sequence[ShardRef]
    tokenizer: TokenizerRecord | None
    folder: Path | None = None  # and its manifest, if shardwright wrote it
    manifest: Manifest | None = None
    damaged: frozenset[str] = field(default_factory=frozenset)  # files that are no longer what the manifest says

    @classmethod
    def from_manifest(cls, name: str, folder: Path, manifest: Manifest, damaged: frozenset[str] = frozenset()) -> Self:
        shards = shards_of_manifest(folder, manifest.model_dump(mode="json"))
        return cls(name, manifest.fingerprint, shards, manifest.tokenizer, folder, manifest, damaged)

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(shard.split for shard in self.shards))

    def attachments(self) -> Mapping[str, bytes]:
        """What a dataset that is made from this one keeps in its own `trace/`."""
        if self.folder is None or not (self.folder / TOKENIZER_FILE).exists():
            return {}
        return {Path(TOKENIZER_FILE).name: (self.folder / TOKENIZER_FILE).read_bytes()}
