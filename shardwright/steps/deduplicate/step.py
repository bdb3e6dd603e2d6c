"""`deduplicate`: a view without the near-duplicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import realpath
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from shardwright import tuning
from shardwright.batches.attributes import BOOLEAN, INTEGER, NULL, NUMBER, TOKENS
from shardwright.batches.ragged import Array
from shardwright.core.job import Job
from shardwright.core.measure import measure
from shardwright.core.traits import Traits
from shardwright.core.vocabulary import vocabulary_of
from shardwright.core.work import Shared
from shardwright.errors import DataError, SettingError, did_you_mean
from shardwright.schemas.duplicates import DUPLICATES_FILE, Duplicates
from shardwright.schemas.fields import PositiveLength, Settings, Share
from shardwright.schemas.manifest import FileRecord, Manifest
from shardwright.steps.deduplicate import summary
from shardwright.steps.deduplicate.buckets import ListEntries
from shardwright.steps.deduplicate.confirming import FINDING, FINDINGS, Confirm
from shardwright.steps.deduplicate.corpus import ComparedCorpus, ComparedShard
from shardwright.steps.deduplicate.findings import WriteDuplicates
from shardwright.steps.deduplicate.minhash import Bands
from shardwright.steps.deduplicate.passes import Searched, search
from shardwright.steps.deduplicate.resolving import RoundResult
from shardwright.steps.deduplicate.signatures import delete_others, identify_shards
from shardwright.storage.checksums import checksum_bytes
from shardwright.writers.views.choice import Choice, write_choice
from shardwright.writers.views.cuts import warn_of_cuts
from shardwright.writers.views.manifest import IndexStep, refuse_url
from shardwright.writers.views.scan import ScanRange, cut_ranges, scan_ranges


class Highest(Settings):
    highest: str = Field(description="The attribute whose highest value wins.")


@dataclass(frozen=True)
class WithoutDuplicates(Choice):
    drop: bool

    @property
    def reasons(self) -> list[str]:
        return ["near_duplicate"]

    def fates(self, documents: ScanRange) -> Array:
        fates = np.zeros(len(documents), np.uint8)
        fates[np.fromfile(documents.file(FINDINGS), FINDING)["document"] - documents.first] = self.drop
        return fates


def _warn_of_shared_files(job: Job) -> None:
    given, *others = job.datasets
    own = {realpath(ref.data) for ref in given.shards}
    for other in others:
        if own.intersection(realpath(ref.data) for ref in other.shards):
            job.reporter.warn(
                f"{other.name!r} reads the same data files as the input, so each document that both hold counts as "
                "a near-duplicate of itself. The input is compared with itself anyway, without `against`."
            )


class Deduplicate(IndexStep):
    """Drop each document whose words are nearly those of one that stays, by writing a new index."""

    step_type = "deduplicate"
    step_writes = "deduplicated"
    step_consults = "against"

    threshold: Annotated[Share, Field(ge=0.1)] = Field(
        default=0.8, description="The least Jaccard similarity of two documents' sets of n-grams. 1 means equal sets."
    )
    ngram: Annotated[PositiveLength, Field(le=100)] = Field(
        default=5, description="The words in an n-gram. A shorter document is one n-gram."
    )
    keep: Literal["first", "longest"] | Highest = Field(
        default="first",
        description="Which copy stays: the first, the one with the most tokens, or {highest: ATTRIBUTE}.",
    )
    against: str | list[str] = Field(
        default=[],
        description="Other datasets, whose copies win and which lose nothing: steps by name or, in a command, paths.",
    )
    drop: bool = Field(default=True, description="With false, only write the findings.")

    def recorded_settings(self) -> dict[str, Any]:
        return super().recorded_settings() | {"against": self.consulted_names()}

    def reads_tokens(self) -> bool:
        return True

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        given, *others = inputs
        refuse_url(given)
        vocabulary_of(given)
        for other in others:
            vocabulary_of(other, "against")
        self._highest(given)
        return replace(given.selected() if self.drop else given, name=name)

    def _highest(self, given: Traits) -> dict[str, str]:
        """The attribute that ranks documents, if any, with its type."""
        if self.keep == "first":
            return {}
        name, types = TOKENS if self.keep == "longest" else self.keep.highest, {TOKENS: INTEGER, **given.attributes}
        if name not in types:
            hint = did_you_mean(name, types) or f" It has {', '.join(types)}. Add it under `attributes` of the source."
            raise SettingError("keep", f"{given.name!r} has no attribute {name!r}.{hint}")
        if types[name] not in (INTEGER, NUMBER, BOOLEAN, NULL):
            raise SettingError("keep", f"the attribute {name!r} has the type {types[name]}. Name one that is a number.")
        return {name: types[name]}

    def build(self, job: Job) -> Manifest:
        shards = scan_ranges(job, tuning.MINHASH_TOKENS, tuning.MINHASH_DOCUMENTS)
        if not shards:
            raise DataError(f"{job.name} would be empty: its input {job.datasets[0].name!r} has no documents.")
        warn_of_cuts(job)
        _warn_of_shared_files(job)
        bands = Bands.for_threshold(self.threshold)
        corpus, kept = self._corpus(job, shards, bands)
        highest = self._highest(job.datasets[0].traits)
        if NULL in highest.values():
            job.reporter.warn(f"`keep` has no effect, since no document has a value for {next(iter(highest))!r}.")

        def listing(earlier: RoundResult | None, name: str) -> list[ListEntries]:
            return [ListEntries(each, corpus, bands, file, highest, earlier, name) for each, file in kept]

        files = self._report(job, shards, corpus, bands, search(job, corpus, self.threshold, listing))
        manifest = write_choice(job, shards, WithoutDuplicates(self.drop))
        return manifest.model_copy(update={"files": [*manifest.files, *files]})

    def _corpus(
        self, job: Job, shards: list[list[ScanRange]], bands: Bands
    ) -> tuple[Shared[ComparedCorpus], list[tuple[ScanRange, Path]]]:
        """Also every range, with the file that keeps its keys."""
        members: list[ComparedShard] = []
        kept: list[tuple[ScanRange, Path]] = []
        for number, dataset in enumerate(job.datasets):
            if number:
                before = sum(len(each) for each, _ in kept)
                limits = tuning.MINHASH_TOKENS, tuning.MINHASH_DOCUMENTS
                shards = cut_ranges(measure(dataset, job.work), job.scratch, *limits, before)
            vocabulary = vocabulary_of(dataset.traits)
            words = checksum_bytes(vocabulary.tokenizer), vocabulary.record
            names = identify_shards(dataset, job.digests, [*words, self.ngram, bands.count, bands.rows])
            members += [
                ComparedShard(own[0].ref, own[0].first, dataset.name if number else None, vocabulary) for own in shards
            ]
            # Equal shards get a file each, so that no two tasks write the same.
            taken = {file.name.partition("-")[0] for _, file in kept}
            for own in shards:
                name = names[own[0].ref.name]
                name = f"{name}.{own[0].first}" if name in taken else name
                taken.add(name)
                kept += [(each, job.cache / f"{name}-{each.start}-{each.stop}") for each in own]
        delete_others(job.cache, (file for _, file in kept))
        return job.work.share(ComparedCorpus(members, self.ngram)), kept

    def _report(
        self, job: Job, shards: list[list[ScanRange]], corpus: Shared[ComparedCorpus], bands: Bands, searched: Searched
    ) -> list[FileRecord]:
        tasks = [Confirm(each, corpus, self.threshold, searched.outcome) for own in shards for each in own]
        confirmed = job.run_all("checking", tasks, "parts")
        sizes, largest = summary.count_clusters(job, corpus, confirmed)
        similarities = summary.total(each.percentages for each in confirmed)
        of_against = summary.total(each.of_against for each in confirmed)
        found = Duplicates(
            ngram=self.ngram,
            threshold=self.threshold,
            bands=bands.count,
            rows=bands.rows,
            dropped=self.drop,
            documents=sum(len(task.documents) for task in tasks),
            without_words=searched.without_words,
            duplicates=similarities.total(),
            of_against={other.name: of_against[other.name] for other in job.datasets[1:]},
            of_held_out=sum(each.of_held_out for each in confirmed),
            compared=searched.compared,
            bounded=sum(each.bounded for each in confirmed),
            unsettled=sum(each.unsettled for each in confirmed),
            cluster_sizes=sizes,
            similarities=similarities,
            largest=largest,
        )
        summary.tell(job, found, confirmed)
        hit = {task.documents.ref.name for task, each in zip(tasks, confirmed, strict=True) if each.percentages}
        with_findings = [own for own in shards if own[0].ref.name in hit] or shards[:1]
        files = job.run_all("writing findings", [WriteDuplicates(own, corpus, job.staging) for own in with_findings])
        return [*files, job.write(DUPLICATES_FILE, found.to_bytes())]
