"""Memos: what was worked out from a tokenizer, kept in the user's cache folder because that takes seconds.

A memo's name is a digest of its inputs, of this package's code and of the libraries' versions, so none is ever stale.
One that is damaged, unreadable or another user's counts as absent, and one that can't be written is done without.
"""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from shardwright import __version__
from shardwright.storage.checksums import checksum_bytes, checksum_json

_LIBRARIES = ("tokenizers", "tiktoken", "sentencepiece", "msgspec")
_MOST_BYTES = 256 << 20  # in all; beyond that, the memos that were used longest ago are deleted
_OURS = "[0-9a-f]" * 64 + ".memo*"


def remembered(inputs: Sequence[object], make: Callable[[], bytes]) -> bytes:
    """What `make` gives, which must depend only on `inputs`. Each of those is bytes, or can be written as JSON."""
    if (data := recall(inputs)) is None:
        remember(inputs, data := make())
    return data


def recall(inputs: Sequence[object]) -> bytes | None:
    path = _path(inputs)
    with suppress(OSError):
        if path.stat().st_uid == os.geteuid():
            with path.open("rb") as file:
                seal, data = file.readline(100), file.read()
            if seal == _seal(path, data):
                with suppress(OSError):
                    os.utime(path)
                return data
    return None


def remember(inputs: Sequence[object], data: bytes) -> None:
    path = _path(inputs)
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}")  # many workers may write one memo at once
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.writelines([_seal(path, data), data])
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        _make_room(path.parent)


def _path(inputs: Sequence[object]) -> Path:
    env = os.environ.get
    folder = env("SHARDWRIGHT_CACHE") or os.path.join(env("XDG_CACHE_HOME") or "~/.cache", "shardwright")
    folder = os.path.expanduser(folder)
    name = checksum_json([_software(), *(checksum_bytes(each) if type(each) is bytes else each for each in inputs)])
    return Path(os.devnull if folder.startswith("~") else folder, f"{name}.memo")  # a user may have no home


def _seal(path: Path, data: bytes) -> bytes:
    return f"{checksum_json([path.name, checksum_bytes(data)])}\n".encode()


@cache
def _software() -> str:
    """Found without importing the libraries or importlib.metadata, which would take longer than reading a memo."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    found: list[object] = [__version__, sys.version_info[:2], checksum_bytes(code)]
    for name in _LIBRARIES:
        if (spec := find_spec(name)) and spec.origin:
            with suppress(OSError):
                beside = os.listdir(Path(spec.origin).parent.parent)
                found += [sorted(each for each in beside if each.startswith(f"{name}-")), os.stat(spec.origin).st_mtime]
    return checksum_json(found)


def _make_room(folder: Path) -> None:
    held = 0
    for status, path in sorted(((path.stat(), path) for path in folder.glob(_OURS)), key=lambda p: -p[0].st_mtime_ns):
        if (held := held + status.st_size) > _MOST_BYTES:
            path.unlink()
