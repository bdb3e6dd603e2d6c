"""Finding files by absolute path or by URL. fsspec is imported only for a URL."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardwright.errors import Error, RunError
from shardwright.formats.faults import damaged


def is_url(location: str) -> bool:
    return re.match(r"[a-zA-Z][a-zA-Z0-9+.-]*://", location) is not None


def locate(path: str | os.PathLike[str]) -> str:
    """A location that stays right in another process or folder. A link to a file is kept: its name matters."""
    location = os.fspath(path).removeprefix("file://")
    if is_url(location):
        return location.rstrip("/")
    location = os.path.expanduser(location)
    if ".." in location.split("/"):  # `link/..` is not the link's own folder
        location = os.path.join(os.path.realpath(os.path.dirname(location)), os.path.basename(location))
    return os.path.abspath(location)


def filesystem(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs

    try:
        system, path = url_to_fs(url)
    except (ImportError, ValueError) as error:
        remedy = " Run: pip install 'shardwright[s3]'" if url.startswith("s3") else ""
        raise RunError(f"{url}: this kind of URL can't be read here ({error}).{remedy}") from error
    return system, path


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Turn a failure to reach `location` into our own error."""
    try:
        yield
    except Error:
        raise
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        cause = f"it links to {os.readlink(location)}, which is gone" if os.path.islink(location) else "no such file"
        raise damaged(location, "", cause, "Check the path, or copy or build the file again.") from error
    except Exception as error:
        if not isinstance(error, OSError) and not is_url(location):  # each object store has its own exceptions
            raise
        raise RunError(f"{location}: can't be read ({error}). Check the permissions and the connection.") from error


def is_file(location: str) -> bool:
    if not is_url(location):
        return os.path.isfile(location)
    with reaching(location):
        system, path = filesystem(location)
        return bool(system.isfile(path))


def is_folder(location: str) -> bool:
    if not is_url(location):
        return os.path.isdir(location)
    with reaching(location):
        system, path = filesystem(location)
        return bool(system.isdir(path))


def listing(folder: str) -> dict[str, bool]:
    """Whether each name in the folder is itself a folder, in code-point order."""
    with reaching(folder):
        if not is_url(folder):
            with os.scandir(folder) as entries:
                return dict(sorted((entry.name, entry.is_dir()) for entry in entries))
        system, path = filesystem(folder)
        found = [(item["name"].rstrip("/"), item["type"] == "directory") for item in system.ls(path, detail=True)]
        return dict(sorted((os.path.basename(name), is_dir) for name, is_dir in found if name != path.rstrip("/")))


def matches(pattern: str) -> list[str]:
    if not is_url(pattern):
        from glob import glob

        return sorted(locate(match) for match in glob(pattern, recursive=True))
    with reaching(pattern):
        system, path = filesystem(pattern)
        return sorted(locate(system.unstrip_protocol(match)) for match in system.glob(path))
