"""`shardwright diff`."""

import click

from shardwright.cli.failures import report
from shardwright.cli.options import BARE_DTYPES


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--dtype", type=click.Choice(BARE_DTYPES), help="How IDs are stored, for token files that have no index.")
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Tasks at once. Default: the usable cores.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.pass_context
def command(context: click.Context, a: str, b: str, dtype: str | None, workers: int | None, as_json: bool) -> None:
    """Say whether two corpora or builds hold the same documents.

    A and B are corpora, mixtures or output folders. Tokens, spans and splits count. Formats, dtypes, sharding, order,
    sequence boundaries and attributes do not. The exit status is 0 if they are the same, 1 if not, and 2 for an error.

    \b
    Example:
      shardwright diff last-week/corpus build/corpus
    """
    for name, path in ("A", a), ("B", b):
        if not path:  # most likely an unset shell variable
            raise click.BadParameter("it is empty. Name a corpus.", param_hint=name)
    try:
        from shardwright.cli.diff.comparing import compare
        from shardwright.cli.diff.output import show_comparisons
        from shardwright.cli.progress import reporting

        with reporting() as reporter:
            comparisons = compare(a, b, dtype, workers, reporter)
        show_comparisons(comparisons, as_json)
    except Exception as error:  # no failure may pass for a difference
        report(error, context.meta.get("debug", False))
        context.exit(2)
    context.exit(0 if all(each.equal for each in comparisons) else 1)
