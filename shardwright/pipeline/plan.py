"""The planner: checks the steps against the world, and derives what is known of each dataset."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os.path import realpath
from pathlib import Path
from typing import TYPE_CHECKING

from shardwright.core.custom.step import CustomStep
from shardwright.core.dataset import StoredDataset
from shardwright.core.job import DatasetStep, PassingStep, WritingStep
from shardwright.core.reporter import Reporter
from shardwright.core.side_sources import SideSource
from shardwright.core.step import Scope, Step
from shardwright.core.stream import Stream
from shardwright.core.traits import Presence, Traits
from shardwright.errors import ConfigError, SettingError, did_you_mean
from shardwright.pipeline import cautions, phases
from shardwright.pipeline.file.definition import Node, PipelineDefinition
from shardwright.pipeline.file.problems import Problems
from shardwright.pipeline.file.step_types import preset_warning
from shardwright.pipeline.fusing import FusedSteps, Fuser
from shardwright.runners.workspace import Workspace
from shardwright.schemas.manifest import StepRecord
from shardwright.storage.checksums import checksum_json
from shardwright.storage.hub_commits import HubCommits

if TYPE_CHECKING:
    from shardwright.core.custom.code import UserCode

StepInputs = list[Stream | StoredDataset]


@dataclass(frozen=True)
class Planned:
    """A step that acts on stored data, with the steps that stream into it."""

    node: Node
    inputs: tuple[FusedSteps | StoredDataset | Node, ...]  # a node stands for what it will give
    records: list[StepRecord]
    forced: bool
    traits: Traits  # of what it gives, as far as they are known
    base: Path  # where relative paths start
    code: "UserCode | None"  # if it is a custom step
    shortcuts: Sequence[Callable[[], None]]  # the whole plan's
    side_sources: Mapping[str, SideSource]

    @property
    def fused(self) -> list[FusedSteps]:
        return [given for given in self.inputs if isinstance(given, FusedSteps)]

    @property
    def streams(self) -> list[Stream]:
        return [each.origin for each in self.fused if isinstance(each.origin, Stream)]

    @property
    def resume_key(self) -> str:
        """Unfinished work is kept for as long as this stays the same."""
        nodes = [*(node for each in self.fused for node in each.nodes), self.node]
        return checksum_json(
            [
                [record.name, record.version, record.settings | dict.fromkeys(node.step.step_resumes_despite)]
                for node, record in zip(nodes, self.records, strict=True)
            ]
        )

    def traits_from(self, inputs: StepInputs) -> Traits:
        """Those of what it writes, from its inputs as they were built."""
        assert isinstance(self.node.step, WritingStep)
        return self.node.step.derive_traits(self.node.name, [given.traits for given in inputs])


def fingerprints_of(inputs: StepInputs) -> dict[str, str]:
    return {given.name: given.fingerprint for given in inputs if isinstance(given, StoredDataset)}


def _streaming_to(last: Node) -> list[Node]:
    """That step, and those that stream into it."""
    return [*(_streaming_to(last.inputs[0]) if last.inputs and last.inputs[0].streams else []), last]


def plan(
    definition: PipelineDefinition,
    workspace: Workspace,
    until: str | None,
    force: Iterable[str],
    reporter: Reporter,
    hub: HubCommits | None = None,
) -> list[Planned]:
    """Raises one `ConfigError` for everything that can't work. Writes nothing, and reads at most a few rows."""
    nodes = definition.nodes
    forced = {node for name in force for node in _named(nodes, name, "--force")}
    if until is not None:
        last = _named(nodes, until, "--until")[-1]
        if last.streams:
            raise ConfigError(f"--until {until}: that step stores nothing. Name the step that writes its output.")
        nodes = nodes[: nodes.index(last) + 1]
    writers = [node.name for node in definition.nodes if node.step.step_writes]
    written = {workspace.dirs(name).folder.resolve(): name for name in writers}
    planner = _Planner(definition.base, workspace, written, hub or HubCommits())
    planned = [planner.plan(node, forced) for node in nodes if not node.streams]
    if planner.doubts and planner.look_for_spans():
        planned = [planner.plan(node, forced) for node in nodes if not node.streams]
    planner.problems.raise_any()
    found = [warning for node in nodes for warning in planner.cautions(node)]
    for warning in dict.fromkeys([*definition.warnings, *planner.warnings, *planner.doubts, *found]):
        reporter.warn(warning)
    return [each for each in planned if each]


def _named(nodes: Sequence[Node], name: str, flag: str) -> list[Node]:
    if found := [node for node in nodes if name in (node.name, *node.keys)]:
        return found
    names = list(dict.fromkeys(each for node in nodes for each in (node.name, *node.keys)))
    hint = did_you_mean(name, names) or f" There are: {', '.join(names)}."
    raise ConfigError(f"{flag} {name}: no step has that name.{hint}")


class _Planner:
    def __init__(self, base: Path, workspace: Workspace, written: Mapping[Path, str], hub: HubCommits) -> None:
        self.problems = Problems()
        self.warnings: list[str] = []
        self.doubts: list[str] = []  # warnings that would be problems if there were spans
        self._scope, self._written = Scope(base, workspace.output, self.warnings.append, hub=hub), written
        self._fuser = Fuser(self._scope, workspace.state, self._checking)
        self._fused: dict[Node, FusedSteps | None] = {}
        self._traits: dict[Node, Traits] = {}  # no entry for a step that has a problem
        self._taken: dict[Node, list[Traits]] = {}  # of each one's inputs

    def cautions(self, node: Node) -> Iterator[str]:
        for find in cautions.idle_settings, cautions.unknown_tokenizers, cautions.leaking_splits:
            yield from find(node, self._taken.get(node, []))
        yield from phases.copied_inputs(node)

    @contextmanager
    def _checking(self, node: Node) -> Iterator[None]:
        if warning := preset_warning(type(node.step)):
            self.warnings.append(f"{node.place.step}: {warning}")
        try:
            yield
        except SettingError as error:
            self.problems.add(node.place.of(error.setting), str(error))

    def plan(self, node: Node, forced: set[Node]) -> Planned | None:
        """None if the step, or one that leads to it, has a problem."""
        inputs: tuple[FusedSteps | StoredDataset | Node, ...]
        inputs = tuple((self._fuse(given) if given.streams else None) or given for given in node.inputs)
        fused = [given for given in inputs if isinstance(given, FusedSteps)]
        with self._checking(node):
            code = self._code(node.step)
            sides = node.step.side_sources(self._scope) if isinstance(node.step, WritingStep) else {}
            own = node.record(code.settings if code else node.step.settings_in(self._scope))
            if isinstance(node.step, PassingStep) and (opened := node.step.prepare(node.name, self._scope)):
                self._refuse_overlap(opened)
                inputs = (opened,)
            for opened in node.step.opened_inputs(self._scope) if isinstance(node.step, WritingStep) else ():
                self._refuse_own_folder(opened, node.step.step_consults or "input")
                inputs = (*inputs, opened)
            if all(given in self._traits for given in inputs if isinstance(given, Node)):
                traits = self._traits[node] = self._derive(node, inputs)
                records = [*(record for each in fused for record in each.records), own]
                is_forced = node in forced or any(not forced.isdisjoint(each.nodes) for each in fused)
                scope = self._scope
                return Planned(node, inputs, records, is_forced, traits, scope.base, code, scope.shortcuts, sides)
        return None

    def _code(self, step: Step) -> "UserCode | None":
        if not isinstance(step, CustomStep):
            return None
        from shardwright.core.custom.code import UserCode

        return UserCode(step, self._scope)

    def _derive(self, node: Node, inputs: Sequence[FusedSteps | StoredDataset | Node]) -> Traits:
        """A dataset that only may have spans is a problem if it is one either way, and otherwise a warning."""
        step = node.step
        assert isinstance(step, DatasetStep)
        traits = [self._traits[given] if isinstance(given, Node) else given.traits for given in inputs]
        # What is consulted is not mixed with the input.
        self._taken[node] = traits[: len(step.input_names()) or 1] if step.step_consults else traits
        try:
            return step.derive_traits(node.name, traits)
        except SettingError as error:
            sure = [
                each if isinstance(given, FusedSteps) or each.with_spans else each.without_spans()
                for given, each in zip(inputs, traits, strict=True)
            ]
            derived = step.derive_traits(node.name, sure)
            self.doubts.append(
                f"{node.place.of(error.setting)}: this step will fail if any document has a span. {error}"
            )
            return derived

    def look_for_spans(self) -> bool:
        """Try the first rows of each stream that may have spans. If any has, be ready to plan again."""
        streams = [each.origin for each in self._fused.values() if each and isinstance(each.origin, Stream)]
        doubtful = [stream for stream in streams if stream.traits.span_kinds and not stream.traits.with_spans]
        from shardwright.pipeline.estimating import begins_with_spans

        if not (found := list(filter(begins_with_spans, doubtful))):
            return False
        for stage in (stream.fused.stages[-1] for stream in found):
            stage.traits = replace(stage.traits, with_spans=Presence.SOME)
        self.doubts.clear()
        self._traits.clear()
        return True

    def _refuse_overlap(self, opened: StoredDataset) -> None:
        files = {file for ref in opened.shards for file in ref.files}
        for folder in {Path(place).parent.resolve() for file in files for place in (file, realpath(file))}:
            if folder in self._written:
                raise SettingError(
                    "path",
                    f"this reads from {folder}, which {self._written[folder]!r} writes. "
                    "Choose another output, or name that step under `input`.",
                )

    def _refuse_own_folder(self, opened: StoredDataset, setting: str) -> None:
        if opened.folder and (name := self._written.get(opened.folder.resolve())):
            raise SettingError(setting, f"{name!r} writes {opened.folder}. Give that name in place of the path.")

    def _fuse(self, last: Node) -> FusedSteps | None:
        if last not in self._fused:
            nodes = _streaming_to(last)
            if not nodes[0].inputs:
                self._fused[last] = self._fuser.from_source(nodes)
            elif given := self._traits.get(nodes[0].inputs[0]):
                self._fused[last] = self._fuser.over_dataset(nodes, given)
        return self._fused.get(last)
