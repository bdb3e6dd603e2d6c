"""Makes a checked `PipelineDefinition` from a pipeline file, or from steps built in Python."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from shardwright.core.step import Step
from shardwright.errors import ConfigError, SettingError
from shardwright.pipeline.file.definition import Node, PipelineDefinition, Place
from shardwright.pipeline.file.problems import Problems
from shardwright.pipeline.file.step_types import class_problem, find_step_class, type_of
from shardwright.pipeline.file.variables import Expander, Variables, from_python, words_in
from shardwright.pipeline.file.wiring import Wiring
from shardwright.schemas.annotations import absolute, anchored, to_python
from shardwright.schemas.explanations import config_error, described, explain, suggest
from shardwright.schemas.pipeline import Group, PipelineFile
from shardwright.schemas.runner import RunnerSettings
from shardwright.schemas.yaml_file import Item, LineError, parse, read_text
from shardwright.storage.locations import LOCAL_OUTPUT, is_url, local_output

MAX_STEPS = 10_000
_FAULTY = object()  # stands for a value that could not be expanded, whose fault is already noted

Model = TypeVar("Model", bound=BaseModel)


def load_definition(
    path: str | Path, vars: Mapping[str, Any] | None = None, output: str | Path | None = None
) -> PipelineDefinition:
    """Read a pipeline file, raising one `ConfigError` for all its faults. `output` starts at the current folder."""
    loader = _Loader(Path(path).expanduser())
    settings = loader.load(vars or {}, output is None)
    folder = absolute(settings.output, loader.base) if output is None else absolute(local_output(output), Path.cwd())
    runner = settings.runner or RunnerSettings.model_validate({})
    words = [
        *(word for value in (vars or {}).values() for word in words_in(from_python(value, 1))),
        *loader.environment,
    ]
    variant = any(word and word in node.name for node in loader.nodes if node.step.step_writes for word in words)
    variant |= any(node.type in words for node in loader.nodes)  # an override may also choose or replace a step
    file = loader.base / Path(path).name
    return PipelineDefinition(loader.base, folder, runner, loader.nodes, file, variant, tuple(loader.warnings))


def define(
    steps: Iterable[Step],
    output: str | Path = "build",
    runner: Mapping[str, Any] | RunnerSettings | None = None,
    base: str | Path | None = None,
) -> PipelineDefinition:
    """Wire steps that were built in Python. Relative paths start at `base`, by default the current folder."""
    folder = absolute(base or ".", Path.cwd())
    if isinstance(steps, Step | str | Path | Mapping) or not (steps := list(steps)):
        raise ConfigError("steps: expected a list of one or more steps. For a file, use Pipeline.load(path).")
    problems = Problems()
    wiring = Wiring(problems)
    for number, step in enumerate(steps, 1):
        if problem := class_problem(type(step), type(step).__name__) if isinstance(step, Step) else _not_a_step(step):
            problems.add(f"step {number}", problem)
            wiring.add_faulty()
        else:
            wiring.add(anchored(step, folder), type_of(step), Place(f"step {number}"))
    nodes = wiring.finish()
    problems.raise_any()
    try:
        settings = RunnerSettings.model_validate(runner or {})
    except ValidationError as error:
        raise config_error("runner", RunnerSettings, runner, error) from None
    return PipelineDefinition(folder, absolute(local_output(output), folder), anchored(settings, folder), nodes)


def _not_a_step(value: object) -> str:
    if isinstance(value, type) and issubclass(value, Step):
        return f"{value.__name__} is a class. Call it with its settings: {value.__name__}(...)."
    return f"expected a step, such as steps.Source(path=...), but got {described(value)}."


class _Loader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.base = absolute(path.parent, Path.cwd())
        self._problems = Problems()
        self._faults: list[LineError] = []
        self._expander = Expander(self._faults)
        self._wiring = Wiring(self._problems)
        self._classes: dict[str, type[Step] | ConfigError] = {}
        self._steps = 0
        self.environment = self._expander.from_environment
        self.nodes: tuple[Node, ...] = ()
        self.warnings: list[str] = []

    def load(self, overrides: Mapping[str, Any], own_output: bool) -> PipelineFile:
        settings = None
        try:
            settings = self._file(parse(read_text(self._path), self._faults), overrides, own_output)
            self.nodes = self._wiring.finish()
        except LineError as fault:
            self._faults.append(fault)
        for each in self._faults:
            self._problems.add(self._at(each.line), each.cause)
        self._problems.raise_any()
        assert settings is not None
        return settings

    def _at(self, line: int) -> str:
        return f"{self._path}:{line}"

    def _fault(self, item: Item, cause: str) -> None:
        self._faults.append(LineError(item.line, cause))

    def _file(self, root: Item, overrides: Mapping[str, Any], own_output: bool) -> PipelineFile | None:
        if not isinstance(root.value, dict):
            raise LineError(root.line, f"expected a mapping with `steps:` in it, but got {described(root.value)}.")
        variables = self._variables(root.value.get("vars", Item(None, root.line)), overrides)
        top = {key: item for key, item in root.value.items() if key != "vars" and (own_output or key != "output")}
        block = self._block(Item(top, root.line), variables)
        if (output := block.value.get("output")) and is_url(str(output.value)):
            self._fault(output, LOCAL_OUTPUT)
        settings = self._validate(PipelineFile, block, "")
        self._add_steps(block, variables)
        for name in variables if own_output else ():  # an `output` that is overridden is not expanded
            if name not in self._expander.used:
                place = self._at(root.value["vars"].value[name].line)
                self.warnings.append(f"{place}: nothing uses ${{{name}}}, so that variable has no effect.")
        return settings

    def _variables(self, block: Item, overrides: Mapping[str, Any]) -> Variables:
        if not isinstance(block.value, dict | None):
            raise LineError(block.line, f"vars: expected a mapping, but got {described(block.value)}.")
        declared: dict[str, Item] = block.value or {}
        for name in overrides:
            if name not in declared:
                hint = suggest(name, declared, "variables") or " Declare it under `vars`."
                self._fault(block, f"there is no variable {name!r} to set.{hint}")
        variables: dict[str, Item | None] = {}
        for name, item in declared.items():
            given = name in overrides
            variables[name] = (
                from_python(overrides[name], item.line) if given else self._expander.expand(item, variables)
            )
        return variables

    def _block(self, block: Item, variables: Variables | None) -> Item:
        """Expand the file's or a group's settings. A list of steps waits, because a group adds variables to it."""
        if variables is None:
            return block
        expanded = {}
        for key, item in block.value.items():
            waits = key == "steps" and isinstance(item.value, list)
            expanded[key] = item if waits else self._expander.expand(item, variables) or Item(_FAULTY, item.line)
        return Item(expanded, block.line)

    def _validate(self, model: type[Model], item: Item, subject: str) -> Model | None:
        data = to_python(item, [model], self.base)
        try:
            return anchored(model.model_validate(data), self.base)  # type: ignore[no-any-return]
        except ValidationError as error:
            for keys, sentence in explain(model, data, error):
                found = item.find(keys)
                if found.value is not _FAULTY:
                    self._fault(found, subject + sentence + (f" It comes from {found.origin}." if found.origin else ""))
        except SettingError as error:
            self._fault(item.find(tuple(error.setting.split("."))), f"{subject}{error}")
        except Exception as error:
            if model.__module__.startswith("shardwright."):
                raise
            from shardwright.core.custom.snapshots import describe_failure

            self._fault(item, f"{subject}its settings can't be checked: {describe_failure(error, self.base)}")
        return None

    def _add_steps(self, block: Item, variables: Variables | None) -> None:
        steps = block.value.get("steps")
        if not (steps and steps.value and isinstance(steps.value, list)):
            self._wiring.add_faulty()
            return
        if steps.origin:  # a variable's value is never expanded again
            variables = None
        for item in steps.value:
            self._steps += 1
            if self._steps > MAX_STEPS:
                raise LineError(item.line, f"a pipeline has at most {MAX_STEPS:,} steps. Split it into several.")
            if isinstance(item.value, dict) and "type" not in item.value and item.value.keys() & {"each", "steps"}:
                self._add_group(item, variables)
            else:
                self._add_step(item, variables)

    def _add_group(self, item: Item, variables: Variables | None) -> None:
        block = self._block(item, variables)
        if not self._validate(Group, block, ""):
            self._wiring.add_faulty()
            return
        entries: dict[str, Item] = block.value["each"].value
        for key in self._wiring.entries(list(entries)):
            own = entries[key].value or {}
            if "key" in own:
                self._fault(own["key"], "${key} is the entry's own key. Give this field another name.")
            added = {**own, "key": Item(key, entries[key].line)}
            self._add_steps(block, None if variables is None else ChainMap(added, variables))  # type: ignore[arg-type]

    def _add_step(self, written: Item, variables: Variables | None) -> None:
        item: Item | None
        if variables is None or isinstance(written.value, dict):
            item = self._block(written, variables)
        else:
            item = self._expander.expand(written, variables)
        step_class = self._class_of(item) if item else None
        if item is None or step_class is None:
            self._wiring.add_faulty()
            return
        settings = dict(item.value)
        type_name = settings.pop("type").value
        step = self._validate(step_class, Item(settings, item.line), f"{type_name}: ")
        if step is None or any(value.value is _FAULTY for value in settings.values()):
            if "name" in settings:
                name = settings["name"].value
                self._wiring.add_faulty(name if isinstance(name, str) else None)
            else:
                self._wiring.add_faulty(default_name=step_class.step_writes or type_name)
        else:
            self._wiring.add(step, type_name, Place(self._at(item.line), self._places(settings)))

    def _places(self, settings: Mapping[str, Item], prefix: str = "") -> dict[str, str]:
        places = {}
        for key, item in settings.items():
            places[prefix + key] = self._at(item.line)
            if isinstance(item.value, dict):
                places |= self._places(item.value, f"{prefix}{key}.")
        return places

    def _class_of(self, item: Item) -> type[Step] | None:
        if not isinstance(item.value, dict):
            example = item.value if isinstance(item.value, str) and item.value.isprintable() else "source"
            self._fault(item, f"a step is a mapping, not {described(item.value)}. Write `- type: {example[:60]}`.")
            return None
        given = item.value.get("type")
        if given is None or not isinstance(given.value, str):
            if given is None or given.value is not _FAULTY:
                self._fault(given or item, "this step needs a `type`, such as `type: source`.")
            return None
        if given.value not in self._classes:
            try:
                self._classes[given.value] = find_step_class(given.value, self.base)
            except ConfigError as error:
                self._classes[given.value] = error
        found = self._classes[given.value]
        if isinstance(found, ConfigError):
            self._fault(given, str(found))
            return None
        return found
