"""Finds what to compare with what, and how little of it must be read."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from os.path import realpath
from pathlib import Path
from tempfile import TemporaryDirectory

from shardwright.cli.diff import examples, records
from shardwright.cli.diff.examples import Example, Specimen
from shardwright.cli.diff.matching import EXAMPLES, TemporaryJob, match
from shardwright.cli.inspect.places import FoundCorpus, find, root_of, shown
from shardwright.core.measure import Measure, Measured
from shardwright.core.reporter import Reporter
from shardwright.errors import ConfigError
from shardwright.reading.mixtures.identity import stream_digest
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.runners.base import usable_cores
from shardwright.runners.dispatch import Dispatcher
from shardwright.runners.local import LocalRunner
from shardwright.storage.faults import FaultError


@dataclass
class Comparison:
    """Of one corpus, mixture or export with its counterpart. The counts are of documents."""

    name: str
    same: int = 0
    added: int = 0
    removed: int = 0
    changed: int = 0
    by_fingerprint: bool = False  # so that no token was read
    differences: list[str] = field(default_factory=list)  # those that count, beside the documents
    notes: list[str] = field(default_factory=list)  # those that don't
    settings: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)

    @property
    def equal(self) -> bool:
        return not (self.added or self.removed or self.changed or self.differences)


def compare(a: str, b: str, dtype: str | None, workers: int | None, reporter: Reporter) -> list[Comparison]:
    pairs, comparisons = _counterparts(a, b, dtype), []
    for name, old, new in pairs:
        if old and new and _fingerprints_agree(old, new):
            comparisons.append(Comparison(name, same=_recorded_documents(old), by_fingerprint=True))
            continue
        with (
            TemporaryDirectory(prefix="shardwright-diff-") as scratch,
            closing(LocalRunner(workers or usable_cores())) as runner,
        ):
            comparison = Comparison(name)
            _compare_records(comparison, old, new)
            if _is_export(old) or _is_export(new):
                _compare_exports(comparison, old, new)
            else:
                job = TemporaryJob(Dispatcher(runner, reporter, Path(scratch)), Path(scratch))
                _compare_documents(comparison, old, new, job)
                _compare_mixtures(comparison, old, new)
            comparisons.append(comparison)
    return comparisons


def _counterparts(a: str, b: str, dtype: str | None) -> list[tuple[str, FoundCorpus | None, FoundCorpus | None]]:
    """The folders of two builds go by their names."""
    old, new = _sound(a, dtype), _sound(b, dtype)
    is_build = [found[0].place != root_of(path) or len(found) > 1 for path, found in ((a, old), (b, new))]
    if all(is_build):
        before, after = ({each.name: each for each in found} for found in (old, new))
        return [(name, before.get(name), after.get(name)) for name in before | after]
    for build, corpus, found in (a, b, old), (b, a, new):
        if len(found) > 1:
            raise ConfigError(
                f"{shown(root_of(build))} is a build, but {shown(root_of(corpus))} is one corpus. "
                f"Give two builds, or one of this build's folders: {', '.join(each.name for each in found)}."
            )
    if _is_export(old[0]) != _is_export(new[0]):
        export = old[0] if _is_export(old[0]) else new[0]
        raise ConfigError(f"{shown(export.place)} is an export, whose rows can't be read. Give what it was made from.")
    return [(new[0].name, old[0], new[0])]


def _sound(path: str, dtype: str | None) -> list[FoundCorpus]:
    """What is damaged or unfinished has no answer."""
    found = find(path, None, dtype)
    for each in found:
        for _, error in each.catalog.refusals:
            raise error
        for fault in each.catalog.faults:
            raise FaultError(fault)
    return found


def _is_export(found: FoundCorpus | None) -> bool:
    return bool(found and found.manifest and found.manifest.export)


def _recorded_documents(found: FoundCorpus) -> int:
    """As a scan would count them."""
    assert found.manifest
    if blend := found.manifest.mixture:
        return sum(member.documents for source in blend.sources for member in source.members)
    return 0 if found.manifest.export else found.manifest.documents


def _fingerprints_agree(old: FoundCorpus, new: FoundCorpus) -> bool:
    """A fingerprint covers only the ends of a linked file that has no checksum, so that must be the very same file."""
    if not (old.manifest and new.manifest and old.manifest.to_bytes() == new.manifest.to_bytes()):
        return False
    unhashed = [link.path for link in old.manifest.every_link() if not link.blake3]
    return all(realpath(f"{old.folder}/{path}") == realpath(f"{new.folder}/{path}") for path in unhashed)


def _compare_records(comparison: Comparison, old: FoundCorpus | None, new: FoundCorpus | None) -> None:
    if not (old and new):
        comparison.differences.append(f"only {'A' if old else 'B'} has it")
        return
    if not (old.manifest and new.manifest and old.folder and new.folder):
        return
    comparison.settings = records.differing_settings(old.manifest, new.manifest)
    comparison.inputs = records.differing_inputs(old.manifest, new.manifest, old.folder, new.folder)


def _compare_mixtures(comparison: Comparison, old: FoundCorpus | None, new: FoundCorpus | None) -> None:
    """After their documents."""
    before, after = (each.manifest.mixture if each and each.manifest else None for each in (old, new))
    if not (before and after and old and new and old.folder and new.folder):
        return
    comparison.differences += records.differing_samples(before, after)
    if comparison.equal:
        comparison.differences += records.differing_shares(before, after)
    if comparison.equal and _streams(old.folder) != _streams(new.folder):
        causes = "the inputs' names, order and files" + ", and on what earlier phases gave" * bool(after.phases)
        comparison.notes.append(f"its samples may differ, since they depend on {causes}")


def _streams(folder: str) -> dict[str, str]:
    mixture = Mixture.open(folder)
    return {split: stream_digest(mixture, split, None) for split in mixture.samples}


def _compare_exports(comparison: Comparison, old: FoundCorpus | None, new: FoundCorpus | None) -> None:
    if old and new:
        before, after = (each.manifest and each.manifest.export and each.manifest.every_file() for each in (old, new))
        if before != after:
            comparison.differences.append("its files differ, and the rows of an export are not compared")


def _compare_documents(
    comparison: Comparison, old: FoundCorpus | None, new: FoundCorpus | None, job: TemporaryJob
) -> None:
    a, b = _measured(old, job), _measured(new, job)
    in_a, in_b = (sum(shard.documents for shard in shards) for shards in (a, b))
    added: Sequence[int] = range(in_a, in_a + in_b)[:EXAMPLES]
    removed: Sequence[int] = range(in_a)[:EXAMPLES]
    changed: Sequence[tuple[int, int]] = ()
    comparison.added, comparison.removed = in_b, in_a
    if in_a and in_b:
        found = match(a, b, job)
        comparison.same, comparison.changed = found.same, found.changed
        comparison.added, comparison.removed = found.added, found.removed
        added, removed, changed = found.first_added, found.first_removed, found.first_changed
        if found.same == in_a == in_b:
            comparison.notes += ["the documents are in another order"] * (not found.same_order)
            comparison.notes += ["the documents are cut into other sequences"] * (not found.same_boundaries)
    if sections := sorted({section for shard in (*a, *b) for section in shard.sections}):
        comparison.notes.append(f"these sections were not compared: {', '.join(sections)}")

    def specimen(number: int) -> Specimen:
        side = old if number < in_a else new
        return Specimen([*a, *b], number, side.folder if side else None)

    if old and new:
        comparison.examples += [examples.unpaired("added", specimen(number)) for number in added]
        comparison.examples += [examples.unpaired("removed", specimen(number)) for number in removed]
        comparison.examples += [examples.changed(*map(specimen, pair)) for pair in changed]


def _measured(found: FoundCorpus | None, job: TemporaryJob) -> list[Measured]:
    """Split by split, so that the order of documents is that within each."""
    refs = sorted(found.catalog.shards if found else (), key=lambda ref: ref.split)
    return job.run_all("reading indexes", list(map(Measure, refs)), "shards")
