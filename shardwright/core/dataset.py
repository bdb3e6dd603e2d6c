"""A dataset or mixture on disk, as one step hands it to the next."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from shardwright.batches.documents import SPAN_KINDS
from shardwright.core.custom.modules import MODULES_FILE, read_modules
from shardwright.core.step import Stage
from shardwright.core.traits import Presence, Traits
from shardwright.reading.catalog import Catalog, ShardRef, shards_of_manifest
from shardwright.reading.manifests import TOKENIZER_FILE
from shardwright.schemas.inputs import INPUTS_FILE, read_identities
from shardwright.schemas.manifest import Manifest
from shardwright.storage.files import open_storage
from shardwright.storage.locations import leads_to_file


@dataclass(frozen=True)
class StoredDataset:
    traits: Traits
    fingerprint: str
    shards: Sequence[ShardRef]
    folder: Path | None = None  # if a step of this pipeline wrote it
    manifest: Manifest | None = None  # if it is one whole dataset that shardwright wrote
    catalog: Catalog | None = None  # if it was opened
    damaged: frozenset[str] = frozenset()  # files that are no longer what the manifest says
    unhashed: tuple[str, ...] = ()  # data files of which the fingerprint covers only the ends
    stages: tuple[Stage, ...] = ()  # that its documents pass on their way to this step; `traits` are those after them

    @classmethod
    def from_manifest(
        cls, planned: Traits, folder: Path, manifest: Manifest, damaged: frozenset[str] = frozenset()
    ) -> Self:
        """The manifest settles what the planner could only expect."""
        shards = shards_of_manifest(folder, manifest.model_dump(mode="json"))
        blend = manifest.mixture
        members = [member for source in blend.sources for member in source.members] if blend else []
        kinds = {kind for shard in manifest.shards for kind in shard.spans}
        kinds.update(kind for member in members for kind in member.span_kinds)
        traits = replace(
            planned,
            tokenizer=manifest.tokenizer,
            span_kinds=tuple(kind for kind in SPAN_KINDS if kind in kinds),
            with_spans=max(planned.with_spans, Presence.SOME) if kinds else Presence.MAYBE,
            max_tokens=manifest.max_tokens,
            windows=manifest.windows,
            attributes=manifest.attributes,
            traced=any(ref.trace for ref in shards),
        )
        traits = traits.sampled(blend.sequence_length, blend.packing, blend.preference) if blend else traits
        return cls(traits, manifest.fingerprint, shards, folder, manifest, damaged=damaged)

    def through(self, stages: Sequence[Stage]) -> Self:
        traits = self.traits
        for stage in stages:
            traits = stage.traits_after(traits)
        return replace(self, traits=traits, stages=tuple(stages))

    @property
    def name(self) -> str:
        """Of the step that gave it."""
        return self.traits.name

    @property
    def is_decoded(self) -> bool:
        """Whether its stages make rows of it, and tokenize those."""
        return bool(self.stages and self.traits.roles)

    @property
    def splits(self) -> list[str]:
        return list(dict.fromkeys(shard.split for shard in self.shards))

    @cached_property
    def source_sizes(self) -> frozenset[int]:
        """Of the files whose tokens it holds."""
        if not (self.folder and self.manifest and any(file.path == INPUTS_FILE for file in self.manifest.files)):
            return frozenset()
        return frozenset(file.size for files in read_identities(self.folder) for file in files)

    def modules(self) -> dict[str, str]:
        """Those that custom steps loaded to make it."""
        listed = self.manifest and any(file.path == MODULES_FILE for file in self.manifest.files)
        if not (self.folder and listed):
            return {}
        return {MODULES_FILE: "?"} if MODULES_FILE in self.damaged else read_modules(self.folder / MODULES_FILE)

    def attachments(self) -> Mapping[str, bytes]:
        """What a dataset that is made from this one keeps in its own `trace/`."""
        return read_attachments(str(self.folder)) if self.folder and not self.is_decoded else self.traits.attachments


def read_attachments(folder: str) -> dict[str, bytes]:
    if not leads_to_file(f"{folder}/{TOKENIZER_FILE}"):
        return {}
    file = open_storage(f"{folder}/{TOKENIZER_FILE}")
    return {Path(TOKENIZER_FILE).name: file.read(0, file.size)}
