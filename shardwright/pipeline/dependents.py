"""Who is known to depend on a folder: what lies in its output, and what has registered from elsewhere."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from shardwright.reading.links import homes, links
from shardwright.reading.manifests import MANIFEST, UNFINISHED
from shardwright.schemas.manifest import Manifest
from shardwright.storage.checksums import checksum_bytes
from shardwright.storage.durable import write_whole
from shardwright.storage.state import DEPENDENT, dependents_folders


class Dependents:
    def __init__(self, output: Path) -> None:
        self._output = output

    @cached_property
    def beside(self) -> list[Path]:
        return sorted(self._output.iterdir()) if self._output.is_dir() else []

    @cached_property
    def _real(self) -> set[Path]:
        return {real(folder) for folder in self.beside}

    @cached_property
    def _targets(self) -> dict[Path, set[Path]]:
        """The folders that each one's links lead into. They are read once a run, since there may be thousands."""
        return {folder: _targets_of(folder) for folder in self.beside}

    def changed(self, folder: Path) -> None:
        self._targets[folder] = _targets_of(folder)

    def within(self, folder: Path) -> list[Path]:
        """The views and mixtures in the output that link to it."""
        target = real(folder)
        return [other for other, targets in self._targets.items() if target in targets and other != folder]

    def elsewhere(self, folder: Path) -> list[Path]:
        """Those that have registered, and still link to it or can't be looked into."""
        others = [other for other in registered(folder) if real(other) not in self._real]
        return [other for other in others if _is_closed(other) or real(folder) in _targets_of(other)]

    def of(self, folder: Path) -> list[Path]:
        return [*self.within(folder), *self.elsewhere(folder)]

    def register(self, folder: Path, manifest: Manifest) -> None:
        """With each dataset of another output that the folder links to, where that may be written to."""
        paths = (folder / link.path for link in manifest.every_link())
        outward = (real(path) for path in paths if path.is_symlink() and not _leads_beside(path))
        for home in {home for home in homes(outward).values() if home and home not in self._real}:
            places = dependents_folders(home)
            _enter(next((each for each in places if os.path.isdir(each.parent)), places[-1]), folder)


def register_reader(file: Path, folders: Iterable[Path]) -> None:
    """Tell `clean` that a pipeline file reads these folders. It deletes only those that a step has made."""
    for folder in set(map(real, folders)):
        if os.path.isdir((place := dependents_folders(folder)[0]).parent):
            _enter(place, file)


def readers(folder: Path) -> list[Path]:
    """The pipeline files that have read it, and that still exist or can't be looked at."""
    return [other for other in registered(folder) if os.path.isfile(other) or _is_closed(other)]


def _enter(place: Path, dependent: Path) -> None:
    name = os.fsencode(real(dependent))
    with suppress(OSError):
        if not (entry := place / f"{checksum_bytes(name)[:16]}{DEPENDENT}").exists():
            _make_like_parent(place)
            write_whole(entry, name)


def _leads_beside(link: Path) -> bool:
    """True of most links, which then needn't be followed. One output may also lie within another."""
    parts = link.readlink().parts
    return len(parts) == 3 and parts[0] == ".."


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, it bears a loop of links."""
    return Path(os.path.realpath(path))


def registrations(folder: Path) -> list[Path]:
    entries: list[Path] = []
    for place in dict.fromkeys([*dependents_folders(folder), *dependents_folders(real(folder))]):
        with suppress(OSError):
            entries += sorted(place / name for name in os.listdir(place) if name.endswith(DEPENDENT))
    return entries


def registered(folder: Path) -> list[Path]:
    """They may have been deleted or rebuilt since."""
    others = []
    for entry in registrations(folder):
        with suppress(OSError):
            if (name := entry.read_bytes()).startswith(b"/") and b"\0" not in name:
                others.append(Path(os.fsdecode(name)))
    return list(dict.fromkeys(others))


def _make_like_parent(folder: Path) -> None:
    """Whoever may write to the parent may then register too, whatever the first one's umask."""
    if not folder.is_dir():
        _make_like_parent(folder.parent)
        folder.mkdir(exist_ok=True)
        folder.chmod(stat.S_IMODE(folder.parent.stat().st_mode))


def _is_closed(folder: Path) -> bool:
    try:
        (folder / MANIFEST).open("rb").close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


def _targets_of(folder: Path) -> set[Path]:
    """A file lies at the top of its dataset's folder, or one below. That folder may be gone."""
    parents = {file.parent for file in links(folder).values()}
    inner = (each for each in parents if not any(os.path.exists(each / name) for name in (MANIFEST, UNFINISHED)))
    return parents | {each.parent for each in inner}
