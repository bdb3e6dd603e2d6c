"""A bucket is the documents that share a key, the best first. Each is a candidate for those after it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardwright import tuning
from shardwright.batches.attributes import NUMBER, TOKENS, conform
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array, expand, groups
from shardwright.core.work import Shared, Task
from shardwright.reading.refs import TRAIN
from shardwright.steps.deduplicate.corpus import ComparedCorpus
from shardwright.steps.deduplicate.minhash import Bands
from shardwright.steps.deduplicate.resolving import NOBODY, PAIR, RoundResult
from shardwright.steps.deduplicate.signatures import NO_WORDS, keys_of
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Slice, Sorted, make_records, write_sorted

# The fields after `key` rank a bucket. `open` says whether the document's fate is still to be decided.
_ENTRY = np.dtype([("key", "<u8"), ("tier", "u1"), ("demerit", "<u8"), ("document", "<i8"), ("open", "?")])
_AGAINST, _HELD_OUT, _TRAIN = range(3)
_SIGN = np.uint64(1 << 63)


@dataclass(frozen=True)
class ListedBuckets:
    entries: list[Sorted]
    without_words: int


@dataclass(frozen=True)
class ListEntries(Task[ListedBuckets]):
    """Saves an entry for each key of each document that has not been dropped."""

    documents: ScanRange
    corpus: Shared[ComparedCorpus] = field(compare=False)
    bands: Bands
    kept: Path  # its keys
    highest: Mapping[str, str]  # the attribute that ranks it, if any, with its type
    earlier: RoundResult | None  # of the last pass
    name: str

    def run(self) -> ListedBuckets:
        documents, corpus = self.documents, self.corpus.get()
        keys = keys_of(documents, corpus, self.bands, self.kept)
        listed = (keys != NO_WORDS).any(axis=1)
        without_words = len(documents) - int(listed.sum())
        is_input = corpus.member_of(documents.first).against is None
        tier = _AGAINST if not is_input else _TRAIN if documents.ref.split == TRAIN else _HELD_OUT
        demerits = _demerits(documents, self.highest if is_input else {})
        is_open = np.full(len(documents), is_input and not self.earlier)
        if self.earlier:
            listed[self.earlier.losers(documents)["document"] - documents.first] = False
            is_open[self.earlier.undecided_in(documents)] = True
        entries, numbers = [], np.flatnonzero(listed)
        for low, high in chunks(0, len(numbers), max(1, tuning.SORT_RECORDS // self.bands.count)):
            own = np.repeat(numbers[low:high], self.bands.count)
            columns = keys[numbers[low:high]].ravel(), tier, demerits[own], documents.first + own, is_open[own]
            entries.append(write_sorted(documents.file(f"{self.name}-{low}"), make_records(_ENTRY, *columns)))
        return ListedBuckets(entries, without_words if is_input else 0)

    def describe(self) -> str:
        return f"hashing the words of {self.documents.ref.name}"


def _demerits(documents: ScanRange, highest: Mapping[str, str]) -> Array:
    """Numbers that fall as the attribute rises. Null ranks last."""
    demerits = np.full(len(documents), 2**64 - 1, np.uint64)
    for name, kind in highest.items():
        shard = documents.ref.open(check=False)
        if name == TOKENS:
            demerits -= shard.sizes(documents.start, documents.stop).astype(np.uint64)
        elif shard.attributes and name in shard.attributes.types:
            table = shard.attributes.take(np.arange(documents.start, documents.stop), [name])
            values = conform(table, highest, len(documents))[name].to_pylist()  # type: ignore[index]
            known = [at for at, value in enumerate(values) if value is not None and value == value]
            bits = (np.array([values[at] for at in known], "f8" if kind == NUMBER else "i8") + 0).view(np.uint64)
            # Adding 0 has made -0.0 equal to 0.0. The bits of a negative float rise as it falls.
            demerits[known] = np.where((bits >= _SIGN) & (kind == NUMBER), bits, ~(bits ^ _SIGN))
    return demerits


@dataclass(frozen=True)
class Reach:
    """The bound on comparisons, which keeps the cost of a bucket linear in its size."""

    whole: int  # the first members, which are compared with all before them
    leaders: int  # the first members, with which the later ones are compared


@dataclass(frozen=True)
class ListCandidates(Task[list[Sorted]]):
    """Saves pairs of an open document and a better one. `NOBODY` stands for those that are out of its reach."""

    entries: Slice
    reach: Reach
    result: Path

    def run(self) -> list[Sorted]:
        earlier = self.entries.earlier(self.reach.whole)
        entries = np.concatenate([earlier, self.entries.read()])
        keys, numbers = entries["key"], entries["document"]
        positions = np.arange(len(entries))
        heads = np.maximum.accumulate(np.where(np.append(True, keys[1:] != keys[:-1]), positions, 0))
        askers = np.flatnonzero((positions > heads) & entries["open"] & (positions >= len(earlier)))
        places = askers - heads[askers]
        bounded = places >= self.reach.whole
        counts = np.where(bounded, self.reach.leaders, places)
        saved = []
        for low, high in groups(counts + bounded, tuning.SORT_RECORDS):
            own, count = askers[low:high], counts[low:high]
            pairs = make_records(PAIR, np.repeat(numbers[own], count), numbers[expand(heads[own], count)])
            marks = make_records(PAIR, numbers[own[bounded[low:high]]], NOBODY)
            saved.append(write_sorted(Path(f"{self.result}-{low}"), np.concatenate([pairs, marks])))
        return saved

    def describe(self) -> str:
        return f"pairing {self.entries}"
