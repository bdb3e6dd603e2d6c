"""Appends pieces to shards in order, while later pieces are still being made."""

import os
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from blake3 import blake3

from shardwright.batches.documents import Documents
from shardwright.errors import DataError
from shardwright.formats.shard_writer import Sealed, ShardWriter
from shardwright.formats.spool import Mark
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import ShardRecord
from shardwright.steps.job import record_file
from shardwright.steps.journal import Journal
from shardwright.steps.sharding.runs import Run
from shardwright.steps.work import Task, Work

_MOST_RUNS = 64  # in one task; what a crash loses
MOST_SHARDS = 250_000  # each is three files while it is built, so that no folder gets a million


@dataclass(frozen=True)
class Piece:
    """The next documents of each split."""

    runs: Mapping[str, Run]
    receipt: Any  # what its feed needs in order to go on after it
    scratch: Sequence[Path] = ()  # deleted once it is joined


@dataclass(frozen=True)
class Joined:
    """The journal entry of a piece. Entries are in order, so the shards can be rolled back to any of them."""

    feed: int
    receipt: Any
    marks: Mapping[tuple[str, int], Mark]  # by split and shard number


@dataclass(frozen=True)
class Target:
    """The shards to write."""

    folder: Path
    name: str
    format: str
    dtype: str
    documents_per_shard: int
    drop_spans: bool
    run: bytes = field(default_factory=lambda: os.urandom(8))  # a worker may outlive a run, and see the path again

    def shard_name(self, split: str, number: int) -> str:
        return f"{self.name}_{number:05d}" if split == TRAIN else f"{self.name}_{split}_{number:05d}"

    def check_room(self, documents: int) -> None:
        if documents > MOST_SHARDS * self.documents_per_shard:
            raise DataError(
                f"{self.name} would have more than {MOST_SHARDS:,} shards, which is too many files for one folder. "
                f"Raise `documents_per_shard` from {self.documents_per_shard:,} to "
                f"{10 ** len(str(10 * documents // MOST_SHARDS)):,}, or divide the input among several steps."
            )

    def writer(self, name: str, mark: Mark | None, hasher: blake3 | None = None) -> ShardWriter:
        return ShardWriter(self.folder, name, self.format, self.dtype, mark, hasher)


# The checksum so far of each Megatron data file that this process has written from its start. Hashing tokens as they
# pass spares the end of the run a second read. A shard that other processes also wrote is read again instead.
_hashing: dict[tuple[Target, str], tuple[Mark | None, blake3]] = {}
_MOST_HASHERS = 64  # nobody takes that of a shard which another process finished


def _take_hasher(shard: tuple[Target, str], mark: Mark | None) -> blake3 | None:
    for old in list(_hashing)[:-_MOST_HASHERS]:
        _hashing.pop(old, None)
    reached, hasher = _hashing.pop(shard, (None, None))
    return blake3() if mark is None else hasher if reached == mark else None


@dataclass(frozen=True)
class Append(Task[list[Mark]]):
    waits = True

    target: Target
    name: str
    mark: Mark | None
    runs: Sequence[Run]

    def run(self) -> list[Mark]:
        marks, shard = [], (self.target, self.name)
        hasher = _take_hasher(shard, self.mark) if self.target.format == "megatron" else None
        with self.target.writer(self.name, self.mark, hasher) as writer:
            for run in self.runs:
                for outline, blocks in run.outlined():
                    if self.target.format == "fast-llm":
                        _check_single_sequences(outline)
                    writer.append(replace(outline, spans={}) if self.target.drop_spans else outline, blocks)
                if hasher:  # or else sealing will read it all again
                    writer.write_behind()
                marks.append(writer.mark())
            writer.mark(sync=True)
        if hasher:
            _hashing[shard] = marks[-1], hasher
        return marks

    def describe(self) -> str:
        return f"writing {self.name}"


def _check_single_sequences(batch: Documents) -> None:
    if (several := np.diff(batch.bounds) > 1).any():
        raise DataError(
            f"Document {batch.origins.id(int(several.argmax()))!r} has several sequences, and Fast-LLM files can't "
            "keep their boundaries. Use `convert`, whose `unit` says what becomes a document, or set format: megatron."
        )


def record_shard(
    folder: Path, name: str, split: str, sealed: Sealed, threads: int = 1, data_checksum: str | None = None
) -> ShardRecord:
    data, *others = sealed.files
    return ShardRecord(
        name=name,
        split=split,
        documents=sealed.documents,
        sequences=sealed.sequences,
        tokens=sealed.tokens,
        spans=sealed.spans,
        masked_tokens=sealed.masked_tokens,
        files=[record_file(folder, data, threads, data_checksum), *(record_file(folder, file) for file in others)],
    )


@dataclass(frozen=True)
class Seal(Task[ShardRecord]):
    waits = True

    target: Target
    name: str
    split: str
    mark: Mark | None
    threads: int

    def run(self) -> ShardRecord:
        sealed = self.target.writer(self.name, self.mark).seal()
        hasher = _take_hasher((self.target, self.name), self.mark) if self.mark else None
        checksum = hasher.hexdigest() if hasher else None
        return record_shard(self.target.folder, self.name, self.split, sealed, self.threads, checksum)

    def describe(self) -> str:
        return f"finishing {self.name}"


@dataclass(eq=False)
class _Pending:
    feed: int
    piece: Piece
    unwritten: int = 0
    marks: dict[tuple[str, int], Mark] = field(default_factory=dict)


@dataclass(eq=False)
class _Shard:
    split: str
    number: int
    mark: Mark | None = None
    queue: deque[tuple[Run, _Pending]] = field(default_factory=deque)
    busy: bool = False
    record: ShardRecord | None = None


class Joiner:
    """One task at a time writes to a shard, and takes all that is waiting for it. Shards grow side by side."""

    def __init__(
        self, target: Target, work: Work, journal: Journal, kept: Sequence[Joined], sealed: Mapping[str, ShardRecord]
    ) -> None:
        """Go on after `kept`, the start of the journal's pieces that still holds."""
        self._target, self._work, self._journal = target, work, journal
        marks = {key: mark for entry in kept for key, mark in entry.marks.items()}
        self._shards = {key: _Shard(*key, mark) for key, mark in marks.items()}
        self._counts = Counter[str]()
        self._pending: deque[_Pending] = deque()
        self._scratch_pieces = self._tasks = 0
        self._closing = False
        for shard in self._shards.values():
            self._counts[shard.split] += marks[shard.split, shard.number].documents
            shard.record = sealed.get(self._name(shard)) if self._full(shard) else None
        self._written = self._counts.total()
        journal.restart([*kept, *(shard.record for shard in self._shards.values() if shard.record)])

    def add(self, feed: int, piece: Piece) -> None:
        self._target.check_room(self._counts.total() + sum(map(len, piece.runs.values())))
        # It counts as unwritten until all of it is queued, since tasks may end meanwhile.
        pending, size = _Pending(feed, piece, unwritten=1), self._target.documents_per_shard
        self._pending.append(pending)
        self._scratch_pieces += bool(piece.scratch)
        for split, run in piece.runs.items():
            taken = 0
            while taken < len(run):
                number, held = divmod(self._counts[split], size)
                count = min(size - held, len(run) - taken)
                shard = self._shards.setdefault((split, number), _Shard(split, number))
                shard.queue.append((run.cut(taken, taken + count), pending))
                pending.unwritten += 1
                self._counts[split] += count
                taken += count
                self._advance(shard)
                while self._tasks > self._work.window:
                    self._work.wait()
        pending.unwritten -= 1
        self._record_finished_pieces()
        while self._scratch_pieces > self._work.window:
            self._work.wait()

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

    def _name(self, shard: _Shard) -> str:
        return self._target.shard_name(shard.split, shard.number)

    def _full(self, shard: _Shard) -> bool:
        return shard.mark is not None and shard.mark.documents == self._target.documents_per_shard

    def _advance(self, shard: _Shard) -> None:
        if shard.busy or shard.record:
            return
        if shard.queue:
            taken = [shard.queue.popleft() for _ in range(min(len(shard.queue), _MOST_RUNS))]
            shard.busy, self._tasks = True, self._tasks + 1
            task = Append(self._target, self._name(shard), shard.mark, [run for run, _ in taken])
            self._work.submit(task, partial(self._appended, shard, taken))
        elif self._closing or self._full(shard):
            shard.busy, self._tasks = True, self._tasks + 1
            threads = min(self._work.workers, 4) if self._closing else 1  # by then the other workers are idle
            seal = Seal(self._target, self._name(shard), shard.split, shard.mark, threads)
            self._work.submit(seal, partial(self._sealed, shard))

    def _appended(self, shard: _Shard, taken: list[tuple[Run, _Pending]], marks: list[Mark]) -> None:
        for (run, pending), mark in zip(taken, marks, strict=True):
            pending.marks[shard.split, shard.number] = mark
            pending.unwritten -= 1
            self._written += len(run)
        shard.mark, shard.busy = marks[-1], False
        self._tasks -= 1
        self._advance(shard)
        self._record_finished_pieces()

    def _sealed(self, shard: _Shard, record: ShardRecord) -> None:
        shard.record = record
        self._tasks -= 1
        self._journal.add(record)

    def _record_finished_pieces(self) -> None:
        while self._pending and not self._pending[0].unwritten:
            pending = self._pending.popleft()
            self._journal.add(Joined(pending.feed, pending.piece.receipt, pending.marks))
            self._scratch_pieces -= bool(pending.piece.scratch)
            for path in pending.piece.scratch:
                path.unlink(missing_ok=True)
