"""Writes the Megatron index through which a trainer reads one tier of a shard."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.core.job import Job, record_file
from shardwright.core.work import Task
from shardwright.formats.megatron.index_writer import IndexWriter
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.tiers import TierMember, cut_tiers
from shardwright.reading.refs import INDEX, ShardRef
from shardwright.schemas.manifest import FileRecord, LinkRecord, Manifest
from shardwright.steps.read_dataset.dividing import InputShard
from shardwright.steps.read_dataset.given import all_entries
from shardwright.writers.views.manifest import view_folder
from shardwright.writers.views.writer import ViewFolder, index_dtype


@dataclass(frozen=True)
class IndexTier(Task[tuple[FileRecord, LinkRecord]]):
    place: ViewFolder
    ref: ShardRef
    member: TierMember
    waits = True

    def describe(self) -> str:
        return f"the index of {self.member.stem}"

    def run(self) -> tuple[FileRecord, LinkRecord]:
        staging, files = self.place.staging, self.member.files
        link = self.place.link(files["data"], self.ref.data)
        shard, pieces = self.ref.without_attributes().open(check=False), self.member.pieces(str(staging))
        index = IndexWriter(staging / files[INDEX], index_dtype(shard))
        starts = all_entries(shard)[0][pieces["sequence"]] + pieces["begin"] * shard.dtype.itemsize
        index.add_sequences(starts, pieces["length"].astype(np.int64))
        index.add_documents(np.ones(len(pieces), np.int64))
        return record_file(staging, files[INDEX], checksum=index.finish()), link


def with_tier_indexes(job: Job, manifest: Manifest, shards: Sequence[InputShard]) -> Manifest:
    """The manifest with the indexes that its configs name, if it has any."""
    if not (manifest.located and manifest.mixture and manifest.mixture.phases):
        return manifest
    refs = {shard.stem: shard.ref for shard in shards}
    members = cut_tiers(Mixture.of(str(job.folder), manifest.model_dump(mode="json")))
    tasks = [IndexTier(view_folder(job), refs[member.whole.stem], member) for member in members]
    written = job.run_all("indexing for trainers", tasks) if tasks else []
    files, links = [file for file, _ in written], [link for _, link in written]
    return manifest.model_copy(update={"files": [*manifest.files, *files], "links": [*manifest.links, *links]})
