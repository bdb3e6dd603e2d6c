import os
from dataclasses import dataclass

from shardwright.core.work import Task
from shardwright.runners.local import LocalRunner


@dataclass
class Process(Task):
    affinity: str = None

    def run(self):
        return os.getpid()

    def describe(self):
        return "naming its process"


def processes(runner, *affinities):
    outcomes = {}
    for number, affinity in enumerate(affinities):
        runner.submit(number, Process(affinity))
    while len(outcomes) < len(affinities):
        outcomes |= runner.poll(1)
    return [outcomes[number].value for number in range(len(affinities))]


def test_a_task_goes_to_the_idle_worker_that_last_had_its_affinity():
    runner = LocalRunner(3)
    try:
        a, b, c = processes(runner, "a", "b", "c")
        assert len({a, b, c}) == 3
        assert processes(runner, "c", "a", "b") == [c, a, b]
    finally:
        runner.close()
