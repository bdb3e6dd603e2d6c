"""Which pipelines a step's folder, or its unfinished work, belongs to. Only `.state` knows."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardwright.pipeline.commit import read_manifest
from shardwright.pipeline.dependents import real
from shardwright.runners.workspace import StepDirs
from shardwright.storage.durable import write_whole

_LAST, _ALL, _VARIANT = "owner", "owners.json", "variant"


@dataclass(frozen=True)
class Owners:
    """The pipelines that built these very bytes, or found them up to date."""

    files: tuple[Path | None, ...] = ()  # None stands for steps that were given in Python
    fingerprint: str = ""
    variant: bool = False  # `--set` named the steps


def _name(dirs: StepDirs, file: Path | None) -> str:
    """Between real folders: two projects may each have a link `build` to one output."""
    return os.path.relpath(real(file.parent) / file.name, real(dirs.output)) if file else ""


def _file(dirs: StepDirs, name: str) -> Path | None:
    return Path(os.path.normpath(real(dirs.output) / name)) if name else None


def _last(dirs: StepDirs) -> Path | None:
    with suppress(OSError, ValueError):
        return _file(dirs, os.fsdecode((dirs.state / _LAST).read_bytes()))
    return None


def other_owner(dirs: StepDirs, own: Path | None) -> Path | None:
    """The pipeline file that last saw to a folder, if it is known, still there and not `own`."""
    return file if (file := _last(dirs)) and os.path.isfile(file) and _name(dirs, file) != _name(dirs, own) else None


def is_variant(dirs: StepDirs) -> bool:
    return (dirs.state / _VARIANT).exists()


def _read(dirs: StepDirs, place: Path) -> Owners:
    with suppress(OSError, ValueError, LookupError, TypeError):
        saved = json.loads((place / _ALL).read_bytes())
        files = tuple(_file(dirs, name) for name in saved["files"])
        return Owners(files, saved["fingerprint"], (place / _VARIANT).exists())
    return Owners()


def _add(dirs: StepDirs, place: Path, file: Path | None, fingerprint: str, variant: bool) -> None:
    known = _read(dirs, place)
    names = [_name(dirs, each) for each in known.files if known.fingerprint == fingerprint]
    if variant and not (place / _VARIANT).exists():
        write_whole(place / _VARIANT, b"")
    if (name := _name(dirs, file)) not in names:
        write_whole(place / _ALL, json.dumps({"fingerprint": fingerprint, "files": [*names, name]}).encode())


def claim_folder(dirs: StepDirs, file: Path | None, fingerprint: str, variant: bool) -> None:
    if _name(dirs, _last(dirs)) != _name(dirs, file):
        write_whole(dirs.state / _LAST, os.fsencode(_name(dirs, file)))
    _add(dirs, dirs.state, file, fingerprint, variant)


def claim_work(dirs: StepDirs, file: Path | None, variant: bool) -> None:
    _add(dirs, dirs.building, file, "", variant)


def of_folder(dirs: StepDirs) -> Owners:
    """Earlier releases recorded only the last one."""
    if (known := _read(dirs, dirs.state)).files:
        return known
    file, copy = _last(dirs), read_manifest(dirs.state)
    return Owners((file,), copy.fingerprint, is_variant(dirs)) if file and copy else Owners()


def of_work(dirs: StepDirs) -> Owners:
    return _read(dirs, dirs.building)
