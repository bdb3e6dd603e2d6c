"""What each task of a build costs an imaginary worker, and what it gives."""

from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.simulation.costs import Costs
from benchmarks.simulation.receipts import Receipts
from shardwright.core.journal import frame
from shardwright.sources.files import BLOCK
from shardwright.sources.units import Unit, by_bytes, by_groups, whole
from shardwright.writers.shards.cutting import CutFile, Spool
from shardwright.writers.shards.parts import TokenizeUnit
from shardwright.writers.shards.writing import Append, Delete, Seal

GROUP_ROWS = 1000  # in a Parquet row group


class TaskModel:
    TASKS = CutFile, Spool, TokenizeUnit, Append, Seal, Delete

    def __init__(self, costs: Costs, text_bytes: int) -> None:
        """`text_bytes` is the size of the measured source once it is unpacked."""
        self._costs, self._expansion = costs, text_bytes / costs.source_bytes
        width = round(costs.shard_bytes / costs.tokens)
        self._receipts = Receipts(costs.source_bytes / costs.documents, costs.tokens // costs.documents, width)
        self._bytes, self._seconds = np.cumsum([(0, 0), *costs.units], axis=0).T
        self._read = 0
        self._begun: set[tuple[int, type]] = set()  # each worker, with the kinds of task that it has had
        self._writers = defaultdict[str, set[int]](set)  # by shard
        self.scratch: dict[Path, int] = {}  # the size of each file that would be there
        self.scratch_bytes = self.most_scratch_bytes = 0

    def run(self, task: Any, worker: int) -> Generator[float, None, Any]:
        costs, first = self._costs, (worker, type(task)) not in self._begun
        self._begun.add((worker, type(task)))
        match task:
            case CutFile():
                yield costs.cut[not first]
                return self._cut(task)
            case Spool():
                return (yield from self._spool(task))
            case TokenizeUnit():
                begin, self._read = self._read, self._read + task.unit.size
                yield first * costs.load + self._tokenizing(self._read) - self._tokenizing(begin)
                part = self._receipts.part(task)
                self._write(task.files(part)[1], part.counts["train"] * costs.shard_bytes // costs.documents)
                return part
            case Append():
                self._writers[task.name].add(worker)
                yield costs.append * sum(map(len, task.extents)) / costs.documents
                return self._receipts.marks(task)
            case Seal():
                again = self._writers.pop(task.name) != {worker}
                shard = self._receipts.shard(task)
                yield (costs.seal + again * costs.checksum) * shard.documents / costs.documents
                return shard
            case Delete():
                yield sum(map(self.delete, task.paths))

    def delete(self, path: Path) -> float:
        """What deleting it costs."""
        size = self.scratch.pop(path, 0)
        self.scratch_bytes -= size
        return size * self._costs.delete

    def _write(self, path: Path, size: int) -> None:
        self.scratch[path] = size
        self.scratch_bytes += size
        self.most_scratch_bytes = max(self.most_scratch_bytes, self.scratch_bytes)

    def _tokenizing(self, size: int) -> float:
        """The cost of the first `size` bytes. The measured source repeats, with its slow and fast stretches."""
        rounds, rest = divmod(size, self._costs.source_bytes)
        return float(rounds * self._seconds[-1] + np.interp(rest, self._bytes, self._seconds))

    def _cut(self, task: CutFile) -> list[Unit] | None:
        file = task.file
        if file.name.endswith(".zst"):
            return [whole([file])] if task.may_stay_whole else None
        if file.name.endswith(".parquet"):
            group = GROUP_ROWS * self._receipts.document_bytes
            return by_groups(file, [int(group * self._expansion)] * round(file.size / group), task.unit_bytes)
        return by_bytes(file, task.unit_bytes)

    def _spool(self, task: Spool) -> Generator[float, None, None]:
        """Unlike the real one it never waits for the workers, which matters only to scratch space."""
        step = max(1, round(task.unit_bytes / self._expansion / BLOCK)) * BLOCK
        for number, begin in enumerate(range(0, task.file.size, step)):
            size, scratch = min(step, task.file.size - begin), task.folder / f"{number}.spool"
            yield self._costs.spool * size / self._costs.source_bytes
            scratch.touch()
            self._write(scratch, int(size * self._expansion))
            unit = Unit((task.file,), size, scratch=scratch, begin=begin)
            task.notice(number).write_bytes(frame((unit, begin + size == task.file.size)))
