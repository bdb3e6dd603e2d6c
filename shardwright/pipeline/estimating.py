"""What tokenizing would give and cost, from a sample that takes a few seconds whatever the input's size."""

import random
from collections.abc import Iterator, Sequence
from contextlib import suppress
from time import perf_counter

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.batches.rows import RowFailure, Rows, Tally
from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests, Unchecked
from shardwright.core.reporter import Estimate, Reporter
from shardwright.core.splits import Splitter
from shardwright.core.step import Step
from shardwright.core.stream import Stream, through
from shardwright.errors import DataError
from shardwright.sources.files import BLOCK, InputFile
from shardwright.steps.write_shard import WriteShard
from shardwright.writers.shards.attributes.reused import can_be_reused
from shardwright.writers.shards.cache import find_cached

_PLACES = 24
_FIRST_ROWS = 16
_SECONDS = 3.0  # for a whole plan, but for each stream's tokenizer and its first probe
_CHARACTERS = 1 << 19  # tokenized of each probe
_BYTES_PER_DOCUMENT = 25  # its index entry and its trace
_WRITTEN_PER_SECOND = 300e6  # bytes: as a part, then in a shard, with checksums


class Estimator:
    def __init__(self, workers: int, streams: int) -> None:
        self._workers, self._seconds = workers, _SECONDS / max(1, streams)
        self._counted: set[tuple[str, str]] = set()  # a later step reuses what an earlier one tokenizes

    def estimate(
        self, step: Step, streams: Sequence[Stream], earlier: Sequence[StoredDataset], digests: Digests
    ) -> Estimate:
        assert isinstance(step, WriteShard)
        work = [(stream, *self._fresh(stream, earlier, digests, step)) for stream in streams]
        files = [file for _, fresh, _ in work for file in fresh]
        known = len(files), sum(file.size for file in files)
        tokens = size = seconds = 0.0
        for stream, fresh, limit in work:
            try:
                rows, own, trace, busy = _Sampler(stream, self._seconds).totals(fresh).tolist()
            except DataError as error:
                return Estimate(*known, self._workers, problem=str(error))
            share = min(1, limit / max(1, rows)) if limit else 1
            stored = share * (own * _width(step, stream) + trace)
            workers = min(self._workers, 1 + share * sum(file.size for file in fresh) // BLOCK)
            tokens, size = tokens + share * own, size + stored
            seconds += (share * busy + stored * (1 + step.shuffle) / _WRITTEN_PER_SECOND) / workers
        return Estimate(*known, self._workers, round(tokens), round(size), round(seconds, 1))

    def _fresh(
        self, stream: Stream, earlier: Sequence[StoredDataset], digests: Digests, step: WriteShard
    ) -> tuple[list[InputFile], int | None]:
        """The files that no build has the tokens of, and what is left of `limit` for them."""
        try:
            kept = find_cached(earlier, digests, stream, stream.files, stream.limit, not step.drop_spans)
        except Unchecked:  # too much to hash here, so every file is counted
            kept = {}
        splitter = Splitter(step.splits, step.split_seed)
        kept = {name: each for name, each in kept.items() if can_be_reused(each, stream, splitter)}
        limit = stream.limit and stream.limit - sum(each.records[0].given for each in kept.values())
        fresh = [file for file in stream.files if file.name not in kept and limit != 0]
        fresh = [file for file in fresh if (stream.recipe, file.location) not in self._counted]
        self._counted.update((stream.recipe, file.location) for file in fresh if limit is None)
        return fresh, limit


def _width(step: WriteShard, stream: Stream) -> int:
    if step.dtype != "auto":
        return np.dtype(step.dtype).itemsize
    return 2 if stream.traits.tokenizer and stream.traits.tokenizer.vocab_size <= 1 << 16 else 4


def _places(files: Sequence[InputFile]) -> list[tuple[InputFile, float, float]]:
    """Where to look, each with the bytes that it stands for. In random order, so that any start of them is fair."""
    ends = np.cumsum([file.size for file in files])
    stride = float(ends[-1]) / _PLACES
    if len(files) <= _PLACES:
        counts = [max(1, round(file.size / stride)) for file in files]
        places = [(f, (i + 0.5) / n, f.size / n) for f, n in zip(files, counts, strict=True) for i in range(n)]
    else:
        points = (np.arange(_PLACES) + 0.5) * stride
        hits = zip(points.tolist(), np.searchsorted(ends, points).tolist(), strict=True)
        places = [(files[n], 1 - (int(ends[n]) - point) / files[n].size, stride) for point, n in hits]
    random.Random(0).shuffle(places)
    return places


class _Sampler:
    """Its figures are arrays of rows given, tokens, bytes beside the tokens, and seconds of one worker."""

    def __init__(self, stream: Stream, seconds: float) -> None:
        self._stream, self._seconds = stream, seconds
        self._warm = False
        self._deadline = perf_counter() + seconds

    def totals(self, files: Sequence[InputFile]) -> Array:
        totals, covered = np.zeros(4), 0.0
        if not (files := [file for file in files if file.size]):
            return totals
        for stage in self._stream.fused.stages:
            stage.start(Reporter())
        settled: dict[str, Array] = {}
        for file, place, weight in _places(files):
            if (rate := settled.get(file.name)) is None:
                if covered and perf_counter() > self._deadline:
                    continue
                try:
                    rate, anywhere = self._per_byte(file, place)
                except Exception as error:  # a plan must outlive whatever a file, a server or a custom step does
                    cause = error.cause if isinstance(error, RowFailure) else str(error)
                    raise DataError(f"{file.name}: {cause}") from error
                if not anywhere:
                    settled[file.name] = rate
            totals, covered = totals + rate * weight, covered + weight
        return totals * sum(file.size for file in files) / covered

    def _per_byte(self, file: InputFile, place: float) -> tuple[Array, bool]:
        began = perf_counter()
        probe = self._stream.fused.reader.probe(file, place)
        figures = np.array([sum(map(len, probe.batches)), 0, 0, perf_counter() - began])
        sizes = [_sizes(rows) for rows in probe.batches]
        found, seen = np.zeros(4), 0
        for rows, own in zip(probe.batches, sizes, strict=True):
            for chosen in _growing(own, _CHARACTERS // len(sizes)):
                if not seen or perf_counter() < self._deadline:
                    found, seen = found + self._through(rows.take(chosen)), seen + int(own[chosen].sum())
        figures += found * sum(int(own.sum()) for own in sizes) / max(1, seen)
        return figures / max(1, probe.size), probe.anywhere

    def _through(self, rows: Rows) -> Array:
        began = perf_counter()
        batch = through(self._stream.fused.stages, rows, Tally())
        seconds = perf_counter() - began
        if batch is None:
            return np.array([0, 0, 0, seconds])
        if not self._warm:  # that loaded the engine, which a worker does only once
            self._warm, self._deadline, seconds = True, self._deadline + min(seconds, self._seconds), 0
        ids = batch.origins.ids
        beside = len(batch) * _BYTES_PER_DOCUMENT + (ids.values.size + 4 * len(batch) if ids else 0)
        beside += sum(4 * (spans.values.size + len(batch)) for spans in batch.spans.values())
        return np.array([0, len(batch.tokens), beside, seconds])


def _sizes(rows: Rows) -> Array:
    return np.array([1 + sum(len(str(value)) for value in row) for row in zip(*rows.columns.values(), strict=True)])


def _growing(sizes: Array, budget: int) -> Iterator[Array]:
    """Random rows up to the budget, in batches that start small in case a custom step is slow."""
    order = np.random.default_rng(0).permutation(len(sizes))
    order = order[: int(np.searchsorted(np.cumsum(sizes[order]), budget)) + 1]
    start = 0
    while start < len(order):
        yield np.sort(order[start : (start := 4 * start + 1)])


def begins_with_spans(stream: Stream) -> bool:
    """Whether one of its first documents has a span."""
    with suppress(Exception):  # the run will report whatever is wrong with the file or a step
        rows = stream.fused.reader.probe(stream.files[0], 0).batches[0]
        rows = rows.take(np.arange(min(len(rows), stream.limit or _FIRST_ROWS, _FIRST_ROWS)))
        documents = through(stream.fused.stages, rows, Tally())
        return bool(documents and any(len(spans.values) for spans in documents.spans.values()))
    return False
