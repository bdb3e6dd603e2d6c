"""`shardwright relocate`."""

import click

from shardwright.cli.text import escaped, show


@click.command()
@click.argument("path")
@click.option("--root", metavar="PATH", help="Where the trainer will see the output. Default: where it is now.")
def command(path: str, root: str | None) -> None:
    """Renew the trainer configs of a build that has moved.

    PATH is a pipeline's output, or one mixture in it. No pipeline file or source is needed.

    \b
    Example:
      shardwright relocate build
      shardwright relocate build/mixture --root /mnt/data/build
    """
    from shardwright.pipeline.copying.relocating import relocate

    if not path:  # most likely an unset shell variable
        raise click.BadParameter("it is empty. Name a build.", param_hint="PATH")
    renewed = relocate(path, root)
    for place, names in renewed.items():
        show(escaped(f"{place}: wrote {', '.join(names)}" if names else f"{place}: its configs are up to date"))
    if not renewed:
        show("There is no mixture here, and only a mixture's configs depend on its place.")
