"""`top` and `bottom`: which documents lie at one end of the ranking by an attribute.

A scan saves each document's key, size and group. The search for a cut-off then serves all the groups at once, unless
they are too many for its histograms. Then they are sorted.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.job import Job
from shardwright.core.work import Task
from shardwright.reading.permutation import derive_key, mix
from shardwright.sources.conditions import Tail
from shardwright.steps.reindex.cutoff import CutOff, Ranked, Ranking, most_groups
from shardwright.steps.reindex.sorted_groups import RECORD, first_of_groups
from shardwright.steps.reindex.values import LABEL, Lists, Numbers, read_values
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Sorted, make_records, sort, write_sorted

_UNRANKED = -1  # in place of the size of a document that has no value


def random_keys(numbers: Array, purpose: str, seed: int) -> Array:
    """A different key for each of these document numbers. Each purpose has an order of its own."""
    return mix(mix(numbers.astype(np.uint64)) ^ np.uint64(derive_key(purpose, seed)))


def _narrowed(values: Array) -> Array:
    """Every round reads these columns again, so they are saved in the smallest signed type that holds them."""
    return values.astype(np.min_scalar_type(-1 - max(int(values.max()), 0)).newbyteorder("<"))


def _mapped(documents: ScanRange, column: str) -> Array:
    file = documents.file(column)
    return np.asarray(np.memmap(file, f"<i{file.stat().st_size // len(documents)}", "r"))


@dataclass(frozen=True)
class SaveKeys(Task[list[str] | None]):
    """Gives the labels of the groups, in hex, unless they are too many for a histogram."""

    documents: ScanRange
    stem: str  # of the columns that it saves
    name: str
    within: str | None
    types: Mapping[str, str]

    def run(self) -> list[str] | None:
        documents, shard = self.documents, self.documents.ref.open(check=False)
        keys, sizes = np.zeros(len(documents), "<u8"), shard.sizes(documents.start, documents.stop)
        labels, codes = list[Array](), np.zeros(len(documents) if self.within else 0, "<i4")
        names = [self.name, self.within] if self.within else [self.name]
        for low, high in chunks(0, len(documents)):
            values = read_values(shard, documents.start + low, sizes[low:high], names, self.types)
            if self.within and not isinstance(groups := values[self.within], Lists):
                own, places = groups.labels()
                codes[low:high] = places + sum(map(len, labels))
                labels.append(own)
            ranked = np.zeros(high - low, bool)
            if isinstance(numbers := values[self.name], Numbers):
                keys[low:high], ranked = numbers.keys()
            sizes[low:high][~ranked] = _UNRANKED
        documents.save(f"{self.stem}-keys", keys)
        documents.save(f"{self.stem}-sizes", _narrowed(sizes))
        if not self.within:
            return []
        documents.save(f"{self.stem}-codes", _narrowed(codes))
        documents.save(f"{self.stem}-labels", np.concatenate(labels))
        if max(map(len, labels)) > most_groups():
            return None
        return [label.hex() for label in np.unique(np.concatenate(labels)).tolist()]

    def describe(self) -> str:
        return f"reading {self.name!r} of {self.documents.ref.name}"


@dataclass(frozen=True)
class ByValue(Ranking):
    """From one end. The order from the other is exactly the reverse, also among ties."""

    stem: str
    end: str
    seed: int
    labels: tuple[str, ...] | None  # of all the groups, in order: empty without `within`, and None if too many

    depth = 2

    @property
    def groups(self) -> int:
        return len(self.labels) if self.labels else 1

    def parts(self, documents: ScanRange) -> Iterator[tuple[int, Ranked]]:
        """Each chunk's place in the range, and all its documents, also those that have no value.

        Where the groups are too many to be listed, they are numbered as in `own_labels`.
        """
        keys, sizes = _mapped(documents, f"{self.stem}-keys"), _mapped(documents, f"{self.stem}-sizes")
        codes = _mapped(documents, f"{self.stem}-codes") if self.labels != () else None
        known = np.array([*map(bytes.fromhex, self.labels or ())], LABEL)
        numbers = np.searchsorted(known, self.own_labels(documents)) if self.labels else None
        for low, high in chunks(0, len(documents)):
            own = keys[low:high].view(np.uint64)
            groups = 0 if codes is None else codes[low:high] if numbers is None else numbers.take(codes[low:high])
            yield low, Ranked(~own if self.end == "top" else own, sizes[low:high], groups)

    def own_labels(self, documents: ScanRange) -> Array:
        return documents.load(f"{self.stem}-labels", LABEL.str)

    def ties(self, documents: ScanRange, places: Array) -> Array:
        keys = random_keys(documents.first + places, "ties", self.seed)
        return keys if self.end == "top" else ~keys

    def ranked(self, documents: ScanRange, earlier: Sequence[Array]) -> Iterator[Ranked]:
        for low, part in self.parts(documents):
            part = part._replace(amounts=np.maximum(part.amounts, 0))  # what adds nothing can't move a cut
            if earlier:
                at = np.flatnonzero(part.keys == earlier[0].take(part.groups))
                part = part.take(at)._replace(keys=self.ties(documents, low + at))
            yield part


@dataclass(frozen=True)
class TailCut:
    """The documents of a tail: those before each group's limit, or else those that are listed."""

    name: str
    tail: Tail
    ranking: ByValue
    limits: Sequence[tuple[int, ...]] = ()
    listed: Sorted | None = None

    def members(self, documents: ScanRange) -> Array:
        inside, first = np.zeros(len(documents), bool), documents.first
        if self.listed is not None:
            inside[self.listed.between(first, first + len(documents))["document"] - first] = True
            return inside
        last_keys, last_ties = np.array([limit or (0, 0) for limit in self.limits], np.uint64).T
        whole = np.array([not limit for limit in self.limits])
        for low, part in self.ranking.parts(documents):
            last = last_keys.take(part.groups)
            before, at = (part.keys < last) | whole.take(part.groups), np.flatnonzero(part.keys == last)
            before[at] |= self.ranking.ties(documents, low + at) < last_ties[part.take(at).groups]
            inside[low : low + len(before)] = before & (part.amounts != _UNRANKED)
        return inside


@dataclass(frozen=True)
class SaveRecords(Task[Sorted]):
    documents: ScanRange
    ranking: ByValue
    column: str

    def run(self) -> Sorted:
        documents, labels, records = self.documents, self.ranking.own_labels(self.documents), []
        for first, part in self.ranking.parts(documents):
            keys, sizes, groups = part.take(at := np.flatnonzero(part.amounts != _UNRANKED))
            high, low = labels[groups].view("<u8").reshape(-1, 2).T
            ties, numbers = self.ranking.ties(documents, first + at), documents.first + first + at
            records.append(make_records(RECORD, high, low, keys, ties, numbers, sizes))
        return write_sorted(documents.file(self.column), np.concatenate(records))

    def describe(self) -> str:
        return f"ranking {self.documents.ref.name}"


def cut_tails(
    job: Job, shards: Sequence[Sequence[ScanRange]], tails: Sequence[tuple[str, Tail]], seed: int
) -> list[TailCut]:
    """`tails` are each of an attribute. Those of the same attribute and groups share one scan."""
    ranges, types, cuts = [*chain(*shards)], job.datasets[0].traits.attributes, list[TailCut]()
    for number, (name, within) in enumerate(dict.fromkeys((name, tail.within) for name, tail in tails)):
        stem = f"ranking{number}"
        labels = _all_labels(job.run_all("ranking", [SaveKeys(r, stem, name, within, types) for r in ranges], "parts"))
        for tail in dict.fromkeys(tail for own, tail in tails if (own, tail.within) == (name, within)):
            cut = TailCut(name, tail, ByValue(stem, tail.end, seed, labels))
            if labels is None:
                column = f"tail{len(cuts)}"
                saved = job.run_all("ranking", [SaveRecords(each, cut.ranking, column) for each in ranges], "parts")
                cuts.append(replace(cut, listed=first_of_groups(job, column, sort(job, column, saved), tail)))
            else:
                limits = CutOff(job.work, shards, "ranking").limits(cut.ranking, tail.of)
                cuts.append(replace(cut, limits=limits))
    return cuts


def _all_labels(found: Sequence[list[str] | None]) -> tuple[str, ...] | None:
    labels: set[str] = set()
    for own in found:
        labels.update(own or ())
        if own is None or len(labels) > most_groups():
            return None
    return tuple(sorted(labels))
