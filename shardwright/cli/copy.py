"""`shardwright copy`."""

from contextlib import ExitStack

import click

from shardwright.cli.text import amount, counted, escaped, show


@click.command()
@click.argument("source", metavar="FROM")
@click.argument("destination", metavar="TO")
@click.option("--root", metavar="PATH", help="Where the trainer will see TO. Default: TO itself.")
def command(source: str, destination: str, root: str | None) -> None:
    """Copy a build, with all that it links to, between folders and buckets.

    FROM is a pipeline's output, or one dataset or mixture in it. Each folder keeps its name inside TO. Every file is
    checked, nothing is replaced, and the same command goes on with a copy that was stopped.

    \b
    Example:
      shardwright copy build /data/release
      shardwright copy build/mixture s3://corpora/release
    """
    from shardwright.cli.progress import reporting
    from shardwright.pipeline.copying.transfer import Transfer
    from shardwright.storage.remote import redact

    for name, given in ("FROM", source), ("TO", destination):
        if not given:  # most likely an unset shell variable
            raise click.BadParameter("it is empty. Name a folder or a URL.", param_hint=name)
    with reporting() as reporter, ExitStack() as held:
        transfer = Transfer(source, destination, root, reporter, held)
        work = transfer.workload
        if work.doubles:
            reporter.note(
                f"Megatron needs each data file beside its index, and a bucket has no links. So "
                f"{counted(work.doubles, 'files')} will be copied again within the bucket, which stores "
                f"{amount(work.doubled_size, 'bytes')} more. A mixture without `megatron` in `trainers` needs none."
            )
        transfer.run()
    for place in transfer.inventory.folders:
        show(escaped(redact(transfer.site.at(place))))
    present = f"; {work.present:,} there already" if work.present else ""
    show(f"Copied {counted(work.files, 'files')}, {amount(work.size, 'bytes')}{present}.")
