"""What a local folder links to. A path that is returned is real: it leads through no link."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from shardwright.errors import DataError
from shardwright.reading.manifests import MANIFEST, UNFINISHED, every_file, read_manifest


def recorded_names(folder: Path) -> set[str]:
    """The files and links that its manifest or its mark lists. Empty unless shardwright wrote the folder."""
    names: set[str] = set()
    with suppress(OSError, DataError):
        if manifest := read_manifest(str(folder)):
            names |= {MANIFEST, *(file["path"] for file in every_file(manifest))}
    with suppress(OSError, ValueError, LookupError, TypeError):  # a stopped commit may leave a mark and no manifest
        names |= set(map(str, json.loads((folder / UNFINISHED).read_bytes())["files"]))
    return names


def links(folder: Path) -> dict[str, Path]:
    """The file that each of its links leads to, which may be missing."""
    names = sorted(name for name in recorded_names(folder) if os.path.islink(folder / name))
    return {name: Path(os.path.realpath(folder / name)) for name in names}


def homes(files: Iterable[Path]) -> dict[Path, Path | None]:
    """The folder whose manifest lists each of these real files. None for a file that shardwright did not write."""
    names = cache(recorded_names)
    return {
        file: next((folder for folder in file.parents[:2] if str(file.relative_to(folder)) in names(folder)), None)
        for file in files
    }


def with_linked(folders: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """These folders and all that they link to, directly or not; and the linked files that have no home."""
    found = list(dict.fromkeys(Path(os.path.realpath(folder)) for folder in folders))
    foreign: list[Path] = []
    for folder in found:  # which grows
        linked = homes(links(folder).values())
        found += [home for home in dict.fromkeys(linked.values()) if home and home not in found]
        foreign += [file for file, home in linked.items() if not home]
    return found, list(dict.fromkeys(foreign))
