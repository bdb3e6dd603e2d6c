"""`shardwright.Pipeline`."""

from collections.abc import Iterable, Mapping
from os.path import dirname, islink, realpath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

from pydantic import ValidationError

from shardwright import tuning
from shardwright.core.dataset import StoredDataset
from shardwright.core.reporter import Reporter, StepResult, StepResults
from shardwright.core.step import Step
from shardwright.errors import ConfigError
from shardwright.pipeline.dependents import register_reader
from shardwright.pipeline.file.loading import define, load_definition
from shardwright.pipeline.lock_file.file import LockFile
from shardwright.pipeline.loop import RunLoop
from shardwright.pipeline.neighbours import Neighbours
from shardwright.pipeline.plan import Planned, plan
from shardwright.runners.base import Runner, usable_cores
from shardwright.runners.choosing import choose, missing_extra
from shardwright.runners.local import LocalRunner
from shardwright.runners.workspace import Workspace
from shardwright.schemas.explanations import config_error
from shardwright.schemas.runner import RunnerSettings

if TYPE_CHECKING:
    from concurrent.futures import Executor


class Pipeline:
    """Steps and the folder that they write to. Relative paths start at the current folder.

    `lock_file` is the path of its lock file, if it is to have one.
    """

    _executor: "Executor | None" = None
    _lock_path: Path | None

    def __init__(
        self,
        *,
        steps: Iterable[Step],
        output: str | Path = "build",
        runner: "Mapping[str, Any] | Executor | None" = None,
        lock_file: str | Path | None = None,
    ) -> None:
        if hasattr(runner, "submit"):
            self._executor, runner = cast("Executor", runner), None
        self._definition = define(steps, output, runner)
        self._lock_path = None if lock_file is None else self._definition.base / Path(lock_file).expanduser()

    @classmethod
    def load(
        cls, path: str | Path = "pipeline.yaml", vars: Mapping[str, Any] | None = None, output: str | Path | None = None
    ) -> Self:
        """Read a pipeline file. `vars` and `output` override its own."""
        pipeline = cls.__new__(cls)
        pipeline._definition = load_definition(path, vars, output)
        pipeline._lock_path = pipeline._definition.base / Path(path).with_suffix(".lock").name
        return pipeline

    def __repr__(self) -> str:
        count = len(self._definition.nodes)
        return f"<Pipeline: {count} step{'s' * (count != 1)}, writing to {self._definition.output}>"

    def _repr_html_(self) -> str:
        from shardwright.reading.notebook import html_table

        rows = [(node.name, node.type, ", ".join(each.name for each in node.inputs)) for node in self._definition.nodes]
        return html_table(repr(self)[1:-1], ("step", "type", "inputs"), rows)

    def run(
        self,
        *,
        workers: int | None = None,
        runner: "str | Executor | None" = None,
        executor: "Executor | None" = None,
        until: str | None = None,
        force: str | Iterable[str] = (),
        locked: bool = False,
        reporter: Reporter | None = None,
    ) -> list[StepResult]:
        """Build what is missing or out of date, and return a result for each step that writes.

        `executor` takes the place of the runner. It is left running. With `locked`, an input or a setting that departs
        from the lock file is an error before anything is touched, and a result that does is one afterwards.
        """
        if runner is not None and executor is not None:
            raise ConfigError("Give either `runner` or `executor`, not both.")
        if runner is not None and not isinstance(runner, str):
            executor, runner = runner, None
        elif runner is None and executor is None:
            executor = self._executor
        reporter = reporter or Reporter()
        chosen = self._runner(workers, runner, executor, reporter)
        return self._loop(chosen, until, force, reporter, dry=False, locked=locked, workers=workers)

    def plan(
        self,
        *,
        until: str | None = None,
        force: str | Iterable[str] = (),
        reporter: Reporter | None = None,
        estimate: bool = False,
    ) -> list[StepResult]:
        """What `run` would build and why. Writes nothing. With `estimate`, it tokenizes a sample of the input."""
        if reporter and (problem := missing_extra(self._definition.runner)):
            reporter.warn(problem)
        return self._loop(LocalRunner(usable_cores()), until, force, reporter, dry=True, estimate=estimate)

    def lock(self, *, reporter: Reporter | None = None) -> Path:
        """Write the lock file from the finished build, and return its path."""
        reporter, workspace = reporter or Reporter(), Workspace(self._definition.output)
        lock_file = self._lock_file(reporter, None)
        steps = plan(self._definition, workspace, None, (), reporter, lock_file.hub)
        neighbours = Neighbours(workspace, self._definition.file)
        loop = RunLoop(workspace, LocalRunner(usable_cores()), reporter, dry=True, neighbours=neighbours)
        lock_file.write(steps, loop.run(steps))
        return lock_file.path

    def _lock_file(self, reporter: Reporter, workers: int | None) -> LockFile:
        if not self._lock_path:
            raise ConfigError('These steps have no lock file. Name one, as in Pipeline(..., lock_file="corpus.lock").')
        return LockFile(self._lock_path, self._definition, reporter, workers)

    def _loop(
        self,
        runner: Runner,
        until: str | None,
        force: str | Iterable[str],
        reporter: Reporter | None,
        dry: bool,
        estimate: bool = False,
        locked: bool = False,
        workers: int | None = None,
    ) -> list[StepResult]:
        workspace = Workspace(self._definition.output)
        reporter = reporter or Reporter()
        lock_file = self._lock_file(reporter, workers) if locked or self._lock_path else None
        if lock_file and locked:
            lock_file.require()
        forced = [force] if isinstance(force, str) else force
        steps = plan(self._definition, workspace, until, forced, reporter, lock_file.hub if lock_file else None)
        if lock_file:
            lock_file.check_plan(steps, locked)
        most_bytes = tuning.LOGIN_NODE_BYTES if dry and self._definition.runner.type != "local" else None
        estimator = None
        if estimate:
            from shardwright.pipeline.estimating import Estimator

            settings = self._definition.runner
            workers = settings.workers or settings.cpus or usable_cores()
            estimator = Estimator(workers, sum(len(step.streams) for step in steps))
        opened = _folders_opened(steps)
        written = {workspace.dirs(node.name).folder for node in self._definition.nodes if node.step.step_writes}
        if self._definition.file and not dry:  # a step's folder may be a link to another output's
            register_reader(self._definition.file, [*opened, *filter(islink, written)])
        kept = () if until else opened | written  # a later step may open any
        neighbours = Neighbours(workspace, self._definition.file, kept, self._definition.variant)
        results = RunLoop(workspace, runner, reporter, dry, most_bytes, estimator, neighbours).run(steps)
        if lock_file:
            lock_file.check_results(results, locked)
        return StepResults(results)

    def _runner(self, workers: int | None, type: str | None, executor: "Executor | None", reporter: Reporter) -> Runner:
        data = self._definition.runner.overridden(type, workers)
        try:
            settings = RunnerSettings.model_validate(data)
        except ValidationError as error:
            raise config_error("runner", RunnerSettings, data, error) from None
        workspace = Workspace(self._definition.output)
        if executor is None:
            return choose(settings, workspace, reporter)
        from shardwright.runners.executor import ExecutorRunner

        if not hasattr(executor, "submit"):
            raise ConfigError(f"Expected a concurrent.futures.Executor, not {executor.__class__.__name__}.")
        return ExecutorRunner(executor, workers and settings.workers, workspace, reporter)


def _folders_opened(steps: Iterable[Planned]) -> set[Path]:
    opened = [given for planned in steps for given in planned.inputs if isinstance(given, StoredDataset)]
    files = {file for dataset in opened for ref in dataset.shards for file in ref.files}
    return set(map(Path, {dirname(place) for file in files for place in (file, realpath(file))}))
