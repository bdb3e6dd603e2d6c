"""Replacing a dataset with its staged successor. Nothing else in shardwright changes a finished folder.

A staged manifest means that the build is whole. From then on `commit` can be repeated until it gets through, and
while it is under way the folder is marked, so that readers refuse it. The mark lists the files that are ours.

A published file is replaced by a rename, or kept as it is. It is never written to.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shardwright.core.digests import Digests
from shardwright.errors import RunError
from shardwright.reading.manifests import MANIFEST, UNFINISHED, VERSION
from shardwright.runners.workspace import StepDirs
from shardwright.schemas.manifest import FileRecord, Manifest
from shardwright.storage.checksums import checksum_file, checksum_json
from shardwright.storage.durable import move, sync_folders, write_whole


def _fingerprint(described: dict[str, Any]) -> str:
    return checksum_json({key: value for key, value in described.items() if key != "fingerprint"})


def _read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def read_manifest(folder: Path) -> Manifest | None:
    """None unless it is there just as a run wrote it. Its fingerprint covers all of it."""
    described = _read_json(folder / MANIFEST)
    if not described or described.get("fingerprint") != _fingerprint(described):
        return None
    if described.get("version") != VERSION:
        raise RunError(f"{folder} was written by a newer shardwright. Upgrade, or choose another output.")
    with suppress(ValidationError):
        return Manifest.model_validate(described)
    return None


def last_build(dirs: StepDirs) -> Manifest | None:
    """The manifest in the folder or, if that was lost or altered, the copy in `.state`."""
    return read_manifest(dirs.folder) or read_manifest(dirs.state)


def is_marked(dirs: StepDirs) -> bool:
    return (dirs.folder / UNFINISHED).exists()


def _names(manifest: Manifest) -> list[str]:
    return [
        *(file.path for file in manifest.every_file()),
        *(link.path for link in manifest.every_link()),
        *manifest.located,
    ]


def _ours(dirs: StepDirs) -> set[str]:
    """The copy of a manifest in `.state` may be of a folder that is long gone, so a name alone proves nothing there."""
    folder = dirs.folder
    if (manifest := read_manifest(folder)) or not (copy := read_manifest(dirs.state)):
        return listed(folder, manifest)
    if {"fingerprint", "shards"} <= _read_json(folder / MANIFEST).keys():  # only edited
        return listed(folder, copy)
    same = {file.path for file in copy.every_file() if _is_same(folder, file)}
    links = {link.path for link in copy.every_link() if (folder / link.path).is_symlink()}
    return listed(folder, None) | ({*same, *links, *copy.located, MANIFEST} if same or links else set())


def _is_same(folder: Path, file: FileRecord) -> bool:
    path = folder / file.path
    return path.is_file() and path.stat().st_size == file.size and checksum_file(path) == file.blake3


def listed(folder: Path, manifest: Manifest | None) -> set[str]:
    """The files that the folder's mark or this manifest names."""
    names = {*_read_json(folder / UNFINISHED).get("files", []), *([*_names(manifest), MANIFEST] if manifest else [])}
    return {name for name in names if not {"", ".."} & {*name.split("/")}}


def refuse_foreign_manifest(dirs: StepDirs) -> None:
    """What `commit` would find, as far as it can be known before hours of work."""
    if dirs.folder.exists() and not dirs.folder.is_dir():
        raise RunError(f"{dirs.folder} is a file, and this step needs a folder there. Move it, or rename the step.")
    if dirs.folder.is_symlink() and not dirs.folder.exists():
        target = dirs.folder.readlink()
        raise RunError(f"{dirs.folder} links to {target}, which is missing. Mount or create it, or remove the link.")
    if os.path.lexists(dirs.folder / MANIFEST) and MANIFEST not in _ours(dirs):
        raise _in_the_way(dirs.folder / MANIFEST)


def _in_the_way(path: Path) -> RunError:
    return RunError(
        f"{path} is in the way, and no manifest says that shardwright wrote it. "
        "Move or delete it and run again, or give the step another `name` or `output`."
    )


def fingerprinted(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"fingerprint": _fingerprint(manifest.model_dump(mode="json"))})


def stage(dirs: StepDirs, manifest: Manifest, digests: Digests) -> None:
    """Declare the staged build whole."""
    _refuse_foreign_files(dirs, manifest)
    _refuse_lost(dirs, _lost(dirs, manifest, digests))
    sync_folders(dirs.staging, filter(partial(_is_staged, dirs), _names(manifest)))
    write_whole(dirs.staging / MANIFEST, manifest.to_bytes())


def _is_staged(dirs: StepDirs, name: str) -> bool:
    return os.path.lexists(dirs.staging / name)


def _absent(folder: Path, manifest: Manifest, names: Iterable[str]) -> list[Path]:
    """Those of the named files that are not in the folder, or have another size there."""
    sizes = {file.path: file.size for file in manifest.every_file()}

    def is_there(name: str) -> bool:
        path = folder / name
        return path.is_file() and path.stat().st_size == sizes[name] if name in sizes else os.path.lexists(path)

    return [folder / name for name in names if not is_there(name)]


def _lost(dirs: StepDirs, manifest: Manifest, digests: Digests) -> list[Path]:
    """The files that a commit would lack. Without this check, an old file could pass under the new manifest.

    A file that is not staged must be in the folder with its checksum: it is a kept shard's, or a stopped commit has
    moved it. Links and located files have no checksum, so only that commit's mark vouches for them.
    """
    staged = set(filter(partial(_is_staged, dirs), _names(manifest)))
    unstaged = [file for file in manifest.every_file() if file.path not in staged]
    others = sorted({*_names(manifest)} - staged - {file.path for file in unstaged})
    moving = _read_json(dirs.folder / UNFINISHED).get("becoming") == manifest.fingerprint
    return [
        *_absent(dirs.staging, manifest, sorted(staged)),
        *_absent(dirs.folder if moving else dirs.staging, manifest, others),
        *(dirs.folder / name for name in digests.altered_outputs(dirs.folder, unstaged)),
    ]


def _refuse_lost(dirs: StepDirs, lost: list[Path]) -> None:
    if lost:
        dirs.clear()
        raise RunError(f"{lost[0]} was deleted or altered before the build was done. Run again.")


def awaited(dirs: StepDirs, inputs: Mapping[str, str], digests: Digests) -> bool:
    """Whether a stopped run left a whole build of these very datasets, which only needs `commit`."""
    if manifest := read_manifest(dirs.staging):
        return manifest.inputs == inputs and not _lost(dirs, manifest, digests)
    becoming = _read_json(dirs.folder / UNFINISHED).get("becoming")
    moved = read_manifest(dirs.folder) if becoming else None
    return moved is not None and moved.fingerprint == becoming


def _refuse_foreign_files(dirs: StepDirs, manifest: Manifest) -> None:
    ours = _ours(dirs)
    for file in manifest.every_file():
        if file.path not in ours and os.path.lexists(dirs.folder / file.path) and not _is_same(dirs.folder, file):
            raise _in_the_way(dirs.folder / file.path)
    for name in manifest.located:
        if name not in ours and os.path.lexists(dirs.folder / name):
            raise _in_the_way(dirs.folder / name)
    for link in manifest.every_link():
        path, staged = dirs.folder / link.path, dirs.staging / link.path
        if link.path in ours or not os.path.lexists(path):
            continue
        if not (path.is_symlink() and staged.is_symlink() and path.readlink() == staged.readlink()):
            raise _in_the_way(path)


def abandon(dirs: StepDirs, digests: Digests) -> None:
    """Drop a staged build that is not `awaited`. If its files are all there, a rerun can go on from its journal."""
    manifest = read_manifest(dirs.staging)
    if manifest and not is_marked(dirs) and not _lost(dirs, manifest, digests):
        (dirs.staging / MANIFEST).unlink()
    elif (dirs.staging / MANIFEST).exists():
        dirs.clear()


def commit(dirs: StepDirs, views: Mapping[Path, set[str]]) -> None:
    """Move a staged build in, or finish doing so. `views` link to the folder; each comes with its own files."""
    folder = dirs.folder
    if manifest := read_manifest(dirs.staging):
        names, last = _names(manifest), last_build(dirs)
        _refuse_foreign_files(dirs, manifest)
        ours = _ours(dirs) | {*names, MANIFEST}
        views = {} if last and last.fingerprint == manifest.fingerprint else views
        _mark(folder, "a run is replacing its files, or was stopped while it did", ours, manifest.fingerprint)
        for view, files in views.items():
            _mark(view, f"the data beneath it, in {folder.name!r}, was rebuilt", files)
        for view, files in views.items():
            _disable(view, files)
        for name in names:
            if _is_staged(dirs, name):
                (folder / name).parent.mkdir(exist_ok=True)
                move(dirs.staging / name, folder / name)
        _remove(folder, ours - {*names, MANIFEST})
        _refuse_lost(dirs, _absent(folder, manifest, names))
        sync_folders(folder, names)
        write_whole(dirs.state / MANIFEST, manifest.to_bytes(), sync=False)
        move(dirs.staging / MANIFEST, folder / MANIFEST)
        sync_folders(folder, [])
    dirs.clear()
    (folder / UNFINISHED).unlink()
    sync_folders(folder, [])


def published(dirs: StepDirs) -> set[str]:
    return listed(dirs.folder, read_manifest(dirs.folder))


def delete(dirs: StepDirs) -> None:
    """Remove our files, and the folder if that leaves it empty. Until the end, the mark lists them."""
    ours = published(dirs)
    _mark(dirs.folder, "`clean` is deleting it, or was stopped while it did", ours)
    _remove(dirs.folder, ours)
    sync_folders(dirs.folder, [])
    (dirs.folder / UNFINISHED).unlink()
    with suppress(OSError):
        dirs.folder.rmdir()


def _remove(folder: Path, names: set[str]) -> None:
    """These files, and the folders that they leave empty."""
    for name in sorted(names):
        (folder / name).unlink(missing_ok=True)
    for inner in sorted(filter(Path.is_dir, {(folder / name).parent for name in names} - {folder})):
        sync_folders(inner, [])
        with suppress(OSError):
            inner.rmdir()


def differing(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    return [
        name for name, data in files.items() if not (folder / name).is_file() or (folder / name).read_bytes() != data
    ]


def renew(folder: Path, files: Mapping[str, bytes]) -> list[str]:
    """Write those of a dataset's located files that differ, and name them."""
    stale = differing(folder, files)
    for name in stale:
        write_whole(folder / name, files[name])
    return stale


def _mark(folder: Path, reason: str, files: Iterable[str], becoming: str | None = None) -> None:
    described = {"reason": reason, "becoming": becoming, "files": sorted(files)}
    write_whole(folder / UNFINISHED, json.dumps(described, indent=1).encode())
    sync_folders(folder, [])


def _disable(view: Path, ours: set[str]) -> None:
    """A trainer would follow a view's links into the new data, so the view loses its indexes until it is rebuilt."""
    for name in sorted(ours - {MANIFEST}):
        if not name.startswith("trace/") and not (view / name).is_symlink():
            (view / name).unlink(missing_ok=True)
    sync_folders(view, [])
