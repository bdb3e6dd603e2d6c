"""The tasks that write a shard."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from blake3 import blake3

from shardwright.core.job import record_file
from shardwright.core.work import Task
from shardwright.errors import RunError
from shardwright.formats.appender import Mark
from shardwright.formats.lazy import lazy_batches
from shardwright.schemas.manifest import ShardRecord
from shardwright.storage.checksums import checksum_file
from shardwright.writers.shards.extents import Extent
from shardwright.writers.shards.kept_shards import Predecessor
from shardwright.writers.shards.target import Target

# The checksum so far of each data file that this process has written from its start. Hashing tokens as they pass
# spares the end of the run a second read. A shard that other processes also wrote is read again instead.
_hashing: dict[tuple[Target, str], tuple[Mark | None, blake3]] = {}
# If another process seals a shard, its entry here is never used again, so the oldest entries are dropped.
_MOST_HASHERS = 64


def _take_hasher(target: Target, name: str, mark: Mark | None) -> blake3 | None:
    """The checksum of the data file up to `mark`, if this process has it."""
    if not target.format.data_is_only_tokens:
        return None
    for old in list(_hashing)[:-_MOST_HASHERS]:
        _hashing.pop(old, None)
    reached, hasher = _hashing.pop((target, name), (None, None))
    return blake3() if mark is None else hasher if reached == mark else None


@dataclass(frozen=True)
class Append(Task[list[Mark]]):
    """Gives the shard's mark after each extent."""

    waits = True

    target: Target
    name: str
    mark: Mark | None
    extents: Sequence[Extent]

    @property
    def affinity(self) -> str:
        return self.name  # see `_hashing`

    def run(self) -> list[Mark]:
        marks, hasher = [], _take_hasher(self.target, self.name, self.mark)
        with self.target.writer(self.name, self.mark, hasher) as writer:
            for extent in self.extents:
                for outline, blocks in extent.outlined():
                    writer.append(replace(outline, spans={}) if self.target.drop_spans else outline, blocks)
                if hasher:  # without one, sealing reads the file again, so its pages should stay cached
                    writer.write_behind()
                marks.append(writer.mark())
            writer.mark(sync=True)
        if hasher:
            _hashing[self.target, self.name] = marks[-1], hasher
        return marks

    def describe(self) -> str:
        return f"writing {self.name}"


@dataclass(frozen=True)
class CopyStart(Task[list[Mark]]):
    """Begins a shard with the first documents of its predecessor, whose tokens the file system copies."""

    waits = True

    target: Target
    predecessor: Predecessor
    documents: int

    def run(self) -> list[Mark]:
        ref = self.predecessor.ref
        if checksum_file(Path(ref.data)) != self.predecessor.record.files[0].blake3:
            raise RunError(
                f"{ref.data} no longer has the checksum that its manifest gives. "
                "Check the disk, and run again with --force and the step's name, which reuses no tokens."
            )
        with self.target.writer(ref.name, None) as writer:
            for batch in lazy_batches(ref.open(check=False), 0, self.documents):
                writer.append_copy(batch.outline, Path(ref.data), int(batch.starts[0]) if len(batch.starts) else 0)
            return [writer.mark(sync=True)]

    def describe(self) -> str:
        return f"copying {self.predecessor.ref.name}"


@dataclass(frozen=True)
class Seal(Task[ShardRecord]):
    waits = True

    target: Target
    name: str
    split: str
    mark: Mark | None
    threads: int

    @property
    def affinity(self) -> str:
        return self.name  # see `_hashing`

    def run(self) -> ShardRecord:
        folder, sealed = self.target.folder, self.target.writer(self.name, self.mark).seal(shared=self.target.shared)
        hasher = _take_hasher(self.target, self.name, self.mark)
        data, *others = sealed.files
        files = [record_file(folder, data, self.threads, hasher.hexdigest() if hasher else None)]
        files += [record_file(folder, file) for file in others]
        return ShardRecord.model_validate(vars(sealed) | {"name": self.name, "split": self.split, "files": files})

    def describe(self) -> str:
        return f"finishing {self.name}"


@dataclass(frozen=True)
class Delete(Task[None]):
    paths: Sequence[Path]

    def run(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)

    def describe(self) -> str:
        return "deleting parts"
