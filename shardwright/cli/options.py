"""What the commands that take a pipeline file share."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from shardwright.pipeline.api import Pipeline

Command = TypeVar("Command", bound=Callable[..., Any])

BARE_DTYPES = ("uint8", "int8", "uint16", "int16", "uint32", "int32", "int64")  # for `--dtype`
_FILE_OPTIONS = (
    click.argument("file", default="pipeline.yaml"),
    click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Override a variable. Repeatable."),
    click.option("--output", metavar="DIR", help="Use this folder instead of the file's `output`."),
)
_RUN_OPTIONS = (
    click.option("--until", metavar="STEP", help="Stop after this step."),
    click.option("--force", metavar="STEP", multiple=True, help="Rebuild this step even if up to date. Repeatable."),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
)


def file_options(command: Command) -> Command:
    for option in reversed(_FILE_OPTIONS):
        command = option(command)
    return command


def pipeline_options(command: Command) -> Command:
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return file_options(command)


def load_pipeline(file: str, assignments: tuple[str, ...], output: str | None) -> "Pipeline":
    from shardwright.pipeline.api import Pipeline
    from shardwright.pipeline.file.variables import parse_assignment

    if output == "":  # most likely an unset shell variable
        raise click.BadParameter("it is empty. Name a folder.", param_hint="--output")
    with redirect_stdout(sys.stderr):  # a custom step's module may print as it is imported
        return Pipeline.load(file, vars=dict(map(parse_assignment, assignments)), output=output)
