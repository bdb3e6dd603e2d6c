"""Writes that survive a crash or a power cut."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

if TYPE_CHECKING:  # readers import this module, and pathlib is slow to load
    from pathlib import Path

_COPY_BLOCK = 1 << 22


def create(path: "Path") -> IO[bytes]:
    """A new, empty file. Truncating an old one would also empty its hard links, as in a copy made with `cp -al`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    return path.open("xb")


def unshare(path: "Path", size: int) -> None:
    """Replace a file that has a second hard link by a copy of its first `size` bytes, which may then be changed."""
    if path.stat().st_nlink > 1:
        with replacing(path, sync=True) as file:
            copy_range(path, 0, size, file)


def move(source: "Path", target: "Path") -> None:
    """A rename or, to another disk, a synced copy that then takes the target's place."""
    try:
        os.replace(source, target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        if source.is_symlink():
            target.unlink(missing_ok=True)
            target.symlink_to(source.readlink())
        else:
            with replacing(target, sync=True) as file:
                copy_range(source, 0, source.stat().st_size, file)
        sync_folders(target.parent, [])
        source.unlink()


def copy_range(source: "Path", offset: int, size: int, target: IO[bytes]) -> bool:
    """Append bytes of another file, which share their disk blocks where the file system can. False if they run out."""
    target.flush()
    position, end, in_kernel = target.tell(), offset + size, hasattr(os, "copy_file_range")
    with source.open("rb", buffering=0) as file:
        while offset < end:
            count = 0
            if in_kernel:
                with suppress(OSError):  # another file system, say; a plain write then reports any real fault
                    count = os.copy_file_range(file.fileno(), target.fileno(), end - offset, offset, position)
            if not count:
                in_kernel = False
                if not (block := os.pread(file.fileno(), min(end - offset, _COPY_BLOCK), offset)):
                    return False
                count = os.pwrite(target.fileno(), block, position)
            offset, position = offset + count, position + count
    target.seek(position)
    return True


def sync_file(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def write_behind(file: IO[bytes]) -> None:
    """Start writing a file's new pages to disk, and give back the memory of those that are there already.

    A later sync then finds little to do, and a long write reuses a few pages where it would have filled the cache.
    """
    file.flush()
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_whole(path: "Path", data: bytes, sync: bool = True) -> None:
    """Replace a file, so that a reader sees the old bytes or the new ones."""
    with replacing(path, sync) as file:
        file.write(data)


@contextmanager
def replacing(path: "Path", sync: bool) -> Iterator[IO[bytes]]:
    """A file that takes this name when the block ends without an error."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with create(partial) as file:
            yield file
            if sync:
                sync_file(file)
        os.replace(partial, path)
    except Exception:
        partial.unlink(missing_ok=True)
        raise


def sync_folders(root: "Path", names: Iterable[str]) -> None:
    for folder in {root, *((root / name).parent for name in names)}:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
