"""`validate`: every fault of a dataset that can be found."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, Literal

from pydantic import Field, StrictBool

from shardwright import __version__
from shardwright.core.dataset import StoredDataset
from shardwright.core.job import PassingStep, StepContext
from shardwright.core.step import Kind, Scope
from shardwright.core.traits import Traits
from shardwright.core.work import Work
from shardwright.errors import DataError, Error, SettingError
from shardwright.reading.manifests import every_file, file_faults
from shardwright.schemas.fields import Length, PositiveCount, PositiveLength
from shardwright.schemas.manifest import TokenizerRecord
from shardwright.sources.files import current_stamp
from shardwright.steps.open import Open
from shardwright.steps.validate.corpus import Corpus, Subject
from shardwright.steps.validate.examine import examine
from shardwright.steps.validate.findings import Report, lines
from shardwright.steps.validate.markers import added_bos
from shardwright.steps.validate.mixtures import corpus_with_mixtures
from shardwright.storage.checksums import checksum_json
from shardwright.storage.locations import locate

_REMEMBERED = 8  # passes: steps of one name on one input share a journal


class Validate(PassingStep):
    """Check a dataset's structure, checksums, IDs, spans and markers. Errors stop the run; warnings don't."""

    step_type = "validate"
    step_version = 2  # raised with each new check, so that no earlier pass is remembered
    step_takes = (Kind.DATASET,)
    step_gives = Kind.DATASET
    step_checks = True

    depth: Literal["full", "index"] = Field("full", description="`full` reads every token; `index` only the indexes.")
    vocab_size: PositiveCount | None = Field(None, description="Every ID must be below this. Default: the manifest's.")
    bos: StrictBool | Length | None = Field(
        None,
        description="What every document must begin with: an ID, true (what the tokenizer adds) or false (anything). "
        "Default: only warn if some lack it.",
    )
    eos: StrictBool | Length | None = Field(
        None,
        description="What every document must end with: an ID, true (the tokenizer's own marker) or false (anything). "
        "Default: the manifest's.",
    )
    max_tokens: PositiveLength | None = Field(
        None, description="The most tokens in a sequence. Default: the manifest's."
    )

    def recorded_settings(self) -> dict[str, Any]:
        return {key: value for key, value in super().recorded_settings().items() if (key, value) != ("bos", None)}

    def idle_settings(self, inputs: Sequence[Traits]) -> dict[str, str | None]:
        unread = "with `depth: index`, which reads no token" if self.depth == "index" else None
        return {name: unread for name in ("vocab_size", "bos", "eos") if getattr(self, name) is not False}

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        [given] = inputs
        if self.bos is True and not (given.tokenizer and given.tokenizer.identity):
            raise _unknown_bos(given.name)
        if self.eos is True and not (given.likely_tokenizer and given.likely_tokenizer.end_marker is not None):
            raise SettingError("eos", f"the end marker of {given.name} is not known. Give its ID, or the tokenizer.")
        return given

    def give(self, context: StepContext) -> StoredDataset:
        dataset = context.datasets[0]
        corpus = _corpus_of(dataset)
        if self.eos is True and (assumed := dataset.traits.assumed):
            corpus.subjects = [replace(subject, end_marker=assumed.end_marker) for subject in corpus.subjects]
        corpus = self._expected(corpus, dataset.traits.tokenizer, dataset.attachments)
        settings = self.recorded_settings()
        key = checksum_json([__version__, self.step_version, dataset.fingerprint, settings, _stamps(corpus)])
        passes = dict(context.journal.read())
        if key in passes and not corpus.findings:
            warnings = passes[key]
        else:
            report = examine(corpus, self.depth == "full", context.work)
            warnings = list(lines(report.warnings))
            if report.errors:
                listed = [*lines(report.errors), *(f"warning: {line}" for line in warnings)]
                raise DataError("\n".join([f"{context.name}: {dataset.name} is not valid.", *listed]))
            context.journal.restart([*passes.items(), (key, warnings)][-_REMEMBERED:])
            context.reporter.note(f"{context.name}: {dataset.name} has no errors in {report.tokens:,} tokens.")
        for warning in warnings:
            context.reporter.warn(f"{context.name}: {warning}")
        return dataset

    def report(self, opening: Open, scope: Scope, work: Work) -> Report:
        """The findings for any corpus, even one that `opening` would refuse. Nothing is written."""
        tokenizer, files = opening.given_tokenizer(scope)
        corpus, mixtures = corpus_with_mixtures(opening, scope)
        report = examine(self._expected(corpus, tokenizer, lambda: files), self.depth == "full", work)
        # What a trainer makes of a mixture's shards was settled when its configs were written.
        linked = tuple(f"{mixture.folder}/" for mixture in mixtures)
        kept = [each for each in report.warnings if not (each.file.startswith(linked) and "trainer" in each.check)]
        return replace(report, warnings=kept)

    def _expected(
        self, corpus: Corpus, tokenizer: TokenizerRecord | None, files: Callable[[], Mapping[str, bytes]]
    ) -> Corpus:
        added = cache(lambda: added_bos(files()) if tokenizer and tokenizer.identity else None)
        subjects = [self._expecting(subject, tokenizer) for subject in corpus.subjects]
        required = self.bos is not None
        return replace(corpus, subjects=[replace(s, bos=self._bos(s, added), bos_required=required) for s in subjects])

    def _bos(self, subject: Subject, added: Callable[[], int | None]) -> int | None:
        if self.bos is None:
            return subject.bos if subject.record else added()
        if self.bos is not True:
            return None if self.bos is False else self.bos
        if (bos := added() if subject.bos is None else subject.bos) is None:
            raise _unknown_bos(subject.name)
        return bos

    def _expecting(self, subject: Subject, tokenizer: TokenizerRecord | None) -> Subject:
        """The settings go before the tokenizer, and that before the shard's manifest."""
        eos: int | None = subject.eos if self.eos is None else None if self.eos is False else self.eos
        own = tokenizer.end_marker if tokenizer and tokenizer.identity else subject.end_marker
        if self.eos is True and (eos := own) is None:
            raise SettingError("eos", f"the end marker of {subject.name} is not known. Give its ID, or the tokenizer.")
        vocab_size = self.vocab_size or (tokenizer.vocab_size if tokenizer else subject.vocab_size)
        end_marker, max_tokens = None if self.eos is False else own, self.max_tokens or subject.max_tokens
        return replace(subject, vocab_size=vocab_size, eos=eos, end_marker=end_marker, max_tokens=max_tokens)


def _unknown_bos(name: str) -> SettingError:
    return SettingError("bos", f"the BOS of {name} is not known. Give its ID, or a tokenizer that adds one.")


def _corpus_of(dataset: StoredDataset) -> Corpus:
    corpus = Corpus()
    if dataset.catalog:
        corpus.add_catalog(dataset.catalog)
    elif dataset.folder and dataset.manifest:
        folder, described = locate(dataset.folder), dataset.manifest.model_dump(mode="json")
        corpus.add(dataset.shards, {folder: described}, file_faults(folder, every_file(described)))
    else:
        corpus.add(dataset.shards, {}, ())
    return corpus


def _stamps(corpus: Corpus) -> list[object]:
    """All that the findings depend on, short of reading the files."""
    stamps: list[object] = [
        [s.vocab_size, s.bos, s.eos, s.end_marker, s.max_tokens, s.record and s.record.model_dump()]
        for s in corpus.subjects
    ]
    for file in sorted({*corpus.checksums, *(file for subject in corpus.subjects for file in subject.ref.files)}):
        try:
            stamps.append(current_stamp(file))
        except (Error, OSError):  # the checks will say why
            stamps.append(None)
    return stamps
