"""`shardwright preprocess`: Megatron's preprocess_data.py and preprocess_data_fast.py, flag for flag."""

from collections import deque
from typing import Any

import click

from shardwright.cli.text import counted, escaped, show

_TYPES = (
    "HuggingFaceTokenizer",
    "GPT2BPETokenizer",
    "TikTokenizer",
    "SentencePieceTokenizer",
    "GPTSentencePieceTokenizer",
    "Llama2Tokenizer",
    "NullTokenizer",
)
_IGNORED_SWITCHES = (
    "--disable-pad-vocab-size",
    "--keep-newlines",
    "--no-pad-vocab-size",
    "--tokenizer-hf-no-use-fast",
    "--trust-remote-code",
)
_IGNORED_VALUES: dict[str, Any] = {
    "--chat-template": str,
    "--chunk-size": int,
    "--dataset-impl": click.Choice(["mmap"]),
    "--lang": str,
    "--log-interval": int,
    "--null-tokenizer-pad-id": int,
    "--padded-vocab-size": int,
    "--vocab-extra-ids": int,
}
_REFUSED = {
    "--split-sentences": "Split the text beforehand: a list of strings becomes one sequence for each.",
    "--tokenizer-metadata": "Leave it out: the tokenizer's own files describe it.",
    **dict.fromkeys(
        ("--find-optimal-num-workers", "--workers-to-check", "--max-documents"),
        "Leave it out: every usable core is used unless --workers says less.",
    ),
}
_WHICH_SCRIPT = (
    "These are the flags of preprocess_data_fast.py, which adds no BOS and keeps empty texts, but the rules of "
    "preprocess_data.py are followed. Add --fast-script for the fast script's bytes, or --workers to keep these."
)


class _MegatronCommand(click.Command):
    """Reads its arguments as argparse would: flags may be abbreviated, and some take several values."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        return super().parse_args(ctx, args if ctx.resilient_parsing else self._spelt_out(ctx, deque(args)))

    def _spelt_out(self, ctx: click.Context, args: deque[str]) -> list[str]:
        options = {flag: o for o in self.get_params(ctx) if isinstance(o, click.Option) for flag in o.opts}
        given: dict[str, list[str]] = {}  # if a flag is repeated, the last one counts
        while args:
            word = args.popleft()
            start, equals, value = word.partition("=")
            flag = _complete(ctx, start, [*options, *_REFUSED])
            values = [value] * bool(equals)
            if flag in options and not options[flag].is_flag:
                several = options[flag].multiple and not equals
                while args and not args[0].startswith("--") and (several or not values):
                    values.append(args.popleft())
                if not any(values) and not (values and options[flag].hidden):  # most likely an unset shell variable
                    raise click.UsageError(f"{flag} needs a value.", ctx)
            given[flag] = [f"{flag}={value}" for value in values] or [flag]
        return [word for words in given.values() for word in words]


def _complete(ctx: click.Context, start: str, flags: list[str]) -> str:
    """The flag that `start` abbreviates. A word that starts no flag is returned as it is, for click to refuse."""
    abbreviates = start.startswith("--") and start not in flags
    matches = [flag for flag in flags if abbreviates and flag.startswith(start)] or [start]
    if len(matches) > 1:
        raise click.UsageError(f"{start} could be any of {', '.join(matches)}. Write it out.", ctx)
    if matches[0] in _REFUSED:
        raise click.UsageError(f"{matches[0]} is not supported. {_REFUSED[matches[0]]}", ctx)
    return matches[0]


@click.command(
    cls=_MegatronCommand,
    epilog="Flags that change nothing in the output, such as --log-interval, are accepted. Any other is refused.",
)
@click.option("--input", required=True, metavar="PATH", help="A JSON Lines file or a quoted glob; may be compressed.")
@click.option("--output-prefix", required=True, metavar="PATH", help="Writes PATH_<key>_document.bin and .idx.")
@click.option(
    "--json-keys", multiple=True, default=["text"], metavar="KEY...", help="One pair for each key. Default: text."
)
@click.option(
    "--tokenizer-type", required=True, type=click.Choice(_TYPES), metavar="TYPE", help=f"{', '.join(_TYPES)}."
)
@click.option("--tokenizer-model", metavar="NAME", help="Its file; for HuggingFaceTokenizer also a folder or hub name.")
@click.option("--tokenizer-hf-no-include-special-tokens", is_flag=True, help="Leave out the post-processor's markers.")
@click.option("--vocab-file", "--vocab", metavar="FILE", help="For GPT2BPETokenizer: its vocab.json.")
@click.option("--merge-file", metavar="FILE", help="For GPT2BPETokenizer: its merges.txt.")
@click.option("--vocab-size", type=int, metavar="N", help="For NullTokenizer, and TikTokenizer (default: 131072).")
@click.option("--null-tokenizer-eod-id", type=int, metavar="ID", help="NullTokenizer's end marker. Default: N - 1.")
@click.option("--tiktoken-pattern", type=click.Choice(["v1", "v2"]), help="How text is split. Default: v2.")
@click.option("--tiktoken-num-special-tokens", type=int, metavar="N", help="The IDs kept for them. Default: 1000.")
@click.option("--tokenizer-special-tokens", multiple=True, metavar="TOKEN...", help="For TikTokenizer, SentencePiece.")
@click.option("--tokenizer-sentencepiece-legacy", is_flag=True, help="Let SentencePiece take special tokens.")
@click.option(
    "--no-tokenizer-sentencepiece-ignore-extra-whitespaces",
    "--disable-tokenizer-sentencepiece-ignore-extra-whitespaces",
    is_flag=True,
    help="Keep the spaces that a SentencePiece model would drop.",
)
@click.option("--append-eod", is_flag=True, help="End each document with the tokenizer's end marker.")
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="At most this many. Default: usable cores.")
@click.option(
    "--partitions",
    type=click.IntRange(min=1),
    default=1,
    metavar="P",
    help="Reorder as Megatron does: line i goes to part i mod P, and the parts are joined.",
)
@click.option("--keep-sequential-samples", is_flag=True, help="Keep the input's order, whatever --partitions is.")
@click.option("--fast-script", is_flag=True, help="Write what preprocess_data_fast.py writes. This is no faster.")
@click.option("--use-gigatoken", is_flag=True, hidden=True)
def command(output_prefix: str, workers: int | None, use_gigatoken: bool, **flags: Any) -> None:
    """Stand in for Megatron's tools/preprocess_data.py.

    The same flags give the same bytes. For those of tools/preprocess_data_fast.py, add --fast-script.

    \b
    Example:
      shardwright preprocess --input data.jsonl --output-prefix out --append-eod \\
        --tokenizer-type HuggingFaceTokenizer --tokenizer-model openai-community/gpt2
    """
    from shardwright.cli.progress import reporting
    from shardwright.preprocess.request import Request
    from shardwright.preprocess.run import run_preprocess

    with reporting() as reporter:
        if use_gigatoken and workers is None and not flags["fast_script"]:  # only the fast script runs with these
            reporter.warn(_WHICH_SCRIPT)
        written = run_preprocess(Request(**flags), output_prefix, workers, reporter)
    for stem, shard in written.items():
        counts = ", ".join(counted(getattr(shard, unit), unit) for unit in ("documents", "sequences", "tokens"))
        show(f"{escaped(stem)}: {counts}")


command.params += [click.Option([flag], is_flag=True, hidden=True, expose_value=False) for flag in _IGNORED_SWITCHES]
command.params += [
    click.Option([flag], type=kind, hidden=True, expose_value=False) for flag, kind in _IGNORED_VALUES.items()
]
