"""Awkward inputs, each against a fifth of its size. Time and memory must grow no faster than the input."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.commands import shardwright
from benchmarks.harness import Bench, Case, Command, Measurement, Result
from benchmarks.suites.build import PEAK_MB

GROWTH = 6  # for five times the input, with room for noise

Write = Callable[[Bench, Path, int], None]


def one_document(bench: Bench, folder: Path, size: int) -> None:
    with bench.inputs.corpus("prose").open(encoding="utf-8") as lines, (folder / "a.txt").open("wb") as out:
        for line in lines:
            if out.tell() >= size:
                break
            out.write(json.loads(line)["text"].encode())


def one_character(_: Bench, folder: Path, count: int) -> None:
    (folder / "a.txt").write_text("a" * count)


def tiny_documents(_: Bench, folder: Path, count: int) -> None:
    with (folder / "a.jsonl").open("w") as out:
        out.writelines(f'{{"text": "row {number % 100_000}"}}\n' for number in range(count))


def tiny_files(_: Bench, folder: Path, count: int) -> None:
    for number in range(count):
        (folder / f"{number:06}.jsonl").write_text(f'{{"text": "file {number}"}}\n')


def _builds(bench: Bench, folder: Path, reruns: bool) -> dict[str, Measurement]:
    command = replace(shardwright(bench, folder, bench.inputs.tokenizer("gpt2")), slow=True)
    measured = {"first build": bench.race(command)[0]}
    if reruns:
        again = Command("again", command.argv)  # under another name, so that the output is kept
        measured["up-to-date rerun"] = bench.run(again)
        (folder / "000000-more.jsonl").write_text('{"text": "one more"}\n')
        measured["one file added"] = bench.run(again)
    return measured


def linear(name: str, write: Write, size: int, *, reruns: bool = False) -> Case:
    def run(bench: Bench) -> Iterator[Result]:
        measured = []
        for amount in size // 5, size:
            (folder := bench.scratch / f"data-{amount}").mkdir()
            write(bench, folder, amount)
            measured.append(_builds(bench, folder, reruns))
        for label, whole in measured[1].items():
            growth = whole.cpu_seconds / measured[0][label].cpu_seconds
            yield Result(f"{label}: CPU time", whole.cpu_seconds, " s")
            yield Result(f"{label}: CPU time against a fifth", growth, "×", at_most=GROWTH)
            yield Result(f"{label}: peak memory", whole.peak_mb, " MB", at_most=PEAK_MB)

    return Case(name, run)


CASES = [
    linear("50mb-document", one_document, 50_000_000),
    linear("repeated-character", one_character, 5_000_000),
    linear("10m-documents", tiny_documents, 10_000_000),
    linear("20k-files", tiny_files, 20_000, reruns=True),
]
