"""Writing each shard's file of attributes, once its tokens are sealed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shardwright import tuning
from shardwright.batches.attributes import Attributes
from shardwright.batches.chunking import chunks
from shardwright.core.job import Job, record_file
from shardwright.core.journal import Journal
from shardwright.core.work import Task
from shardwright.errors import DataError
from shardwright.formats.attributes import AttributeWriter, attributes_name
from shardwright.reading.refs import ShardRef
from shardwright.schemas.inputs import Inputs
from shardwright.schemas.manifest import FileRecord, ShardRecord
from shardwright.storage.checksums import checksum_json
from shardwright.storage.durable import create, sync_file, sync_folders
from shardwright.writers.shards.attributes.values import GatheredValues, SavedValues, Types, Values, ValuesChain, save
from shardwright.writers.shards.extents import Reordering

_TABLE_BYTES = 32 << 20


def _tables(values: Sequence[Values], types: Types, rows: int) -> Iterator[Attributes]:
    """Each in one piece, and with at least that many rows unless they are large or the last."""
    import pyarrow as pa

    held, count, size = [], 0, 0
    try:
        for table in (table for each in values for table in each.tables(types)):
            held.append(table)
            count, size = count + len(table), size + table.nbytes
            if count >= rows or size >= _TABLE_BYTES:
                yield pa.concat_tables(held).combine_chunks()
                held, count, size = [], 0, 0
    except OverflowError as name:
        raise DataError(
            f"The attribute {str(name)!r} has fractions in one input, and in another an integer that a number would "
            "round. Give it another name in one of them."
        ) from None
    if held:
        yield pa.concat_tables(held).combine_chunks()


@dataclass(frozen=True)
class Unpack(Task[SavedValues]):
    """Into large frames, since a shuffle takes a few values from each."""

    values: Sequence[Values]
    types: Types
    folder: Path

    def run(self) -> SavedValues:
        path, rows = self.folder / f"{self.digest()}.values", sum(map(len, self.values))
        with create(path) as file:
            for table in _tables(self.values, self.types, rows):
                save(file, table, len(table))
            sync_file(file)
        sync_folders(self.folder, [])
        return SavedValues(0, rows, path)

    def describe(self) -> str:
        return "unpacking attributes"


@dataclass(frozen=True)
class WriteAttributes(Task[FileRecord]):
    shard: ShardRef
    values: Sequence[Values]
    types: Types
    folder: Path

    def run(self) -> FileRecord:
        shard, name, done = self.shard.open(check=False), attributes_name(self.shard.name), 0
        writer = AttributeWriter(self.folder / name, self.types)
        for table in _tables(self.values, self.types, tuning.INDEX_CHUNK):
            for first, last in chunks(done, done + len(table)):
                origins, sizes = shard.origins.take(np.arange(first, last)), shard.sizes(first, last)
                writer.append(origins, sizes, table.slice(first - done, last - first))
            done += len(table)
        writer.finish()
        return record_file(self.folder, name)

    def describe(self) -> str:
        return f"the attributes of {self.shard.name}"


class LastPass:
    def __init__(self, job: Job, inputs: Inputs, shards: Sequence[ShardRecord]) -> None:
        """What a stopped run finished holds only if it read and joined the same, and in the same place."""
        earlier = [[dataset.fingerprint, sorted(dataset.damaged)] for dataset in job.earlier]
        joined = [shard.model_dump() for shard in shards]
        self._subject = checksum_json([inputs.model_dump(), joined, earlier, str(job.scratch)])
        self.folder = job.scratch / "attributes"
        self.job = replace(job, journal=self.journal("writing"))

    def journal(self, name: str) -> Journal:
        journal = Journal(self.folder / f"{name}.journal")
        journal.keep_for(self._subject)
        return journal

    def reordered(self, chain: ValuesChain, types: Types, order: Reordering) -> ValuesChain:
        cuts = chunks(0, len(chain), 4 * tuning.SHUFFLE_BATCH_DOCUMENTS)
        tasks = [Unpack(chain.cut(*cut), types, self.folder) for cut in cuts]
        return ValuesChain(
            [GatheredValues(0, len(chain), self.job.run_all("unpacking attributes", tasks, "parts"), order)]
        )
