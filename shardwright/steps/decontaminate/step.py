"""`decontaminate`: drops the documents that hold an item of a benchmark."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, field_validator

from shardwright import tuning
from shardwright.batches.ragged import Array
from shardwright.core.job import Job
from shardwright.core.reporter import Reporter
from shardwright.core.side_sources import SideSource
from shardwright.core.step import Scope
from shardwright.core.traits import Traits
from shardwright.core.vocabulary import vocabulary_of
from shardwright.errors import DataError, SettingError
from shardwright.schemas.contamination import CONTAMINATION_FILE, BenchmarkRecord, Contamination
from shardwright.schemas.fields import PositiveLength, Share
from shardwright.schemas.manifest import Manifest
from shardwright.steps.decontaminate.findings import WriteFindings, WrittenFindings, read_matches
from shardwright.steps.decontaminate.index import FEWEST_WORDS, Rule
from shardwright.steps.decontaminate.indexing import IndexItems
from shardwright.steps.decontaminate.matching import MatchRange
from shardwright.steps.source import Source
from shardwright.writers.views.choice import Choice, write_choice
from shardwright.writers.views.cuts import warn_of_cuts
from shardwright.writers.views.manifest import IndexStep, refuse_url
from shardwright.writers.views.scan import ScanRange, scan_ranges


class Decontaminate(IndexStep):
    """Drop the documents that hold an item of a benchmark, by writing a new index over the unchanged data files."""

    step_type = "decontaminate"
    step_writes = "decontaminated"

    benchmarks: dict[str, Source | str] = Field(
        min_length=1,
        description="By name, each benchmark's path, or the settings of a `source`. An item is a row's `text`.",
    )
    ngram: Annotated[PositiveLength, Field(le=100)] = Field(
        default=8, description="How many words in a row are compared. A shorter item must occur whole."
    )
    threshold: Share = Field(
        default=0.5, description="The share of an item's distinct n-grams that one document must hold."
    )
    drop: bool = Field(default=True, description="With false, write the findings and keep every document.")

    @field_validator("benchmarks", mode="before")
    @classmethod
    def _each_has_a_source(cls, given: object) -> object:
        for name, source in given.items() if isinstance(given, dict) else ():
            if source is None:
                raise ValueError(f"{name!r} is a name without a path. Give both, as in {{quiz: quiz.jsonl}}.")
        return given

    def _sources(self) -> list[tuple[str, Source]]:
        """By name, so that their order in the file decides nothing."""
        return [
            (name, Source(path=own) if isinstance(own, str) else own) for name, own in sorted(self.benchmarks.items())
        ]

    def recorded_settings(self) -> dict[str, Any]:
        sources = {name: source.recorded_settings() for name, source in self._sources()}
        return super().recorded_settings() | {"benchmarks": sources}

    def settings_in(self, scope: Scope) -> dict[str, Any]:
        settings = self.recorded_settings()
        benchmarks, defaults = settings.pop("benchmarks"), Source().recorded_settings()
        for name, source in self._sources():
            benchmarks[name]["exclude_ids"] = source.exclude_ids and scope.id_file(source.exclude_ids).digest()
            own = {key: value for key, value in benchmarks[name].items() if value != defaults.get(key)}
            # Flat, so that the reason for a rebuild names the one setting that changed.
            settings |= {f"benchmarks.{name}.{key}": value for key, value in own.items()}
        return settings | {"benchmarks": list(benchmarks)}

    def side_sources(self, scope: Scope) -> dict[str, SideSource]:
        return {name: _open_benchmark(f"benchmarks.{name}", source, scope) for name, source in self._sources()}

    def reads_tokens(self) -> bool:
        return True

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        [given] = inputs
        refuse_url(given)
        vocabulary_of(given)
        return replace(given.selected() if self.drop else given, name=name)

    def build(self, job: Job) -> Manifest:
        rule, index = Rule(self.ngram, self.threshold), job.scratch / "items"
        if not (shards := scan_ranges(job, tuning.WORD_SCAN_TOKENS)):
            raise DataError(f"{job.name} would be empty: its input {job.datasets[0].name!r} has no documents.")
        warn_of_cuts(job)
        [indexed] = job.run_all("reading benchmarks", [IndexItems(job.side_sources, rule, index)], "parts")
        for warning in (*indexed.warnings, *(text for record in indexed.benchmarks for text in _doubts(record))):
            job.reporter.warn(warning)
        vocabulary = job.work.share(vocabulary_of(job.datasets[0].traits))
        tasks = [MatchRange(documents, rule, index, vocabulary) for own in shards for documents in own]
        counts = job.run_all("checking", tasks, "parts")
        matched = {task.documents.ref.name for task, count in zip(tasks, counts, strict=True) if count}
        # A pattern that matches no file is an error to most readers of Parquet.
        listed = [own for own in shards if own[0].ref.name in matched] or shards[:1]
        writing = [WriteFindings(own, list(job.side_sources), index, job.staging) for own in listed]
        written = job.run_all("listing", writing)
        summary = self._summary(indexed.benchmarks, [own[0] for own in listed], written)
        _report(summary, job.reporter, job.folder)
        manifest = write_choice(job, shards, _Clean(self.drop))
        files = [*manifest.files, *(each.file for each in written), job.write(CONTAMINATION_FILE, summary.to_bytes())]
        return manifest.model_copy(update={"files": files})

    def _summary(
        self, records: Sequence[BenchmarkRecord], ranges: Sequence[ScanRange], written: Sequence[WrittenFindings]
    ) -> Contamination:
        edges = np.cumsum([record.items for record in records])
        found = np.zeros(edges[-1], bool)
        for documents in ranges:
            found[documents.load("found", "i8")] = True
        holders = np.sum([each.by_benchmark for each in written], axis=0).tolist()
        return Contamination(
            ngram=self.ngram,
            threshold=self.threshold,
            dropped=self.drop,
            documents=sum(each.documents for each in written),
            benchmarks=[
                record.model_copy(update={"found": int(own.sum()), "documents": count})
                for record, own, count in zip(records, np.split(found, edges[:-1]), holders, strict=True)
            ],
        )


@contextmanager
def _inside(setting: str) -> Iterator[None]:
    try:
        yield
    except SettingError as error:
        raise SettingError(f"{setting}.{error.setting}", error.problem) from None


def _open_benchmark(setting: str, source: Source, scope: Scope) -> SideSource:
    with _inside(setting):
        for key in ("name", "input", "attributes"):
            if getattr(source, key, None):
                raise SettingError(key, "a benchmark has no use for this setting of a source. Remove it.")
        if others := sorted(source.columns.keys() - {"text", "id"}):
            raise SettingError(
                f"columns.{others[0]}",
                "an item has only a `text` and an `id`. To join several fields, write "
                '{text: {template: "{{ question }} {{ answer }}"}}.',
            )
        reader, files = source.open_files(replace(scope, warn=lambda text: scope.warn(f"{setting}: {text}")))
    return SideSource(reader, files, source.limit, source.max_bad_rows)


def _doubts(record: BenchmarkRecord) -> Iterator[str]:
    name = f"The benchmark {record.name!r}"
    if record.bad_rows:
        yield f"{name} has {record.bad_rows:,} bad row(s), which were skipped and so not checked."
    if not record.items:
        yield f"{name} has no items, so nothing is checked against it. Check its files and `where`."
    elif record.too_short == record.items:
        yield f"{name} has no item of {FEWEST_WORDS} words or more, so nothing is checked against it. Check `columns`."
    if record.only_template:
        yield (
            f"{name} has {record.only_template:,} item(s) that can't be checked, since many other items share every "
            "n-gram of theirs. Add a field that tells them apart to `columns.text`, or raise `ngram`."
        )
    if record.mostly_template:
        yield (
            f"{name} has {record.mostly_template:,} item(s) with fewer than `ngram` words of their own in a row, "
            "beside text that many items share. A page with only one of those two parts is not found. "
            "Set `columns.text` to the bare question, without a prompt, a number or a choice of answer."
        )


def _report(summary: Contamination, reporter: Reporter, folder: Path) -> None:
    fate = "dropped" if summary.dropped else "kept, as `drop` is false"
    for record in summary.benchmarks:
        template = f", {record.only_template:,} with only a template" if record.only_template else ""
        reporter.note(
            f"{record.name}: {record.found:,} of {record.items:,} items found, {record.too_short:,} too short to "
            f"check{template}; {record.documents:,} document(s) {fate}."
        )
    if summary.documents:
        reporter.note(f"The matches are listed in {folder / 'findings'}.")


@dataclass(frozen=True)
class _Clean(Choice):
    drop: bool

    @property
    def reasons(self) -> list[str]:
        return ["contaminated"]

    def fates(self, documents: ScanRange) -> Array:
        fates = np.zeros(len(documents), np.uint8)
        for matches in read_matches([documents]) if self.drop else ():
            fates[matches["document"] - documents.start] = 1
        return fates
