"""Reads Fast-LLM's legacy pairs of versions 2 and 3, as their writer laid them out. Version 1 is a Megatron pair."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.documents import SPAN_KINDS
from shardwright.batches.ragged import Array, Ragged, offsets_of
from shardwright.formats.format import Format, instance_of
from shardwright.formats.megatron.pair import Header, PairShard, index_version, read_header, wrong_size
from shardwright.formats.shard import Shard, SpanSource
from shardwright.formats.tables import Table
from shardwright.storage.faults import Fault, damaged, faults_where
from shardwright.storage.files import Storage


@dataclass(eq=False, repr=False)
class _InclusiveSpans:
    pairs: Table
    counts: Table | None = None  # without them, each document has one span

    @cached_property
    def _offsets(self) -> Array | None:
        return offsets_of(self.counts.read(0, self.counts.count)) if self.counts else None

    def take(self, numbers: Array) -> Ragged:
        first, counts = numbers, np.ones(len(numbers), np.int64)
        if self._offsets is not None:
            first, counts = self._offsets[numbers], self._offsets[numbers + 1] - self._offsets[numbers]
        return Ragged.from_lengths(self.pairs.ranges(2 * first, 2 * counts).reshape(-1, 2) + np.array([0, 1]), counts)


class LegacyShard(PairShard):
    def __init__(self, name: str, data: Storage, index: Storage, header: Header) -> None:
        super().__init__(name, data, index, header)
        count, masking, preference = header.sequences, header.flags[0], header.flags[1:] == b"\1"
        if header.documents != count:
            raise damaged(index.location, "header", f"it counts {count:,} sequences but {header.documents:,} documents")
        # Only the size tells whether there are span counts: a writer given empty lists cleared the flag but kept them.
        fixed = self._starts.end + 16 * count * preference + 8 * (count + 1)
        spare = index.size - fixed
        counted = bool(masking or spare)
        self._total, odd = divmod(spare - 4 * count * counted, 8)
        if self._total < 0 or odd or (self._total and not masking):
            raise wrong_size(index, fixed + masking * (4 * count + 8 * max(self._total + 1, 0)))
        self._counts = self._starts.then(count * counted, "<i4")
        masked = self._counts.then(2 * self._total, "<i4")
        chosen = masked.then(2 * count * preference, "<i4")
        rejected = chosen.then(chosen.count, "<i4")
        self._numbers = rejected.then(count + 1, "<i8")
        spans: dict[str, SpanSource] = {}
        if masked.count:
            spans["loss_masking_spans"] = _InclusiveSpans(masked, self._counts)
        if chosen.count:
            spans |= {"chosen_spans": _InclusiveSpans(chosen), "rejected_spans": _InclusiveSpans(rejected)}
        self.spans = spans

    def structure_faults(self) -> Iterator[Fault]:
        yield from super().structure_faults()
        file, total = self.index.location, 0
        for start, stop in chunks(0, self._counts.count):
            counts = self._counts.read(start, stop)
            total += int(counts.sum(dtype=np.int64))
            yield from _marked(counts < 0, file, start, "its span count is negative")
        if total != self._total:
            cause = f"they add up to {total:,}, but the index has room for {self._total:,} spans"
            remedy = "Prepare the corpus again, with a list of spans (even an empty one) for every document."
            yield Fault(file, "span counts", cause, remedy)
        for start, stop in chunks(0, self._numbers.count):
            wrong = self._numbers.read(start, stop) != np.arange(start, stop)
            yield from _marked(wrong, file, start, "the document indices at the end of the index do not count up")


def _marked(wrong: Array, file: str, first: int, cause: str) -> Iterator[Fault]:
    return faults_where(wrong, file, lambda i: (f"document {first + i}", cause))


class LegacyFormat(Format):
    name, title = "legacy", "legacy Fast-LLM"
    data_suffix, index_suffix = ".bin", ".idx"
    split_by_name = False
    span_kinds = SPAN_KINDS

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        return index is not None and index_version(index) in (2, 3)

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        assert index
        return LegacyShard(name, data, index, read_header(index))

    def describe(self, shard: Shard) -> str:
        assert isinstance(shard, LegacyShard)
        return f"Fast-LLM legacy pair, version {shard.version}"


LEGACY = instance_of(LegacyFormat)
