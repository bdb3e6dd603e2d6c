"""`shardwright lock`."""

import click

from shardwright.cli.options import file_options, load_pipeline


@click.command()
@file_options
def command(file: str, assignments: tuple[str, ...], output: str | None) -> None:
    """Record a finished build, so that a rebuild can be proved the same.

    FILE is the pipeline file, by default pipeline.yaml. This writes pipeline.lock beside it, for version control.
    `run --locked` then fails unless the inputs, the settings and the results are the recorded ones.

    \b
    Example:
      shardwright lock pipeline.yaml
    """
    from shardwright.cli.progress import reporting
    from shardwright.cli.text import short_path, show

    pipeline = load_pipeline(file, assignments, output)
    with reporting() as reporter:
        path = pipeline.lock(reporter=reporter)
    show(f"wrote {short_path(path)}")
