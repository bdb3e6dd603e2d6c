"""Runs `preprocess`: builds each pair in a hidden folder beside its place, and moves them in when all are whole."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from shardwright.core.custom.modules import ModuleLog
from shardwright.core.digests import Digests
from shardwright.core.job import Job
from shardwright.core.journal import Journal
from shardwright.core.reporter import Reporter
from shardwright.core.step import Scope
from shardwright.core.stream import Stream
from shardwright.core.work import Work
from shardwright.errors import SettingError
from shardwright.pipeline import frozen
from shardwright.preprocess.pair import write_pair
from shardwright.preprocess.request import Request
from shardwright.runners.base import usable_cores
from shardwright.runners.dispatch import Dispatcher
from shardwright.runners.local import LocalRunner
from shardwright.runners.workspace import StepDirs, Workspace
from shardwright.schemas.manifest import ShardRecord
from shardwright.storage.durable import sync_folders
from shardwright.storage.locations import local_output


def run_preprocess(request: Request, prefix: str, workers: int | None, reporter: Reporter) -> dict[str, ShardRecord]:
    """What was written, by its path without `.bin` or `.idx`."""
    local_output(prefix, "--output-prefix")
    folder, name = os.path.split(os.path.expanduser(prefix))
    stems = {key: os.path.join(folder, f"{name}_{key}_document") for key in request.json_keys}
    _check_places(stems)
    # A key is in the name because scripts run one command for each key side by side.
    workspace = Workspace(Path(folder, f".{name}_{request.json_keys[0]}_document.unfinished").absolute())
    streams, dtype = request.plan(Scope(Path.cwd(), workspace.output), reporter)
    built: dict[str, tuple[Path, ShardRecord]] = {}
    cores = usable_cores()
    with _temporary(workspace, reporter), closing(LocalRunner(min(workers or cores, cores))) as runner:
        work = Dispatcher(runner, reporter, workspace.shared)
        for number, stream in enumerate(streams):
            dirs = workspace.dirs(str(number))
            dirs.begin("", force=True)  # whatever a killed run left is not trusted
            try:
                shard = write_pair(_job(dirs, stream, work, reporter), stream, dtype, request.round_robin_partitions)
            finally:
                work.settle()
            shutil.rmtree(dirs.scratch)
            built[stems[stream.name]] = dirs.staging / shard.name, shard
        _move_in({stem: staged for stem, (staged, _) in built.items()}, workspace.output.parent)
    return {stem: shard for stem, (_, shard) in built.items()}


def _check_places(stems: Mapping[str, str]) -> None:
    for key, stem in stems.items():
        if "/" in key:
            raise SettingError("--json-keys", f"{key!r} has a slash, so it can't be part of a file's name.")
        for path in f"{stem}.bin", f"{stem}.idx":
            if os.path.isdir(path):
                raise SettingError("--output-prefix", f"{path} is a folder. Choose another prefix.")
            if os.path.lexists(path) and frozen.is_frozen(folder := Path(path).parent):
                remedy = f"Choose another prefix, or run {frozen.undo_commands(folder)}."
                raise SettingError("--output-prefix", f"{path} is {frozen.described(folder)}. {remedy}")
        if file := next((parent for parent in Path(stem).parents if parent.is_file()), None):
            raise SettingError("--output-prefix", f"{file} is a file, not a folder. Choose another prefix.")


def _job(dirs: StepDirs, stream: Stream, work: Work, reporter: Reporter) -> Job:
    return Job(
        name="pair",
        output=dirs.output,
        folder=dirs.output.parent,
        staging=dirs.staging,
        scratch=dirs.scratch,
        cache=dirs.cache,
        journal=Journal(dirs.building / "journal"),
        traits=stream.traits,
        inputs=[stream],
        earlier=[],
        modules=ModuleLog(dirs.modules, Path.cwd()),
        work=work,
        digests=Digests(dirs.building / "stamps.json", work),
        reporter=reporter,
    )


@contextmanager
def _temporary(workspace: Workspace, reporter: Reporter) -> Iterator[None]:
    """Holds the workspace, and then removes it with any empty folders that were made for it."""
    new = [folder for folder in workspace.output.parents if not folder.exists()]
    try:
        with workspace.locked(reporter):
            try:
                yield
            finally:
                shutil.rmtree(workspace.output, ignore_errors=True)
    finally:
        # NFS keeps the lock's folder while the lock is open. Another run's folder is not empty, and stays.
        for folder in workspace.state, workspace.output, *new:
            with suppress(OSError):
                folder.rmdir()


def _move_in(staged: Mapping[str, Path], folder: Path) -> None:
    """A trainer can't open a pair without its index, so the old ones go first and the new ones come last."""
    for stem in staged:
        Path(f"{stem}.idx").unlink(missing_ok=True)
    for suffix in ".bin", ".idx":
        sync_folders(folder, ())
        for stem, source in staged.items():
            os.replace(f"{source}{suffix}", stem + suffix)
    sync_folders(folder, ())
