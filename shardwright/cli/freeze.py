"""`shardwright freeze`."""

from pathlib import Path

import click

from shardwright.cli.text import counted, escaped, say, short_path, show
from shardwright.errors import RunError


@click.command()
@click.argument("path")
@click.option("--undo", is_flag=True, help="Take the protection away. What was frozen for another path stays frozen.")
def command(path: str, undo: bool) -> None:
    """Keep runs from replacing a dataset that is being trained on.

    PATH is the folder of a dataset, mixture or export, or a whole output. All that it links to is frozen with it.

    \b
    Example:
      shardwright freeze build/mixture
      shardwright freeze build/mixture --undo
    """
    from shardwright.pipeline import frozen
    from shardwright.storage.locations import is_url

    if not path or is_url(path):
        raise click.BadParameter("name a local folder. A run replaces nothing else.", param_hint="PATH")
    done = (frozen.unfreeze if undo else frozen.freeze)(Path(path).expanduser().absolute())
    for folder in done.folders:
        show(f"{short_path(folder)}: {'no longer frozen' if undo else 'frozen'}")
    for folder in done.still_frozen:
        show(f"{short_path(folder)}: still {escaped(frozen.described(folder))}")
    if not (done.folders or done.still_frozen or done.failed):
        show(f"{escaped(path)} was not frozen.")
    if done.foreign:
        say(
            f"warning: it links to {counted(len(done.foreign), 'files')} that no manifest lists, such as "
            f"{short_path(done.foreign[0])}. Such files can't be frozen, so see that nothing rewrites them."
        )
    if done.failed:
        causes = ", ".join(f"{folder} ({cause})" for folder, cause in done.failed.items())
        raise RunError(
            f"These can't be written to, so they {'stay' if undo else 'are not'} frozen: {causes}. "
            "Ask their owner to run the same command."
        )
