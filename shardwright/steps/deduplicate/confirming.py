"""The last word on each removal: the exact n-grams of the document and of its copy. Hashes play no part here."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from shardwright.batches.ragged import Array, offsets_of
from shardwright.core.work import Shared, Task
from shardwright.reading.refs import TRAIN
from shardwright.steps.deduplicate.corpus import ComparedCorpus
from shardwright.steps.deduplicate.resolving import RoundResult
from shardwright.steps.deduplicate.similarity import exact_ngrams
from shardwright.text.vocabulary import Vocabulary
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Sorted, make_records, write_sorted

FINDINGS = "findings"  # a column with one of these for each near-duplicate
FINDING = np.dtype([("document", "<i8"), ("copy", "<i8"), ("similarity", "<f8")])
_CLUSTER = np.dtype([("copy", "<i8"), ("duplicates", "<i8")])


@dataclass(frozen=True)
class Confirmed:
    clusters: Sorted  # each copy that stays, with its duplicates in this range
    percentages: Counter[int]
    of_against: Counter[str]
    of_held_out: int
    repeats: int  # duplicates that are another entry for the very tokens of their copy
    bounded: int
    unsettled: int
    documents_by_file: Counter[str]
    duplicates_by_file: Counter[str]


@dataclass(frozen=True)
class Confirm(Task[Confirmed]):
    documents: ScanRange
    corpus: Shared[ComparedCorpus] = field(compare=False)
    threshold: float
    outcome: RoundResult

    def run(self) -> Confirmed:
        documents, corpus = self.documents, self.corpus.get()
        losers = self.outcome.losers(documents)
        order, counts = np.argsort(losers["other"], kind="stable"), np.ones((len(losers), 2), np.int64)
        for place, both in zip(order.tolist(), _overlaps(corpus, losers[order]), strict=True):
            counts[place] = both
        found = make_records(FINDING, losers["document"], losers["other"], counts[:, 0] / counts[:, 1])
        holds = found["similarity"] >= self.threshold
        found, counts = found[holds], counts[holds]
        documents.save(FINDINGS, found)
        own = found["document"] - documents.first
        homes = [(corpus.members[n], count) for n, count in Counter(corpus.members_of(found["copy"]).tolist()).items()]
        held_out = sum(count for home, count in homes if home.against is None and home.ref.split != TRAIN)
        origins = documents.ref.open(check=False).origins.take(np.arange(documents.start, documents.stop))
        clusters = make_records(_CLUSTER, *np.unique(found["copy"], return_counts=True))
        return Confirmed(
            write_sorted(documents.file("clusters"), clusters),
            Counter((100 * counts[:, 0] // counts[:, 1]).tolist()),
            sum((Counter({home.against: count}) for home, count in homes if home.against), Counter[str]()),
            held_out if documents.ref.split == TRAIN else 0,
            _repeats(corpus, documents, found[found["similarity"] == 1]),
            len(np.setdiff1d(self.outcome.bounded_in(documents), own)),
            len(self.outcome.undecided_in(documents)),
            Counter(map(origins.labels.__getitem__, origins.label.tolist())),
            Counter(map(origins.labels.__getitem__, origins.label[own].tolist())),
        )

    def describe(self) -> str:
        return f"checking the near-duplicates in {self.documents.ref.name}"


def _overlaps(corpus: ComparedCorpus, pairs: Array) -> Iterator[tuple[int, int]]:
    """For each pair, the n-grams that both have and those that either has. Equal tokens count as one of one."""

    @lru_cache(maxsize=2)  # pairs with the same copy come together
    def ngrams(vocabulary: Vocabulary, dtype: str, tokens: bytes) -> set[tuple[str, ...]]:
        return exact_ngrams(vocabulary, np.frombuffer(tokens, dtype), corpus.ngram)

    for numbers, ones, others in corpus.batches(pairs["document"], pairs["other"]):
        held = []
        for member, shard, own in corpus.by_shard(numbers):
            tokens = shard.document_tokens(own)
            held += [(member.vocabulary, tokens.values.dtype.str, tokens[n].tobytes()) for n in range(len(own))]
        for one, other in zip(ones.tolist(), others.tolist(), strict=True):
            if held[one] == held[other]:
                yield 1, 1
            else:
                first, second = ngrams(*held[other]), ngrams(*held[one])
                yield (shared := len(first & second)), len(first) + len(second) - shared


def _repeats(corpus: ComparedCorpus, documents: ScanRange, found: Array) -> int:
    shard, first = documents.ref.open(check=False), documents.first - documents.start
    found = found[corpus.members_of(found["copy"]) == corpus.members_of(found["document"])]

    def starts(numbers: Array) -> Array:
        entries, _, counts = shard.members(numbers - first)
        return entries[offsets_of(counts)[:-1]]

    return int((starts(found["document"]) == starts(found["copy"])).sum()) if len(found) else 0
