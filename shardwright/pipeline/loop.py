"""The run loop: for each step that writes, decide whether it must, build it and commit it."""

import errno
from collections.abc import Sequence
from contextlib import closing, nullcontext
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from shardwright import __version__
from shardwright.core.custom.modules import MODULES_FILE, ModuleLog, changed_modules, read_modules
from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests, Unchecked, input_file
from shardwright.core.job import Job, PassingStep, StepContext, WritingStep
from shardwright.core.journal import Journal
from shardwright.core.reporter import Estimate, Reporter, StepResult
from shardwright.core.side_sources import SIDE_FILES, identify_files
from shardwright.core.stream import Stream
from shardwright.errors import ConfigError, RunError, SetbackError
from shardwright.pipeline import commit, last_build, phases, staleness
from shardwright.pipeline.beneath import DataBeneath
from shardwright.pipeline.file.definition import Node
from shardwright.pipeline.frozen import is_frozen, renew_configs
from shardwright.pipeline.fusing import FusedSteps
from shardwright.pipeline.neighbours import Neighbours
from shardwright.pipeline.plan import Planned, StepInputs, fingerprints_of
from shardwright.runners.base import Runner, usable_cores
from shardwright.runners.choosing import stop_leftovers
from shardwright.runners.dispatch import Dispatcher
from shardwright.runners.local import LocalRunner
from shardwright.runners.workspace import ReadOnlyError, StepDirs, Workspace
from shardwright.schemas.manifest import FileRecord, Manifest
from shardwright.storage.checksums import checksum_json

if TYPE_CHECKING:
    from shardwright.pipeline.estimating import Estimator

_STAGED = "the last run built it, but did not finish moving it into place"


class RunLoop:
    def __init__(
        self,
        workspace: Workspace,
        runner: Runner,
        reporter: Reporter,
        dry: bool,
        most_bytes: int | None = None,
        estimator: "Estimator | None" = None,
        neighbours: Neighbours | None = None,
    ) -> None:
        """A `dry` loop only says what it would build, and writes nothing. It hashes no more than `most_bytes`."""
        self._workspace, self._runner, self._reporter, self._dry = workspace, runner, reporter, dry
        self._estimator, self._neighbours = estimator, neighbours or Neighbours(workspace)
        self._folders: set[Path] = set()  # those that this run sees to
        self._work = Dispatcher(runner, reporter, workspace.shared)
        self._digests = Digests(workspace.stamps, self._work, most_bytes)
        self._given: dict[Node, StoredDataset] = {}  # a dry loop has no entry for what it would build
        self._finished: list[StoredDataset] = []

    def run(self, steps: Sequence[Planned]) -> list[StepResult]:
        self._folders = {self._workspace.dirs(planned.node.name).folder for planned in steps}
        try:
            with nullcontext() if self._dry else self._workspace.locked(self._reporter), closing(self._runner):
                if not self._dry:
                    stop_leftovers(self._workspace, self._reporter)
                    self._refuse_frozen(steps)
                    for keep in steps[0].shortcuts if steps else ():
                        keep()
                try:
                    results = [result for planned in steps if (result := self._step(planned))]
                finally:
                    if not self._dry:
                        self._digests.save()
                nodes = [planned.node for planned in steps]
                refusals = self._neighbours.refusals(results)
                for warning in [*refusals, *phases.to_be_rebuilt(nodes, results), *self._neighbours.leftovers()]:
                    self._reporter.warn(warning)
                return results
        except ReadOnlyError as error:
            return self._read_only(steps, error)
        except SetbackError as error:
            if self._dry:
                raise
            raise RunError(f"{error} A rerun keeps the finished work.") from error
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            remedy = "Make room and run again, which keeps the finished work."
            raise RunError(f"Writing to {self._workspace.output} failed: {error.strerror}. {remedy}") from error

    def _refuse_frozen(self, steps: Sequence[Planned]) -> None:
        """A dry pass tells what would be replaced. The run shares its digests, so no file is hashed twice."""
        if self._neighbours.any_frozen(self._folders):
            dry = copy(self)
            dry._dry, dry._reporter, dry._given, dry._finished = True, Reporter(), {}, []
            if refusals := self._neighbours.refusals(filter(None, map(dry._step, steps))):
                raise ConfigError("\n".join(refusals))

    def _read_only(self, steps: Sequence[Planned], error: ReadOnlyError) -> list[StepResult]:
        """An output that is up to date needs no writing."""
        results = RunLoop(self._workspace, LocalRunner(usable_cores()), Reporter(), dry=True).run(steps)
        if stale := next((result for result in results if result.status != "up-to-date"), None):
            raise RunError(
                f"{error}, and {stale.name} must be built: {stale.reason}. Make it writable, or choose another output."
            ) from error
        self._reporter.note(f"{error}. It is up to date, but no `validate` step was run.")
        for result in results:
            self._reporter.finished(result)
        return results

    def _step(self, planned: Planned) -> StepResult | None:
        node, dirs = planned.node, self._workspace.dirs(planned.node.name)
        inputs = list(map(self._resolved, planned.inputs))
        ready = [given for given in inputs if not isinstance(given, Node)]
        waiting = [given.name for given in inputs if isinstance(given, Node)]
        try:
            if isinstance(node.step, PassingStep):
                if not waiting:
                    self._given[node] = self._passing_step(node.step, planned, ready)
                return None
            if waiting:
                reason = f"its input {waiting[0]} will be built"
                estimate = self._estimate(planned, None)
                return StepResult(node.name, node.type, "would-build", reason, 0, dirs.folder, None, estimate)
            planned = self._with_side_files(planned)
            result = self._writing_step(planned, self._fully_hashed(ready) if _copies(node) else ready, dirs)
        except Unchecked as what:
            reason = f"{what}; a run hashes them on its workers, and builds only if they changed"
            if isinstance(node.step, PassingStep):
                return None
            result = StepResult(node.name, node.type, "would-build", reason, 0, dirs.folder, None)
        finally:
            self._work.settle()
            if not self._dry:
                self._digests.save_if_due()
        self._reporter.finished(result)
        return result

    def _resolved(self, given: FusedSteps | StoredDataset | Node) -> Stream | StoredDataset | Node:
        """A node is left only in a dry loop, for a dataset that is yet to be built."""
        if not isinstance(given, FusedSteps):
            return self._given.get(given, given) if isinstance(given, Node) else given
        if isinstance(given.origin, Stream):
            return given.origin
        return self._given[given.origin].through(given.stages) if given.origin in self._given else given.origin

    def _passing_step(self, step: PassingStep, planned: Planned, inputs: StepInputs) -> StoredDataset:
        name = planned.node.name
        journal = Journal(self._workspace.state / "passed" / checksum_json([name, *fingerprints_of(inputs)]))
        context = StepContext(name, inputs, journal, self._work, self._digests, self._reporter)
        if self._dry and step.step_checks:
            return context.datasets[0]
        if planned.forced and not self._dry:
            journal.restart([])
        return step.give(context)

    def _with_side_files(self, planned: Planned) -> Planned:
        """As a setting, their content decides both whether the step is up to date and whether it may resume."""
        if not planned.side_sources:
            return planned
        *before, own = planned.records
        settings = own.settings | {SIDE_FILES: identify_files(planned.side_sources, self._digests)}
        return replace(planned, records=[*before, planned.node.record(settings)])

    def _fully_hashed(self, inputs: StepInputs) -> StepInputs:
        return [
            replace(given, fingerprint=checksum_json([given.fingerprint, digests]), unhashed=())
            if isinstance(given, StoredDataset)
            and given.unhashed
            and (digests := self._digests.of_inputs([input_file(file) for file in given.unhashed]))
            else given
            for given in inputs
        ]

    def _writing_step(self, planned: Planned, inputs: StepInputs, dirs: StepDirs) -> StepResult:
        node = planned.node
        completed = commit.awaited(dirs, fingerprints_of(inputs), self._digests) and not is_frozen(dirs.folder)
        if not self._dry:
            if completed:
                self._commit(dirs)
            commit.abandon(dirs, self._digests)
        elif completed and not planned.forced:
            return StepResult(node.name, node.type, "would-build", _STAGED, 0, dirs.folder, None)
        last, reasons = last_build.compare(planned, inputs, dirs, self._digests, self._reporter, self._dry)
        beneath = DataBeneath(_read_unhashed(node, inputs), dirs, self._digests)
        if last and last.manifest and not reasons:
            reasons = list(beneath.changes(last.manifest))
            reasons = reasons or last_build.unstored(planned, last.manifest, self._reporter)
        if last and last.manifest and not reasons:
            self._give(node, last, inputs)
            self._remember(dirs, last.manifest, beneath)
            if not self._dry:
                renew_configs(node.name, dirs.folder, _located(node, last.manifest, dirs), self._reporter)
            if completed:
                return StepResult(node.name, node.type, "built", _STAGED, 0, dirs.folder, last.manifest)
            if not self._dry:
                dirs.clear()  # what a build with other settings left
            return StepResult(node.name, node.type, "up-to-date", "nothing changed", 0, dirs.folder, last.manifest)
        reason = staleness.summary(reasons)
        for warning in self._neighbours.harmed(dirs, self._folders):
            self._reporter.warn(warning)
        if self._dry:
            estimate = self._estimate(planned, last)
            return StepResult(node.name, node.type, "would-build", reason, 0, dirs.folder, None, estimate)
        commit.refuse_foreign_manifest(dirs)
        self._reporter.started(node.name, node.type, reason)
        manifest, rows_read = self._build(planned, inputs, dirs, last, beneath)
        self._remember(dirs, manifest, beneath)
        self._give(node, StoredDataset.from_manifest(planned.traits, dirs.folder, manifest), inputs)
        return StepResult(node.name, node.type, "built", reason, rows_read, dirs.folder, manifest)

    def _commit(self, dirs: StepDirs) -> None:
        self._neighbours.refuse_commit(dirs)
        commit.commit(dirs, self._neighbours.views_of(dirs))
        self._neighbours.committed(dirs)

    def _remember(self, dirs: StepDirs, manifest: Manifest, beneath: DataBeneath) -> None:
        if not self._dry:
            self._neighbours.claim(dirs, manifest)
        if not (self._dry or self._workspace.single):
            beneath.record(manifest)

    def _estimate(self, planned: Planned, last: StoredDataset | None) -> Estimate | None:
        if not (self._estimator and planned.streams):
            return None
        earlier = [] if planned.forced else self._reusable(planned, last)
        return self._estimator.estimate(planned.node.step, planned.streams, earlier, self._digests)

    def _reusable(self, planned: Planned, last: StoredDataset | None) -> list[StoredDataset]:
        sizes = {file.size for stream in planned.streams for file in stream.files}
        built = [
            *([last] if last else []),
            *(d for d in self._finished if sizes and not sizes.isdisjoint(d.source_sizes)),
        ]
        return [dataset for dataset in built if not changed_modules(dataset.modules(), planned.base)]

    def _give(self, node: Node, stored: StoredDataset, inputs: StepInputs) -> None:
        beneath = (file for given in inputs if isinstance(given, StoredDataset) for file in given.unhashed)
        self._given[node] = replace(stored, unhashed=tuple(beneath))
        self._finished.append(stored)

    def _build(
        self, planned: Planned, inputs: StepInputs, dirs: StepDirs, last: StoredDataset | None, beneath: DataBeneath
    ) -> tuple[Manifest, int]:
        step, fingerprints = planned.node.step, fingerprints_of(inputs)
        assert isinstance(step, WritingStep)
        # The receipts of work on stored data may hold paths, so they don't outlast a move.
        places = [
            [str(dirs.folder), ref.data] for given in inputs if isinstance(given, StoredDataset) for ref in given.shards
        ]
        if changed_modules(read_modules(dirs.modules), planned.base):
            dirs.restart()
        key = checksum_json([__version__, planned.resume_key, list(fingerprints.items()), places, beneath.stamps])
        if dirs.begin(key, planned.forced):
            self._reporter.note("Going on from where the last run stopped.")
        self._neighbours.begun(dirs)
        job = Job(
            name=planned.node.name,
            traits=planned.traits_from(inputs),
            output=dirs.output,
            folder=dirs.folder,
            staging=dirs.staging,
            scratch=dirs.scratch,
            cache=dirs.cache,
            journal=Journal(dirs.building / "journal"),
            inputs=inputs,
            earlier=[] if dirs.forced else self._reusable(planned, last),
            modules=ModuleLog(dirs.modules, planned.base),
            code=planned.code,
            side_sources=planned.side_sources,
            work=self._work,
            digests=self._digests,
            reporter=self._reporter,
        )
        manifest = step.build(job)
        files = [*manifest.files, *_record_modules(planned, job, last)]
        manifest = manifest.model_copy(update={"settings": planned.records, "inputs": fingerprints, "files": files})
        self._work.settle()
        manifest = commit.fingerprinted(manifest)
        commit.renew(dirs.staging, _located(planned.node, manifest, dirs))
        commit.stage(dirs, manifest, self._digests)
        self._commit(dirs)
        self._digests.learn_outputs(dirs.folder, manifest.every_file())
        return manifest, job.rows_read


def _record_modules(planned: Planned, job: Job, last: StoredDataset | None) -> list[FileRecord]:
    for former in (former for each in planned.fused for former in each.formers):
        if last and last.manifest and former.record in last.manifest.settings:  # its tokens may have been reused
            if late := sorted(job.modules.modules.keys() - former.modules.keys()):
                job.reporter.warn(former.warning(late))
            job.modules.add(former.modules)
    job.modules.check()
    return [job.write(MODULES_FILE, job.modules.to_bytes())] if job.modules.modules else []


def _copies(node: Node) -> bool:
    return isinstance(node.step, WritingStep) and node.step.step_copies_tokens


def _read_unhashed(node: Node, inputs: StepInputs) -> list[str]:
    assert isinstance(node.step, WritingStep)
    stored = [given for given in inputs if isinstance(given, StoredDataset)] if node.step.reads_tokens() else []
    return [file for given in stored for file in given.unhashed]


def _located(node: Node, manifest: Manifest, dirs: StepDirs) -> dict[str, bytes]:
    assert isinstance(node.step, WritingStep)
    return node.step.located_files(manifest, dirs.folder, dirs.output)
