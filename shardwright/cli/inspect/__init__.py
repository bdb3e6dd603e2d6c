"""`shardwright inspect`."""

import json
import os
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from shardwright.cli.options import BARE_DTYPES
from shardwright.cli.text import say, short_path, show

if TYPE_CHECKING:
    from shardwright.cli.inspect.facts import Facts
    from shardwright.cli.show.decoder import Decoder
    from shardwright.schemas.manifest import TokenizerRecord


def _page_file(context: click.Context, parameter: click.Parameter, file: Path | None) -> Path | None:
    if file and not file.absolute().parent.is_dir():
        raise click.BadParameter(f"there is no folder {short_path(file.parent)}.")
    if file and file.suffix.lower() not in (".html", ".htm") and file.is_file() and file.stat().st_size:
        raise click.BadParameter(f"{short_path(file)} exists and is not a page. Name a file such as report.html.")
    return file


@click.command()
@click.argument("path")
@click.option("--by", metavar="NAME", multiple=True, help="Count by this attribute, or by `tokens`. Repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
@click.option(
    "--html",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_page_file,
    help="Also write a report: one page that needs no network.",
)
@click.option("--scan", is_flag=True, help="Read every token: exact end markers, the largest ID and a full validation.")
@click.option(
    "--samples", metavar="N", type=click.IntRange(0, 100), default=3, help="Documents on the page. Default: 3."
)
@click.option("--tokenizer", metavar="NAME", help="A hub name, folder or file, if the corpus records none.")
@click.option("--dtype", type=click.Choice(BARE_DTYPES), help="How IDs are stored, for token files that have no index.")
@click.option("--index-file", metavar="FILE", help="An index that is not beside its data.")
@click.option("--workers", metavar="N", type=click.IntRange(min=1), help="Tasks at once. Default: the usable cores.")
def command(
    path: str,
    by: tuple[str, ...],
    as_json: bool,
    html: Path | None,
    scan: bool,
    samples: int,
    tokenizer: str | None,
    dtype: str | None,
    index_file: str | None,
    workers: int | None,
) -> None:
    """Tell what a corpus holds, and how it was made.

    PATH is a dataset, mixture or export, a pipeline's whole output, or any prefix, file, glob, Fast-LLM config or URL.
    Without --scan, only the indexes and a few document ends are read. The exit status is 1 if damage is found.

    \b
    Example:
      shardwright inspect build/corpus
      shardwright inspect build/corpus --by score --by language
      shardwright inspect build --scan --html report.html
    """
    from shardwright.cli.inspect.breakdowns import Breakdowns
    from shardwright.cli.inspect.gather import Inspector
    from shardwright.cli.inspect.places import find, root_of
    from shardwright.cli.inspect.upkeep import with_upkeep
    from shardwright.cli.progress import reporting
    from shardwright.runners.base import usable_cores
    from shardwright.runners.dispatch import Dispatcher
    from shardwright.runners.local import LocalRunner

    if not path:  # most likely an unset shell variable
        raise click.BadParameter("it is empty. Name a corpus.", param_hint="PATH")
    found, stated = find(path, index_file, dtype), _stated(tokenizer) if tokenizer else None
    with reporting() as reporter, closing(LocalRunner(workers or usable_cores())) as runner:
        work = Dispatcher(runner, reporter, Path(os.devnull))
        inspector = Inspector(work, "full" if scan else "index" if html else "structure", stated)
        breakdowns = Breakdowns(inspector.inspect(root_of(path), found), found, work)
        facts = with_upkeep(breakdowns.added(by, to_each_dataset=as_json or bool(html)), found)
        plots = breakdowns.unasked(with_text=samples > 0) if html else {}
    _print(facts, as_json)
    if html:
        from shardwright.cli.inspect.page import render
        from shardwright.cli.inspect.previews import previews

        named = {each.name: each for each in facts.datasets or [facts]}
        chosen = {
            each.name: list(previews(named[each.name], each.catalog.shards, inspector.tokenizer(each)[1], samples))
            for each in found
            if each.name in named
        }
        html.write_text(render(facts, chosen, plots), encoding="utf-8")
        say(f"Wrote {short_path(html)}.")
    if facts.errors:
        raise click.exceptions.Exit(1)


def _stated(tokenizer: str) -> tuple["TokenizerRecord", "Decoder"]:
    from shardwright.cli.show.decoder import Decoder
    from shardwright.core.step import Scope
    from shardwright.core.tokenizers import describe_tokenizer

    return describe_tokenizer(tokenizer, Scope(Path.cwd(), Path(os.devnull)))[0], Decoder.named(tokenizer)


def _print(facts: "Facts", as_json: bool) -> None:
    from shardwright.cli.inspect.facts import facts_as_json
    from shardwright.cli.inspect.terminal import lines

    if as_json:
        show(json.dumps(facts_as_json(facts), indent=2))
    else:
        show("\n".join(lines(facts, "█" if "utf" in (sys.stdout.encoding or "").lower() else "#")))
