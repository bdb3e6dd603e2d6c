"""`shardwright search`."""

from typing import Any

import click

from shardwright.cli.options import BARE_DTYPES


def _token_ids(context: click.Context, parameter: click.Parameter, given: str | None) -> list[int] | None:
    if given is None:
        return None
    parts = given.strip().strip("[]").replace(",", " ").split()
    if not parts or not all(part.isdecimal() and len(part) < 19 for part in parts):
        raise click.BadParameter("give token IDs with commas between them, as in 464,3290.")
    return list(map(int, parts))


@click.command()
@click.argument("path")
@click.argument("text", required=False)
@click.option("--tokens", metavar="1,2,3", callback=_token_ids, help="Find these IDs in a row, instead of TEXT.")
@click.option("--loose", is_flag=True, help="Compare words, whatever their case and whatever lies between them.")
@click.option("--ids", is_flag=True, help="Print only the id of every match, for `exclude_ids`.")
@click.option(
    "--limit", metavar="N", type=click.IntRange(min=0), default=20, help="Matches to list; 0 for all. Default: 20."
)
@click.option("--split", metavar="NAME", help="Search only this split.")
@click.option("--tokenizer", metavar="NAME", help="A hub name, folder or file. Default: the corpus's own.")
@click.option("--dtype", type=click.Choice(BARE_DTYPES), help="How IDs are stored, for token files that have no index.")
@click.option("--index-file", metavar="FILE", multiple=True, help="An index that is not beside its data. Repeatable.")
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Tasks at once. Default: the usable cores.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    path: str, text: str | None, tokens: list[int] | None, ids: bool, limit: int, as_json: bool, **flags: Any
) -> None:
    """Find the documents that hold a text.

    PATH is a corpus or a mixture. Put -- before a TEXT that starts with a dash.

    \b
    Example:
      shardwright search build/corpus "high tides"
      shardwright search build/corpus "High Tides" --loose --ids > takedown.txt
      shardwright search /data/pile --tokens 464,3290
    """
    query = text if tokens is None else tokens
    if query is None or (text is not None and tokens is not None):
        raise click.UsageError("Give either TEXT or --tokens.")
    if not path:  # most likely an unset shell variable
        raise click.BadParameter("it is empty. Name a corpus.", param_hint="PATH")
    if ids and as_json:
        raise click.UsageError("Give --ids or --json, not both. For every id as JSON, use --json --limit 0.")
    if text and any("\ud800" <= character <= "\udfff" for character in text):
        raise click.BadParameter("it is not UTF-8, so no document can hold it.", param_hint="TEXT")
    from shardwright.cli.progress import reporting
    from shardwright.cli.search.corpus import open_corpus, refuse_windows
    from shardwright.cli.search.output import IdLines, JsonObject, Passages
    from shardwright.cli.search.tasks import search_all
    from shardwright.reading.search import Finders

    finders = Finders(query, flags["loose"])
    shards = open_corpus(path, flags["split"], flags["index_file"], flags["dtype"])
    if ids:
        refuse_windows(shards)
    with IdLines() if ids else JsonObject() if as_json else Passages() as output:
        with reporting() as reporter:
            listed = 0 if ids else limit or None
            for found in search_all(shards, finders, flags["tokenizer"], listed, ids, flags["workers"], reporter):
                output.add(found)
        output.show()
