"""`shardwright plan`."""

import sys
from contextlib import redirect_stdout

import click

from shardwright.cli.options import load_pipeline, pipeline_options


@click.command()
@pipeline_options
def command(
    file: str,
    assignments: tuple[str, ...],
    output: str | None,
    until: str | None,
    force: tuple[str, ...],
    as_json: bool,
) -> None:
    """Say what a run would build and why, writing nothing.

    FILE is the pipeline file, by default pipeline.yaml. Tokens, size and time are estimated from a sample.

    \b
    Example:
      shardwright plan pipeline.yaml --set length=4096
    """
    from shardwright.cli.progress import reporting
    from shardwright.cli.results import show_results

    pipeline = load_pipeline(file, assignments, output)
    with reporting() as reporter, redirect_stdout(sys.stderr):  # a custom step may print
        results = pipeline.plan(until=until, force=force, reporter=reporter, estimate=True)
    show_results(results, as_json)
