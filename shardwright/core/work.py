"""How a step hands out work: it submits tasks, and never learns where they run."""

import pickle
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar, cast

from shardwright.formats.format import Format
from shardwright.storage.checksums import checksum_json

R = TypeVar("R")


class Task(ABC, Generic[R]):
    """A small picklable order. Its result is small too, and running it again after a crash is harmless."""

    waits: ClassVar[bool] = False  # mostly on the disk, so it may run beside a full set of workers

    @property
    def runs_user_code(self) -> bool:
        """If so, its worker must be a fresh interpreter: a fork hangs if OpenMP or CUDA had started before it."""
        return False

    @property
    def affinity(self) -> str | None:
        """Tasks with the same one have less to do if they follow each other in one process."""
        return None

    @abstractmethod
    def run(self) -> R: ...

    @abstractmethod
    def describe(self) -> str:
        """What it works on, for an error."""

    def digest(self) -> str:
        """The same in every run for a task with the same fields. Those with `compare=False` play no part."""
        return checksum_json(_as_json(self))


def _as_json(value: Any) -> Any:
    if is_dataclass(value):
        return [type(value).__name__, *(_as_json(getattr(value, each.name)) for each in fields(value) if each.compare)]
    if isinstance(value, Mapping):
        return [[key, _as_json(child)] for key, child in value.items()]
    if isinstance(value, list | tuple):
        return [_as_json(child) for child in value]
    return repr(value) if isinstance(value, Path | Format) else value  # JSON refuses any other kind


@dataclass(eq=False)
class Ticket(Generic[R]):
    """A submitted task. A failure is held until its result is asked for, so errors surface in source order."""

    task: Task[R]
    then: Callable[[R], None] | None = None
    done: bool = False
    value: R | None = None
    error: BaseException | None = None


# By thread, since a tokenizer and a custom step have state. One value for each, since it may hold a tokenizer.
_loaded: dict[int, tuple["Shared[Any]", Any]] = {}


@dataclass(frozen=True)
class Shared(Generic[R]):
    """A large value that many tasks need. A worker loads it once, and a forked one inherits it."""

    path: Path
    token: str

    def keep(self, value: R) -> R:
        _loaded[threading.get_ident()] = self, value
        return value

    def discard(self) -> None:
        for thread, (shared, _) in _loaded.copy().items():
            if shared == self:
                _loaded.pop(thread, None)
        self.path.unlink(missing_ok=True)

    def get(self) -> R:
        shared, value = _loaded.get(threading.get_ident(), (None, None))
        return cast(R, value) if shared == self else self.keep(pickle.loads(self.path.read_bytes()))


class Work(ABC):
    workers: int
    has_side_lane: bool  # whether a task that waits for other tasks can do so without starving them
    look_ahead = 3  # tasks for each worker; more hide the time that a task takes to reach one

    @abstractmethod
    def submit(self, task: Task[R], then: Callable[[R], None] | None = None) -> Ticket[R]:
        """Queue a task. `then` gets its result during a later `wait`, which also raises its failure."""

    @abstractmethod
    def wait(self, seconds: float = 0.2) -> None:
        """Return once a task has ended, or the time is up."""

    @abstractmethod
    def share(self, value: R) -> Shared[R]: ...

    @abstractmethod
    def progress(self, activity: str, done: int, total: int | None, unit: str) -> None: ...

    @property
    def window(self) -> int:
        """How many tasks to run ahead of the oldest unfinished one."""
        return self.look_ahead * self.workers + 1

    def result(self, ticket: Ticket[R]) -> R:
        while not ticket.done:
            self.wait()
        if ticket.error is not None:
            raise ticket.error
        return cast(R, ticket.value)

    def map(self, tasks: Iterable[Task[R]]) -> Iterator[R]:
        """The results in order, with bounded look-ahead."""
        tickets = (self.submit(task) for task in tasks)
        for first in tickets:  # without a task, nobody need ask how many workers there are
            for ticket in ahead(chain([first], tickets), self.window):
                yield self.result(ticket)


def ahead(items: Iterable[R], count: int) -> Iterator[R]:
    """The items in order, drawn up to `count` before they are needed. A failure to draw one waits for its turn."""
    drawn: deque[R] = deque()
    try:
        for item in items:
            drawn.append(item)
            if len(drawn) >= count:
                yield drawn.popleft()
    except Exception:
        yield from drawn
        raise
    yield from drawn
