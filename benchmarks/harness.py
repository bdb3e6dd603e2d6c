"""What a suite is made of: commands that race, and results that hold a figure against its target."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.inputs import Inputs

ROOT = Path(__file__).parent.parent
SHARDWRIGHT = Path(sys.executable).with_name("shardwright")


class BenchmarkError(Exception):
    """A command failed or did other work than its rivals, so its time means nothing."""


@dataclass(frozen=True)
class Command:
    name: str
    argv: Sequence[str | Path]
    slow: bool = False  # runs `--slow-runs` times instead of `--runs`


@dataclass(frozen=True)
class Measurement:
    seconds: float  # the median of the runs
    cpu_seconds: float  # likewise, over all processes
    peak_mb: float  # the largest process of any run


@dataclass(frozen=True)
class Result:
    label: str
    value: float
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def target(self) -> str:
        bounds = (("≥", self.at_least), ("≤", self.at_most))
        return ", ".join(f"{sign} {bound:g}{self.unit}" for sign, bound in bounds if bound is not None)

    @property
    def holds(self) -> bool:
        high_enough = self.at_least is None or self.value >= self.at_least
        return high_enough and (self.at_most is None or self.value <= self.at_most)


@dataclass(frozen=True)
class Bench:
    """What one case works with."""

    inputs: Inputs
    scratch: Path  # the case's own, deleted after it
    runs: int
    slow_runs: int

    def folder(self, command: Command) -> Path:
        """Where a command runs: empty at the start of each run, and holding the last run's output afterwards."""
        return self.scratch / "runs" / command.name

    def run(self, command: Command) -> Measurement:
        folder, report = self.folder(command), self.scratch / "usage.json"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        os.sync()  # or this run would pay for writing what the last one left in memory
        launch = [sys.executable, "-I", "-S", ROOT / "benchmarks" / "launch.py", report]
        done = subprocess.run(
            [*launch, *command.argv], cwd=folder, env=_environment(), capture_output=True, text=True, errors="replace"
        )
        if done.returncode != 0:
            raise BenchmarkError(f"{command.name} ended with status {done.returncode}:\n{done.stderr[-3000:]}")
        return Measurement(**json.loads(report.read_text()))

    def race(self, *commands: Command) -> list[Measurement]:
        """Run the commands in turn, round after round, so that a change in the machine's load meets them all."""
        samples: list[list[Measurement]] = [[] for _ in commands]
        for turn in range(max(self.runs, self.slow_runs)):
            for command, runs in zip(commands, samples, strict=True):
                if turn < (self.slow_runs if command.slow else self.runs):
                    runs.append(self.run(command))
        return [_summarise(command, runs) for command, runs in zip(commands, samples, strict=True)]


@dataclass(frozen=True)
class Case:
    name: str
    run: Callable[[Bench], Iterable[Result]]
    long: bool = False  # takes many minutes, so it runs only when asked for


def _environment() -> dict[str, str]:
    # An installed program has its bytecode; without it, start-up would be mostly compiling.
    return {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


def _summarise(command: Command, runs: list[Measurement]) -> Measurement:
    times = [run.seconds for run in runs]
    summary = Measurement(
        seconds=statistics.median(times),
        cpu_seconds=statistics.median(run.cpu_seconds for run in runs),
        peak_mb=max(run.peak_mb for run in runs),
    )
    print(
        f"  {command.name:<20} {summary.seconds:8.2f} s {summary.cpu_seconds:8.2f} CPU s {summary.peak_mb:6.0f} MB"
        f"   {len(runs)} run(s), {min(times):.2f} to {max(times):.2f} s",
        flush=True,
    )
    return summary
