"""One shard of any format, as sequences and documents."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from shardwright import tuning
from shardwright.batches.attributes import Attributes
from shardwright.batches.chunking import chunks
from shardwright.batches.documents import Documents, Origins, shard_label
from shardwright.batches.ragged import Array, Ragged, groups, offsets_of
from shardwright.batches.spans import clip
from shardwright.formats.fast_llm.section import Section
from shardwright.formats.format import Format
from shardwright.storage.faults import Fault, FaultError
from shardwright.storage.files import Storage

if TYPE_CHECKING:
    from shardwright.formats.attributes import AttributeSource
    from shardwright.formats.mask import MaskSpans


class SpanSource(Protocol):
    def take(self, numbers: Array) -> Ragged:
        """These documents' half-open spans, not yet clipped."""


class OriginSource(Protocol):
    def take(self, numbers: Array) -> Origins: ...

    def faults(self) -> Iterator[Fault]: ...


@dataclass(eq=False, repr=False)
class Numbered:
    """The origins of documents that have no trace: their shard and their number in it."""

    name: str

    def take(self, numbers: Array) -> Origins:
        return Origins([shard_label(self.name)], np.zeros(len(numbers), np.int64), numbers)

    def faults(self) -> Iterator[Fault]:
        return iter(())


class Shard(ABC):
    """Making one reads and checks only headers. Call `check` before trusting its entries.

    As written here, each document is one sequence. A format that groups sequences overrides `bounds` and `members`.
    """

    format: Format  # set by `Format.open`
    ids_in_index = False  # its `origins` come from an index, its own or the one beneath a view
    tokenizer_name: str | None = None  # as its own files give it
    mask: "MaskSpans | None" = None  # the source of its spans, if that is a mask
    first_document = 0  # the number that the file gives to this shard's document 0

    def __init__(self, name: str, data: Storage, dtype: np.dtype[Any], documents: int, sequences: int) -> None:
        self.name, self.data, self.dtype = name, data, dtype
        self.num_documents, self.num_sequences = documents, sequences
        # A view replaces these with those of the data beneath it.
        self.spans: Mapping[str, SpanSource] = {}
        self.origins: OriginSource = Numbered(name)
        self.attributes: AttributeSource | None = None
        self.sections: Mapping[str, Section] = {}  # those that are not interpreted, by key
        self._checked = False

    @abstractmethod
    def entries(self, start: int, stop: int) -> tuple[Array, Array]:
        """The byte starts in `data` and the lengths in tokens of these sequences, both int64."""

    @abstractmethod
    def members(self, numbers: Array) -> tuple[Array, Array, Array]:
        """The entries of all these documents' sequences, and how many each document has."""

    @abstractmethod
    def structure_faults(self) -> Iterator[Fault]:
        """What would make the tokens or spans read wrong."""

    def bounds(self, start: int, stop: int) -> Array:
        """The `stop - start + 1` sequence numbers at which these documents begin and end."""
        return np.arange(start, stop + 1)

    def faults(self) -> Iterator[Fault]:
        yield from self.structure_faults()
        yield from self.origins.faults()
        yield from self.attributes.faults() if self.attributes else ()

    def check(self) -> None:
        if not self._checked:
            for fault in self.structure_faults():
                raise FaultError(fault)
            self._checked = True

    @property
    def whole(self) -> "Shard":
        """The shard of the whole file, if this is a slice of it."""
        return self

    @property
    def span_kinds(self) -> tuple[str, ...]:
        """A mask may well mask nothing, and is then read to its end."""
        return () if self.mask and not self.mask.masks_any else tuple(self.spans)

    @cached_property
    def num_tokens(self) -> int:
        return sum(int(self.lengths(*chunk).sum()) for chunk in chunks(0, self.num_sequences))

    @cached_property
    def is_grouped(self) -> bool:
        """Whether any document has more or fewer than one sequence. Empty ones can make the two counts equal."""
        return self.num_sequences != self.num_documents or any(
            (np.diff(self.bounds(*chunk)) != 1).any() for chunk in chunks(0, self.num_documents)
        )

    def lengths(self, start: int, stop: int) -> Array:
        return self.entries(start, stop)[1]

    def sizes(self, start: int, stop: int) -> Array:
        """The number of tokens in each of these documents."""
        bounds = self.bounds(start, stop)
        if (np.diff(bounds) == 1).all():
            return self.lengths(int(bounds[0]), int(bounds[-1])).astype(np.int64)
        ends, total = np.zeros(len(bounds), np.int64), 0
        for first, last in chunks(int(bounds[0]), int(bounds[-1])):  # one document may hold any number of sequences
            offsets = offsets_of(self.lengths(first, last)) + total
            low, high = np.searchsorted(bounds, [first, last], "right")
            ends[low:high], total = offsets[bounds[low:high] - first], int(offsets[-1])
        return np.diff(ends)

    def document_of(self, sequence: int) -> int:
        """The last document that starts at or before this sequence."""
        if sequence < self.num_documents and self.bounds(sequence, sequence + 1).tolist() == [sequence, sequence + 1]:
            return sequence
        return bisect_right(range(self.num_documents + 1), sequence, key=lambda d: self.bounds(d, d).item()) - 1

    def document_tag(self, document: int) -> str:
        return f"{shard_label(self.name)}{self.first_document + document}"

    def tag(self, sequence: int) -> str:
        document = self.document_of(sequence)
        within = sequence - self.bounds(document, document)[0]
        return f"{self.document_tag(document)}/seq-{within}"

    def tokens(self, starts: Array, lengths: Array) -> Array:
        """The tokens of these entries, joined."""
        return self.data.gather(starts, lengths, self.dtype)

    def document_tokens(self, numbers: Array) -> Ragged:
        starts, lengths, counts = self.members(numbers)
        return Ragged(self.tokens(starts, lengths), offsets_of(lengths)[offsets_of(counts)])

    def attributes_of(self, numbers: Array) -> "Attributes | None":
        return self.attributes.take(numbers) if self.attributes else None

    def read(self, numbers: Array, attributes: bool = True) -> Documents:
        """Any documents, in the order asked for. Nothing is mapped, so memory stays flat."""
        numbers = np.asarray(numbers, np.int64)
        if len(numbers) and not 0 <= numbers.min() <= numbers.max() < self.num_documents:
            raise IndexError(f"{self.name} has {self.num_documents} documents")
        starts, lengths, counts = self.members(numbers)
        bounds = offsets_of(counts)
        sizes = np.diff(offsets_of(lengths)[bounds])
        spans = {kind: clip(source.take(numbers), sizes) for kind, source in self.spans.items()}
        origins, values = self.origins.take(numbers), self.attributes_of(numbers) if attributes else None
        return Documents(self.tokens(starts, lengths), lengths, bounds, origins, spans, values)

    def batches(self, start: int = 0, stop: int | None = None) -> Iterator[Documents]:
        """Whole documents in order: about a MB of them at a time, or one longer one."""
        for first, last in chunks(start, self.num_documents if stop is None else stop):
            for a, b in groups(self.sizes(first, last), tuning.SHARD_BATCH_BYTES // self.dtype.itemsize):
                yield self.read(np.arange(first + a, first + b))

    def sequence_reader(self) -> Callable[[int], Array]:
        """A function from a sequence's number, which it trusts, to its tokens. Mapped where the format can be."""
        return lambda number: self.tokens(*self.entries(number, number + 1))
