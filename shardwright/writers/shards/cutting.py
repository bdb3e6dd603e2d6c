"""Cutting files into units. One that can only be read in order is spooled by one task while others tokenize."""

import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, count, pairwise
from pathlib import Path
from typing import NamedTuple

from shardwright import tuning
from shardwright.core.journal import frame, read_frames
from shardwright.core.stream import FusedStages
from shardwright.core.work import Shared, Task, Ticket, Work, ahead
from shardwright.sources.files import BLOCK, InputFile
from shardwright.sources.reader import SourceReader
from shardwright.sources.units import Unit, whole
from shardwright.storage.checksums import checksum_json
from shardwright.storage.durable import write_whole
from shardwright.storage.remote import is_hub

_POLL_SECONDS = 0.01
_MOST_UNITS = 200_000
_WHOLE_FILE_SHARE = 8  # a file that can't be cut stays whole if it is at most one in this many of the bytes
_LONG_FILE_BYTES = 10**9  # one core reads a smaller file too soon for a warning to help
_FILES_FOR_EACH_WORKER = 16  # then the last ones keep few waiting
_MOST_SPOOLED_REQUESTS = 32  # a hub source that takes more is worth fetching in parallel
_ENOUGH = "enough"


def unit_size(total: int, workers: int, slow: bool) -> int:
    """Small enough that the last unit keeps nobody waiting, and large enough that the parent keeps up."""
    units_each, most_blocks = (32, 4) if slow else (20, min(max(32, workers // 2), 128))
    wanted = min(total // (units_each * workers), most_blocks * BLOCK)
    return max(wanted // BLOCK, total // _MOST_UNITS // BLOCK, 1) * BLOCK


def idling_warning(unit: Unit, total: int, workers: int, slow: bool) -> str | None:
    """A warning, if the unit's file could not be cut and will outlast the rest of the work."""
    file = unit.files[0]
    if unit.relative or file.size < _LONG_FILE_BYTES or (unit.scratch and slow):
        return None
    if total * (_WHOLE_FILE_SHARE if unit.scratch else 1) >= workers * file.size:
        return None
    return (
        f"{file.name} can only be read in order, by one core, so many of the {workers:,} workers will wait for it. "
        f"To use them all, divide the source into {_FILES_FOR_EACH_WORKER * workers:,} or more files of similar size."
    )


@dataclass(frozen=True)
class CutFile(Task[list[Unit] | None]):
    """Gives a file's units, or None if it must be spooled."""

    waits = True

    fused: Shared[FusedStages]
    file: InputFile
    unit_bytes: int
    may_stay_whole: bool

    def run(self) -> list[Unit] | None:
        # The hub limits requests, so it is asked only for long ranges. Smaller units come from spooling.
        on_hub, request = is_hub(self.file.location), tuning.HUB_REQUEST_BYTES
        if on_hub and (self.unit_bytes < request or self.file.size <= request * 3 // 2):
            return [whole([self.file])] if self.may_stay_whole else None
        return self.fused.get().reader.cut(self.file, self.unit_bytes, self.may_stay_whole, stored=on_hub)

    def describe(self) -> str:
        return f"the start of {self.file.name}"


@dataclass(frozen=True)
class Spool(Task[None]):
    """Announces each unit in a small file, and stays at most `lead` units ahead of the deletion of their scratch."""

    waits = True

    fused: Shared[FusedStages]
    file: InputFile
    folder: Path
    unit_bytes: int
    skip: int
    lead: int
    patient: bool  # otherwise it ends where it would wait, and gives its worker back

    def notice(self, number: int) -> Path:
        return self.folder / f"{number}.unit"

    def run(self) -> None:
        # A folder of its own, since units that an earlier attempt announced may be in use.
        own = Path(tempfile.mkdtemp(dir=self.folder))
        units = self.fused.get().reader.spool(self.file, own, self.unit_bytes)
        for number, (unit, following) in enumerate(pairwise(chain(units, [None]))):
            if number < self.skip or self.notice(number).exists():
                if unit and unit.scratch:
                    unit.scratch.unlink()
                continue
            write_whole(self.notice(number), frame((unit, following is None)), sync=False)
            for earlier, _ in read_frames(self.notice(number - self.lead)) if following else []:
                while earlier.scratch.exists():
                    if not self.patient or self.folder.with_name(_ENOUGH).exists():
                        return
                    time.sleep(_POLL_SECONDS)
                    _look_again(earlier.scratch.parent, self.folder.parent)

    def describe(self) -> str:
        return f"reading {self.file.name}"


def _look_again(*folders: Path) -> None:
    """NFS remembers for up to a minute whether a name exists, unless its folder is opened."""
    for folder in folders:
        os.close(os.open(folder, os.O_RDONLY))


def stop_spooling(parent: Path) -> None:
    """Release the spoolers of these folders. Past a `limit`, they would hold their workers for ever."""
    if parent.exists():
        (parent / _ENOUGH).touch()


class PlacedUnit(NamedTuple):
    unit: Unit
    number: int  # among the units of its file
    last: bool  # its files end with it
    unit_bytes: int  # the size that its file was cut to


@dataclass(frozen=True)
class FileCutter:
    work: Work
    fused: Shared[FusedStages]
    reader: SourceReader
    spools: Path
    total_bytes: int  # of all the files that will be cut

    def units_of(self, files: Sequence[InputFile], unit_bytes: int) -> Iterator[PlacedUnit]:
        items = (
            item
            if isinstance(item, Unit)
            else self._cut(item, self._unit_bytes(item, unit_bytes), item.size * _WHOLE_FILE_SHARE <= self.total_bytes)
            for item in self.reader.bundle(files, unit_bytes)
        )
        for item in ahead(items, self.work.window):
            yield from [PlacedUnit(item, 0, True, unit_bytes)] if isinstance(item, Unit) else self._placed(item, 0)

    def rest_of(self, file: InputFile, unit_bytes: int, done: int) -> Iterator[PlacedUnit]:
        """A file that an earlier run began is cut as it was then, whatever the workers are now."""
        return self._placed(self._cut(file, unit_bytes, False), done)

    def _unit_bytes(self, file: InputFile, usual: int) -> int:
        """A hub file's unit is a whole request, if that leaves enough for the workers."""
        plenty = self.total_bytes >= min(self.work.workers, _MOST_SPOOLED_REQUESTS) * tuning.HUB_REQUEST_BYTES
        return max(usual, tuning.HUB_REQUEST_BYTES) if plenty and is_hub(file.location) else usual

    def _cut(self, file: InputFile, unit_bytes: int, may_stay_whole: bool) -> Ticket[list[Unit] | None]:
        return self.work.submit(CutFile(self.fused, file, unit_bytes, may_stay_whole))

    def _placed(self, ticket: Ticket[list[Unit] | None], skip: int) -> Iterator[PlacedUnit]:
        task, cut = ticket.task, self.work.result(ticket)
        assert isinstance(task, CutFile)
        units = (
            self._spooled(task.file, task.unit_bytes, skip) if cut is None else ((u, u is cut[-1]) for u in cut[skip:])
        )
        for number, (unit, last) in enumerate(units, skip):
            yield PlacedUnit(unit, number, last, task.unit_bytes)

    def _spooled(self, file: InputFile, unit_bytes: int, skip: int) -> Iterator[tuple[Unit, bool]]:
        """The file's units after the first `skip`, each with whether it is the last."""
        work, folder = self.work, self.spools / checksum_json(file.name)
        folder.mkdir(parents=True)
        once = is_hub(file.location) and not work.has_side_lane  # a spooler that ends early fetches the start again
        lead = _MOST_UNITS if once else work.window + 1
        task = Spool(self.fused, file, folder, unit_bytes, skip, lead, work.has_side_lane)
        ticket = work.submit(task)
        for number in count(skip):
            while not (announced := read_frames(task.notice(number))):
                if ticket.done:
                    work.result(ticket)
                    # The new task must read the file's start again, so a longer lead keeps the total work near linear.
                    task = replace(task, lead=2 * task.lead)
                    ticket = work.submit(task)
                work.wait(_POLL_SECONDS)
                _look_again(folder)
            unit, last = announced[0]
            yield unit, last
            if last:
                return
