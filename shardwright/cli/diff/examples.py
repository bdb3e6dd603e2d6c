"""A few of the documents that differ, and how."""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import dirname

import numpy as np

from shardwright.batches.documents import SPAN_KINDS, no_spans
from shardwright.batches.ragged import Array
from shardwright.batches.spans import merge
from shardwright.cli.text import counted
from shardwright.core.measure import Measured
from shardwright.errors import DataError
from shardwright.reading.document import StoredDecoder

_TOKENS_SHOWN, _TOKENS_BEFORE, _SPANS_SHOWN = 12, 3, 4


@dataclass(frozen=True)
class Example:
    kind: str  # added, removed or changed
    id: str
    split: str
    detail: str


class Specimen:
    """One document of a side."""

    def __init__(self, shards: Sequence[Measured], number: int, folder: str | None) -> None:
        """`folder` is that of the side's manifest."""
        for shard in shards:
            if number < shard.documents:
                break
            number -= shard.documents
        batch = shard.ref.without_attributes().open(check=False).read(np.array([number]))
        self.id, self.split, self.tokens = batch.origins.id(0), shard.ref.split, batch.tokens
        self.spans = {kind: merge(batch.spans.get(kind) or no_spans(1)).values.tolist() for kind in SPAN_KINDS}
        self._decoder = StoredDecoder(folder or dirname(shard.ref.index or shard.ref.data))

    def passage(self, start: int) -> str:
        """As text if the corpus keeps its tokenizer, and otherwise as IDs."""
        tokens = self.tokens[start : start + _TOKENS_SHOWN]
        try:
            spelt = repr(self._decoder(tokens))
        except DataError:
            spelt = str(tokens.tolist())
        return spelt + "..." * (start + len(tokens) < len(self.tokens))

    def ids(self, start: int) -> str:
        return str(self.tokens[start : start + _TOKENS_BEFORE].tolist())


def unpaired(kind: str, document: Specimen) -> Example:
    detail = f"{counted(len(document.tokens), 'tokens')}, {document.passage(0)}"
    return Example(kind, document.id, document.split, detail)


def changed(old: Specimen, new: Specimen) -> Example:
    details = [f"it moved to {new.split}"] * (old.split != new.split)
    if (at := _first_difference(old.tokens, new.tokens)) is not None:
        if len(old.tokens) != len(new.tokens):
            details.append(f"{counted(len(old.tokens), 'tokens')} became {len(new.tokens):,}")
        before, after = (each.passage(max(0, at - _TOKENS_BEFORE)) for each in (old, new))
        if before == after:  # markers have no text, and two tokenizers spell one text with other IDs
            before, after = old.ids(at), new.ids(at)
        details.append(f"at token {at:,}, {before} became {after}")
    for kind in SPAN_KINDS:
        if (was := old.spans[kind]) != (now := new.spans[kind]):
            skipped = next((n for n, pair in enumerate(zip(was, now, strict=False)) if pair[0] != pair[1]), None)
            start = max(0, (min(len(was), len(now)) if skipped is None else skipped) - 1)
            details.append(f"{kind} {_spans(was, start)} became {_spans(now, start)}")
    return Example("changed", old.id, old.split, "; ".join(details))


def _first_difference(old: Array, new: Array) -> int | None:
    shared = min(len(old), len(new))
    if len(places := np.flatnonzero(old[:shared] != new[:shared])):
        return int(places[0])
    return None if len(old) == len(new) else shared


def _spans(spans: list[list[int]], start: int) -> str:
    shown = [f"{begin}-{end}" for begin, end in spans[start : start + _SPANS_SHOWN]]
    return f"[{', '.join(['...'] * bool(start) + shown + ['...'] * (start + _SPANS_SHOWN < len(spans)))}]"
