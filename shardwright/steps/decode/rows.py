"""From a batch of documents to its rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from shardwright.batches.documents import MASKED, PAIR_KINDS, Documents, no_spans
from shardwright.batches.ragged import Array, Ragged, gather
from shardwright.batches.rows import MASKED_MARKERS, RowFailure, Rows, Tally
from shardwright.batches.spans import clip, merge
from shardwright.core.custom.attributes import lists_of
from shardwright.steps.decode import losses
from shardwright.steps.decode.old_tokenizer import ABSENT, UNKNOWN, OldTokenizer
from shardwright.text.decoding import BatchDecoder, Decoded

Columns = dict[str, list[Any]]
Noted = dict[str, Any]  # the positions of the documents with each note, in any order and perhaps repeated


@dataclass
class RowMaker:
    old: OldTokenizer
    roles: frozenset[str]
    attributes: tuple[str, ...]

    @cached_property
    def _decoder(self) -> BatchDecoder:
        return BatchDecoder(self.old.vocabulary)

    def __call__(self, batch: Documents, tally: Tally) -> Rows:
        origins, sizes = batch.origins, batch.by_document.lengths
        batch = replace(batch, spans={kind: clip(spans, sizes) for kind, spans in batch.spans.items()})
        noted: Noted = {losses.JOINED: np.flatnonzero(np.diff(batch.bounds) > 1)}
        columns = self._texts(batch, noted) if "text" in self.roles else self._pairs(batch, noted)
        for note, positions in noted.items():
            tally.note(note, origins.label[np.unique(np.asarray(positions, np.int64))])
        if origins.ids is not None:
            own = zip(origins.all_ids(), origins.ids.lengths.tolist(), strict=True)
            columns["id"] = [id if length else None for id, length in own]
        attributes = {name: [None] * len(batch) for name in self.attributes} | lists_of(batch.attributes)
        return Rows(columns, origins.labels, origins.label, origins.row, attributes)

    def _texts(self, batch: Documents, noted: Noted) -> Columns:
        for kind, spans in batch.spans.items():
            if kind not in self.roles and len(spans.values):
                _fail(
                    batch,
                    int(spans.lengths.argmax()),
                    f"the document has {kind}, though the first documents of the corpus have none, so its rows have "
                    "no place for them. Copy the corpus with `shardwright convert`, and open the copy.",
                )
        whole = batch.by_document
        tokens, skipped = self.old.without_markers(whole)
        decoded, texts = self._decode(batch, tokens, 1, noted)
        if MASKED not in self.roles:
            return {"text": texts}
        masks = merge(batch.spans.get(MASKED) or no_spans(len(batch)))
        inside = clip(replace(masks, values=masks.values - skipped.repeat(masks.lengths)[:, None]), tokens.lengths)
        ranges, markers, moved = [], [], noted.setdefault(losses.EDGE_MOVED, [])
        for number, size in enumerate(whole.lengths.tolist()):
            found, cuts = decoded.ranges(number, inside[number].tolist())
            ranges.append([[begin, end] for begin, end in found if begin < end])
            edges = masks[number].ravel().tolist()
            markers.append(["bos"] * (edges[:1] == [0]) + ["eos"] * (edges[-1:] == [size]))
            moved += [number] * cuts
        return {"text": texts, MASKED: ranges, MASKED_MARKERS: markers}

    def _pairs(self, batch: Documents, noted: Noted) -> Columns:
        """Each answer is decoded after its prompt, since alone it could lose a space."""
        whole, (chosen, rejected) = batch.by_document, (batch.spans.get(k) or no_spans(len(batch)) for k in PAIR_KINDS)
        if (odd := (chosen.lengths != 1) | (rejected.lengths != 1)).any():
            cause = "the document stands among preference pairs, but has not one chosen and one rejected span."
            _fail(batch, int(odd.argmax()), f"{cause} Keep pairs in a dataset of their own.")
        begins, ends = (np.column_stack([chosen.values[:, side], rejected.values[:, side]]) for side in (0, 1))
        prompts, first = begins.min(axis=1).repeat(2), whole.offsets[:-1].repeat(2)
        starts = np.column_stack([first, first + begins.ravel()]).ravel()
        lengths = np.column_stack([prompts, (ends - begins).ravel()])
        sides = Ragged.from_lengths(gather(whole.values, starts, lengths.ravel()), lengths.sum(axis=1))
        tokens, skipped = self.old.without_markers(sides)
        decoded, texts = self._decode(batch, tokens, 2, noted)
        found = [
            decoded.ranges(side, [(0, edge)])
            for side, edge in enumerate(np.clip(prompts - skipped, 0, tokens.lengths).tolist())
        ]
        noted[losses.EDGE_MOVED] = [side // 2 for side, (_, cuts) in enumerate(found) if cuts]
        masked = (batch.spans.get(MASKED) or no_spans(len(batch))).lengths.tolist()
        noted[losses.BESIDE_PAIR] = [
            n for n in range(len(batch)) if masked[n] or _has_more(whole[n], np.sort(begins[n]), np.sort(ends[n]))
        ]
        cuts = np.array([ranges[0][1] for ranges, _ in found]).reshape(-1, 2).min(axis=1).tolist()
        return {
            "prompt": [text[:cut] for text, cut in zip(texts[::2], cuts, strict=True)],
            "chosen": [text[cut:] for text, cut in zip(texts[::2], cuts, strict=True)],
            "rejected": [text[cut:] for text, cut in zip(texts[1::2], cuts, strict=True)],
        }

    def _decode(self, batch: Documents, tokens: Ragged, each: int, noted: Noted) -> tuple[Decoded, list[str]]:
        """`tokens` has `each` texts for a document."""
        ids, classes = tokens.values, self.old.classes
        if (ids.dtype.kind == "i" and ids.min(initial=0) < 0) or ids.dtype == np.uint64:
            ids = np.where((ids < 0) | (ids >= len(classes)), len(classes), ids.astype(np.int64))
        places = np.flatnonzero(classes.take(ids, mode="clip") != 0)
        owners, found = (tokens.offsets.searchsorted(places, "right") - 1) // each, ids[places]
        for id in np.unique(found).tolist():
            which = found == id
            if id >= len(classes) or classes[id] == ABSENT:
                _fail(
                    batch,
                    owners[which][0],
                    f"the ID {tokens.values[places[which][0]]} is not a token of {self.old.name}, so it has no text. "
                    "Check the corpus's `tokenizer` and `dtype`; `shardwright validate` shows where the ID is.",
                )
            note = losses.HAS_UNKNOWN if classes[id] == UNKNOWN else losses.HAS_SPECIAL + self.old.specials[id]
            noted[note] = owners[which]
        decoded = self._decoder(tokens)
        texts, broken = decoded.texts()
        noted[losses.BROKEN] = [text // each for text in broken]
        return decoded, texts


def _has_more(tokens: Array, begins: Array, ends: Array) -> bool:
    """Whether a pair has tokens beside its prompt, which may stand before each answer, and those answers."""
    between = tokens[ends[0] : begins[1]]
    return bool(ends[1] < len(tokens) or (len(between) and not np.array_equal(between, tokens[: begins[0]])))


def _fail(batch: Documents, position: int, cause: str) -> NoReturn:
    raise RowFailure(batch.origins.label[position], batch.origins.row[position], cause)
