"""Run a command and report its time and the peak memory of its largest process: launch.py REPORT COMMAND...

This is a small process of its own because a child's peak starts at that of the process that spawned it.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import sys
import time

PR_SET_CHILD_SUBREAPER = 36
STRAGGLER_SECONDS = 60


def main(report: str, *command: str) -> int:
    # The kernel counts only processes that somebody waits for. Adopting orphans brings in a fork server's workers.
    if ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) != 0:
        sys.exit("Cannot adopt orphaned processes, so their memory would go uncounted.")

    start = time.perf_counter()
    _, status = os.waitpid(os.posix_spawnp(command[0], command, os.environ), 0)
    seconds = time.perf_counter() - start

    signal.signal(signal.SIGALRM, lambda *_: sys.exit("The command left a process running."))
    signal.alarm(STRAGGLER_SECONDS)
    with contextlib.suppress(ChildProcessError):
        while True:
            os.wait()

    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    with open(report, "w") as file:
        cpu_seconds = usage.ru_utime + usage.ru_stime
        json.dump({"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_mb": usage.ru_maxrss * 1024 / 1e6}, file)
    return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
