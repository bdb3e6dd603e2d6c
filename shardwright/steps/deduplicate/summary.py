"""What the findings add up to: the sizes of the clusters, and the warnings."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from shardwright.core.job import Job
from shardwright.core.work import Shared, Task
from shardwright.schemas.duplicates import ClusterRecord, Duplicates
from shardwright.steps.deduplicate.confirming import Confirmed
from shardwright.steps.deduplicate.corpus import ComparedCorpus
from shardwright.writers.views.findings import printable
from shardwright.writers.views.sorting import Slice, sort

K = TypeVar("K", int, str)
Clusters = tuple[Counter[int], list[ClusterRecord]]  # how many there are of each size, and the largest

_LARGEST = 10
_FEW = 20  # duplicates, which are worth no warning whatever their share
_CLUSTER_SHARE = 0.01  # of the documents
_FILE_SHARE = 0.5  # of its documents, if that is also twice the share of the other files
_FILES_SHOWN = 3


def total(counters: Iterable[Counter[K]]) -> Counter[K]:
    """In the order of the keys."""
    summed = Counter[K]()
    for counter in counters:
        summed.update(counter)
    return Counter(dict(sorted(summed.items())))


@dataclass(frozen=True)
class CountClusters(Task[Clusters]):
    clusters: Slice
    corpus: Shared[ComparedCorpus] = field(compare=False)

    def run(self) -> Clusters:
        records, corpus = self.clusters.read_whole_keys(), self.corpus.get()
        copies, starts = np.unique(records["copy"], return_index=True)
        sizes = 1 + np.add.reduceat(records["duplicates"], starts)
        top = np.argsort(-sizes, kind="stable")[:_LARGEST]
        largest = [
            ClusterRecord(id=printable(id), kept_in=corpus.member_of(copy).against, size=size)
            for id, copy, size in zip(corpus.ids(copies[top]), copies[top].tolist(), sizes[top].tolist(), strict=True)
        ]
        return Counter(sizes.tolist()), largest

    def describe(self) -> str:
        return f"counting the clusters of {self.clusters}"


def count_clusters(job: Job, corpus: Shared[ComparedCorpus], confirmed: Sequence[Confirmed]) -> Clusters:
    clusters = sort(job, "clusters", [each.clusters for each in confirmed])
    done = job.run_all("counting", [CountClusters(each, corpus) for each in clusters.slices()], "parts")
    largest = sorted((cluster for _, own in done for cluster in own), key=lambda cluster: -cluster.size)
    return total(sizes for sizes, _ in done), largest[:_LARGEST]


def tell(job: Job, found: Duplicates, confirmed: Sequence[Confirmed]) -> None:
    among = [f"{count:,} with the copy in {name!r}" for name, count in found.of_against.items()]
    among += [f"{found.of_held_out:,} in train with a held-out copy"] * bool(found.of_held_out)
    said = f"{found.duplicates:,} of {found.documents:,} documents are near-duplicates"
    said += f" ({'; '.join(among)})." if among else "."
    if found.duplicates:
        said += f"{'' if found.dropped else ' They stay, as `drop` is false.'} See {job.folder / 'findings'}."
    job.reporter.note(said)
    if found.without_words:
        job.reporter.note(f"{found.without_words:,} document(s) have no words, so they are like no other and stay.")
    if found.bounded:
        job.reporter.note(
            f"{found.bounded:,} document(s) that stay have so many candidates, as a shared header gives, "
            "that they were compared with only some."
        )
    for warning in _warnings(found, confirmed):
        job.reporter.warn(warning)


def _warnings(found: Duplicates, confirmed: Sequence[Confirmed]) -> Iterator[str]:
    for cluster in found.largest[:1]:
        if (count := cluster.size - 1) >= _FEW and count > _CLUSTER_SHARE * found.documents:
            yield (
                f"{count:,} documents, {count / found.documents:.0%} of all, are near-duplicates of {cluster.id!r}. "
                "If they only share a template or a header, raise `threshold`, or take that out of the text."
            )
    if files := list(_outsized_files(found, confirmed)):
        more = f"; and {len(files) - _FILES_SHOWN:,} more" if len(files) > _FILES_SHOWN else ""
        yield (
            f"Near-duplicates are far more common in some files than in the rest: {'; '.join(files[:_FILES_SHOWN])}"
            f"{more}. Look at their findings, to be sure that they are copies."
        )
    if repeats := sum(each.repeats for each in confirmed):
        yield (
            f"{repeats:,} of the near-duplicates are entries that repeat a document in the index. "
            "To keep such repeats, put this step before the one that makes them."
        )
    if found.unsettled:
        yield (
            f"{found.unsettled:,} documents stay undecided, at the end of very long chains of near-duplicates. "
            "A second `deduplicate` step would follow the chains further."
        )


def _outsized_files(found: Duplicates, confirmed: Sequence[Confirmed]) -> Iterator[str]:
    sizes = total(each.documents_by_file for each in confirmed)
    for label, count in total(each.duplicates_by_file for each in confirmed).most_common():
        share, rest = count / sizes[label], found.documents - sizes[label]
        if count >= _FEW and share > _FILE_SHARE and rest and share > 2 * (found.duplicates - count) / rest:
            yield f"{count:,} of the {sizes[label]:,} documents of {label.removesuffix(':').removesuffix('/doc-')}"
