"""The two passes over one attribute. The first finds which values or bins to list, and the second counts them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.batches.attributes import INTEGER, LIST, NULL, NUMBER, TOKENS, conform
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.work import Task
from shardwright.reading.refs import ShardRef

MOST_VALUES = 1000  # that are listed
# What is counted apart from the values and bins, in the rows of a tally that follow theirs.
APART = INFINITY, MINUS_INFINITY, NAN, OTHER, EMPTY, MISSING = "Infinity", "-Infinity", "NaN", "other", "empty", "null"


@dataclass(frozen=True)
class ValueTally:
    """Of some documents. A list gives an entry for each of its elements."""

    present: Any  # the finite numbers as a NumPy array, or else all but null as an Arrow array
    owners: Array  # the document of each
    apart: dict[str, Array]  # the documents that have no such value, by the reason
    sizes: Array  # of all the documents


@dataclass(frozen=True)
class AttributeRange:
    ref: ShardRef
    start: int
    stop: int
    name: str
    type: str

    @property
    def is_numeric(self) -> bool:
        return self.type in (INTEGER, NUMBER)

    def __iter__(self) -> Iterator[ValueTally]:
        shard = self.ref.open(check=False)
        for first, last in chunks(self.start, self.stop):
            sizes, documents = shard.sizes(first, last), np.arange(last - first)
            if self.name == TOKENS:
                yield ValueTally(sizes, documents, {}, sizes)
            elif shard.attributes and shard.attributes.types.get(self.name, NULL) != NULL:
                table = conform(shard.attributes.take(first + documents, [self.name]), {self.name: self.type}, 0)
                assert table is not None
                yield self._values(table[self.name].combine_chunks(), documents, sizes)
            else:
                yield ValueTally(documents[:0], documents[:0], {MISSING: documents}, sizes)

    def _values(self, column: Any, owners: Array, sizes: Array) -> ValueTally:
        apart = {}
        if self.type == LIST:
            lengths = column.value_lengths().fill_null(-1).to_numpy()
            apart = {EMPTY: owners[lengths == 0], MISSING: owners[lengths < 0]}
            column, owners = column.flatten(), np.repeat(owners, lengths.clip(0))
        if column.null_count:
            valid = column.is_valid().to_numpy(zero_copy_only=False)
            apart[MISSING] = np.union1d(apart.get(MISSING, owners[:0]), owners[~valid])
            column, owners = column.drop_null(), owners[valid]
        if self.is_numeric and not (finite := np.isfinite(column := column.to_numpy())).all():
            apart |= {INFINITY: owners[column == np.inf], MINUS_INFINITY: owners[column == -np.inf]}
            apart[NAN] = owners[np.isnan(column)]
            column, owners = column[finite], owners[finite]
        return ValueTally(column, owners, apart, sizes)


@dataclass
class Sketch:
    weights: Counter[Any] = field(default_factory=Counter)  # the estimated tokens of the values in a sample
    distinct: set[Any] | None = field(default_factory=set)  # None once there are too many to list
    ends: list[Any] = field(default_factory=list)  # the smallest and the largest number

    def merge(self, other: "Sketch") -> None:
        self.weights.update(other.weights)
        both = None if self.distinct is None or other.distinct is None else self.distinct | other.distinct
        self.distinct = both if both is None or len(both) <= MOST_VALUES else None
        self.ends = [min(ends), max(ends)] if (ends := self.ends + other.ends) else []


@dataclass(frozen=True)
class SketchValues(Task[Sketch]):
    source: AttributeRange
    spacing: int  # about one document is sampled for this many tokens, and every one that is longer
    seed: int

    def describe(self) -> str:
        return f"the attribute {self.source.name} of {self.source.ref.name}"

    def run(self) -> Sketch:
        whole, random, numeric = Sketch(), np.random.default_rng(self.seed), self.source.is_numeric
        for values in (values for values in self.source if len(values.owners)):
            present, sizes, one = values.present, values.sizes[values.owners], Sketch(distinct=None)
            sampled = np.flatnonzero(random.random(len(sizes)) * self.spacing < sizes)
            weights = np.maximum(sizes[sampled], self.spacing).tolist()
            for value, weight in zip(present.take(sampled).tolist(), weights, strict=True):
                one.weights[value] += weight
            if whole.distinct is not None:
                distinct = np.unique(present) if numeric else present.unique()
                one.distinct = set(distinct[: MOST_VALUES + 1].tolist())
            if numeric:
                one.ends = [present.min().item(), present.max().item()]
            whole.merge(one)
        return whole


@dataclass(frozen=True)
class TallyValues(Task[Array]):
    """Gives a row of documents and tokens for each of `listed`, and then for each of `APART`."""

    source: AttributeRange
    listed: Sequence[Any]  # values; of a number, the rising lower edges of bins

    def describe(self) -> str:
        return f"the attribute {self.source.name} of {self.source.ref.name}"

    def run(self) -> Array:
        rows = len(self.listed) + len(APART)
        tally = np.zeros((rows, 2), np.int64)
        for values in self.source:
            for reason, documents in values.apart.items():
                tally[len(self.listed) + APART.index(reason)] += len(documents), values.sizes[documents].sum()
            if len(owners := values.owners):
                places = self._places(values.present)
                if self.source.type == LIST:  # a document counts once, however often it has a value
                    owners, places = np.divmod(np.unique(owners * rows + places), rows)
                tally[:, 0] += np.bincount(places, minlength=rows)
                tally[:, 1] += np.bincount(places, values.sizes[owners], rows).astype(np.int64)
        return tally

    def _places(self, present: Any) -> Array:
        if self.source.is_numeric:
            return np.asarray(np.searchsorted(np.array(self.listed[1:], present.dtype), present, "right"))
        import pyarrow as pa
        import pyarrow.compute as pc

        other = len(self.listed) + APART.index(OTHER)
        return np.asarray(pc.index_in(present, pa.array(self.listed, present.type)).fill_null(other), np.int64)
