"""Turns a batch of documents into the columns that each program reads."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from os.path import commonprefix
from typing import Any

import numpy as np

from shardwright.batches.attributes import NUMBER, conform
from shardwright.batches.documents import MASKED, PAIR_KINDS, Documents, no_spans
from shardwright.batches.ragged import Array, Ragged, expand, offsets_of
from shardwright.batches.spans import merge
from shardwright.errors import DataError
from shardwright.reading.mixtures.sampling import IGNORED
from shardwright.schemas.manifest import TokenizerRecord
from shardwright.text.vocabulary import Vocabulary

Columns = dict[str, Ragged | list[Any]]
RETOKENIZED = "pairs that DPOTrainer tokenizes differently"
MASKS_LEFT_OUT = "loss masks left out"
NOT_FINITE = "infinite or NaN attributes written as null"
_PARTS = ("prompt", "chosen", "rejected")
TEXT_KEYS = {"text": ("text",), "pair_text": _PARTS}  # by layout, for those whose rows also have attributes


@dataclass(frozen=True)
class TextCodec:
    file: bytes
    record: TokenizerRecord

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.file, self.record.model_dump())

    @cached_property
    def _backend(self) -> Any:
        backend = self._vocabulary.backend
        backend.no_padding()
        backend.no_truncation()
        return backend

    def decode(self, ids: list[int]) -> str:
        if ids and not 0 <= min(ids) <= max(ids) < self.record.vocab_size:  # `tokenizers` would skip it
            raise DataError(
                f"An ID is outside the vocabulary of {self.record.name}, which has {self.record.vocab_size:,}, so it "
                "has no text. Check the tokenizer; `shardwright validate` shows where the ID is."
            )
        return self._vocabulary.decode(np.array(ids, np.int64))

    def continuation(self, before: list[int], ids: list[int]) -> str:
        """The text that `ids` add. Decoded alone, they could lose a leading space."""
        whole = self.decode(before + ids)
        return whole[len(commonprefix([self.decode(before), whole])) :]  # noqa: RUF071 (these are no paths)

    def encode(self, text: str) -> list[int]:
        """With the markers that the tokenizer adds by itself, as when transformers calls it."""
        return list(self._backend.encode(text).ids)

    @cached_property
    def own_start(self) -> list[int]:
        """The markers that `encode` puts before any text."""
        found = self._backend.encode("a")
        return list(found.ids[: [*found.special_tokens_mask, 0].index(0)])

    def without_end(self, ids: list[int]) -> list[int]:
        return ids[:-1] if ids and ids[-1] in (self.record.eos, self.record.end_marker) else ids


def _without_start(ids: list[int], start: list[int]) -> list[int]:
    return ids[len(start) :] if ids[: len(start)] == start else ids


def _int32(tokens: Array) -> Array:
    if len(tokens) and not 0 <= tokens.min() <= tokens.max() < 2**31:
        raise DataError(
            f"The IDs go from {tokens.min()} to {tokens.max()}, and an export holds those from 0 to {2**31 - 1}. "
            "Check the input's dtype; `shardwright validate` shows where they are."
        )
    return tokens.astype(np.int32)


def _masked(batch: Documents) -> Array:
    """For each token, whether a loss-masking span covers it."""
    masked = np.zeros(len(batch.tokens), bool)
    if MASKED in batch.spans:
        spans = merge(batch.spans[MASKED])
        begin, end = spans.values.T
        masked[expand(begin + np.repeat(batch.by_document.offsets[:-1], spans.lengths), end - begin)] = True
    return masked


def _learned(batch: Documents) -> Array:
    """For each token, whether it is predicted. Nothing comes before the first of a sequence."""
    learned = ~_masked(batch)
    learned[offsets_of(batch.lengths)[:-1][batch.lengths > 0]] = False
    return learned


def _pairs(batch: Documents) -> Iterator[tuple[int, list[list[int]]]]:
    """Each document's number, and the IDs of its prompt and its two answers."""
    tokens, spans = batch.by_document, [batch.spans.get(kind) or no_spans(len(batch)) for kind in PAIR_KINDS]
    for number in np.flatnonzero(tokens.lengths).tolist():
        if any(len(own[number]) != 1 for own in spans):
            raise DataError(
                f"Document {batch.origins.id(number)!r} stands among preference pairs, but has not one chosen and one "
                "rejected span. Keep pairs in a dataset of their own."
            )
        ids, [chosen], [rejected] = tokens[number].tolist(), *(own[number].tolist() for own in spans)
        yield number, [ids[: min(chosen[0], rejected[0])], ids[slice(*chosen)], ids[slice(*rejected)]]


def _masked_answers(batch: Documents) -> int:
    """How many loss-masking spans of pairs reach into an answer. A prompt is never learned anyway."""
    masks = batch.spans.get(MASKED) or no_spans(len(batch))
    return sum(
        any(begin < high and low < end for kind in PAIR_KINDS for low, high in batch.spans[kind][number])
        for number in np.flatnonzero(masks.lengths).tolist()
        for begin, end in masks[number]
    )


class Tabulator:
    """Has a method for each layout. `noted` counts what the columns can't hold."""

    def __init__(
        self, layout: str, packed: bool, named: bool, vocabulary: TextCodec | None, attributes: Mapping[str, str]
    ) -> None:
        self.columns: Callable[[Documents], Columns] = getattr(self, layout)
        self.noted = Counter[str]()
        self._packed, self._named, self._given, self._types = packed, named, vocabulary, attributes

    @property
    def _vocabulary(self) -> TextCodec:
        assert self._given
        return self._given

    def row_sizes(self, batch: Documents, by_sequence: bool) -> Array:
        sizes = batch.lengths if by_sequence and not self._packed else batch.by_document.lengths
        return sizes[sizes > 0]

    def labels(self, batch: Documents) -> Columns:
        ids, sizes = _int32(batch.tokens), self.row_sizes(batch, True)
        flat = {"input_ids": ids, "labels": np.where(_learned(batch), ids, np.int32(IGNORED))}
        if not self._packed:  # Axolotl wants this mask. In a packed row, it would join the documents
            flat["attention_mask"] = np.ones(len(ids), np.int8)
        else:  # a `Trainer` keeps only this column, and TRL only `seq_lengths`
            flat["position_ids"] = expand(np.zeros_like(batch.lengths), batch.lengths).astype(np.int32)
        columns: Columns = {name: Ragged.from_lengths(values, sizes) for name, values in flat.items()}
        return columns | ({"seq_lengths": Ragged(batch.lengths.astype(np.int32), batch.bounds)} if self._packed else {})

    def shifted_mask(self, batch: Documents) -> Columns:
        """Entry i of `loss_mask` says whether token i + 1 is learned, so each piece's last entry is 0."""
        sizes = self.row_sizes(batch, True)
        starts = Ragged(np.zeros(len(sizes), np.int32), np.arange(len(sizes) + 1))
        if self._packed:
            edges = offsets_of(batch.lengths)
            within = edges[:-1] - np.repeat(edges[batch.bounds[:-1]], np.diff(batch.bounds))
            starts = Ragged(within.astype(np.int32), batch.bounds)
        return {
            "input_ids": Ragged.from_lengths(_int32(batch.tokens), sizes),
            "loss_mask": Ragged.from_lengths(np.roll(_learned(batch), -1).astype(np.int8), sizes),
            "seq_start_id": starts,
        }

    def text(self, batch: Documents) -> Columns:
        vocabulary, tokens = self._vocabulary, batch.by_document
        numbers = np.flatnonzero(tokens.lengths).tolist()
        rows = (tokens[number].tolist() for number in numbers)
        if not self._packed:  # in a packed row, only the markers show where its documents end
            rows = (vocabulary.without_end(_without_start(ids, vocabulary.record.bos)) for ids in rows)
        self.noted[MASKS_LEFT_OUT] += len(batch.spans[MASKED].values) if MASKED in batch.spans else 0
        return self._described(batch, numbers, {"text": list(map(vocabulary.decode, rows))})

    def pair_text(self, batch: Documents) -> Columns:
        vocabulary, pairs = self._vocabulary, dict(_pairs(batch))
        texts = [
            self._texts(_without_start(prompt, vocabulary.record.bos), list(map(vocabulary.without_end, answers)))
            for prompt, *answers in pairs.values()
        ]
        self.noted[MASKS_LEFT_OUT] += _masked_answers(batch)
        columns: Columns = {name: [row[at] for row in texts] for at, name in enumerate(_PARTS)}
        return self._described(batch, list(pairs), columns)

    def pairs(self, batch: Documents) -> Columns:
        """`DPOTrainer` reads only text, so this is the text from which it gets our IDs again."""
        pairs = [parts for _, parts in _pairs(batch)]
        texts = [self._texts(_without_start(prompt, self._vocabulary.own_start), answers) for prompt, *answers in pairs]
        self.noted[RETOKENIZED] += sum(self._in_trl(*own) != parts for own, parts in zip(texts, pairs, strict=True))
        self.noted[MASKS_LEFT_OUT] += _masked_answers(batch)
        columns: Columns = {name: [row[at] for row in texts] for at, name in enumerate(_PARTS)}
        for at, name in enumerate(_PARTS):
            ids = _int32(np.array([id for parts in pairs for id in parts[at]], np.int64))
            columns[f"{name}_ids"] = Ragged.from_lengths(ids, np.array([len(parts[at]) for parts in pairs], np.int64))
        return columns

    def _described(self, batch: Documents, numbers: list[int], texts: Columns) -> Columns:
        """With each document's id before its text, and its attributes after it."""
        columns = {"id": list(map(batch.origins.id, numbers))} | texts if self._named else texts
        table = conform(batch.attributes, self._types, len(batch))
        for name, values in table.to_pydict().items() if table is not None else ():
            values = [values[number] for number in numbers]
            if self._types[name] == NUMBER:  # JSON has no way to write the others
                finite = [value if value is None or isfinite(value) else None for value in values]
                self.noted[NOT_FINITE] += finite.count(None) - values.count(None)
                values = finite
            columns[name] = values
        return columns

    def _texts(self, prompt: list[int], answers: list[list[int]]) -> list[str]:
        return [self._vocabulary.decode(prompt), *(self._vocabulary.continuation(prompt, ids) for ids in answers)]

    def _in_trl(self, prompt: str, *answers: str) -> list[list[int]]:
        """It ends each answer with the end marker, encodes it with the prompt, and cuts where the IDs part."""
        vocabulary = self._vocabulary
        end = "" if vocabulary.record.end_marker is None else vocabulary.decode([vocabulary.record.end_marker])
        alone = vocabulary.encode(prompt)
        joined = [vocabulary.encode(prompt + answer.removesuffix(end) + end) for answer in answers]
        cut = next((at for at, ids in enumerate(zip(alone, *joined, strict=False)) if len({*ids}) > 1), len(alone))
        return [alone[:cut], *(ids[cut:] for ids in joined)]
