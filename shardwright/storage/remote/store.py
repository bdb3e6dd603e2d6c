"""The interface of a remote store, and the retries. The base class serves any store that fsspec knows."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple, TypeVar

from shardwright.errors import ConfigError, Error, RunError
from shardwright.storage.faults import Fault, FaultError
from shardwright.storage.remote.answers import answer_in, patiently, pause
from shardwright.storage.remote.urls import in_full, redact, scrub

_T = TypeVar("_T")

RETRY_WAITS: tuple[float, ...] = (0.25, 1, 4, 10)
CHECK_CREDENTIALS = "Check the credentials, and what they allow."
_SLOW_DOWN = "Run again later, or with fewer workers. What is done is kept."
_VERSION_KEYS = ("ETag", "etag", "generation", "VersionId", "version_id", "blob_id")
_TIME_KEYS = ("LastModified", "last_modified", "mtime", "updated", "created")


class Info(NamedTuple):
    size: int
    stamp: str  # changes whenever the content may have

    @classmethod
    def of(cls, size: int, version: object = None, modified: object = None) -> "Info":
        modified = modified.timestamp() if isinstance(modified, datetime) else modified
        return cls(size, f"{size}:={version}" if version else f"{size}:{modified or ''}")

    @property
    def version(self) -> str:
        """The ETag or its equivalent, or "". A modification time does not count: it does not identify the content."""
        return self.stamp.partition(":=")[2]


class Changed(FaultError):
    """The object is no longer the one that was listed."""


def changed(url: str) -> Changed:
    cause = "it has changed or was removed since it was opened"
    return Changed(Fault(redact(url), "", cause, "Start again when nothing is writing to it."))


def unreadable(url: str, cause: str, remedy: str) -> RunError:
    return RunError(f"{redact(url)} can't be read ({cause}). {remedy}")


def unwritable(url: str, cause: str, remedy: str) -> RunError:
    return RunError(f"{redact(url)} can't be written ({cause}). {remedy}")


def _forget_loop() -> None:
    """A fork lacks the thread of fsspec's event loop. fsspec 2025.3.0 would wait for that thread for ever."""
    if module := sys.modules.get("fsspec.asyn"):
        module.reset_lock()


os.register_at_fork(after_in_child=_forget_loop)


def connect(url: str, **options: Any) -> tuple[Any, str]:
    """The URL's fsspec file system and path. Call this for each request: a client must not be kept across a fork."""
    from fsspec.core import url_to_fs

    try:
        system, path = url_to_fs(in_full(url), **options)
    except ImportError as error:
        scheme = url.partition("://")[0]
        remedy = "Install shardwright's `s3` extra: pip install s3fs" if scheme in ("s3", "s3a") else str(error)
        raise ConfigError(f"{scheme}:// needs a package that is not installed. {remedy}") from None
    except ValueError as error:
        raise ConfigError(f"{redact(url)} is not a usable URL: {scrub(str(error), url)}") from None
    return system, path


class Store:
    def stat(self, url: str) -> Info | None:
        """None if no file is there."""

        def ask() -> Info | None:
            system, path = connect(url)
            system.invalidate_cache()
            info = system.info(path)
            return _info(url, info) if info["type"] == "file" else None

        try:
            return self.retried(url, ask)
        except FileNotFoundError:
            return None

    def walk(self, folder: str, stem: str) -> Iterator[tuple[str, Info]]:
        """Each file below the folder whose relative path starts with `stem`, by that path, in any order."""

        def ask() -> list[tuple[str, Info]]:
            system, root = connect(folder)
            system.invalidate_cache()
            prefix = root.rstrip("/") + "/"
            return [
                (path[len(prefix) :], _info(folder, info))
                for path, info in system.find(root, detail=True).items()
                if info["type"] == "file" and path.startswith(prefix + stem) and not path.endswith("/")
            ]

        try:
            return iter(self.retried(folder, ask))
        except FileNotFoundError:
            return iter(())

    def read(self, url: str, info: Info, start: int, end: int) -> bytes:
        """A range of the version that `info` describes. fsspec can't ask for a version, so it is checked afterwards."""
        data = self.retried(url, lambda: self.fetch(url, start, end))
        if len(data) not in (end - start, info.size) or not (self.is_immutable(url) or self.stat(url) == info):
            raise changed(url)
        return data

    def fetch(self, url: str, start: int, end: int) -> bytes:
        system, path = connect(url)
        return bytes(system.cat_file(path, start=start, end=end))

    def write(self, url: str, size: int, blocks: Iterable[bytes]) -> None:
        """If `blocks` raises, no file is left. It can be read only once, so nothing is retried."""
        system, path = connect(url)
        try:
            system.makedirs(path.rpartition("/")[0], exist_ok=True)
            with system.open(path, "wb") as file:
                for block in blocks:
                    file.write(block)
        except BaseException as error:
            with suppress(Exception):
                system.rm_file(path)
            if isinstance(error, Error) or not isinstance(error, Exception):
                raise
            cause, remedy = self.judge(url, error)
            raise unwritable(url, cause, remedy or "Check the address and the network, and run again.") from None

    def duplicate(self, original: str, url: str, size: int) -> None:
        """Within one store."""
        system, path = connect(url)
        self.retried(url, lambda: system.cp_file(connect(original)[1], path), unwritable)

    def remove(self, url: str) -> None:
        system, path = connect(url)
        self.retried(url, lambda: system.rm_file(path), unwritable)

    def is_immutable(self, url: str) -> bool:
        return False

    def judge(self, url: str, error: Exception) -> tuple[str, str | None]:
        """The cause and the remedy. The remedy is None if the fault may be temporary, which means retry."""
        status = answer_in(error).status
        cause = f"HTTP status {status}" if status else f"{type(error).__name__}: {scrub(str(error), url)}"
        if status == 407:
            return cause, "The proxy wants a user and password. Put them in the URL in http_proxy and https_proxy."
        if status in (401, 403) or isinstance(error, PermissionError) or "Credential" in type(error).__name__:
            return cause, CHECK_CREDENTIALS
        return cause, "Check the address." if 400 <= status < 500 and status not in (408, 429) else None

    def retried(self, url: str, request: Callable[[], _T], failure: Callable[..., RunError] = unreadable) -> _T:
        waits = iter(RETRY_WAITS)
        while True:
            try:
                return patiently(request)
            except (Error, FileNotFoundError):
                raise
            except Exception as error:  # every store has exceptions of its own
                (cause, remedy), answer = self.judge(url, error), answer_in(error)
            if answer.wait:
                remedy = f"The server asks for a pause of {answer.wait:,.0f} s more. {_SLOW_DOWN}"
            if remedy or (wait := next(waits, None)) is None:
                advice = _SLOW_DOWN if answer.status == 429 else "Check the address and the network, and run again."
                raise failure(url, cause, remedy or f"It was tried {len(RETRY_WAITS) + 1} times. {advice}")
            pause(wait)


def no_ranges(url: str) -> RunError:
    return unreadable(url, "the server does not serve byte ranges", "Download it, and name the copy.")


def no_size(url: str) -> RunError:
    return unreadable(url, "the server does not tell its size", "Download it, and name the copy.")


def _info(url: str, info: dict[str, Any]) -> Info:
    if info.get("size") is None:
        raise no_size(url)
    marks = (next(filter(None, map(info.get, keys)), None) for keys in (_VERSION_KEYS, _TIME_KEYS))
    return Info.of(int(info["size"]), *marks)
