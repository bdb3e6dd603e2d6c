"""The local runner: worker processes, each with one task at a time.

`concurrent.futures` would do, except that a dead worker breaks its whole pool without saying which task it had, and
that it can't stop a task that is running.
"""

from collections import deque
from contextlib import suppress
from multiprocessing.connection import wait
from typing import TYPE_CHECKING, Any

from shardwright.core.reporter import Reporter
from shardwright.core.work import Task
from shardwright.runners.base import Outcome, Runner, WorkerLost, usable_cores
from shardwright.runners.threads import thread_settings
from shardwright.runners.worker import Worker

if TYPE_CHECKING:  # `search` needs only the workers, and pydantic is slow to load
    from shardwright.runners.workspace import Workspace
    from shardwright.schemas.runner import RunnerSettings


class _Lane:
    def __init__(self, size: int) -> None:
        self.size = size
        self.workers: list[Worker] = []
        self.queue: deque[tuple[int, Task[Any]]] = deque()

    def dispatch(self) -> None:
        while self.queue and (worker := self._worker_for(self.queue[0][1])):
            worker.number, task = self.queue.popleft()
            worker.affinity = task.affinity
            with suppress(ConnectionError):  # `poll` finds out that it is dead
                worker.connection.send(task)

    def _worker_for(self, task: Task[Any]) -> Worker | None:
        idle = [worker for worker in self.workers if worker.number is None]
        if fitting := [worker for worker in idle if worker.is_fresh or not task.runs_user_code]:
            return min(fitting, key=lambda worker: worker.affinity != task.affinity)
        if idle:  # a forked worker makes room for a fresh one
            self.workers.remove(idle[0])
            idle[0].stop()
        if len(self.workers) == self.size:
            return None
        threads = max(1, usable_cores() // self.size)
        return Worker(self.workers, thread_settings(threads) if task.runs_user_code else None)


class LocalRunner(Runner):
    has_side_lane = True

    def __init__(self, workers: int) -> None:
        self.workers = workers
        # By `Task.waits`. Syncing a shard must not idle a core, and a spooler must leave room for a writer.
        self._lanes = {False: _Lane(workers), True: _Lane(workers + 1)}

    def submit(self, number: int, task: Task[Any]) -> None:
        self._lanes[task.waits].queue.append((number, task))
        self._lanes[task.waits].dispatch()

    def poll(self, seconds: float) -> dict[int, Outcome]:
        workers = {worker.connection: (lane, worker) for lane in self._lanes.values() for worker in lane.workers}
        outcomes: dict[int | None, Outcome] = {}
        ready = wait(list(workers), seconds)
        for connection, (lane, worker) in workers.items():
            if connection in ready:
                number, worker.number = worker.number, None
                try:
                    outcomes[number] = connection.recv()
                except (EOFError, OSError):
                    lane.workers.remove(worker)
                    outcomes[number] = Outcome(error=WorkerLost(worker.stop()))
                lane.dispatch()
        return {number: outcome for number, outcome in outcomes.items() if number is not None}

    def cancel(self) -> None:
        for lane in self._lanes.values():
            lane.queue.clear()
            for worker in lane.workers:
                worker.process.kill()
        for lane in self._lanes.values():
            while lane.workers:
                lane.workers.pop().stop()


def make(settings: "RunnerSettings", workspace: "Workspace", reporter: Reporter) -> Runner:
    return LocalRunner(settings.workers or usable_cores())
