"""Decides who stays, given the links from each document to the better ones that are like it.

A document is dropped once one of those is known to stay, and stays once all of them are known to be dropped. That is
what one pass over the documents, from the best, would give. Here each task settles what its own slice of the links
allows. Then a sort brings the open links to the news of their other ends, and another takes them back.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.core.job import Job
from shardwright.core.work import Task
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Slice, Sorted, discard, make_records, sort, write_sorted

PAIR = np.dtype([("document", "<i8"), ("other", "<i8")])
LINK = np.dtype([("document", "<i8"), ("other", "<i8"), ("fate", "u1")])  # the fate is the other's
_NOTE = np.dtype([("about", "<i8"), ("asker", "<i8"), ("fate", "u1")])  # news has no asker, so it is sorted first
UNKNOWN, STAYS, DROPPED = range(3)
NOBODY = -1  # its fate is never known, so a document with a link to it can't be known to stay

SLICE_LINKS = 1 << 18  # it decides which of several copies that stay is named, so it is not in `tuning`


@dataclass(frozen=True)
class RoundResult:
    verdicts: Sorted  # pairs of a loser and its copy that stays, or of a document and `NOBODY` if it met the bound
    undecided: Sorted

    def losers(self, documents: ScanRange) -> Array:
        verdicts = _within(self.verdicts, documents)
        return verdicts.compress(verdicts["other"] != NOBODY)

    def bounded_in(self, documents: ScanRange) -> Array:
        verdicts = _within(self.verdicts, documents)
        return np.unique(verdicts["document"][verdicts["other"] == NOBODY] - documents.first)

    def undecided_in(self, documents: ScanRange) -> Array:
        places: Array = _within(self.undecided, documents)["document"] - documents.first
        return places


def _within(pairs: Sorted, documents: ScanRange) -> Array:
    return pairs.between(documents.first, documents.first + len(documents))


def _fates(links: Array) -> dict[int, int]:
    """Of the documents that these links decide. A link to itself only says that a document is asked about."""
    waiting, askers = Counter[int](), defaultdict(list)
    fates = dict.fromkeys(links["document"][links["fate"] == STAYS].tolist(), DROPPED)
    unknown = links[(links["fate"] == UNKNOWN) & (links["document"] != links["other"])]
    for document, other in zip(unknown["document"].tolist(), unknown["other"].tolist(), strict=True):
        waiting[document] += 1
        askers[other].append(document)
    fates = {document: STAYS for document in links["document"].tolist() if document not in waiting} | fates
    for decided in (queue := list(fates)):
        for asker in askers.get(decided, ()):
            waiting[asker] -= 1
            if asker not in fates and (fates[decided] == STAYS or not waiting[asker]):
                fates[asker] = DROPPED if fates[decided] == STAYS else STAYS
                queue.append(asker)
    return fates


@dataclass(frozen=True)
class Decided:
    losers: Sorted
    undecided: Sorted
    notes: Sorted
    count: int


@dataclass(frozen=True)
class Decide(Task[Decided]):
    links: Slice
    result: Path

    def run(self) -> Decided:
        links = self.links.read_whole_keys()
        fates = _fates(links)
        own, others = (np.array([fates.get(n, UNKNOWN) for n in links[end].tolist()], "u1") for end in PAIR.names or ())
        others = np.maximum(others, links["fate"])
        lost, asking = links[(own == DROPPED) & (others == STAYS)], links[(own == UNKNOWN) & (others == UNKNOWN)]
        asking = asking[asking["document"] != asking["other"]]
        lost = lost[np.diff(lost["document"], prepend=NOBODY) != 0]
        news = make_records(_NOTE, np.array(list(fates)), NOBODY, np.array(list(fates.values())))
        questions = make_records(_NOTE, asking["other"], asking["document"], UNKNOWN)
        return Decided(
            write_sorted(Path(f"{self.result}-losers"), make_records(PAIR, lost["document"], lost["other"])),
            write_sorted(Path(f"{self.result}-undecided"), make_records(PAIR, np.unique(asking["document"]), NOBODY)),
            write_sorted(Path(f"{self.result}-notes"), np.concatenate([news, questions])),
            len(fates),
        )

    def describe(self) -> str:
        return f"choosing among {self.links}"


@dataclass(frozen=True)
class AnswerQuestions(Task[Sorted]):
    """Makes links of the questions again, with what is now known."""

    notes: Slice
    result: Path

    def run(self) -> Sorted:
        earlier = self.notes.earlier(1)
        notes = np.concatenate([earlier[earlier["asker"] == NOBODY], self.notes.read()])
        questions = notes[notes["asker"] != NOBODY]
        fates = notes["fate"][np.searchsorted(notes["about"], questions["about"])]
        return write_sorted(self.result, make_records(LINK, questions["asker"], questions["about"], fates))

    def describe(self) -> str:
        return f"choosing among {self.notes}"


def resolve(job: Job, name: str, links: Sorted, rounds: int) -> tuple[list[Sorted], list[Sorted]]:
    """The losers with their copies, and the documents that are undecided after at most so many rounds."""
    losers, activity = [], "choosing copies"
    for number in range(1, rounds + 1):
        here, slices = f"{name}-{number}", links.slices(SLICE_LINKS)
        done = job.run_all(activity, [Decide(each, job.scratch / f"{here}-{each.start}") for each in slices], "parts")
        losers += [each.losers for each in done]
        undecided = [each.undecided for each in done]
        if number == rounds or len(done) < 2 or not any(undecided) or not any(each.count for each in done):
            discard(job, [links, *(each.notes for each in done)])
            break
        notes = sort(job, f"{here}-notes", [each.notes for each in done], activity)
        answers = [AnswerQuestions(each, job.scratch / f"{here}-answers-{each.start}") for each in notes.slices()]
        used, links = links, sort(job, f"{here}-links", job.run_all(activity, answers, "parts"), activity)
        discard(job, [used, notes, *undecided])
    return losers, undecided
