"""Finding files by absolute path or by URL. fsspec is imported only for a URL."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from shardwright.errors import ConfigError, RunError
from shardwright.storage import remote
from shardwright.storage.faults import damaged
from shardwright.storage.remote import is_url as is_url

LOCAL_OUTPUT = "output can't go to a URL. Name a folder that all workers see, and upload it when the run is done."


def local_output(path: str | os.PathLike[str], setting: str = "output") -> str:
    if re.match(r"[a-zA-Z][a-zA-Z0-9+.-]+:/", location := os.fspath(path)):  # a `Path` keeps only one of the slashes
        raise ConfigError(f"{setting}: {LOCAL_OUTPUT}")
    return location


def locate(path: str | os.PathLike[str]) -> str:
    """An absolute path or a URL, valid in any process. A link to a file is not resolved: its name matters."""
    location = os.fspath(path).removeprefix("file://")
    if is_url(location):
        return remote.conceal(location).rstrip("/")
    location = os.path.expanduser(location)
    if ".." in location.split("/"):  # `link/..` is not the link's own folder
        location = os.path.join(os.path.realpath(os.path.dirname(location)), os.path.basename(location))
    return os.path.abspath(location)


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Turn a failure to reach a local file into our own error."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        cause = f"it links to {os.readlink(location)}, which is gone" if os.path.islink(location) else "no such file"
        raise damaged(location, "", cause, "Check the path, or copy or build the file again.") from error
    except OSError as error:
        raise RunError(f"{location}: can't be read ({error}). Check the permissions and the connection.") from error


def is_file(location: str) -> bool:
    return remote.stat(location) is not None if is_url(location) else os.path.isfile(location)


def leads_to_file(location: str) -> bool:
    """As `is_file`, but also for a link in a bucket, which takes more requests."""
    return remote.follow(location) is not None if is_url(location) else os.path.isfile(location)


def real_location(location: str) -> str:
    """Where a link leads, on disk or in a bucket."""
    if not is_url(location):
        return os.path.realpath(location)
    return link.target if (link := remote.link_at(location)) else location


def is_folder(location: str) -> bool:
    return bool(remote.names_in(location)) if is_url(location) else os.path.isdir(location)


def listing(folder: str) -> dict[str, bool]:
    """Whether each name in the folder is itself a folder, in code-point order."""
    if is_url(folder):
        return dict(sorted(remote.names_in(folder).items()))
    with reaching(folder), os.scandir(folder) as entries:
        return dict(sorted((entry.name, entry.is_dir()) for entry in entries))


def split_glob(url: str) -> tuple[str, str, list[str]]:
    """The folder above the first wildcard, the literal prefix of matches in it, and the remaining components."""
    parts = url.rstrip("/").split("/")
    fixed = next((n for n in range(3, len(parts)) if re.search(r"[*?[]", parts[n])), len(parts))
    return "/".join(parts[:fixed]), re.split(r"[*?[]", "/".join(parts[fixed:]))[0], parts[fixed:]


def matches(pattern: str) -> list[str]:
    if not is_url(pattern):
        from glob import glob

        return sorted(locate(match) for match in glob(pattern, recursive=True))
    from fsspec.utils import glob_translate

    root, stem, parts = split_glob(pattern)
    files = [path.split("/") for path in remote.find(root, stem)]
    paths = {"/".join(names[: n + 1]) for names in files for n in range(len(names))}
    fits = re.compile(glob_translate("/".join(parts))).match
    return sorted(f"{root}/{path}" for path in paths if fits(path))
