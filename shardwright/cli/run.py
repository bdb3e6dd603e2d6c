"""`shardwright run`."""

import click

from shardwright.cli.options import load_pipeline, pipeline_options


@click.command()
@pipeline_options
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Tasks at once. Default: the usable cores.")
@click.option("--runner", metavar="local|slurm|ray", help="Use this runner instead of the file's.")
@click.option("--locked", is_flag=True, help="Fail unless inputs, settings and results are those of the lock file.")
def command(
    file: str,
    assignments: tuple[str, ...],
    output: str | None,
    until: str | None,
    force: tuple[str, ...],
    as_json: bool,
    workers: int | None,
    runner: str | None,
    locked: bool,
) -> None:
    """Build what is missing or out of date.

    FILE is the pipeline file, by default pipeline.yaml.

    \b
    Example:
      shardwright run pipeline.yaml --set length=4096 --workers 8
    """
    from shardwright.cli.progress import reporting
    from shardwright.cli.results import show_results

    pipeline = load_pipeline(file, assignments, output)
    results = []
    try:
        with reporting() as reporter:
            results = reporter.results
            pipeline.run(workers=workers, runner=runner, until=until, force=force, locked=locked, reporter=reporter)
    except BaseException:
        if not as_json:  # a script could mistake partial results for complete ones
            show_results(results, as_json)
        raise
    show_results(results, as_json)
