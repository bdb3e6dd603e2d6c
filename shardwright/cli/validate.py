"""`shardwright validate`."""

import json
import os
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from shardwright.cli.options import BARE_DTYPES
from shardwright.cli.text import counted, escaped, show, wrapped

if TYPE_CHECKING:
    from shardwright.steps.validate.findings import Finding, Report


def _marker(context: click.Context, parameter: click.Parameter, given: str | None) -> bool | int | None:
    if given is None:
        return None
    if given in ("true", "false"):
        return given == "true"
    if not given.isdecimal() or int(given) >= 2**31:
        raise click.BadParameter("give a token's ID, true or false.")
    return int(given)


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--vocab-size", metavar="N", type=click.IntRange(1, 2**63 - 1), help="Every ID must be below this.")
@click.option("--tokenizer", metavar="NAME", help="A hub name, folder or file, which gives the vocabulary.")
@click.option(
    "--bos", metavar="ID", callback=_marker, help="What documents begin with; true: the tokenizer's; false: anything."
)
@click.option(
    "--eos", metavar="ID", callback=_marker, help="What documents end with; true: the tokenizer's; false: anything."
)
@click.option("--max-tokens", metavar="N", type=click.IntRange(1, 2**31 - 1), help="The most tokens in a sequence.")
@click.option("--depth", type=click.Choice(["full", "index"]), default="full", help="`index` does not scan the tokens.")
@click.option("--dtype", type=click.Choice(BARE_DTYPES), help="How IDs are stored, for token files that have no index.")
@click.option("--index-file", metavar="FILE", multiple=True, help="An index that is not beside its data. Repeatable.")
@click.option("--split", metavar="NAME", help="Check only this split.")
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Tasks at once. Default: the usable cores.")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def command(
    paths: tuple[str, ...], index_file: tuple[str, ...], workers: int | None, as_json: bool, **flags: Any
) -> None:
    """Find every fault in a corpus. Writes nothing.

    PATH is a folder, prefix, file, glob, Fast-LLM config or URL. The vocabulary, end marker and length come from the
    manifest, if there is one. The exit status is 1 if there are errors.

    \b
    Example:
      shardwright validate /data/pile --vocab-size 50277 --eos 0
    """
    from shardwright.cli.progress import reporting
    from shardwright.pipeline.one_shot import run_validation
    from shardwright.steps.open import Open
    from shardwright.steps.validate import Validate

    if flags["vocab_size"] and flags["tokenizer"]:
        raise click.UsageError("Give --vocab-size or --tokenizer, not both: the tokenizer knows its size.")
    if "" in paths:  # most likely an unset shell variable
        raise click.BadParameter("it is empty. Name a corpus.", param_hint="PATH")
    if index_file and len(paths) not in (1, len(index_file)):
        raise click.UsageError("Give one --index-file for each PATH.")
    place = {name: flags.pop(name) for name in ("tokenizer", "dtype", "split")}
    opening = Open.model_validate({"path": list(paths), "index_file": list(index_file) or None, **place})
    with reporting() as reporter:
        report = run_validation(opening, Validate.model_validate(flags), workers, reporter)
    if as_json:
        show(json.dumps(report.as_json(), indent=2))
    else:
        _show(report)
    if report.errors:
        raise click.exceptions.Exit(1)


def _spelt(finding: "Finding") -> str:
    return str(replace(finding, file=finding.file.removeprefix(f"{os.getcwd()}/")))


def _show(report: "Report") -> None:
    from shardwright.steps.validate.findings import lines

    for label, findings in ("error", report.errors), ("warning", report.warnings):
        for line in lines(findings, _spelt):
            show(wrapped(f"{label}: {escaped(line)}", len(label) + 2))
    largest = "" if report.largest_id is None else f", largest ID {report.largest_id}"
    verdict = f"{counted(len(report.errors), 'errors')}, {counted(len(report.warnings), 'warnings')}"
    show(f"{counted(report.shards, 'shards')}, {counted(report.tokens, 'tokens')}{largest}: {verdict}")
    if report.skipped:
        show(wrapped(f"Not checked: {'; '.join(report.skipped)}.", 2))
