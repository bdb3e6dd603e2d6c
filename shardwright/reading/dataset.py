"""`shardwright.open`: any corpus as one list of sequences."""

import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, SupportsIndex

import numpy as np

from shardwright.batches.documents import SPAN_KINDS
from shardwright.batches.ragged import Array
from shardwright.errors import DataError
from shardwright.formats.faults import damaged
from shardwright.formats.shard import Shard
from shardwright.formats.storage import MAX_MAPPINGS
from shardwright.formats.tables import chunks
from shardwright.reading.catalog import Paths, discover
from shardwright.reading.refs import ShardRef

# Opening checks shards until it has seen this many entries. Each later shard is checked before its first use.
_CHECKED_AT_ONCE = 1 << 22
_TAG = re.compile(r"(.+)/doc-(0|[1-9][0-9]{0,18})/seq-(0|[1-9][0-9]{0,18})", re.DOTALL)


class TagError(DataError, KeyError):
    __str__ = DataError.__str__  # KeyError would quote the message


@dataclass(frozen=True, eq=False)
class Document:
    """Spans are half-open (begin, end) positions in `tokens`."""

    id: str
    tokens: Array
    sequences: list[Array]
    loss_masking_spans: list[tuple[int, int]]
    chosen_spans: list[tuple[int, int]]
    rejected_spans: list[tuple[int, int]]


def open(path: Paths, split: str | None = None, index_file: Paths | None = None, dtype: Any = None) -> "Dataset":
    """Open a corpus in place, in whatever format it has.

    `path` is a folder, prefix, file, glob, Fast-LLM config or URL, or a list of them. `split` is required where there
    are several. `index_file` names a Megatron index (or one for each data file) that does not lie beside its data.
    `dtype` says how to read a file of bare tokens.
    """
    return Dataset(discover(path, index_file, dtype).select(split))


class Dataset:
    """The sequences of some shards, in order. A pickle holds only where they are, so workers map them anew."""

    def __init__(self, refs: Sequence[ShardRef]) -> None:
        shards = [ref.open(check=False) for ref in refs]
        self.__setstate__((list(refs), [_outline(shard) for shard in shards]))
        self._shards.update(enumerate(shards))
        for shard, first in zip(shards, self._first_sequences, strict=False):
            if first < _CHECKED_AT_ONCE:
                shard.check()

    def __getstate__(self) -> tuple[list[ShardRef], list[tuple[int, int, str, int]]]:
        return self._refs, self._outlines

    def __setstate__(self, state: tuple[list[ShardRef], list[tuple[int, int, str, int]]]) -> None:
        self._refs, self._outlines = state
        self._first_sequences = [0, *accumulate(outline[0] for outline in self._outlines)]
        self._first_documents = [0, *accumulate(outline[1] for outline in self._outlines)]
        self._length, self.num_documents = self._first_sequences[-1], self._first_documents[-1]
        self._shards: dict[int, Shard] = {}
        self._readers: dict[int, Callable[[int], Array]] = {}

    def __repr__(self) -> str:
        return f"<Dataset: {self._length:,} sequences in {self.num_documents:,} documents, {self.dtype.name}>"

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, sequence: SupportsIndex) -> Array:
        """A read-only array, in its shard's dtype, that stays valid after the dataset is gone."""
        number = operator.index(sequence)
        if not 0 <= number < self._length:
            number = _in_range(number, self._length, "sequence")
        position = bisect_right(self._first_sequences, number) - 1
        read = self._readers.get(position) or self._reader(position)
        return read(number - self._first_sequences[position])

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(self._length))

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        """The shards' dtype or, if they differ, one that holds them all."""
        common = np.result_type(*({outline[2] for outline in self._outlines} or {"int32"}))
        return common if common.kind in "iu" else np.dtype(np.int64)

    @cached_property
    def num_tokens(self) -> int:
        return sum(shard.num_tokens for shard in self._every_shard())

    @cached_property
    def lengths(self) -> Array:
        """The number of tokens in each sequence."""
        lengths = np.empty(self._length, np.int64)
        for shard, first in zip(self._every_shard(), self._first_sequences, strict=False):
            for start, stop in chunks(0, shard.num_sequences):
                lengths[first + start : first + stop] = shard.lengths(start, stop)
        lengths.flags.writeable = False
        return lengths

    @property
    def other_sections(self) -> list[str]:
        """The Fast-LLM sections that are present but not interpreted, such as `image_patches`."""
        return sorted({key for shard in self._every_shard() for key in shard.sections})

    def tag(self, sequence: SupportsIndex) -> str:
        """The sequence's name, which does not depend on the other shards: `<shard>/doc-<d>/seq-<j>`."""
        shard, number = self._locate(sequence, self._first_sequences, "sequence")
        document = shard.document_of(number)
        within = number - shard.bounds(document, document)[0]
        return f"{shard.name}/doc-{shard.first_document + document}/seq-{within}"

    def find(self, tag: str) -> int:
        """The number of the sequence that has this tag."""
        if not (match := _TAG.fullmatch(tag)):
            raise TagError(f"{tag!r} is not a tag. A tag looks like 'corpus_00000/doc-3/seq-0'.")
        for position in self._positions.get(match[1], []):
            shard = self._shard(position)
            document = int(match[2]) - shard.first_document
            if 0 <= document < shard.num_documents:
                first, stop = shard.bounds(document, document + 1).tolist()
                if int(match[3]) < stop - first:
                    return self._first_sequences[position] + int(first) + int(match[3])
        raise TagError(f"No sequence has the tag {tag!r}. Check that it comes from this dataset and this split.")

    def document(self, document: SupportsIndex) -> Document:
        shard, number = self._locate(document, self._first_documents, "document")
        batch = shard.read(np.array([number]))
        sequences = np.split(batch.tokens, np.cumsum(batch.lengths))[:-1]
        stored = {kind: [(begin, end) for begin, end in spans.values.tolist()] for kind, spans in batch.spans.items()}
        return Document(batch.origins.id(0), batch.tokens, sequences, *(stored.get(kind, []) for kind in SPAN_KINDS))

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions: dict[str, list[int]] = {}
        for position, ref in enumerate(self._refs):
            positions.setdefault(ref.label or ref.name, []).append(position)
        return positions

    def _locate(self, item: SupportsIndex, firsts: list[int], what: str) -> tuple[Shard, int]:
        number = _in_range(operator.index(item), firsts[-1], what)
        position = bisect_right(firsts, number) - 1
        return self._shard(position), number - firsts[position]

    def _every_shard(self) -> Iterator[Shard]:
        return map(self._shard, range(len(self._refs)))

    def _shard(self, position: int) -> Shard:
        if position not in self._shards:
            shard = self._refs[position].open(check=False)
            if _outline(shard) != self._outlines[position]:
                raise damaged(shard.data.location, "", "it has changed since it was opened", "Open the dataset again.")
            self._shards[position] = shard
        self._shards[position].check()
        return self._shards[position]

    def _reader(self, position: int) -> Callable[[int], Array]:
        if len(self._readers) >= MAX_MAPPINGS // 2:  # each keeps up to two files mapped
            self._readers.clear()
        read = self._readers[position] = self._shard(position).sequence_reader()
        return read


def _outline(shard: Shard) -> tuple[int, int, str, int]:
    return shard.num_sequences, shard.num_documents, shard.dtype.name, shard.data.size


def _in_range(number: int, count: int, what: str) -> int:
    if not -count <= number < count:
        raise IndexError(f"{what} {number} is out of range: there are {count:,}")
    return number % count
