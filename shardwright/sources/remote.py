"""Files behind a URL, through fsspec: listed, stamped and read by range, with retries."""

import io
import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, BinaryIO, TypeVar

from shardwright.errors import ConfigError, DataError, RunError

_T = TypeVar("_T")

RETRY_WAITS: tuple[float, ...] = (0.25, 1, 4, 10)
_WINDOW = 8 << 20  # the most that one request reads ahead
_WITHOUT_RANGES = 64 << 20  # the largest file taken from a server that always sends all of it
_VERSION_KEYS = ("ETag", "etag", "generation", "VersionId", "version_id", "blob_id", "Content-MD5", "Digest")
_TIME_KEYS = ("LastModified", "last_modified", "Last-Modified", "mtime", "updated", "created")


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def redact(text: str) -> str:
    """The text with the user, password and query taken out of every URL in it."""
    text = re.sub(r"(?<=://)(?:[^/\s]*|[^/\s:]*:[^\s@]*)@", "", text)
    return re.sub(r"\?[^\s=?]*=[^\s'\"]*|\?\w{8,}", "", text)


def _connect(url: str) -> tuple[Any, str]:
    import fsspec

    scheme = url.partition("://")[0]
    try:
        system, path = fsspec.core.url_to_fs(url)
    except ImportError as error:
        remedy = "Run: pip install 'shardwright[s3]'" if scheme in ("s3", "s3a") else str(error)
        raise ConfigError(f"{scheme}:// needs a package that is not installed. {remedy}") from None
    except ValueError as error:
        raise ConfigError(f"{redact(url)} is not a usable URL: {redact(str(error))}") from None
    return system, path


def _retried(url: str, action: Callable[[], _T]) -> _T:
    waits = iter(RETRY_WAITS)
    while True:
        try:
            return action()
        except Exception as error:  # every store has exceptions of its own
            # fsspec reports any failure of an HTTP server as a missing file, with the real one as its cause.
            cause = (error.__cause__ or error) if is_web(url) else error
            status = getattr(cause, "status", None)
            if status in (404, 410) or isinstance(cause, FileNotFoundError):
                raise FileNotFoundError(redact(url)) from None
            refused = status in (400, 401, 403) or isinstance(cause, PermissionError) or "Credential" in repr(cause)
            wait = None if refused else next(waits, None)
            if wait is None:
                what = f"HTTP status {status}" if status else f"{type(cause).__name__}: {redact(str(cause))}"
                remedy = "Check the credentials." if refused else "Check the address and the network, and run again."
                raise RunError(f"{redact(url)} can't be read ({what}). {remedy}") from None
        time.sleep(wait)


def _stamp(info: dict[str, Any]) -> str:
    mark = next((info[key] for key in _VERSION_KEYS + _TIME_KEYS if info.get(key)), "")
    return f"{info['size']}:{mark.timestamp() if isinstance(mark, datetime) else mark}"


def _info(url: str) -> dict[str, Any]:
    system, path = _connect(url)
    system.invalidate_cache()
    return dict(_retried(url, lambda: system.info(path)))


def current_stamp(url: str) -> str:
    return _stamp(_info(url))


def stat(url: str) -> tuple[int, str] | None:
    """The size and stamp of the file at `url`, or None if there is no such file."""
    try:
        info = _info(url)
    except FileNotFoundError:
        return None
    if info["type"] != "file":
        return None
    if info.get("size") is None:
        raise ConfigError(f"the server does not tell the size of {redact(url)}. Download it, and name the copy.")
    return int(info["size"]), _stamp(info)


def find(url: str) -> dict[str, tuple[int, str]]:
    """The size and stamp of every file below a folder, by relative path. The store's own client turns the pages."""
    system, root = _connect(url)
    system.invalidate_cache()
    try:
        found = _retried(url, lambda: system.find(root, detail=True))
    except FileNotFoundError:
        return {}
    prefix = root.rstrip("/") + "/"
    return {
        path[len(prefix) :]: (int(info["size"]), _stamp(info))
        for path, info in found.items()
        if info["type"] == "file" and path.startswith(prefix) and not path.endswith("/")
    }


class _Ranges(io.RawIOBase):
    """A seekable view of a URL, which reads ahead, but not past `until`, while it is read in order."""

    def __init__(self, url: str, size: int, until: int) -> None:
        self._url, self._size, self._until = url, size, until
        self._system, self._path = _connect(url)
        self._position = self._start = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._held):
            self._fetch(len(buffer))
        data = memoryview(self._held)[self._position - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _fetch(self, wanted: int) -> None:
        start = self._position
        ahead = min(_WINDOW, 4 * len(self._held), self._until - start) if start == self._start + len(self._held) else 0
        end = min(self._size, start + max(wanted, ahead))
        try:
            self._held = _retried(self._url, lambda: self._system.cat_file(self._path, start=start, end=end))
        except FileNotFoundError:
            raise DataError(f"{redact(self._url)} was removed during the run.") from None
        whole = len(self._held) == self._size
        if len(self._held) != end - start and not (whole and self._size <= _WITHOUT_RANGES):
            raise DataError(f"the server of {redact(self._url)} does not serve ranges. Download it, and name the copy.")
        self._start = 0 if whole else start


def open_ranges(url: str, size: int, until: int) -> BinaryIO:
    return io.BufferedReader(_Ranges(url, size, until))
