"""A rebuild keeps each shard that comes out exactly as it is already published, and writes nothing for it.

That is known only once the shard is complete. Until then, or until it first differs, its state is `Unchanged`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from blake3 import blake3

from shardwright.core.dataset import StoredDataset
from shardwright.core.measure import CountedShard
from shardwright.formats.attributes import attributes_name
from shardwright.reading.refs import MASK, METADATA, ShardRef
from shardwright.schemas.manifest import FileRecord, ShardRecord
from shardwright.writers.shards.attributes.values import StoredValues, Values
from shardwright.writers.shards.extents import Extent, StoredExtent
from shardwright.writers.shards.target import Target


def token_files(shard: ShardRecord) -> list[FileRecord]:
    """All but its attributes."""
    return [file for file in shard.files if file.path != attributes_name(shard.name)]


@dataclass(frozen=True)
class Unchanged:
    """So far, a shard is the first `documents` of its predecessor, which has these checksums."""

    documents: int
    checksums: tuple[str, ...]


@dataclass(frozen=True)
class Predecessor:
    """The shard of the same name in the dataset that is being replaced."""

    ref: ShardRef
    record: ShardRecord  # both without the attributes, which a last pass sees to
    attributes: tuple[FileRecord, Mapping[str, str], StoredValues] | None = None  # with their types, if intact

    @classmethod
    def of(cls, ref: ShardRef, shard: ShardRecord, dataset: StoredDataset) -> Self:
        record = shard.model_copy(update={"files": token_files(shard)})
        values = StoredValues(0, shard.documents, ref)
        own = [file for file in shard.files if file not in record.files and file.path not in dataset.damaged]
        return cls(ref.without_attributes(), record, (own[0], dataset.traits.attributes, values) if own else None)

    def attributes_if(self, values: Sequence[Values], types: Mapping[str, str]) -> FileRecord | None:
        """Its file of attributes, if that holds just these."""
        if not self.attributes:
            return None
        file, own_types, own = self.attributes
        return file if [*own_types.items()] == [*types.items()] and [own] == values else None

    def start(self, documents: int) -> Unchanged:
        return Unchanged(documents, tuple(file.blake3 for file in self.record.files))

    def goes_on_with(self, extent: Extent, documents: int) -> bool:
        """Whether the extent is this shard's own documents from that number on, under the same ids."""
        if not isinstance(extent, StoredExtent) or extent.order or extent.renamed or extent.start != documents:
            return False
        return [counted.ref.data for counted in extent.shards] == [self.ref.data]


def find_predecessors(
    earlier: Sequence[StoredDataset], folder: Path, target: Target, version: int
) -> dict[str, Predecessor]:
    """By name, the intact shards in `folder` that store their documents as the new ones will.

    `version` is the step's, which is raised whenever the same documents start to give other bytes.
    """
    stored_as = target.format.name, target.dtype, version
    return {
        shard.name: Predecessor.of(ref, shard, last)
        for last in earlier
        if last.folder == folder
        if (old := last.manifest) and (old.format, old.dtype, old.settings[-1].version) == stored_as
        for ref, shard in zip(last.shards, old.shards, strict=True)
        if _agrees(ref, shard, target) and last.damaged.isdisjoint(file.path for file in token_files(shard))
    }


def _agrees(ref: ShardRef, shard: ShardRecord, target: Target) -> bool:
    """Whether the same documents would again get these spans and side files."""
    format, shared = target.format, target.shared
    if MASK in format.side_suffixes and (MASK in ref.side) != (shared.masked or bool(shard.spans)):
        return False
    if METADATA in format.side_suffixes:
        checksum = blake3(format.metadata(shared.tokenizer, target.dtype, shard.tokens)).hexdigest()
        if checksum not in (file.blake3 for file in shard.files):
            return False
    return not (shard.spans and target.drop_spans)


def located(shard: ShardRecord, target: Target, predecessors: Mapping[str, Predecessor]) -> CountedShard:
    """A shard that was just joined. If it was kept, nothing of it is staged."""
    ref = shard.ref(target.folder, target.format)
    is_kept = shard.name in predecessors and predecessors[shard.name].record == shard
    return CountedShard(predecessors[shard.name].ref if is_kept else ref, shard.documents, shard.tokens)
