"""What imaginary workers give back for the tasks of a build."""

import os
from collections import Counter
from dataclasses import dataclass
from typing import Any

from shardwright.batches.documents import file_label
from shardwright.batches.rows import FileTally
from shardwright.formats.appender import Mark
from shardwright.schemas.manifest import FileRecord, ShardRecord
from shardwright.sources.files import BLOCK
from shardwright.storage.durable import create
from shardwright.writers.shards.parts import Part, TokenizeUnit
from shardwright.writers.shards.writing import Append, Seal


def block_digests(size: int) -> bytes:
    return bytes(32 * -(-size // BLOCK))


@dataclass(frozen=True)
class Receipts:
    document_bytes: float  # in its source file
    document_tokens: int
    token_bytes: int

    def part(self, task: TokenizeUnit) -> Part:
        part = Part(counts={"train": 0}, by_origin=Counter())
        for number, file in enumerate(task.unit.files):
            size = file.size if task.unit.files[1:] else task.unit.size
            rows = int(size / self.document_bytes)
            part.counts["train"] += rows
            part.by_origin[file_label(file.name), "train"] = rows
            part.tally.files[number] = FileTally(rows, rows, rows, blocks=block_digests(size))
        return part

    def marks(self, task: Append) -> list[Mark]:
        marks, count = [], task.mark.documents if task.mark else 0
        for extent in task.extents:
            count += len(extent)
            tokens = self.document_tokens * count
            marks.append(Mark(self.token_bytes * tokens, 32 * count, count, count, tokens))
        return marks

    def shard(self, task: Seal) -> ShardRecord:
        """Its files are empty."""
        assert task.mark
        mark, name, files = task.mark, task.name, []
        for path in f"{name}.bin", f"{name}.idx", f"trace/{name}.trace":
            create(task.target.folder / path).close()
            files.append(FileRecord(path=path, size=0, blake3=os.urandom(32).hex()))
        counts: dict[str, Any] = {"documents": mark.documents, "sequences": mark.sequences, "tokens": mark.tokens}
        return ShardRecord(name=name, split=task.split, files=files, **counts)
