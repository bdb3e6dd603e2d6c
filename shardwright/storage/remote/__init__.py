"""Files behind a URL, for sources and corpora alike: listed, pinned to a version, and read by range with retries.

fsspec is imported only when a URL is used.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice

from shardwright.storage.remote.links import LINKS, Link, link_table, parse_links
from shardwright.storage.remote.store import Changed, Info, Store, changed, no_ranges
from shardwright.storage.remote.urls import conceal, is_hub, is_url, is_web, redact

__all__ = [
    "LINKS",
    "Changed",
    "Info",
    "Pinned",
    "conceal",
    "duplicate",
    "find",
    "follow",
    "is_hub",
    "is_url",
    "is_web",
    "link_at",
    "link_table",
    "listings",
    "names_in",
    "no_ranges",
    "pin",
    "read",
    "redact",
    "remove",
    "stat",
    "write",
]

_LINK_DEPTH = 3  # a link lies at most this far below its manifest
_MANY = 16  # from this many files in one folder, a listing is cheaper than a request for each
_KEYS_FOR_EACH = 250  # the listing is abandoned at this many keys for each wanted file


class Pinned(str):
    """A URL that stands for one version of its object, also in another process. Opening it takes no request."""

    info: Info


class _Followed(Info):
    """Of the object that a link leads to."""

    target: str


@dataclass(eq=False, repr=False)
class _Seen:
    """The stores' answers so far, within one `listings` block."""

    prefixes: set[str] = field(default_factory=set)  # every file under these URL prefixes is known
    files: dict[str, Info | None] = field(default_factory=dict)
    folders: dict[str, dict[str, bool]] = field(default_factory=dict)  # whether each name in it is a folder

    def covers(self, url: str) -> bool:
        return any(url[:end] in self.prefixes for end in range(len(url), 0, -1))

    def add(self, folder: str, stem: str, found: Iterable[tuple[str, Info]]) -> None:
        for path, info in found:
            self.files.setdefault(url := f"{folder}/{path}", info)
            is_folder = False
            while len(url) > len(folder):
                url, _, name = url.rpartition("/")
                names = self.folders.setdefault(url, {})
                names[name], is_folder = is_folder or names.get(name, False), True
        self.prefixes.add(f"{folder}/{stem}")

    def below(self, folder: str, stem: str = "") -> Iterator[tuple[str, Info]]:
        for name, is_folder in self.folders.get(folder, {}).items():
            if name.startswith(stem):
                if info := self.files.get(f"{folder}/{name}"):
                    yield name, info
                if is_folder:
                    yield from ((f"{name}/{path}", info) for path, info in self.below(f"{folder}/{name}"))


_seen: ContextVar[_Seen | None] = ContextVar("seen", default=None)


def _store(url: str) -> Store:
    from shardwright.storage.remote.hub import Hub
    from shardwright.storage.remote.s3 import S3
    from shardwright.storage.remote.web import Web

    if url.startswith(("s3://", "s3a://")):
        return S3()
    return Web() if is_web(url) else Hub() if is_hub(url) else Store()


@contextmanager
def listings(expected: Iterable[str] = ()) -> Iterator[None]:
    """Cache the stores' answers within this block, so that no request is repeated.

    A folder that holds many of the `expected` URLs is listed once, instead of asking for each file.
    """
    seen, folders = _Seen(), dict[str, list[str]]()
    for url in expected:
        if is_url(url) and not is_web(url) and url.count("/") > 2:
            folder, _, name = url.rpartition("/")
            folders.setdefault(folder, []).append(name)
    for folder, names in folders.items():
        if len(names) >= _MANY and "*" not in folder:
            stem, most = os.path.commonprefix(names), _KEYS_FOR_EACH * len(names)  # noqa: RUF071 (of names)
            if len(found := list(islice(_store(folder).walk(folder, stem), most))) < most:
                seen.add(folder, stem, found)
    token = _seen.set(seen)
    try:
        yield
    finally:
        _seen.reset(token)


def stat(url: str) -> Info | None:
    """The size and stamp of the file at `url`, or None if there is no such file."""
    if isinstance(url, Pinned):
        return url.info
    seen = _seen.get() or _Seen()
    if url not in seen.files and not seen.covers(url):
        seen.files[url] = _store(url).stat(url)
    return seen.files.get(url)


def link_at(url: str) -> Link | None:
    """What a copy to a bucket noted in place of a link. Nothing is asked for a path, a web server or the hub."""
    parts = url.split("/") if is_url(url) and not is_web(url) and not is_hub(url) else []
    for end in range(len(parts) - 1, max(len(parts) - 1 - _LINK_DEPTH, 3), -1):
        folder = "/".join(parts[:end])
        if (info := stat(f"{folder}/{LINKS}")) and info.size and (links := _links(folder, info)):
            return links.get(url)
    return None


@lru_cache(maxsize=64)
def _links(folder: str, info: Info) -> dict[str, Link]:
    return parse_links(folder, read(f"{folder}/{LINKS}", info, 0, info.size))


def follow(url: str) -> Info | None:
    """As `stat`, through a link. Looking for one costs requests, so this is for a file that should be there."""
    if (info := stat(url)) or not (link := link_at(url)):
        return info
    if not (info := stat(link.target)):
        return None
    followed = _Followed(*info)
    followed.target = link.target
    return followed


def pin(url: str) -> str:
    """The URL, `Pinned` to the object's current version. A local path or a missing object is returned unchanged."""
    if not is_url(url) or not (info := follow(url)):
        return url
    pinned = Pinned(url)
    pinned.info = info
    return pinned


def _listed(folder: str, stem: str) -> _Seen:
    seen = _seen.get() or _Seen()
    if not is_web(folder) and not seen.covers(f"{folder}/{stem}"):
        seen.add(folder, stem, _store(folder).walk(folder, stem))
    return seen


def find(folder: str, stem: str = "") -> dict[str, Info]:
    """Every file below a folder whose relative path starts with `stem`, by that path, in code-point order."""
    return dict(sorted(_listed(folder, stem).below(folder, stem)))


def names_in(folder: str) -> dict[str, bool]:
    """Whether each name in the folder is itself a folder. A web server has no listings."""
    return _listed(folder, "").folders.get(folder, {})


def read(url: str, info: Info, start: int, end: int) -> bytes:
    """A range of the version that `info` describes, or all of a small file if its server knows no ranges."""
    try:
        return _store(url).read(info.target if isinstance(info, _Followed) else url, info, start, end)
    except FileNotFoundError:
        raise changed(url) from None


def write(url: str, size: int, blocks: Iterable[bytes]) -> None:
    """An object of `size` bytes. If `blocks` raises, there is none."""
    _store(url).write(url, size, blocks)


def duplicate(original: str, url: str, size: int) -> None:
    """Have a store copy an object by itself."""
    _store(url).duplicate(original, url, size)


def remove(url: str) -> None:
    _store(url).remove(url)
