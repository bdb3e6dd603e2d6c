"""Where a run keeps things, and the lock that keeps a second run out."""

import errno
import fcntl
import os
import shutil
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO

from shardwright.core.reporter import Reporter
from shardwright.errors import RunError
from shardwright.reading.manifests import MANIFEST
from shardwright.runners.fencing import passed_to_workers, revoke
from shardwright.runners.mounts import local_locks_warning
from shardwright.storage.durable import write_whole
from shardwright.storage.state import LOCK, state_folder

_LOCK_PATIENCE = 1.0  # seconds: a killed run's workers hold its lock for a moment longer
_TEMPORARY = "temporary"  # marks a state folder that a one-shot command made


class ReadOnlyError(RunError):
    """A run can't take the output's lock."""


@dataclass(frozen=True)
class StepDirs:
    """One writing step's folder, and its corner of `.state`."""

    folder: Path
    state: Path
    output: Path

    @cached_property
    def building(self) -> Path:
        """In `.state` or, if the step's folder is on another disk, there. An unfinished build stays where it began."""
        usual, inside = self.state / "building", self.folder / ".shardwright-building"
        if usual.exists() or not self.folder.is_dir():
            return usual
        nearest = next(folder for folder in (self.state, *self.state.parents) if folder.exists())
        return inside if inside.exists() or nearest.stat().st_dev != self.folder.stat().st_dev else usual

    @property
    def staging(self) -> Path:
        return self.building / "staging"

    @property
    def scratch(self) -> Path:
        return self.building / "scratch"

    @property
    def cache(self) -> Path:
        return self.state / "cache"

    @property
    def modules(self) -> Path:
        return self.building / "modules.json"

    @property
    def forced(self) -> bool:
        """Whether the unfinished build was forced. Nothing else would tell a rerun that it is still wanted."""
        return (self.building / "forced").exists()

    def begin(self, key: str, force: bool) -> bool:
        """Make ready to build. True if an unfinished build with the same key is there to go on with."""
        label, forced = self.building / "key", force or self.forced
        resumed = not force and label.exists() and label.read_bytes() == key.encode()
        if not resumed:
            self.clear()
            if forced:
                shutil.rmtree(self.cache, ignore_errors=True)
                write_whole(self.building / "forced", b"", sync=False)
            write_whole(label, key.encode(), sync=False)
        self.staging.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)
        return resumed

    def restart(self) -> None:
        """Have the next `begin` discard the unfinished work."""
        (self.building / "key").unlink(missing_ok=True)

    def clear(self) -> None:
        for path in self.building / "key", self.staging / MANIFEST:
            path.unlink(missing_ok=True)  # first, so that a half-deleted build is never resumed or committed
        if self.building.exists():
            shutil.rmtree(self.building)


@dataclass(frozen=True)
class Workspace:
    output: Path
    single: bool = False  # for a one-shot command: the only step that writes gets `output` itself

    @cached_property
    def state(self) -> Path:
        return state_folder(self.output)

    @property
    def leases(self) -> Path:
        return self.state / "permits"  # where earlier releases left theirs, too

    @property
    def stamps(self) -> Path:
        return self.state / "stamps.json"

    @property
    def shared(self) -> Path:
        return self.state / "shared"

    def dirs(self, name: str) -> StepDirs:
        return StepDirs(self.output if self.single else self.output / name, self.state / "steps" / name, self.output)

    @contextmanager
    def locked(self, reporter: Reporter) -> Iterator[None]:
        """The kernel drops the lock of a run that dies, however it dies."""
        with self._open_lock() as file:
            deadline = time.monotonic() + _LOCK_PATIENCE
            while not _lock(file.fileno(), reporter):
                if time.monotonic() > deadline:
                    file.seek(0)
                    raise RunError(
                        f"Another run ({file.read(200) or 'just started'}) is writing to {self.output}. "
                        "Wait for it to end, stop it, or choose another output."
                    )
                time.sleep(0.02)
            if warning := local_locks_warning(self.output):
                reporter.warn(warning)
            file.truncate(0)
            file.write(f"process {os.getpid()} on {socket.gethostname()}")
            file.flush()
            try:
                revoke(self.leases.glob("*"), reporter)  # a run that was killed may have left workers behind
                shutil.rmtree(self.shared, ignore_errors=True)  # and its custom steps, with any secrets that they hold
                if self.single and os.listdir(self.state) == [LOCK]:
                    (self.state / _TEMPORARY).touch()
                with passed_to_workers(file.fileno()):
                    yield
                if self.single and (self.state / _TEMPORARY).exists():  # the folder should hold only the dataset
                    shutil.rmtree(self.state)
            finally:
                with suppress(OSError):  # a caller's process pool may have forked meanwhile, and lives on
                    fcntl.flock(file, fcntl.LOCK_UN)

    def _open_lock(self) -> IO[str]:
        try:
            self.state.mkdir(parents=True, exist_ok=True)
            return (self.state / LOCK).open("a+")
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            raise ReadOnlyError(f"{self.output} can't be written to ({error.strerror})") from error


def _lock(descriptor: int, reporter: Reporter) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError as error:  # Lustre, unless it is mounted with `flock`
        reporter.warn(f"The output's file system has no locks ({error.strerror}), so don't start a second run there.")
    return True
