"""`shardwright show`."""

import json
from dataclasses import asdict
from math import isfinite
from typing import TYPE_CHECKING, Any

import click

from shardwright.cli.options import BARE_DTYPES
from shardwright.cli.text import show

if TYPE_CHECKING:
    from shardwright.cli.show.exhibits import Exhibit


@click.command()
@click.argument("path")
@click.argument("tag", required=False)
@click.option("--id", metavar="ID", help="Every document with this id, or from this <file>:<row>.")
@click.option("--sample", metavar="N", type=click.IntRange(min=0), help="A mixture's sample, counted from 0.")
@click.option(
    "--step", metavar="N", type=click.IntRange(min=0), help="A training step's samples, from 0 over all phases."
)
@click.option("--batch-size", metavar="B", type=click.IntRange(min=1), help="Samples in a step, over all ranks.")
@click.option("--replay", type=click.Choice(["megatron"]), help="Follow this trainer's order of samples.")
@click.option("--split", metavar="NAME", help="Default: all for documents, and train for samples.")
@click.option("--tokenizer", metavar="NAME", help="A hub name, folder or file. Default: the corpus's own.")
@click.option(
    "--max-tokens",
    metavar="N",
    type=click.IntRange(1, 2**62),
    default=100_000,
    help="The most to show of a document. Default: 100000.",
)
@click.option("--dtype", type=click.Choice(BARE_DTYPES), help="How IDs are stored, for token files that have no index.")
@click.option("--index-file", metavar="FILE", multiple=True, help="An index that is not beside its data. Repeatable.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def command(
    path: str,
    tag: str | None,
    id: str | None,
    sample: int | None,
    step: int | None,
    batch_size: int | None,
    replay: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Print a document or a sample, and where it came from.

    PATH is a corpus or a mixture. Choose with one of TAG, --id, --sample and --step.
    In a mixture, --id also lists the samples that hold the document, and with --batch-size the steps.

    \b
    Example:
      shardwright show build/corpus corpus_00000/doc-3
      shardwright show build/corpus --id data/web.jsonl:17
      shardwright show build/mix --step 120 --batch-size 8 --replay megatron
      shardwright show build/mix --id data/web.jsonl:17 --batch-size 8
    """
    if sum(choice is not None for choice in (tag, id, sample, step)) != 1:
        raise click.UsageError("Give exactly one of TAG (as in corpus_00000/doc-3), --id, --sample and --step.")
    if id is None and (step is None) != (batch_size is None):
        raise click.UsageError("--step and --batch-size go together. --batch-size may also go with --id.")
    number = step if sample is None else sample
    if replay and tag is not None:
        raise click.UsageError("--replay orders samples, so it needs --sample, --step or --id.")
    from shardwright.cli.show.choosing import Browser
    from shardwright.cli.show.terminal import Terminal

    corpus = Browser(path, flags["split"], flags["tokenizer"])
    reading = flags["max_tokens"], flags["index_file"], flags["dtype"]
    if number is not None:
        shown = corpus.samples(number, batch_size, replay)
    elif id is not None:
        shown = corpus.with_sightings(corpus.documents_of_any_phase(id, *reading), id, batch_size, replay)
    else:
        shown = corpus.documents(tag, None, *reading)
    if as_json:
        key = "documents" if number is None else "samples"
        result = {**shown.facts, key: [_as_json(exhibit) for exhibit in shown.exhibits]}
        explained = [
            vars(each)
            | {"document": each.document and _as_json(each.document), "copy": each.copy and _as_json(each.copy)}
            for each in shown.explanations
        ]
        show(json.dumps(result | ({"explanations": explained} if explained else {})))
    else:
        show("\n\n".join(filter(None, [shown.heading, *Terminal().blocks(shown.exhibits, shown.explanations)])))
    if not shown.exhibits:
        raise click.exceptions.Exit(1)


def _as_json(exhibit: "Exhibit") -> dict[str, Any]:
    passages = exhibit.passages
    decoded = all(passage.kind != "ids" for passage in passages)
    return asdict(exhibit) | {
        "attributes": {  # JSON has no NaN or Infinity, so they become text
            name: json.dumps(value) if isinstance(value, float) and not isfinite(value) else value
            for name, value in exhibit.attributes.items()
        },
        "tokens": [id for passage in passages for id in passage.ids],
        "text": "".join(passage.text for passage in passages) if decoded else None,
    }
