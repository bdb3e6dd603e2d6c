"""The kinds of row that are made of strings. A text is cut at every span's edge, and each piece is encoded alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby, pairwise
from typing import Any, ClassVar

import numpy as np

from shardwright.batches.documents import CHOSEN, MASKED, REJECTED, Documents
from shardwright.batches.ragged import Array, Ragged, offsets_of
from shardwright.batches.rows import MASKED_MARKERS, RowFailure, Rows, Tally
from shardwright.batches.spans import one_each
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.finishing import Draft, Finisher
from shardwright.tokenization.markers import Markers
from shardwright.tokenization.row_checks import BadRow, holds_messages, read_spans, sift, spells_messages, string

Convert = Callable[[Rows, Tally], Documents]  # turns one kind of row into documents


@dataclass(frozen=True)
class StringRows(ABC):
    encoder: Encoder
    markers: Markers
    finish: Finisher

    roles: ClassVar[tuple[str, ...]]

    def __call__(self, rows: Rows, tally: Tally) -> Documents:
        rows, parts = self._read_all(rows, tally)
        try:
            draft = self._draft(rows, parts)
        except (TypeError, ValueError):  # rare, so rows are encoded singly only after a failure
            draft = self._draft(*sift(rows, tally, self._read_and_try, *self.roles))
        if self.encoder.parse:
            tally.warnings.update(self._doubled(draft.ids))
        return self.finish(self._with_masked_markers(draft), tally)

    def _with_masked_markers(self, draft: Draft) -> Draft:
        if MASKED not in draft.spans or not (named := draft.rows.columns.get(MASKED_MARKERS)):
            return draft
        sizes, count = draft.ids.lengths, len(named)
        bos, eos = (np.array([isinstance(own, list) and name in own for own in named]) for name in ("bos", "eos"))
        first, last = bos * len(self.markers.bos), sizes - eos * len(self.markers.after)
        # Each document's own spans, then one for each marker. The finisher merges them, and drops the empty ones.
        parts = Ragged.join([draft.spans[MASKED], one_each(np.zeros_like(first), first), one_each(last, sizes)])
        spans = parts.take(np.arange(3 * count).reshape(3, count).T.ravel())
        return replace(draft, spans={MASKED: Ragged(spans.values, spans.offsets[::3])})

    def _doubled(self, ids: Ragged) -> Iterator[str]:
        """A warning for each marker that some text holds already, in the place where it is added."""
        bos, after = self.markers.bos, self.markers.after
        filled = np.flatnonzero(ids.lengths > len(self.markers))
        for setting, marker, verb, places in (
            ("bos", bos[:1], "begin", ids.offsets[filled] + len(bos)),
            ("eos", after, "end", ids.offsets[filled + 1] - 2),
        ):
            if marker and (ids.values[places] == marker[0]).any():
                yield (
                    f"Some texts already {verb} with the marker that `{setting}` adds, so their documents have it "
                    f"twice. If the text is formatted already, set `{setting}: false`."
                )

    def _read_all(self, rows: Rows, tally: Tally) -> tuple[Rows, list[Any]]:
        return sift(rows, tally, self._read, *self.roles)

    def _read_and_try(self, *values: Any) -> Any:
        part = self._read(*values)
        try:
            self.encoder.encode(self._pieces(part))
        except ValueError as error:
            raise BadRow(f"the tokenizer can't encode the text ({error}). Give it an unknown token.") from None
        return part

    @abstractmethod
    def _read(self, *values: Any) -> Any:
        """What `_draft` needs of one row, or a `BadRow`."""

    def _pieces(self, part: Any) -> Sequence[str]:
        return list(part)

    @abstractmethod
    def _draft(self, rows: Rows, parts: list[Any]) -> Draft: ...

    def _encode(self, pieces: Sequence[Sequence[str]]) -> tuple[Ragged, Array, list[int]]:
        """The IDs of every row's pieces, the number of each row's first piece, and the rows that quote a token."""
        first = offsets_of(np.fromiter(map(len, pieces), np.int64, len(pieces)))
        encoded = self.encoder.encode(list(chain.from_iterable(pieces)))
        quoting = np.unique(np.searchsorted(first, encoded.quoting, "right") - 1).tolist()
        return encoded.ids, first, quoting

    def _marked(self, ids: Ragged) -> Ragged:
        """Each item of `ids` with BOS before it and EOS after it, where those are set."""
        bos, after = self.markers.bos, self.markers.after
        places = np.column_stack([ids.offsets[:-1]] * len(bos) + [ids.offsets[1:]] * len(after) or [ids.offsets[:0]])
        values = np.insert(ids.values, places.ravel(), np.tile(np.array(bos + after, ids.values.dtype), len(ids)))
        return Ragged.from_lengths(values, ids.lengths + len(self.markers))


class TextRows(StringRows):
    """Rows of plain `text`."""

    roles = ("text",)

    def _read_all(self, rows: Rows, tally: Tally) -> tuple[Rows, list[Any]]:
        for position, spans in enumerate(rows.columns.get(MASKED, ())):
            if spans is not None:
                cause = (
                    f"a custom step added `{MASKED}`, which would be ignored. "
                    "Declare it in the step's `step_adds`, and set `span_end` on the source."
                )
                raise RowFailure(rows.file[position], rows.row[position], cause)
        texts = rows.columns["text"]  # the hot path: no Python code runs for a row
        return (rows, texts) if set(map(type, texts)) <= {str} else super()._read_all(rows, tally)

    def _read(self, *values: Any) -> str:
        return string("text", values[0])

    def _pieces(self, part: str) -> Sequence[str]:
        return [part]

    def _draft(self, rows: Rows, parts: list[str]) -> Draft:
        encoded = self.encoder.encode(parts, self.markers.bos, self.markers.after)
        empty = encoded.ids.lengths == len(self.markers)
        return Draft(rows, encoded.ids, ending=len(self.markers.after), empty=empty, quoting=encoded.quoting)


CutText = tuple[list[str], list[int]]  # a text's pieces, and the piece at which each span begins and ends


@dataclass(frozen=True)
class MaskedTextRows(StringRows):
    """`text` with `loss_masking_spans` in characters. The markers are outside every span, unless a row says so."""

    inclusive: bool

    roles = ("text", MASKED)

    def _read(self, *values: Any) -> CutText:
        text = string("text", values[0])
        edges = list(chain.from_iterable(read_spans(values[1], len(text), "characters", self.inclusive)))
        cuts = sorted({0, len(text), *edges})
        number = {cut: position for position, cut in enumerate(cuts)}
        return [text[begin:end] for begin, end in pairwise(cuts)], [number[edge] for edge in edges]

    def _pieces(self, part: CutText) -> Sequence[str]:
        return part[0]

    def _draft(self, rows: Rows, parts: list[CutText]) -> Draft:
        pieces, first, quoting = self._encode([pieces for pieces, _ in parts])
        counts = np.array([len(edges) // 2 for _, edges in parts], np.int64)
        edges = np.fromiter(chain.from_iterable(edges for _, edges in parts), np.int64).reshape(-1, 2)
        own = np.repeat(first[:-1], counts)[:, None]
        spans = Ragged.from_lengths(pieces.offsets[own + edges] - pieces.offsets[own] + len(self.markers.bos), counts)
        ids, ending = Ragged(pieces.values, pieces.offsets[first]), len(self.markers.after)
        return Draft(rows, self._marked(ids), {MASKED: spans}, ending, empty=ids.lengths == 0, quoting=quoting)


class CompletionRows(StringRows):
    """`prompt` and `completion`. Everything before the completion is masked."""

    roles = ("prompt", "completion")

    def _read(self, *values: Any) -> tuple[str, str]:
        return string("prompt", values[0]), string("completion", values[1])

    def _draft(self, rows: Rows, parts: list[tuple[str, str]]) -> Draft:
        pieces, first, quoting = self._encode(parts)
        prompt = pieces.lengths[::2] + len(self.markers.bos)
        spans = {MASKED: one_each(np.zeros_like(prompt), prompt)}
        ids, ending = Ragged(pieces.values, pieces.offsets[first]), len(self.markers.after)
        return Draft(rows, self._marked(ids), spans, ending, empty=ids.lengths == 0, quoting=quoting)


class PairRows(StringRows):
    """`chosen` and `rejected`, as `BOS prompt chosen EOS BOS prompt rejected EOS`."""

    roles = ("prompt", "chosen", "rejected")

    def _read(self, *values: Any) -> tuple[str, str, str]:
        chosen, rejected = string("chosen", values[1]), string("rejected", values[2])
        if values[0] is not None:
            return string("prompt", values[0]), chosen, rejected
        cut = common_start(chosen, rejected)
        return chosen[:cut], chosen[cut:], rejected[cut:]

    def _draft(self, rows: Rows, parts: list[tuple[str, str, str]]) -> Draft:
        pieces, first, quoting = self._encode(parts)
        laid = pieces.take((first[:-1, None] + np.array([0, 1, 0, 2])).ravel())
        halves = self._marked(Ragged(laid.values, laid.offsets[::2]))
        ids, middle = Ragged(halves.values, halves.offsets[::2]), halves.lengths[::2]
        prompt = pieces.lengths[::3] + len(self.markers.bos)
        spans = {CHOSEN: one_each(prompt, middle), REJECTED: one_each(middle + prompt, ids.lengths)}
        empty = ids.lengths == 2 * len(self.markers)
        return Draft(rows, ids, spans, len(self.markers.after), empty=empty, quoting=quoting)


def common_start(first: str, second: str) -> int:
    """The length of the start that two texts share, which is taken for their prompt.

    The cut never splits a word of a script that has spaces, and falls before a space, which tokenizers join to the word
    after it. Each answer keeps some text.
    """
    same, most = 0, min(len(first), len(second)) - 1
    while same < most:  # bisection, so that no Python code runs for each character
        middle = (same + most + 1) // 2
        same, most = (middle, most) if first[same:middle] == second[same:middle] else (same, middle - 1)
    while same and _in_word(first[same - 1]) and (_in_word(first[same]) or _in_word(second[same])):
        same -= 1
    return len(first[:same].rstrip(" "))


def _in_word(character: str) -> bool:
    unspaced = "\u0e00" <= character <= "\u0eff" or "\u2e80" <= character <= "\u9fff"  # Thai, Lao, Chinese, Japanese
    return character.isalnum() and not unspaced


@dataclass(frozen=True)
class ByForm:
    """Converts roles that may hold strings or lists of messages. Consecutive rows of one form are one batch."""

    roles: tuple[str, ...]
    strings: Convert
    messages: Convert
    warnings: Sequence[str] = ()  # which matter only if a row is of strings

    def __call__(self, rows: Rows, tally: Tally) -> Documents:
        columns = [rows.columns[role] for role in self.roles if role in rows.columns]
        listed = [any(map(holds_messages, values)) for values in zip(*columns, strict=True)]
        if not all(listed):
            tally.warnings.update(self.warnings)
            if any(spells_messages(column[listed.index(False)]) for column in columns):
                tally.warnings.add(
                    "Some prompts or answers are lists of messages written as JSON text, and are tokenized as that "
                    "text. Set `as_chat: true` to read them as messages."
                )
        if len(set(listed)) < 2:
            return (self.messages if any(listed) else self.strings)(rows, tally)
        groups = groupby(range(len(rows)), listed.__getitem__)
        return Documents.join(
            [(self.messages if form else self.strings)(rows.take([*group]), tally) for form, group in groups]
        )
