"""The search for near-duplicates: a few passes, each from buckets to candidates, to links, to verdicts.

The first pass compares each document with the best of its buckets alone, which settles most clusters at one comparison
for each copy. The later ones reach further, in buckets that no longer hold the documents that were dropped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array, Ragged
from shardwright.core.job import Job
from shardwright.core.work import Shared, Task
from shardwright.steps.deduplicate.buckets import ListCandidates, ListEntries, Reach
from shardwright.steps.deduplicate.corpus import ComparedCorpus
from shardwright.steps.deduplicate.resolving import LINK, NOBODY, PAIR, UNKNOWN, RoundResult, resolve
from shardwright.steps.deduplicate.similarity import distinct, similarities
from shardwright.writers.views.sorting import Slice, Sorted, discard, make_records, sort, write_sorted


class Retry(StrEnum):
    """Which of the documents that met the bound get another pass, unless they are dropped."""

    ALL = "all"
    LINKED = "linked"  # those that are like a leader: if that is dropped, others will lead
    NONE = "none"


@dataclass(frozen=True)
class Pass:
    reach: Reach
    retry: Retry
    rounds: int


# These decide what is found, so they are not in `tuning`.
PASSES = (
    Pass(Reach(2, 1), Retry.ALL, rounds=2),
    Pass(Reach(64, 4), Retry.LINKED, rounds=16),
    Pass(Reach(64, 4), Retry.LINKED, rounds=16),
    Pass(Reach(64, 4), Retry.NONE, rounds=32),
)


@dataclass(frozen=True)
class Compared:
    links: Sorted
    bounded: Sorted
    count: int


@dataclass(frozen=True)
class Compare(Task[Compared]):
    """Links the candidates whose hashed n-grams reach the threshold."""

    candidates: Slice
    corpus: Shared[ComparedCorpus] = field(compare=False)
    threshold: float
    retry: Retry
    result: Path

    def run(self) -> Compared:
        pairs = self.candidates.read_whole_keys()
        is_new = (np.diff(pairs["document"], prepend=NOBODY) != 0) | (np.diff(pairs["other"], prepend=NOBODY) != 0)
        bounded, pairs = pairs["document"][is_new & (pairs["other"] == NOBODY)], pairs[is_new & (pairs["other"] >= 0)]
        alike = pairs[self._similarities(pairs) >= self.threshold]
        retried = {Retry.ALL: bounded, Retry.LINKED: np.intersect1d(bounded, alike["document"])}.get(self.retry, [])
        asked = np.unique(alike["other"])
        ends = [(alike["document"], alike["other"]), (asked, asked), (np.array(retried), NOBODY)]
        links = np.concatenate([make_records(LINK, document, other, UNKNOWN) for document, other in ends])
        marks = make_records(PAIR, np.setdiff1d(bounded, retried), NOBODY)
        saved = write_sorted(Path(f"{self.result}-links"), links), write_sorted(Path(f"{self.result}-bounded"), marks)
        return Compared(*saved, len(pairs))

    def _similarities(self, pairs: Array) -> Array:
        corpus, found = self.corpus.get(), [np.zeros(0)]
        for numbers, ones, others in corpus.batches(pairs["document"], pairs["other"]):
            parts = [
                corpus.ngrams(member, shard.document_tokens(own)) for member, shard, own in corpus.by_shard(numbers)
            ]
            sets = distinct(Ragged.join(parts))
            found.append(similarities(sets.take(ones), sets.take(others)))
        return np.concatenate(found)

    def describe(self) -> str:
        return f"comparing the documents of {self.candidates}"


@dataclass(frozen=True)
class Searched:
    outcome: RoundResult
    without_words: int
    compared: int


def search(
    job: Job,
    corpus: Shared[ComparedCorpus],
    threshold: float,
    listing: Callable[[RoundResult | None, str], Sequence[ListEntries]],
) -> Searched:
    """`listing` gives the tasks that begin a pass, from the outcome of the last and a name for their files."""
    nothing = write_sorted(job.scratch / "nothing", np.empty(0, PAIR))
    outcome, compared = RoundResult(nothing, nothing), 0
    for number, own in enumerate(PASSES):
        name = f"pass{number}"
        listed = job.run_all("regrouping" if number else "hashing", listing(outcome if number else None, name), "parts")
        entries = sort(job, f"{name}-entries", [nothing, *(part for each in listed for part in each.entries)])
        pairing = [ListCandidates(s, own.reach, job.scratch / f"{name}-pairs-{s.start}") for s in entries.slices()]
        paired = [part for each in job.run_all("pairing", pairing, "parts") for part in each]
        discard(job, [entries, outcome.undecided])
        candidates = sort(job, f"{name}-candidates", [nothing, *paired])
        comparing = [
            Compare(each, corpus, threshold, own.retry, job.scratch / f"{name}-compared-{each.start}")
            for each in candidates.slices(tuning.COMPARED_PAIRS)
        ]
        done = job.run_all("comparing", comparing, "parts")
        discard(job, [candidates])
        compared += sum(each.count for each in done)
        links = sort(job, f"{name}-links", [nothing, *(each.links for each in done)])
        losers, undecided = resolve(job, f"{name}-round", links, own.rounds)
        verdicts = sort(job, f"{name}-verdicts", [outcome.verdicts, *losers, *(each.bounded for each in done)])
        outcome = RoundResult(verdicts, sort(job, f"{name}-undecided", [nothing, *undecided]))
        if not outcome.undecided:
            break
    return Searched(outcome, sum(each.without_words for each in listed), compared)
