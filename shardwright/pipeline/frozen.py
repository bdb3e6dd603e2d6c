"""Freezing: marks that keep a run from replacing a folder.

A folder has one mark for each *holder*: a path that was frozen, and that is the folder, contains it or links to it.
The marks lie in the folder, outside its manifest, so they outlast `.state` and change no fingerprint.
"""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardwright.core.reporter import Reporter
from shardwright.errors import ConfigError, DataError
from shardwright.pipeline import commit
from shardwright.pipeline.dependents import real
from shardwright.reading.links import recorded_names, with_linked
from shardwright.reading.manifests import every_file, file_faults, read_manifest, refuse_unfinished
from shardwright.storage.checksums import checksum_bytes
from shardwright.storage.durable import sync_folders, write_whole

_MARK = ".shardwright-frozen-"


@dataclass(frozen=True)
class Freezing:
    folders: list[Path]  # whose marks were set or removed
    failed: dict[Path, str]  # with the cause
    foreign: list[Path]  # linked files that shardwright did not write
    still_frozen: list[Path]  # after an undo, for other holders


def _marks(folder: Path) -> dict[Path, Path]:
    """The holder of each. One that can't be read counts as the folder's own."""
    try:
        marks = [folder / name for name in sorted(os.listdir(folder)) if name.startswith(_MARK)]
    except OSError:
        return {}
    found = dict.fromkeys(marks, real(folder)) if marks else {}
    for mark in marks:
        with suppress(OSError, ValueError):
            found[mark] = real(real(folder) / os.fsdecode(mark.read_bytes()))
    return found


def holders(folder: Path) -> list[Path]:
    return sorted(set(_marks(folder).values()))


def is_frozen(folder: Path) -> bool:
    return bool(_marks(folder))


def renew_configs(name: str, folder: Path, configs: Mapping[str, bytes], reporter: Reporter) -> None:
    """Those of a frozen folder stay, since a training run may be using them."""
    why = "for this place and this version of shardwright"
    if not is_frozen(folder):
        if renewed := commit.renew(folder, configs):
            reporter.note(
                f"{name}: wrote {', '.join(renewed)} again, {why}. A resumed Fast-LLM run needs its old configs."
            )
    elif stale := commit.differing(folder, configs):
        remedy = "If no training run needs the old ones, `shardwright relocate` renews them."
        reporter.warn(f"{name} is frozen, so {', '.join(stale)} were not written again {why}. {remedy}")


def described(folder: Path) -> str:
    """Such as `frozen for /build/mix`."""
    found = holders(folder)
    return "frozen" if found == [real(folder)] else f"frozen for {', '.join(map(str, found))}"


def undo_commands(folder: Path) -> str:
    paths = dict.fromkeys(holder if _holds(holder, folder) else real(folder) for holder in holders(folder))
    return " and ".join(f"`shardwright freeze {shlex.quote(str(path))} --undo`" for path in paths)


def _datasets_at(path: Path) -> list[Path]:
    if recorded_names(path):
        return [path]
    with suppress(OSError):
        return [folder for folder in sorted(path.iterdir()) if recorded_names(folder)]
    return []


def _holds(holder: Path, folder: Path) -> bool:
    """False once the holder has been deleted or moved, or if the folder is only a copy of what it links to."""
    if os.path.isdir(holder) and not os.access(holder, os.R_OK | os.X_OK):
        return True
    return real(folder) in with_linked(_datasets_at(holder))[0]


def _nothing_at(path: Path) -> ConfigError:
    cause = "it holds no manifest of shardwright's" if path.is_dir() else "there is no such folder"
    return ConfigError(f"{path}: {cause}. Name the folder of a dataset, a mixture or an export, or a whole output.")


def freeze(path: Path) -> Freezing:
    if not (datasets := _datasets_at(path)):
        raise _nothing_at(path)
    for folder in datasets:
        _refuse_damaged(folder)
    holder, (folders, foreign) = real(path), with_linked(datasets)
    failed = {}
    for folder in folders:
        # Within one output the name is relative, so that the build can be moved.
        is_near = holder in (folder, folder.parent) or holder.parent == folder.parent
        name = os.fsencode(os.path.relpath(holder, folder) if is_near else holder)
        try:
            if holder not in holders(folder):
                write_whole(folder / f"{_MARK}{checksum_bytes(name)[:16]}", name)
                sync_folders(folder, [])
        except OSError as error:
            failed[folder] = str(error.strerror)
    for folder in datasets:  # a commit may have begun before it could see the marks
        _refuse_damaged(folder)
    return Freezing([folder for folder in folders if folder not in failed], failed, foreign, [])


def _refuse_damaged(folder: Path) -> None:
    refuse_unfinished(str(folder))
    manifest = read_manifest(str(folder))
    for fault in file_faults(str(folder), every_file(manifest) if manifest else []):
        raise DataError(f"{folder} can't be frozen as it is. {fault}")


def unfreeze(path: Path) -> Freezing:
    """Remove the marks that `path` holds, and those in its own folders whose holder is gone."""
    if not (datasets := _datasets_at(path) or [path] * bool(holders(path))):
        raise _nothing_at(path)
    holder, own, folders = real(path), set(map(real, datasets)), with_linked(datasets)[0]
    released, failed = [], {}
    for folder in reversed(folders):
        for mark, whose in _marks(folder).items():
            if whose == holder or (folder in own and not _holds(whose, folder)):
                try:
                    mark.unlink()
                    released.append(folder)
                except OSError as error:
                    failed[folder] = str(error.strerror)
    still = [folder for folder in folders if holders(folder) and folder not in failed]
    return Freezing([folder for folder in folders if folder in released and folder not in still], failed, [], still)
