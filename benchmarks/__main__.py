"""Run benchmark suites, and exit with status 1 if a case fails or misses a target."""

import argparse
import os
import pkgutil
import sys
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import suites
from benchmarks.harness import ROOT, Bench, BenchmarkError, Case, Result
from benchmarks.inputs import CORES, Inputs

SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)} (default: all)")
    add("--case", action="append", default=[], metavar="GLOB", help="only these cases, long or not; may repeat")
    add("--all", action="store_true", help="the long cases too")
    add("--list", action="store_true", help="name the cases and stop")
    add("--runs", type=positive, default=5, help="runs of each command (default: 5)")
    add("--slow-runs", type=positive, default=1, help="runs of each slow command (default: 1)")
    add("--megabytes", type=float, help="use only the start of each corpus, to try a suite out")
    add("--scratch", type=Path, default=ROOT / ".cache", help="where to write, on a real disk (default: .cache)")
    return parser


def find_cases(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict[str, Case]:
    for suite in set(options.suites) - set(SUITES):
        parser.error(f"no suite is named {suite!r}; there are: {', '.join(SUITES)}")
    cases = {
        f"{suite}/{case.name}": case
        for suite in options.suites or SUITES
        for case in import_module(f"benchmarks.suites.{suite}").CASES
    }
    chosen = {}
    for pattern in options.case or ["*"]:
        matches = {n: case for n, case in cases.items() if fnmatchcase(n, pattern) or fnmatchcase(case.name, pattern)}
        if not matches:
            parser.error(f"no case matches {pattern!r}; see --list")
        chosen |= matches
    return chosen


def run_cases(cases: dict[str, Case], options: argparse.Namespace) -> list[tuple[str, Result]]:
    corpora = Path(os.environ.get("CORPORA") or ROOT / ".cache" / "corpora").resolve()
    options.scratch.mkdir(parents=True, exist_ok=True)
    results = []
    with TemporaryDirectory(prefix="bench-", dir=options.scratch.resolve()) as shared:
        inputs = Inputs(corpora, Path(shared), options.megabytes)
        for name, case in cases.items():
            print(name, flush=True)
            with TemporaryDirectory(dir=shared) as scratch:
                try:
                    for result in case.run(Bench(inputs, Path(scratch), options.runs, options.slow_runs)):
                        results.append((name, result))
                except BenchmarkError as error:
                    print(error, file=sys.stderr)
                    results.append((name, Result("errors", 1, at_most=0)))
    return results


def print_table(results: list[tuple[str, Result]]) -> None:
    """In Markdown, ready for the docs."""
    rows = [("Case", "Measure", "Result", "Target", "Holds")]
    for name, result in results:
        decimals = 0 if isinstance(result.value, int) or result.value >= 100 else 2
        verdict = "" if not result.target else "yes" if result.holds else "NO"
        rows.append((name, result.label, f"{result.value:,.{decimals}f}{result.unit}", result.target, verdict))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, tuple("-" * width for width in widths))
    for row in rows:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")


def main() -> int:
    parser = make_parser()
    options = parser.parse_args()
    cases = find_cases(parser, options)
    if options.list:
        print("\n".join(f"{name}{'  (long)' * case.long}" for name, case in cases.items()))
        return 0

    left_out = [] if options.all or options.case else [name for name, case in cases.items() if case.long]
    results = run_cases({name: case for name, case in cases.items() if name not in left_out}, options)
    print(f"\nOn {CORES} cores:\n")
    print_table(results)
    if options.megabytes is not None:
        print(f"\nOnly the first {options.megabytes:g} MB of each corpus was used; the targets are for whole ones.")
    if left_out:
        print(f"\nNot run without --all: {', '.join(left_out)}")
    return 0 if all(result.holds for _, result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
