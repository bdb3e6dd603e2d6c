"""The CPU time of each part of a real build: `python -m benchmarks.simulation.costs LOG ARGUMENTS...`.

That runs the command line with these arguments, and logs every task, fork and deletion.
"""

import json
import os
import runpy
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from shardwright.runners import worker
from shardwright.storage.checksums import checksum_file


@dataclass(frozen=True)
class Costs:
    """In CPU seconds, and bytes as they are in the source files."""

    source_bytes: int
    documents: int
    tokens: int
    shard_bytes: int
    units: list[tuple[int, float]]  # the bytes and the cost of each, in order
    load: float  # what a worker's first unit costs more
    cut: tuple[float, float]  # a worker's first file, and each later one
    spool: float  # this and the next three are for the whole source
    append: float  # hashing included
    seal: float
    checksum: float  # of a shard that several processes wrote, which is read again
    fork: float
    delete: float  # for each byte of scratch

    @property
    def work(self) -> float:
        """For each byte, what one worker can't avoid. Start-up, the parent and a second reading are not in it."""
        tokenizing = sum(seconds for _, seconds in self.units)
        return (tokenizing + self.spool + self.append + self.seal + self.delete * self.shard_bytes) / self.source_bytes

    @classmethod
    def measured(cls, log: Path, dataset: Path) -> Self:
        """From a build with one worker."""
        logged = defaultdict[str, list[tuple[int, float]]](list)
        for kind, size, seconds in map(json.loads, log.read_text().splitlines()):
            logged[kind].append((size, seconds))
        spent = {kind: [seconds for _, seconds in entries] for kind, entries in logged.items()}
        (first_size, first), *units = logged["TokenizeUnit"]
        usual = first_size * statistics.median(seconds / size for size, seconds in units if size)
        shards = json.loads((dataset / "manifest.json").read_text())["shards"]
        data = [dataset / shard["files"][0]["path"] for shard in shards]
        for _ in range(2):  # the first round fills the page cache
            began = time.process_time()
            for file in data:
                checksum_file(file)
        checksum, cuts = time.process_time() - began, spent.get("CutFile", [0.0])
        return cls(
            source_bytes=sum(size for size, _ in logged["TokenizeUnit"]),
            documents=sum(shard["documents"] for shard in shards),
            tokens=sum(shard["tokens"] for shard in shards),
            shard_bytes=sum(file.stat().st_size for file in data),
            units=[(first_size, usual), *units],
            load=max(0, first - usual),
            cut=(max(cuts), statistics.median(cuts)),
            spool=sum(spent.get("Spool", [])),
            append=sum(spent["Append"]),
            seal=sum(spent["Seal"]),
            checksum=checksum,
            fork=statistics.mean(spent["fork"]),
            delete=sum(spent["delete"]) / sum(size for size, _ in logged["delete"]),
        )


def _log_costs(log: str) -> None:
    execute, start, unlink = vars(worker)["execute"], worker.Worker.__init__, os.unlink

    @contextmanager
    def timed(kind: str, size: int = 0) -> Iterator[None]:
        began = time.process_time()
        yield
        line = json.dumps([kind, size, time.process_time() - began])
        with open(log, "a") as file:
            print(line, file=file)

    def timed_execute(task: Any) -> Any:
        with timed(type(task).__name__, task.unit.size if hasattr(task, "unit") else 0):
            return execute(task)

    def timed_start(*arguments: Any) -> None:
        with timed("fork"):
            start(*arguments)

    def timed_unlink(path: Any, **options: Any) -> None:
        if options or "scratch" not in Path(path).parts:
            return unlink(path, **options)
        with timed("delete", os.stat(path).st_size):
            return unlink(path)

    vars(worker)["execute"], vars(os)["unlink"] = timed_execute, timed_unlink
    worker.Worker.__init__ = timed_start  # type: ignore[method-assign]


if __name__ == "__main__":
    _log_costs(sys.argv.pop(1))
    runpy.run_module("shardwright", run_name="__main__")
