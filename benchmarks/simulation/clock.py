"""Virtual time on a machine whose running processes share its cores equally."""

import heapq
import math
from collections.abc import Callable, Iterator
from itertools import count

Process = Iterator[float]  # yields the CPU seconds that it needs before it goes on


class Clock:
    def __init__(self, cores: int) -> None:
        self._cores = cores
        self.now = self.cpu_seconds = 0.0
        self._served = 0.0  # the CPU time of a process that had run from the start
        self._running: list[tuple[float, int, Process]] = []  # by the `_served` at which each goes on
        self._order = count()

    def start(self, process: Process) -> None:
        if (seconds := next(process, None)) is not None:
            self.cpu_seconds += seconds
            heapq.heappush(self._running, (self._served + seconds, next(self._order), process))

    def run_until(self, done: Callable[[], object], seconds: float = math.inf) -> None:
        deadline = self.now + seconds
        while not done():
            if not self._running:
                raise RuntimeError("The parent waits, and no task is running.")
            speed = min(1, self._cores / len(self._running))
            end = self.now + (self._running[0][0] - self._served) / speed
            if end > deadline:
                self.now, self._served = deadline, self._served + (deadline - self.now) * speed
                return
            self.now, (self._served, _, process) = end, heapq.heappop(self._running)
            self.start(process)

    def spend(self, seconds: float) -> None:
        """Return once the caller has had that much CPU time, beside the others."""
        spent = []

        def caller() -> Process:
            yield seconds
            spent.append(True)

        self.start(caller())
        self.run_until(lambda: spent)
