"""Reading a source again for its attributes alone. Documents that are already written get them by file and row."""

import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from shardwright.batches.attribute_values import attribute_table, note_kinds
from shardwright.batches.rows import RowFailure, Rows, Tally
from shardwright.core.stream import FusedStages, Stream
from shardwright.core.work import Shared, Task, Ticket, ahead
from shardwright.errors import DataError
from shardwright.schemas.inputs import SourceFileRecord
from shardwright.sources.files import InputFile
from shardwright.sources.units import Unit, whole
from shardwright.storage.checksums import checksum_json
from shardwright.storage.durable import create, sync_file, sync_folders
from shardwright.writers.shards.attributes.last_pass import LastPass
from shardwright.writers.shards.attributes.row_numbers import RowNumbers
from shardwright.writers.shards.attributes.values import SavedValues, save
from shardwright.writers.shards.cutting import FileCutter, unit_size
from shardwright.writers.shards.extents import StoredExtent


class WrittenFile(NamedTuple):
    file: InputFile
    record: SourceFileRecord
    documents: Mapping[str, StoredExtent]  # by split, in source order


@dataclass
class RereadValues:
    """Of one file."""

    values: dict[str, list[SavedValues]] = field(default_factory=dict)  # by split
    tally: Tally = field(default_factory=Tally)  # for its kinds


@dataclass(frozen=True)
class RereadUnit(Task[int]):
    """Saves the unit's values as they are. Gives what to add to the row numbers of its file's next unit."""

    fused: Shared[FusedStages]
    unit: Unit
    limit: int | None
    path: Path

    def run(self) -> int:
        tally = Tally()
        with create(self.path) as file:
            for rows in filter(None, self.fused.get().reader.read(self.unit, tally, self.limit, by_file=True)):
                pickle.dump(Rows({}, [rows.labels[rows.file[0]]], rows.file, rows.row, rows.attributes), file)
        return tally.files[0].advance

    def describe(self) -> str:
        return f"the attributes of {self.unit.describe()}"


@dataclass(frozen=True)
class MatchUnit(Task[list[RereadValues]]):
    """Gives each document of a unit's files the values of its row. Only now is that row's number known."""

    path: Path
    rows_before: int
    files: Sequence[Mapping[str, StoredExtent]]

    def run(self) -> list[RereadValues]:
        found, counts = [RereadValues() for _ in self.files], dict[str, int]()
        with ExitStack() as stack:
            saved = dict[str, IO[bytes]]()
            for number, split, rows in self._matched():
                try:
                    table = attribute_table(rows.attributes, rows.file, rows.row)
                except RowFailure as failure:
                    raise DataError(f"{rows.labels[0]}{failure.row}: {failure.cause}") from None
                note_kinds(table, rows.origins(), found[number].tally)
                path, done = self.path.with_suffix(f".{split}.values"), counts.get(split, 0)
                saved[split] = saved.get(split) or stack.enter_context(create(path))
                save(saved[split], table, len(rows))
                counts[split] = done + len(rows)
                [begun] = found[number].values.setdefault(split, [SavedValues(done, done, path)])
                found[number].values[split] = [replace(begun, stop=counts[split])]
            for file in saved.values():
                sync_file(file)
        sync_folders(self.path.parent, [])
        return found

    def _matched(self) -> Iterator[tuple[int, str, Rows]]:
        """The rows that became documents, after their file's position and their split."""
        origins_of = cache(lambda ref: ref.open(check=False).origins)
        for number, batches in groupby(self._batches(), lambda rows: int(rows.file[0])):
            written = {split: RowNumbers(extent, origins_of) for split, extent in self.files[number].items()}
            for rows in batches:
                rows = replace(rows, file=np.zeros_like(rows.file), row=rows.row + self.rows_before)
                for split, numbers in written.items():
                    if len(wanted := numbers.between(int(rows.row[0]), int(rows.row[-1]))):
                        yield number, split, rows.take(np.searchsorted(rows.row, wanted))

    def _batches(self) -> Iterator[Rows]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)

    def describe(self) -> str:
        return "giving documents their attributes"


def reread(stream: Stream, files: Sequence[WrittenFile], last_pass: LastPass) -> dict[str, RereadValues]:
    """By name. A file that a stopped run finished is not read again."""
    job, work, reader = last_pass.job, last_pass.job.work, stream.fused.reader
    journal = last_pass.journal(checksum_json(stream.name))
    done: dict[str, RereadValues] = dict(entries := journal.read())
    journal.restart(entries)
    missing = {each.file.name: each for each in files if each.file.name not in done}
    if not missing:
        return done
    job.reporter.note(f"Reading the attributes of {len(missing):,} of {len(stream.files):,} files.")
    folder = Path(tempfile.mkdtemp(dir=last_pass.folder))
    sync_folders(last_pass.folder, [])
    fused, total = work.share(FusedStages(reader, ())), sum(each.file.size for each in missing.values())
    cutter = FileCutter(work, fused, reader, folder / "spool", total)

    def units() -> Iterator[tuple[Unit, bool, int | None]]:
        unlimited = [each.file for each in missing.values() if not each.record.limited]
        for placed in cutter.units_of(unlimited, unit_size(total, work.workers, slow=False)):
            yield placed.unit, placed.last, None
        yield from ((whole([each.file]), True, each.record.given) for each in missing.values() if each.record.limited)

    def matches() -> Iterator[tuple[Unit, bool, Ticket[list[RereadValues]]]]:
        tasks = (
            (RereadUnit(fused, unit, limit, folder / f"{n}.rows"), last)
            for n, (unit, last, limit) in enumerate(units())
        )
        rows_before = 0
        for task, last, ticket in ahead(((task, last, work.submit(task)) for task, last in tasks), work.window):
            unit, advance = task.unit, work.result(ticket)
            if unit.scratch:
                unit.scratch.unlink()
            written = [missing[file.name].documents for file in unit.files]
            yield unit, last, work.submit(MatchUnit(task.path, rows_before * unit.relative, written))
            rows_before = 0 if last else rows_before + advance

    read = 0
    for unit, last, ticket in ahead(matches(), work.window):
        for file, more in zip(unit.files, work.result(ticket), strict=True):
            found = done.setdefault(file.name, RereadValues())
            for key, row in more.tally.kinds.items():
                found.tally.kinds.setdefault(key, row)
            for split, values in more.values.items():
                found.values.setdefault(split, []).extend(values)
            if last:
                journal.add((file.name, found))
        assert isinstance(ticket.task, MatchUnit)
        ticket.task.path.unlink()
        work.progress("reading attributes", read := read + unit.size, total, "bytes")
    return done
