"""A step's last build, and whether it still holds."""

from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests
from shardwright.core.reporter import Reporter
from shardwright.core.stream import Stream
from shardwright.pipeline import commit, staleness
from shardwright.pipeline.frozen import is_frozen
from shardwright.pipeline.plan import Planned, StepInputs, fingerprints_of
from shardwright.reading.manifests import MANIFEST, file_faults
from shardwright.runners.workspace import StepDirs
from shardwright.schemas.manifest import Manifest, StepRecord

_UNFINISHED = "the last run did not finish it"


def compare(
    planned: Planned, inputs: StepInputs, dirs: StepDirs, digests: Digests, reporter: Reporter, dry: bool
) -> tuple[StoredDataset | None, list[str]]:
    """The last build, if it can be read, and the reasons to build anew."""
    old = commit.last_build(dirs)
    if old is None or not dirs.folder.exists():
        return None, [_UNFINISHED if dirs.building.exists() or commit.is_marked(dirs) else "it was never built"]
    if planned.forced:
        return None, ["it was forced"]
    if dirs.forced and not is_frozen(dirs.folder):
        return None, ["it was forced, and the last run did not finish it"]
    reasons = list(staleness.changed_settings(_upgraded(planned, old, reporter, dry), planned.records))
    reasons += staleness.changed_datasets(old.inputs, fingerprints_of(inputs))
    if commit.is_marked(dirs):
        return None, reasons or [_UNFINISHED]
    faults = digests.altered_outputs(dirs.folder, old.every_file())
    for link in old.every_link():
        if any(file_faults(str(dirs.folder), [link.model_dump()])):
            faults[link.path] = "no longer leads to the same file"
    last = StoredDataset.from_manifest(planned.traits, dirs.folder, old, frozenset(faults))
    reasons += staleness.changed_loaded_modules(last.modules(), planned.base)
    reasons = reasons or list(staleness.overstated_tokenizer(old, planned.traits_from(inputs)))
    if any(isinstance(given, Stream) or given.is_decoded for given in inputs):
        reasons = reasons or list(staleness.changed_tokenizer(old, planned.traits_from(inputs), inputs))
    if planned.streams:
        reasons += staleness.changed_files(last, planned.streams, digests)
    manifest = dirs.folder / MANIFEST
    if commit.read_manifest(dirs.folder) is None:
        faults[MANIFEST] = "was altered" if manifest.exists() else "is missing"
    return last, reasons + [f"{dirs.folder.name}/{name} {fault}" for name, fault in faults.items()]


def unstored(planned: Planned, old: Manifest, reporter: Reporter) -> list[str]:
    """Earlier releases stored no attributes. They are worth a rebuild, unless it would tokenize again."""
    codes = [planned.code, *(stage.code for each in planned.fused for stage in each.stages)]
    names = [name for code in codes if code for name in code.added.names if name not in old.attributes]
    reasons = [f"an earlier release did not store the attribute {name!r}" for name in dict.fromkeys(names)]
    if reasons and planned.streams:
        remedy = f"To tokenize again and store it, run with --force {planned.node.name}."
        reporter.warn(f"{planned.node.name}: {staleness.summary(reasons)}. {remedy}")
    return [] if planned.streams else reasons


def _upgraded(planned: Planned, old: Manifest, reporter: Reporter, dry: bool) -> list[StepRecord]:
    """The last build's settings, as this release spells them."""
    formers = [former for each in planned.fused for former in each.formers if former.record in old.settings]
    for former in formers if not dry else ():
        if warning := former.adopt():
            reporter.warn(warning)
    records = list(old.settings)
    for former in formers:  # in order, since two steps may have differed only in a secret
        if former.record in records:
            records[records.index(former.record)] = former.current
    return records
