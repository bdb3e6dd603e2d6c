"""What a run means for other folders: those that link to a step's data, and what other pipelines or old steps left."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from shardwright.core.reporter import StepResult
from shardwright.errors import RunError
from shardwright.pipeline import frozen, owners
from shardwright.pipeline.commit import is_marked, listed, read_manifest
from shardwright.pipeline.dependents import Dependents, registered
from shardwright.reading.manifests import MANIFEST, UNFINISHED
from shardwright.runners.workspace import StepDirs, Workspace
from shardwright.schemas.manifest import Manifest

_SHOWN = 5


class Neighbours:
    def __init__(
        self, workspace: Workspace, file: Path | None = None, kept: Collection[Path] = (), variant: bool = False
    ) -> None:
        """`file` is the pipeline's, and `kept` are the folders that its steps write or read, if all are known.

        In a `variant`, `--set` has named the steps, so its folders and those of the file's other runs all belong.
        """
        self._workspace, self._file, self._kept, self._variant = workspace, file, kept, variant
        self._dependents = Dependents(workspace.output)

    def views_of(self, dirs: StepDirs) -> dict[Path, set[str]]:
        """Each with the files that are ours."""
        return {view: listed(view, read_manifest(view)) for view in self._dependents.within(dirs.folder)}

    def committed(self, dirs: StepDirs) -> None:
        self._dependents.changed(dirs.folder)

    def begun(self, dirs: StepDirs) -> None:
        if not self._workspace.single:
            owners.claim_work(dirs, self._file, self._variant)

    def claim(self, dirs: StepDirs, manifest: Manifest) -> None:
        """Record that the folder is now this pipeline's, and tell the other outputs that it links into."""
        if not self._workspace.single:
            owners.claim_folder(dirs, self._file, manifest.fingerprint, self._variant)
        self._dependents.register(dirs.folder, manifest)

    def any_frozen(self, folders: Collection[Path]) -> bool:
        """False if none of these can be `protected`. It reads no manifest."""
        others = (other for folder in folders for other in registered(folder))
        return any(map(frozen.is_frozen, {*folders, *self._dependents.beside, *others}))

    def protected(self, folder: Path) -> Path | None:
        """The frozen folder that replacing this one would spoil: itself, or one that links to it."""
        return next(filter(frozen.is_frozen, [folder, *self._dependents.of(folder)]), None)

    def refusals(self, results: Iterable[StepResult]) -> list[str]:
        """For the results of a plan: one for each freeze that is in the way, with the first step that it stops."""
        stopped: dict[tuple[Path, ...], list[tuple[StepResult, Path]]] = defaultdict(list)
        for result in results:
            if result.status == "would-build" and (held := self.protected(result.path)):
                stopped[tuple(frozen.holders(held))].append((result, held))
        return [_refusal(*first, [result.name for result, _ in rest]) for first, *rest in stopped.values()]

    def refuse_commit(self, dirs: StepDirs) -> None:
        """A folder may be frozen while its successor is being built."""
        if held := self.protected(dirs.folder):
            raise RunError(
                f"{held} is now {frozen.described(held)}, so {dirs.folder} was left as it is. The new build is kept. "
                f"To move it in, run {frozen.undo_commands(held)} and run again."
            )

    def harmed(self, dirs: StepDirs, rebuilt: Collection[Path]) -> Iterator[str]:
        """What building this step does to others' work. The run goes on to rebuild the folders in `rebuilt`."""
        if (owner := owners.other_owner(dirs, self._file)) and dirs.folder.exists():
            yield (
                f"{dirs.folder} was built by {owner}, and this pipeline replaces it. "
                "To keep both, give the step another `name` or the pipeline another `output`."
            )
        if views := [view for view in self.views_of(dirs) if view not in rebuilt and not (view / UNFINISHED).exists()]:
            yield (
                f"Rebuilding {dirs.folder} disables what links to its data, if that changes: {_some(views)}. "
                "Trainers can't read a disabled folder until its own step has run again."
            )
        if others := self._dependents.elsewhere(dirs.folder):
            yield (
                f"Rebuilding {dirs.folder} spoils what links to it from other outputs, if its data changes: "
                f"{', '.join(map(str, others))}. A trainer would read wrong documents there, with no error, until "
                "they are built again. `shardwright freeze` on one of them prevents such a rebuild."
            )

    def leftovers(self) -> Iterator[str]:
        """Of the steps that this pipeline file once had."""
        steps = self._workspace.state / "steps"
        if self._variant or not (self._file and self._kept and os.path.isdir(steps)):
            return
        kept, left = {folder.resolve() for folder in self._kept}, []
        for dirs in map(self._workspace.dirs, sorted(os.listdir(steps))):
            is_unused = dirs.folder.resolve() not in kept and not owners.is_variant(dirs)
            if is_unused and not owners.other_owner(dirs, self._file) and not frozen.is_frozen(dirs.folder):
                is_dataset = (dirs.folder / MANIFEST).exists() or is_marked(dirs)
                left += [dirs.folder] if is_dataset else [dirs.building] if dirs.building.exists() else []
        if left:
            yield (
                f"Left over, as no step of {self._file.name} writes or reads them: {_some(left)}. They keep documents "
                "that you have removed since. `shardwright clean` says which of them can be deleted."
            )


def _refusal(result: StepResult, held: Path, others: list[str]) -> str:
    which = f"{held} is" if held == result.path else f"{held} links to {result.path} and is"
    also = f" It also refuses {_some(others)}." if others else ""
    return (
        f"{which} {frozen.described(held)}, so a run refuses to build {result.name} again, though {result.reason}."
        f"{also} Take the change back, give the new build another name or output, or run {frozen.undo_commands(held)}."
    )


def _some(folders: Sequence[Path | str]) -> str:
    more = f" and {len(folders) - _SHOWN:,} more" if len(folders) > _SHOWN else ""
    return ", ".join(map(str, folders[:_SHOWN])) + more
