"""One worker process of the local runner: forked, or for users' code a fresh interpreter."""

import ctypes
import json
import multiprocessing
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from shardwright.runners import fencing
from shardwright.runners.base import execute

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_SIGNALS = {signal.SIGINT, signal.SIGTERM}
# Unlike multiprocessing's `spawn`, this never imports the user's script, which therefore needs no `__main__` guard.
_FRESH = """import json, sys
sys.path[:], sys.argv[:], descriptor = json.loads(sys.argv[-1])
from shardwright.runners.worker import Connection, serve
serve(Connection(descriptor))"""


def die_with_parent(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        os._exit(1)


def _keep_freed_memory() -> None:
    """Each batch frees what the next one asks for. glibc would give it back, and have every page faulted in again."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, size in (_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 64 << 20), (_M_TOP_PAD, 8 << 20):
            mallopt(setting, size)


def _start(connection: Connection, parents_end: Connection, parent: int, fresh: dict[str, str] | None) -> None:
    """In the forked child. All that is set here outlasts an `exec`."""
    die_with_parent(parent)
    parents_end.close()  # or `recv` would never see the parent go
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent does the stopping
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if fresh is None:
        serve(connection)
        return
    for descriptor in connection.fileno(), *fencing.held_locks:
        os.set_inheritable(descriptor, True)
    for descriptor, stream in (1, sys.stdout), (2, sys.stderr):  # as they are redirected in the parent
        with suppress(AttributeError, OSError, ValueError):
            os.dup2(stream.fileno(), descriptor)
    argument = json.dumps([list(map(os.fspath, sys.path)), list(map(str, sys.argv)), connection.fileno()])
    os.execve(
        sys.executable, [sys.executable, "-P", *["-O"] * sys.flags.optimize, "-c", _FRESH, argument], os.environ | fresh
    )


def serve(connection: Connection) -> None:
    _keep_freed_memory()
    with suppress(EOFError, ConnectionError):
        while True:
            outcome = execute(connection.recv())
            if sys.stdout:
                sys.stdout.flush()  # what a custom step printed: this process will be killed, not asked to leave
            connection.send(outcome)


class Worker:
    def __init__(self, lane: list["Worker"], fresh: dict[str, str] | None) -> None:
        """With `fresh`, it is a new interpreter, with those environment variables added.

        It joins `lane` before an interrupt can come: a worker that nobody stops keeps its parent from exiting.
        """
        self.number: int | None = None  # of its task
        self.affinity: str | None = None  # of its latest task
        self.is_fresh = fresh is not None
        context = multiprocessing.get_context("fork")  # starts a worker in milliseconds, with the tokenizer loaded
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=_start, args=(theirs, self.connection, os.getpid(), fresh))
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        try:
            self.process.start()
            lane.append(self)
        finally:
            theirs.close()
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)

    def stop(self) -> str:
        """Kill it, and say how it ended."""
        self.process.kill()
        self.process.join()
        code = self.process.exitcode or 0
        self.process.close()
        self.connection.close()
        if code >= 0:
            return f"exited with status {code}"
        hint = ", perhaps for lack of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"
