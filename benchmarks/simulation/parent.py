"""The parent's side of a huge build: `python -m benchmarks.simulation.parent PIPELINE [UNITS]`.

Each task gets its receipt at once, so all the time and memory are the parent's. With UNITS, the run is stopped after
that many.
"""

import sys
from typing import Any

from benchmarks.simulation.receipts import Receipts, block_digests
from shardwright.core.digests import DigestRanges
from shardwright.core.reporter import Reporter
from shardwright.core.work import Task
from shardwright.pipeline.file.loading import load_definition
from shardwright.pipeline.loop import RunLoop
from shardwright.pipeline.plan import plan
from shardwright.runners.base import Outcome, Runner
from shardwright.runners.workspace import Workspace
from shardwright.sources.units import by_bytes
from shardwright.writers.shards.cutting import CutFile
from shardwright.writers.shards.parts import TokenizeUnit
from shardwright.writers.shards.writing import Append, Delete, Seal

RECEIPTS = Receipts(document_bytes=4000, document_tokens=1000, token_bytes=2)


class Imaginary(Runner):
    workers = 1000
    has_side_lane = True

    def __init__(self, units: int) -> None:
        self._left = units
        self._queue: dict[int, Task[Any]] = {}

    def submit(self, number: int, task: Task[Any]) -> None:
        self._queue[number] = task

    def poll(self, seconds: float) -> dict[int, Outcome]:
        queue, self._queue = self._queue, {}
        return {number: Outcome(self._answer(task)) for number, task in queue.items()}

    def _answer(self, task: Task[Any]) -> Any:
        match task:
            case CutFile():
                return by_bytes(task.file, task.unit_bytes)
            case TokenizeUnit():
                self._left -= 1
                if not self._left:
                    sys.exit(0)
                return RECEIPTS.part(task)
            case Append():
                return RECEIPTS.marks(task)
            case Seal():
                return RECEIPTS.shard(task)
            case Delete():
                return None
            case DigestRanges():
                return [block_digests(end - begin) for _, begin, end in task.ranges]
        return task.run()

    def cancel(self) -> None:
        self._queue.clear()


def build(pipeline: str, runner: Runner) -> None:
    definition = load_definition(pipeline, None, None)
    workspace = Workspace(definition.output)
    RunLoop(workspace, runner, Reporter(), dry=False).run(plan(definition, workspace, None, [], Reporter()))


if __name__ == "__main__":
    build(sys.argv[1], Imaginary(int(sys.argv[2]) if sys.argv[2:] else -1))
