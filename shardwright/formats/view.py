"""What a view, a Megatron index over another dataset's data file, inherits from that dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardwright.batches.documents import Origins
from shardwright.batches.ragged import Array, Ragged, expand, offsets_of
from shardwright.batches.spans import clip
from shardwright.formats.shard import OriginSource, Shard
from shardwright.formats.tables import Table
from shardwright.storage.faults import Fault, damaged
from shardwright.storage.files import open_storage


def spans_index_name(shard: str) -> str:
    """The link to the index beneath, where that holds spans, as a legacy one does, or ids, as OLMo's does."""
    return f"trace/{shard}.spans"


def numbers_name(shard: str) -> str:
    return f"trace/{shard}.numbers"


def read_numbers(location: str, documents: int) -> Table:
    """For each of a view's documents, its number in the data file's own dataset: bare uint32 or uint64."""
    storage = open_storage(location)
    if storage.size not in (4 * documents, 8 * documents):
        raise damaged(location, "", f"it does not describe the shard's {documents:,} documents")
    return Table(storage, 0, documents, "<u4" if storage.size == 4 * documents else "<u8")


@dataclass(eq=False, repr=False)
class RenumberedOrigins:
    beneath: OriginSource
    numbers: Table

    def take(self, numbers: Array) -> Origins:
        return self.beneath.take(self.numbers.take(numbers).astype(np.int64))

    def faults(self) -> Iterator[Fault]:
        return self.beneath.faults()


class Positions:
    """Finds the documents that lie at given bytes of a data file. Each document must be one range of tokens."""

    def __init__(self, shard: Shard) -> None:
        self.shard = shard

    @cached_property
    def _sorted(self) -> tuple[Array, Array, Array]:
        starts, lengths = self.shard.entries(0, self.shard.num_sequences)
        numbers = np.flatnonzero(lengths)
        numbers = numbers[np.argsort(starts[numbers], kind="stable")]
        return numbers, starts[numbers], lengths[numbers]

    @cached_property
    def _ends(self) -> Array:
        _, starts, lengths = self._sorted
        ends: Array = starts + lengths * self.shard.dtype.itemsize
        return ends

    def overlapping(self, begins: Array, ends: Array) -> tuple[Array, Array, Array, Array]:
        """For each pair of a byte range and a document in it: the range, and the document's number, start and size."""
        numbers, starts, lengths = self._sorted
        first = np.searchsorted(self._ends, begins, "right")
        counts = np.maximum(np.searchsorted(starts, ends) - first, 0)
        found = expand(first, counts)
        return np.repeat(np.arange(len(begins)), counts), numbers[found], starts[found], lengths[found]


@dataclass(eq=False, repr=False)
class InheritedSpans:
    """Spans belong to token positions in the data file. A view's document has them, clipped to what it holds."""

    view: Shard
    beneath: Positions
    kind: str

    def take(self, numbers: Array) -> Ragged:
        width = self.view.dtype.itemsize
        starts, lengths, counts = self.view.members(numbers)
        owner = np.repeat(np.arange(len(numbers)), counts)
        before = offsets_of(lengths)
        within = before[:-1] - before[offsets_of(counts)[owner]]
        starts, lengths, owner, within = (values[lengths > 0] for values in (starts, lengths, owner, within))
        # Sequences that follow on count as one range, so that a cut between them cuts no span.
        ends = starts + lengths * width
        opens = np.ones(len(starts), bool)
        opens[1:] = (starts[1:] != ends[:-1]) | (owner[1:] != owner[:-1])
        starts, ends, owner, within = starts[opens], ends[np.roll(opens, -1)], owner[opens], within[opens]

        found_in, documents, document_starts, sizes = self.beneath.overlapping(starts, ends)
        spans = clip(self.beneath.shard.spans[self.kind].take(documents), sizes)
        shift = np.repeat((document_starts - starts[found_in]) // width, spans.lengths)
        found_in = np.repeat(found_in, spans.lengths)
        values = (
            np.clip(spans.values + shift[:, None], 0, ((ends - starts) // width)[found_in, None])
            + within[found_in, None]
        )
        kept = values[:, 0] < values[:, 1]
        return Ragged.from_lengths(values[kept], np.bincount(owner[found_in[kept]], minlength=len(numbers)))


def inherit(view: Shard, beneath: Shard) -> None:
    if beneath.ids_in_index:
        view.origins, view.ids_in_index = beneath.origins, True
    positions = Positions(beneath)
    view.spans = {kind: InheritedSpans(view, positions, kind) for kind in beneath.spans}
    view.sections = beneath.sections
