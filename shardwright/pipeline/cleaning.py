"""What no step of a pipeline makes or needs any more, and deleting it. In doubt, a thing is kept."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from shardwright.core.dataset import StoredDataset
from shardwright.core.reporter import Reporter
from shardwright.pipeline import commit, frozen, owners
from shardwright.pipeline.dependents import Dependents, readers, real, registrations
from shardwright.pipeline.file.definition import PipelineDefinition
from shardwright.pipeline.plan import Planned, plan
from shardwright.reading.links import recorded_names
from shardwright.runners.choosing import stop_leftovers
from shardwright.runners.workspace import StepDirs, Workspace
from shardwright.storage.hub_commits import HubCommits
from shardwright.storage.locations import is_url
from shardwright.storage.sizes import size_of

_UNKNOWN = "nothing in .state says which pipeline made it"
_ELSEWHERE = "the pipeline file that made it can't be found from here, perhaps because the output was moved"


@dataclass(frozen=True)
class Leftover:
    kind: Literal["folder", "work", "records"]  # a step's own; its unfinished build; the rest of its part of `.state`
    dirs: StepDirs
    path: Path
    size: int  # of our files
    kept: str = ""  # why it must stay


def clean(definition: PipelineDefinition, hub: HubCommits, delete: bool, reporter: Reporter) -> list[Leftover]:
    """Without `delete`, nothing is written."""
    workspace = Workspace(definition.output)
    read = set(_places_read(definition, plan(definition, workspace, None, (), Reporter(), hub)))
    delete = delete and workspace.state.is_dir()  # without it nothing is known to be ours
    with workspace.locked(reporter) if delete else nullcontext():
        found = _Survey(definition, workspace, read).leftovers()
        if delete:
            stop_leftovers(workspace, reporter)
            for each in found:
                if not each.kept:
                    _delete(each)
    return found


def _delete(leftover: Leftover) -> None:
    dirs = leftover.dirs
    if leftover.kind == "work":
        dirs.clear()
        for folder in dirs.state, *[dirs.folder] * (leftover.path.parent == dirs.folder):
            with suppress(OSError):
                folder.rmdir()
        return
    if leftover.kind == "folder":
        for entry in registrations(dirs.folder):
            with suppress(OSError):
                entry.unlink()
                entry.parent.rmdir()
                entry.parent.parent.rmdir()
        commit.delete(dirs)
    if dirs.state.exists():  # last, since it says whose the folder is
        shutil.rmtree(dirs.state)


class _Survey:
    def __init__(self, definition: PipelineDefinition, workspace: Workspace, read: set[Path]) -> None:
        self._definition, self._workspace, self._read = definition, workspace, read
        self._dependents = Dependents(workspace.output)
        self._steps = {node.name for node in definition.nodes if node.step.step_writes}
        self._written = {real(workspace.dirs(name).folder) for name in self._steps}

    def leftovers(self) -> list[Leftover]:
        """A step's work comes before its folder, which may hold it."""
        names = {folder.name for folder in self._dependents.beside if recorded_names(folder)}
        with suppress(OSError):
            names.update(os.listdir(self._workspace.state / "steps"))
        old = [self._workspace.dirs(name) for name in sorted(names - self._steps)]
        folders = {dirs.folder: self._folder(dirs) for dirs in old if recorded_names(dirs.folder)}
        self._keep_linked(folders)
        return [each for dirs in old for each in self._of_step(dirs, folders.get(dirs.folder))]

    def _of_step(self, dirs: StepDirs, folder: Leftover | None) -> Iterator[Leftover]:
        busy = ""
        if dirs.building.is_dir():
            busy = self._other_owner(owners.of_work(dirs))
            if folder and folder.kept and commit.is_marked(dirs):
                busy = busy or f"it may complete {dirs.folder}"
            yield Leftover("work", dirs, dirs.building, size_of(dirs.building), busy)
        if folder:
            yield folder
        elif not (busy or os.path.lexists(dirs.folder) or self._other_owner(owners.of_folder(dirs))):
            yield Leftover("records", dirs, dirs.state, _records_size(dirs))

    def _folder(self, dirs: StepDirs) -> Leftover:
        size = sum(size_of(dirs.folder / name) for name in commit.published(dirs)) + _records_size(dirs)
        return Leftover("folder", dirs, dirs.folder, size, self._needed(dirs))

    def _needed(self, dirs: StepDirs) -> str:
        if frozen.is_frozen(dirs.folder):
            return f"it is {frozen.described(dirs.folder)}"
        if real(dirs.folder) in self._written:
            return "a step writes it under another name"
        if real(dirs.folder) in self._read:
            return "a step reads it"
        if dirs.folder.is_symlink():
            return f"it is a link, and {real(dirs.folder)} may belong to another output"
        assert self._definition.file
        if others := [file for file in readers(dirs.folder) if file != real(self._definition.file)]:
            return f"{others[0]} has read it"
        known, manifest = owners.of_folder(dirs), commit.read_manifest(dirs.folder)
        if other := self._other_owner(known):
            return other
        if manifest.fingerprint != known.fingerprint if manifest else not commit.is_marked(dirs):
            return "it has been changed or replaced since the pipeline made it"
        if dirs.building.is_dir() and self._other_owner(owners.of_work(dirs)):
            return "another pipeline may be building it again"
        return ""

    def _other_owner(self, known: owners.Owners) -> str:
        """Why it may be another pipeline's. A missing file beside this one is taken for its earlier name."""
        own = self._definition.file
        assert own
        if known.variant or self._definition.variant:
            return "`--set` or the environment names the steps, so another run may need it"
        for file in known.files:
            if file is None:
                return "a pipeline in Python made it"
            if real(file) != real(own) and (os.path.lexists(file) or real(file.parent) != real(own.parent)):
                return f"{file} made it" if os.path.lexists(file) else _ELSEWHERE
        return "" if known.files else _UNKNOWN

    def _keep_linked(self, folders: dict[Path, Leftover]) -> None:
        """A folder stays while something that stays links to it."""
        going = [path for path, each in folders.items() if not each.kept]
        by_hand = {other: set(_linked_by_hand(other)) for other in self._dependents.beside} if going else {}
        users = {
            path: [*self._dependents.of(path), *(other for other, targets in by_hand.items() if real(path) in targets)]
            for path in going
        }
        while held := {path: user for path in going for user in users[path] if user not in going}:
            for path, user in held.items():
                folders[path] = replace(folders[path], kept=f"{user} links to it")
                going.remove(path)


def _records_size(dirs: StepDirs) -> int:
    return size_of(dirs.state) - size_of(dirs.state / "building")


def _linked_by_hand(entry: Path) -> Iterator[Path]:
    """The folders that an entry of the output leads into, by links that no manifest need list."""
    inside = [*entry.glob("*"), *entry.glob("*/*")] if os.path.isdir(entry) else []
    for path in entry, *inside:
        if os.path.islink(path):
            yield from _with_parents(path)


def _with_parents(path: Path) -> Iterator[Path]:
    """Both where the path is written and where it leads."""
    for each in real(path), real(path.parent):
        yield from (each, *each.parents)


def _places_read(definition: PipelineDefinition, steps: Sequence[Planned]) -> Iterator[Path]:
    """Every folder that holds something which a step reads, or which one of its settings could name."""
    places = {text for node in definition.nodes for text in _texts(node.step)}
    for planned in steps:
        places.update(file.location for each in planned.streams for file in each.files)
        places.update(file.location for each in planned.side_sources.values() for file in each.files)
        for given in planned.inputs:
            if isinstance(given, StoredDataset):
                places.update(file for ref in given.shards for file in ref.files)
                places.update([str(given.folder)] if given.folder else [])
    for place in places:
        with suppress(OSError, ValueError):
            path = definition.base / os.path.expanduser(place)
            if not is_url(place) and os.path.lexists(path):
                yield from _with_parents(path)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield str(value)
    elif isinstance(value, BaseModel | Mapping):
        yield from _texts(list(dict(value).values()))
    elif isinstance(value, list | tuple | set | frozenset):
        for each in value:
            yield from _texts(each)
