"""Reading and writing a pipeline's lock file, and holding a run against it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import ValidationError

from shardwright.core.digests import Digests
from shardwright.core.reporter import Reporter, StepResult
from shardwright.core.side_sources import SIDE_FILES
from shardwright.errors import ConfigError, RunError
from shardwright.pipeline import staleness
from shardwright.pipeline.file.definition import PipelineDefinition
from shardwright.pipeline.lock_file.survey import Survey
from shardwright.pipeline.plan import Planned
from shardwright.runners.base import usable_cores
from shardwright.runners.dispatch import Dispatcher
from shardwright.runners.local import LocalRunner
from shardwright.runners.workspace import Workspace
from shardwright.schemas.lock_file import FORMAT_VERSION, LockedBuild
from shardwright.storage.durable import write_whole
from shardwright.storage.hub_commits import HubCommits

_QUICK_BYTES = 1 << 25  # the most of one input that is read just to warn
_SHOWN = 20


class LockFile:
    def __init__(self, path: Path, definition: PipelineDefinition, reporter: Reporter, workers: int | None) -> None:
        self.path, self._definition, self._reporter = path, definition, reporter
        self._workspace = Workspace(definition.output)
        self._workers = min(workers or definition.runner.workers or usable_cores(), usable_cores())
        self._locked = _read(path)
        self._is_foreign = self._locked is None and path.exists()
        self.hub = HubCommits(self._locked.hub if self._locked else None)
        if self._locked and self._locked.hub:
            reporter.note(f"Using the hub commits in {path.name}.")

    def write(self, steps: Sequence[Planned], results: Sequence[StepResult]) -> None:
        """`results` are those of a plan."""
        if self._is_foreign:
            raise ConfigError(f"{self.path} is not a lock file of shardwright's. Move it away, or delete it.")
        if not results:
            raise ConfigError("No step of this pipeline writes anything, so there is no build to lock.")
        if stale := next((result for result in results if result.status != "up-to-date"), None):
            raise ConfigError(
                f"Only a finished build can be locked, and {stale.name} must be built: {stale.reason}. "
                "Run the pipeline first, with the same variables and output."
            )
        both = list(zip(_writers(steps), results, strict=True))
        with self._surveying(steps) as (survey, digests):
            entries = {result.name: survey.entry(planned, result) for planned, result in both}
            digests.save()
        for planned, result in both:
            if _is_recorded_otherwise(planned, result):
                self._reporter.warn(
                    f"{result.name} was built by an earlier release, so a rebuild will have another fingerprint and "
                    f"fail --locked. To avoid that, run with --force {result.name} and lock again."
                )
        write_whole(self.path, LockedBuild(format_version=FORMAT_VERSION, hub=self.hub.found, steps=entries).to_bytes())

    def require(self) -> None:
        if not self._locked:
            state = "is not a lock file of shardwright's" if self._is_foreign else "does not exist"
            raise ConfigError(f"{self.path} {state}. `shardwright lock` writes one from a finished build.")

    def check_plan(self, steps: Sequence[Planned], strict: bool) -> None:
        """Touches nothing, unless it is `strict` and all is as locked: then the run gets the digests."""
        if self._is_foreign:
            self._reporter.warn(f"{self.path} is not a lock file of shardwright's, so it has no effect.")
        if not self._locked:
            return
        with self._surveying(steps, _QUICK_BYTES) as (survey, _):
            departures = self._departures(self._locked, steps, survey)
        if strict and survey.unchecked and not departures:  # a changed setting should not wait for hours of reading
            with self._surveying(steps) as (survey, digests):
                if not (departures := self._departures(self._locked, steps, survey)):
                    digests.save()
        if departures and strict:
            raise ConfigError(
                f"This run would depart from {self.path}, so nothing was touched.\n{_listed(departures)}\n"
                "Restore what changed. If the change is meant, run without --locked and then lock again."
            )
        if departures:
            self._reporter.warn(f"This departs from {self.path.name}. {staleness.summary(departures)}.")
        elif survey.unchecked:
            names = ", ".join(dict.fromkeys(survey.unchecked))
            self._reporter.note(f"Only --locked reads large inputs beforehand to compare them with the lock: {names}.")

    def check_results(self, results: Sequence[StepResult], strict: bool) -> None:
        entries = self._locked.steps if self._locked else {}
        differing = {
            result.name: f"{now.documents:,} documents, {now.tokens:,} tokens and the fingerprint "
            f"{now.fingerprint[:12]}, in place of {was.documents:,}, {was.tokens:,} and {was.fingerprint[:12]}"
            for result in results
            if (now := result.manifest) and (was := entries.get(result.name)) and now.fingerprint != was.fingerprint
        }
        if differing and strict:
            raise RunError(
                f"The inputs and settings are those of {self.path}, but these results are not.\n"
                f"{_listed([f'{name}: {how}' for name, how in differing.items()])}\n"
                "Look for a custom step that depends on chance, the time or a file that no setting names, and compare "
                "the versions of shardwright and of the libraries that such steps use."
            )
        if differing:
            self._reporter.warn(
                f"These results are not those of {self.path.name}: {staleness.summary(list(differing))}. "
                "If that is meant, run `shardwright lock` again."
            )

    def _departures(self, locked: LockedBuild, steps: Sequence[Planned], survey: Survey) -> list[str]:
        found = []
        for planned in _writers(steps):
            entry = locked.steps.get(name := planned.node.name)
            reasons = dict.fromkeys(survey.departures(planned, entry) if entry else ["the step was added"])
            found += [f"{name}: {reason}" for reason in reasons]
        names = {node.name for node in self._definition.nodes if node.step.step_writes}  # also those after `--until`
        return found + [f"{name}: the step was removed" for name in locked.steps if name not in names]

    @contextmanager
    def _surveying(self, steps: Sequence[Planned], most_bytes: int | None = None) -> Iterator[tuple[Survey, Digests]]:
        """On this machine, since a cluster's runner would write to the output."""
        with closing(LocalRunner(self._workers)) as runner:
            work = Dispatcher(runner, self._reporter, self._workspace.shared)
            digests = Digests(self._workspace.stamps, work, most_bytes)
            yield Survey(steps, self._workspace, work, digests), digests


def _read(path: Path) -> LockedBuild | None:
    """None also for another program's file of that name, such as the empty one that `flock` makes."""
    try:
        data = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"{path} can't be read: {error.strerror}.") from None
    if b'"format_version"' not in data and b'"steps"' not in data:
        return None
    try:
        described = json.loads(data)
        version = described.get("format_version") if isinstance(described, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise ConfigError(f"{path} was written by a newer shardwright. Upgrade to use it.")
        return LockedBuild.model_validate(described)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'])) or 'the file'}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = "it holds a merge conflict" if b"\n<<<<<<<" in b"\n" + data else f"it is not JSON ({error})"
    raise ConfigError(
        f"{path} is damaged: {cause}. Restore it from version control, or delete it and run `shardwright lock`."
    )


def _writers(steps: Sequence[Planned]) -> list[Planned]:
    return [planned for planned in steps if planned.node.step.step_writes]


def _is_recorded_otherwise(planned: Planned, result: StepResult) -> bool:
    """See `pipeline/upgrade.py`."""
    built = result.manifest.settings if result.manifest else []
    settings = [{key: value for key, value in record.settings.items() if key != SIDE_FILES} for record in built]
    return settings != [record.settings for record in planned.records]


def _listed(lines: Sequence[str]) -> str:
    return "\n".join([*lines[:_SHOWN], *([f"and {len(lines) - _SHOWN:,} more"] if len(lines) > _SHOWN else [])])
