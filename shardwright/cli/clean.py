"""`shardwright clean`."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

import click

from shardwright.cli.options import file_options, load_pipeline
from shardwright.cli.text import amount, escaped, say, short_path, show

if TYPE_CHECKING:
    from shardwright.pipeline.cleaning import Leftover

_KINDS = {
    "folder": "the folder of a step that was renamed or removed",
    "work": "the unfinished work of a step that was renamed or removed",
    "records": "the records of a folder that is gone",
}


@click.command()
@file_options
@click.option("--yes", is_flag=True, help="Delete what is listed.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(file: str, yes: bool, assignments: tuple[str, ...], output: str | None, as_json: bool) -> None:
    """List what no step makes or needs any more, and delete it with --yes.

    FILE is the pipeline file, by default pipeline.yaml. What is frozen, linked to, read by a step or made by another
    pipeline is kept, and so is every file that shardwright did not write.

    \b
    Example:
      shardwright clean
      shardwright clean pipeline.yaml --yes
    """
    from shardwright.cli.progress import reporting
    from shardwright.pipeline.cleaning import clean

    pipeline = load_pipeline(file, assignments, output)
    with reporting() as reporter, redirect_stdout(sys.stderr):  # a custom step may print
        found = clean(pipeline._definition, pipeline._lock_file(reporter, None).hub, yes, reporter)
    unused, kept = [each for each in found if not each.kept], [each for each in found if each.kept]
    if as_json:
        listed = [{"path": str(each.path), "kind": each.kind, "bytes": each.size} for each in unused]
        reasons = [{"path": str(each.path), "bytes": each.size, "reason": each.kept} for each in kept]
        show(json.dumps({"deleted": yes, "unused": listed, "kept": reasons}))
        return
    for each in kept:
        say(f"Keeping {short_path(each.path)} ({amount(each.size, 'bytes')}): {escaped(each.kept)}.")
    show("\n".join(_lines(unused, yes)))


def _lines(unused: Sequence["Leftover"], deleted: bool) -> Iterator[str]:
    width = max((len(short_path(each.path)) for each in unused), default=0)
    for each in unused:
        rest = "; the folder stays, as it holds other files" if deleted and each.path.exists() else ""
        yield f"{short_path(each.path):{width}}  {amount(each.size, 'bytes'):>8}  {_KINDS[each.kind]}{rest}"
    total = amount(sum(each.size for each in unused), "bytes")
    if not unused:
        yield "Nothing to delete."
    else:
        yield f"Deleted {total}." if deleted else f"{total} can be deleted. To do so, run this again with --yes."
