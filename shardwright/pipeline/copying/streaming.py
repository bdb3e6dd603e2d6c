"""Reads many files at once, each against its checksum."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from threading import Event, Lock
from typing import TypeVar

from blake3 import blake3

from shardwright.core.reporter import Reporter
from shardwright.pipeline.copying.inventory import Original
from shardwright.storage.faults import damaged
from shardwright.storage.files import open_storage

T = TypeVar("T")
_THREADS = 8
_BLOCK = 8 << 20


class Streams:
    def __init__(self, reporter: Reporter) -> None:
        self._reporter, self._done, self._counting, self._stopped = reporter, 0, Lock(), Event()

    def each(self, activity: str, size: int, work: Callable[[str], T], places: Sequence[str]) -> list[T]:
        """`size` is how much they read together. The first error stops them all."""
        self._done = 0
        with ThreadPoolExecutor(_THREADS) as threads:
            try:
                pending = {*(futures := [threads.submit(work, place) for place in places])}
                while pending:
                    finished, pending = wait(pending, 0.5, FIRST_EXCEPTION)
                    for future in finished:
                        future.result()
                    self._reporter.progress(activity, self._done, size, "bytes")
            except BaseException:
                self._stopped.set()
                threads.shutdown(cancel_futures=True)
                raise
        return [future.result() for future in futures]

    def advance(self, size: int) -> None:
        with self._counting:
            self._done += size

    def _blocks(self, location: str) -> Iterator[bytes]:
        file = open_storage(location)
        for offset in range(0, file.size, _BLOCK):
            if self._stopped.is_set():
                raise CancelledError
            yield (block := file.read(offset, min(_BLOCK, file.size - offset)))
            self.advance(len(block))

    def checksum(self, location: str) -> str:
        hasher = blake3()
        for block in self._blocks(location):
            hasher.update(block)
        return hasher.hexdigest()

    def checked(self, file: Original) -> Iterator[bytes]:
        """Raises after the last block, if they were not the file's."""
        hasher = blake3()
        for block in self._blocks(file.location):
            hasher.update(block)
            yield block
        if hasher.hexdigest() != file.blake3:
            remedy = "Restore it or run its pipeline again, and then repeat the copy."
            raise damaged(file.location, "", "its checksum is not the recorded one, so it was not copied", remedy)
