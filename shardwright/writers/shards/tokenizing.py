"""The increments of files that must be tokenized: one task for each unit."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from shardwright.core.job import Job
from shardwright.core.stream import FusedStages, Stream
from shardwright.core.work import Shared, Ticket
from shardwright.sources.files import InputFile
from shardwright.sources.units import Unit
from shardwright.storage.checksums import checksum_json
from shardwright.writers.shards.cutting import FileCutter, PlacedUnit, idling_warning, stop_spooling, unit_size
from shardwright.writers.shards.forecast import Forecast
from shardwright.writers.shards.joiner import Increment
from shardwright.writers.shards.ledger import Receipt, RowLedger, stamps
from shardwright.writers.shards.parts import Part, PartSettings, TokenizeUnit


class Tokenizing:
    def __init__(
        self, stream: Stream, job: Job, parts: PartSettings, ledger: RowLedger, forecast: Forecast, total_bytes: int
    ) -> None:
        self._stream, self._job, self._work, self._parts = stream, job, job.work, parts
        self._ledger, self._forecast = ledger, forecast
        self._total_bytes, self._read_bytes = total_bytes, 0
        self._warned: set[str] = set()
        self._may_warn_of_idling = stream.limit is None
        self._spools = job.scratch / "spool" / checksum_json(stream.name)
        shutil.rmtree(self._spools, ignore_errors=True)

    @cached_property
    def _fused(self) -> Shared[FusedStages]:
        """The stages start only if there is a file to read."""
        for stage in self._stream.fused.stages:
            stage.start(self._job.reporter)
        self._show_progress()  # from the start: the workers' first units end together, and give no rate
        return self._work.share(self._stream.fused)

    def request(self, files: Sequence[InputFile]) -> Iterator[Callable[[], Increment]]:
        stream, ledger = self._stream, self._ledger
        cutter = FileCutter(self._work, self._fused, stream.fused.reader, self._spools, self._total_bytes)
        if ledger.unit_bytes and files[0] is stream.files[ledger.position]:
            yield from map(self._request, cutter.rest_of(files[0], ledger.unit_bytes, ledger.increments_done))
            files = files[1:]
        unit_bytes = unit_size(self._total_bytes, self._work.workers, stream.traits.slow)
        yield from map(self._request, cutter.units_of(files, unit_bytes))

    def stop(self) -> None:
        stop_spooling(self._spools)

    def _request(self, placed: PlacedUnit) -> Callable[[], Increment]:
        stream, limit = self._stream, self._ledger.remaining  # at most: the units before this one are still running
        self._warn_of_idling(placed.unit)
        cut = [placed.number, placed.unit_bytes] if placed.number or not placed.last else None
        key = checksum_json([stream.name, stamps(placed.unit.files), cut, limit])
        task = TokenizeUnit(self._parts, key, self._fused, placed.unit, limit, stream.max_bad_rows, bool(stream.code))
        return partial(self._receive, placed, *self._submitted(task))

    def _warn_of_idling(self, unit: Unit) -> None:
        warning = idling_warning(unit, self._total_bytes, self._work.workers, self._stream.traits.slow)
        if warning and self._may_warn_of_idling:
            self._may_warn_of_idling = False
            self._job.reporter.warn(warning)

    def _submitted(self, task: TokenizeUnit) -> tuple[TokenizeUnit, Ticket[Part]]:
        return task, self._work.submit(task)

    def _receive(self, placed: PlacedUnit, task: TokenizeUnit, ticket: Ticket[Part]) -> Increment:
        ledger, unit = self._ledger, placed.unit
        if self._may_pass_limit(task, ticket):  # read again, now that it is known where the limit falls
            task, ticket = self._submitted(replace(task, key=f"{task.key}-{ledger.remaining}", limit=ledger.remaining))
        part, rows_before = self._work.result(ticket), ledger.rows_before(unit.relative)
        receipt = Receipt(
            files=stamps(unit.files),
            last=placed.last,
            tallies=dict(part.tally.files),
            by_origin=part.by_origin,
            unit_bytes=placed.unit_bytes,
            relative=unit.relative,
            saved=task.saved(part) if self._stream.traits.attributes else {},
            kinds=part.tally.kinds,
        )
        self._job.modules.add(part.tally.modules)
        if part.failure:
            ledger.fail(receipt, part.failure)
        ledger.accept(receipt)
        if unit.scratch:
            unit.scratch.unlink()
        self._count(unit.size, part)
        return Increment(task.extents(part, rows_before), ledger.for_journal(receipt), task.files(part))

    def _may_pass_limit(self, task: TokenizeUnit, ticket: Ticket[Part]) -> bool:
        limit = self._ledger.remaining
        if limit is None or task.limit == limit:
            return False
        while not ticket.done:
            self._work.wait()
        return not ticket.value or sum(tally.given for tally in ticket.value.tally.files.values()) >= limit

    def _count(self, size: int, part: Part) -> None:
        self._job.rows_read += sum(tally.rows for tally in part.tally.files.values()) * part.fresh
        for warning in sorted(part.tally.warnings - self._warned):
            self._job.reporter.warn(warning)
        self._warned |= part.tally.warnings
        self._read_bytes += size
        self._show_progress()
        if self._stream.limit is None:
            self._forecast.add(part, self._read_bytes, self._total_bytes)

    def _show_progress(self) -> None:
        limit, left = self._stream.limit, self._ledger.remaining
        if limit is not None and left is not None:
            self._work.progress("tokenizing", limit - left, limit, "rows")
        else:
            self._work.progress("tokenizing", self._read_bytes, self._total_bytes, "bytes")
