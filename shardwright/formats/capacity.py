"""Why a format can't hold a dataset. The planner, `convert` and the shard writer all ask here."""

from collections.abc import Sequence
from dataclasses import dataclass

from shardwright.formats.format import Format
from shardwright.formats.registry import writable


@dataclass(frozen=True)
class Needs:
    """What some documents ask of their files."""

    span_kinds: Sequence[str] = ()
    sections: Sequence[str] = ()
    several_sequences: bool = False  # in one document
    longest_sequence: int = 0
    dtype: str | None = None
    tokens: int = 0  # in one file
    splits: Sequence[str] = ()


def refusal(format: Format, needs: Needs) -> str | None:
    """The cause and the remedy, as the end of a sentence that begins with "these documents have"."""
    if not (lack := _lack(format, needs)):
        return None
    cause, remedy = lack
    other = next((other for other in writable() if not _lack(other, needs)), None)
    if other is None:
        return f"{cause}. {remedy[0].upper()}{remedy[1:]}."
    return f"{cause}. Set format: {other.name}, or {remedy.removeprefix('set ')}."


def fitting_format(needs: Needs) -> Format:
    """For `format: auto`: the first that lacks nothing, or else the first of all, whose refusal then says why."""
    return min(writable(), key=lambda format: bool(_lack(format, needs)))


def _lack(format: Format, needs: Needs) -> tuple[str, str] | None:
    files = f"{format.title} files"
    if needs.sections and not format.holds_sections:
        cause = f"{', '.join(needs.sections)}, which {files} can't hold"
        return cause, "set drop_sections: true to keep only the tokens"
    if kinds := [kind for kind in needs.span_kinds if kind not in format.span_kinds]:
        return f"{', '.join(kinds)}, which {files} can't hold", "set drop_spans: true to train on every token"
    if needs.several_sequences and not format.holds_sequences:
        cause = f"several sequences, and {files} can't keep their boundaries"
        return cause, "use `convert`, whose `unit` says what becomes a document"
    if format.longest_sequence and needs.longest_sequence > format.longest_sequence:
        limit = f"{files} hold at most {format.longest_sequence:,} in one"
        return f"a sequence of {needs.longest_sequence:,} tokens, and {limit}", "cut it with resegment"
    if format.most_tokens and needs.tokens > format.most_tokens:
        cause = f"at least {needs.tokens:,} tokens, and {files} hold at most {format.most_tokens:,}"
        return cause, "make smaller shards with write-shard's `documents_per_shard`"
    for split, word in format.split_words.items():
        if split in needs.splits and word in needs.splits:
            return f"the splits {word!r} and {split!r}, which {files} name alike", "rename one of them"
    if needs.dtype and needs.dtype not in format.dtypes:
        return f"{needs.dtype} tokens, which {files} can't describe", f"set dtype: {' or '.join(format.dtypes[-2:])}"
    return None
