"""A build on an imaginary machine: `python -m benchmarks.simulation.node PIPELINE COSTS TEXT_BYTES WORKERS CORES`.

The main process is the real one, down to the local runner's lanes and its wait for their connections, and its CPU time
is charged to a virtual clock as it is spent. Only the workers are replaced. The disk takes no time, and each source
file holds only the size that it stands for. It writes `simulated.json`.
"""

import json
import os
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from benchmarks.simulation.clock import Clock, Process
from benchmarks.simulation.costs import Costs
from benchmarks.simulation.parent import build
from benchmarks.simulation.workers import TaskModel
from shardwright.runners import local
from shardwright.runners.base import Outcome
from shardwright.sources import listing
from shardwright.sources.files import InputFile


class Node:
    def __init__(self, costs: Costs, model: TaskModel, cores: int) -> None:
        self._costs, self._model, self.clock = costs, model, Clock(cores)
        self._unlink = os.unlink
        self._imagined = 0.0  # CPU time for what did not really happen in this process
        self._settled = self.parent_seconds = 0.0
        self.answered: set[ImaginaryWorker] = set()

    def _cpu_time(self) -> float:
        return time.process_time() + self._imagined

    @contextmanager
    def caught_up(self) -> Iterator[None]:
        """Bring the clock up to the parent. The time in this block is the simulation's, so nobody is charged for it."""
        spent = self._cpu_time() - self._settled
        self.parent_seconds += spent
        self.clock.spend(spent)
        yield
        self._settled = self._cpu_time()

    def fork(self, lane: list[Any], fresh: object) -> "ImaginaryWorker":
        self._imagined += self._costs.fork
        lane.append(worker := ImaginaryWorker(self))
        return worker

    def unlink(self, path: Any, **options: Any) -> None:
        self._imagined += self._model.delete(path)
        self._unlink(path, **options)

    def wait(self, connections: list[Any], seconds: float) -> list[Any]:
        with self.caught_up():
            self.clock.run_until(lambda: self.answered, seconds)
        return wait(connections, 0)

    def serve(self, worker: "ImaginaryWorker", task: Any) -> Process:
        if isinstance(task, TaskModel.TASKS):
            value = yield from self._model.run(task, worker.fileno())
        else:  # it needs no data, so it can really run
            began = self._cpu_time()
            value = task.run()
            yield self._cpu_time() - began
        if not worker.killed:
            worker.answer(Outcome(value))


class ImaginaryWorker:
    """Stands for a `Worker`, and for its process and its connection."""

    is_fresh = killed = False

    def __init__(self, node: Node) -> None:
        self.number = self.affinity = None
        self.connection = self.process = self
        self._node, self._event, self._answer = node, os.eventfd(0), b""

    def fileno(self) -> int:
        return self._event

    def send(self, task: Any) -> None:
        pickle.dumps(task)
        with self._node.caught_up():
            self._node.clock.start(self._node.serve(self, task))

    def answer(self, outcome: Outcome) -> None:
        self._answer = pickle.dumps(outcome)
        self._node.answered.add(self)
        os.eventfd_write(self._event, 1)

    def recv(self) -> Any:
        os.eventfd_read(self._event)
        self._node.answered.remove(self)
        return pickle.loads(self._answer)

    def kill(self) -> None:
        self.killed = True
        self._node.answered.discard(self)

    def stop(self) -> None:
        os.close(self._event)


def _imagined(name: str, location: str, size: int, stamp: str) -> InputFile:
    return InputFile(name, location, int(Path(location).read_text()), stamp)


def main(pipeline: str, costs_file: str, *numbers: str) -> None:
    costs, (text_bytes, workers, cores) = Costs(**json.loads(Path(costs_file).read_text())), map(int, numbers)
    model = TaskModel(costs, text_bytes)
    node = Node(costs, model, cores)
    vars(local).update(Worker=node.fork, wait=node.wait)
    vars(listing).update(InputFile=_imagined)
    vars(os).update(unlink=node.unlink)
    build(pipeline, local.LocalRunner(workers))
    with node.caught_up():
        node.clock.spend(model.scratch_bytes * costs.delete)  # what the commit would have had to delete
        figures = {
            "seconds": node.clock.now,
            "cpu_seconds": node.clock.cpu_seconds,
            "parent_seconds": node.parent_seconds,
            "scratch_bytes": model.most_scratch_bytes,
        }
    Path("simulated.json").write_text(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
