"""Appends increments to shards in order, while later increments are still being made."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from shardwright.core.journal import Journal
from shardwright.core.work import Task, Work
from shardwright.formats.appender import Mark
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import ShardRecord
from shardwright.writers.shards.extents import Extent
from shardwright.writers.shards.kept_shards import Predecessor, Unchanged
from shardwright.writers.shards.target import Target
from shardwright.writers.shards.writing import Append, CopyStart, Delete, Seal

_MOST_EXTENTS = 64  # in one task, which bounds the work that a crash loses
_WORKERS_PER_SHARD = 4  # the fewest whose tokens can keep one shard's task busy
_MOST_WINDOWS = 8  # of increments in scratch, however large the shards are
_MOST_WORKERS_TO_DELETE_FOR = 16  # with more, the parent would spend its time freeing their parts' pages


@dataclass(frozen=True)
class Increment:
    """The next documents of each split."""

    extents: Mapping[str, Extent]
    receipt: Any  # what its feed needs in order to go on after it
    scratch: Sequence[Path] = ()  # deleted once the increment is joined


@dataclass(frozen=True)
class Joined:
    """The journal entry of an increment. Entries are in order, so a rerun can go back to any of them."""

    feed: int
    receipt: Any
    marks: Mapping[tuple[str, int], Mark | Unchanged]  # by split and shard number


@dataclass(eq=False)
class _Pending:
    feed: int
    increment: Increment
    unwritten: int = 0
    marks: dict[tuple[str, int], Mark | Unchanged] = field(default_factory=dict)


@dataclass(eq=False)
class _OpenShard:
    split: str
    number: int
    mark: Mark | Unchanged | None = None
    queue: deque[tuple[Extent, _Pending]] = field(default_factory=deque)
    busy: bool = False
    record: ShardRecord | None = None

    @property
    def documents(self) -> int:
        return self.mark.documents if self.mark else 0


class Joiner:
    """One task at a time writes to a shard, and takes all that is waiting for it. Shards grow side by side."""

    def __init__(
        self,
        target: Target,
        work: Work,
        journal: Journal,
        valid: Sequence[Joined],
        sealed: Mapping[str, ShardRecord],
        predecessors: Mapping[str, Predecessor],
    ) -> None:
        """Go on after `valid`, the journal's first entries, which still hold."""
        self._target, self._work, self._journal, self._predecessors = target, work, journal, predecessors
        marks = {key: mark for entry in valid for key, mark in entry.marks.items()}
        self._shards = {key: _OpenShard(*key, mark) for key, mark in marks.items()}
        self._counts = Counter[str]()
        self._pending: deque[_Pending] = deque()
        self._in_scratch = self._tasks = 0
        self._closing = False
        for shard in self._shards.values():
            self._counts[shard.split] += shard.documents
            shard.record = sealed.get(self._name(shard)) if self._full(shard) else None
        self._written = self._recorded = self._counts.total()
        journal.restart([*valid, *(shard.record for shard in self._shards.values() if shard.record)])

    def add(self, feed: int, increment: Increment) -> None:
        self._target.check_room(self._counts.total() + sum(map(len, increment.extents.values())))
        # The increment counts as unwritten until all of it is queued, since tasks may end meanwhile.
        pending, size = _Pending(feed, increment, unwritten=1), self._target.documents_per_shard
        self._pending.append(pending)
        self._in_scratch += bool(increment.scratch)
        for split, extent in increment.extents.items():
            taken = 0
            while taken < len(extent):
                number, held = divmod(self._counts[split], size)
                count = min(size - held, len(extent) - taken)
                shard = self._shards.setdefault((split, number), _OpenShard(split, number))
                shard.queue.append((extent.cut(taken, taken + count), pending))
                pending.unwritten += 1
                self._counts[split] += count
                taken += count
                self._advance(shard)
                while self._tasks > self._work.window:
                    self._work.wait()
        pending.unwritten -= 1
        self._record_finished_increments()
        while self._scratch_is_full():
            self._work.wait()

    def _scratch_is_full(self) -> bool:
        """Many workers outrun one shard's task, so they may get far enough ahead for several shards to grow."""
        work, waiting = self._work, self._counts.total() - self._recorded
        if self._in_scratch <= work.window:
            return False
        enough = work.workers // _WORKERS_PER_SHARD * self._target.documents_per_shard
        return waiting >= enough or self._in_scratch > _MOST_WINDOWS * work.window

    def finish(self) -> list[ShardRecord]:
        """Every shard, `train` first."""
        self._closing = True
        shards = sorted(self._shards.values(), key=lambda shard: (shard.split != TRAIN, shard.split, shard.number))
        for shard in shards:
            self._advance(shard)
        for shard in shards:
            while shard.record is None:
                self._work.progress("writing shards", self._written, self._counts.total(), "documents")
                self._work.wait()
        return [shard.record for shard in shards if shard.record]

    def _name(self, shard: _OpenShard) -> str:
        return self._target.shard_name(shard.split, shard.number)

    def _full(self, shard: _OpenShard) -> bool:
        return shard.documents == self._target.documents_per_shard

    def _advance(self, shard: _OpenShard) -> None:
        if shard.busy or shard.record:
            return
        name = self._name(shard)
        if not isinstance(shard.mark, Mark) and name in self._predecessors:
            self._pass_unchanged(shard, self._predecessors[name])
        if not (shard.queue or self._closing or self._full(shard)):
            return
        if isinstance(shard.mark, Unchanged):
            predecessor = self._predecessors[name]
            if shard.queue or shard.documents < predecessor.record.documents:
                self._write(shard, CopyStart(self._target, predecessor, shard.documents), [])
            else:
                self._keep(shard, predecessor.record)
        elif shard.queue:
            taken = [shard.queue.popleft() for _ in range(min(len(shard.queue), _MOST_EXTENTS))]
            self._write(shard, Append(self._target, name, shard.mark, [extent for extent, _ in taken]), taken)
        else:
            threads = min(self._work.workers, 4) if self._closing else 1  # by then the other workers are idle
            shard.busy, self._tasks = True, self._tasks + 1
            self._work.submit(Seal(self._target, name, shard.split, shard.mark, threads), partial(self._sealed, shard))

    def _pass_unchanged(self, shard: _OpenShard, predecessor: Predecessor) -> None:
        while shard.queue and predecessor.goes_on_with(shard.queue[0][0], shard.documents):
            extent, pending = shard.queue.popleft()
            shard.mark = predecessor.start(shard.documents + len(extent))
            self._count(shard, extent, pending, shard.mark)

    def _keep(self, shard: _OpenShard, record: ShardRecord) -> None:
        shard.record = record
        for file in record.files:  # a stopped run may have staged other files under these names
            (self._target.folder / file.path).unlink(missing_ok=True)

    def _write(self, shard: _OpenShard, task: Task[list[Mark]], taken: list[tuple[Extent, _Pending]]) -> None:
        shard.busy, self._tasks = True, self._tasks + 1
        self._work.submit(task, partial(self._appended, shard, taken))

    def _appended(self, shard: _OpenShard, taken: list[tuple[Extent, _Pending]], marks: list[Mark]) -> None:
        for (extent, pending), mark in zip(taken, marks, strict=False):
            self._count(shard, extent, pending, mark)
        shard.mark, shard.busy = marks[-1], False
        self._tasks -= 1
        self._advance(shard)
        self._record_finished_increments()

    def _count(self, shard: _OpenShard, extent: Extent, pending: _Pending, mark: Mark | Unchanged) -> None:
        pending.marks[shard.split, shard.number] = mark
        pending.unwritten -= 1
        self._written += len(extent)

    def _sealed(self, shard: _OpenShard, record: ShardRecord) -> None:
        shard.record = record
        self._tasks -= 1
        self._journal.add(record)

    def _record_finished_increments(self) -> None:
        scratch: list[Path] = []
        while self._pending and not self._pending[0].unwritten:
            pending = self._pending.popleft()
            self._journal.add(Joined(pending.feed, pending.increment.receipt, pending.marks))
            self._in_scratch -= bool(pending.increment.scratch)
            self._recorded += sum(map(len, pending.increment.extents.values()))
            scratch += pending.increment.scratch
        if self._work.workers <= _MOST_WORKERS_TO_DELETE_FOR:
            Delete(scratch).run()
        elif scratch:  # nothing waits for it: what is left goes with the rest of scratch
            self._work.submit(Delete(scratch))
