"""Documents and samples, each with its passages and with where it came from."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.batches.documents import Origins
from shardwright.batches.ragged import Array, offsets_of
from shardwright.cli.show.decoder import Decoder
from shardwright.cli.show.passages import Passage, decode, sample_passages
from shardwright.errors import Error
from shardwright.formats.shard import Shard
from shardwright.formats.view import Positions
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.order import OwnOrder
from shardwright.reading.mixtures.pieces import Cut
from shardwright.reading.refs import ShardRef
from shardwright.reading.windows import shard_beneath

_STORED_SAMPLE = re.compile(r"([^/]+)/([^/]+)/sample-([0-9]+)")


@dataclass(frozen=True)
class Provenance:
    """`file` and `row` are None for a document that shardwright did not read from a source file."""

    id: str
    file: str | None
    row: int | None
    # Set only for a piece of a sample, as in `Samples.sources`:
    input: str | None = None
    tag: str | None = None
    begin: int | None = None
    end: int | None = None
    position: int | None = None


@dataclass(frozen=True)
class Highlight:
    mark: str  # differs or benchmark
    begin: int  # in characters of the passages' joined text
    end: int
    words: int


@dataclass(frozen=True)
class Exhibit:
    tag: str  # a document's tag, or `sample-<i>`
    split: str
    length: int  # all its tokens, even if fewer are shown
    sources: list[Provenance]  # for a document, its own origin comes first
    passages: list[Passage]
    notes: list[str] = field(default_factory=list)
    attributes: dict[str, Any] = field(default_factory=dict)  # of a document
    highlights: list[Highlight] = field(default_factory=list)  # in order, and apart

    @property
    def is_whole(self) -> bool:
        return sum(len(passage.ids) for passage in self.passages) >= self.length


@dataclass(frozen=True)
class FoundDocument:
    ref: ShardRef
    shard: Shard
    document: int
    sequence: int = 0  # within the document

    @property
    def tag(self) -> str:
        return self.shard.document_tag(self.document)

    @property
    def id(self) -> str:
        """As Parquet files have it: valid UTF-8, which a file's name need not be."""
        return self.shard.origins.take(np.array([self.document])).id(0).encode(errors="backslashreplace").decode()

    @property
    def attributes(self) -> dict[str, Any]:
        table = self.shard.attributes_of(np.array([self.document]))
        return {} if table is None else dict(table.to_pylist()[0])


def attribute_lines(attributes: dict[str, Any]) -> list[str]:
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in attributes.items()]


def folder_of(ref: ShardRef) -> str:
    return os.path.dirname(ref.index or ref.data)


def _origin(origins: Origins, number: int = 0) -> tuple[str, str | None, int | None]:
    label, id = origins.labels[origins.label[number]], origins.id(number)
    return (id, label[:-1], int(origins.row[number])) if label.endswith(":") else (id, None, None)


def _pieces(cuts: Sequence[Cut]) -> list[Provenance]:
    sources, position = [], 0
    for member, sequence, begin, length in cuts:
        origin = _origin(member.shard.origins.take(np.array([member.shard.document_of(sequence)])))
        sources.append(Provenance(*origin, member.source, member.shard.tag(sequence), begin, begin + length, position))
        position += length
    return sources


def sample_exhibit(mixture: Mixture, split: str, number: int, cuts: Sequence[Cut], decoder: Decoder | None) -> Exhibit:
    passages = sample_passages(cuts, decoder, 0 if mixture.preference else mixture.sequence_length, mixture.pad)
    return Exhibit(f"sample-{number}", split, sum(len(each.ids) for each in passages), _pieces(cuts), passages)


def document_exhibit(found: FoundDocument, decoder: Decoder | None, windows: bool, limit: int) -> Exhibit:
    """One document. If it is over `limit` tokens, only that many are read, from the requested sequence on."""
    shard, numbers = found.shard, np.array([found.document])
    starts, lengths, _ = shard.members(numbers)
    offsets = offsets_of(lengths)
    size, first = int(offsets[-1]), found.sequence if offsets[-1] > limit else 0
    begin, end = int(offsets[first]), min(int(offsets[first]) + limit, size)
    taken = np.diff(np.clip(offsets, begin, end))
    tokens = shard.tokens(starts[taken > 0], taken[taken > 0])
    spans = {kind: (table.take(numbers).values - begin).clip(0).tolist() for kind, table in shard.spans.items()}
    boundaries = [at - begin for at in offsets[(offsets > begin) & (offsets < end)].tolist()]
    passages = decode(tokens.tolist(), decoder, spans, boundaries, opens=not begin and not windows)
    sources, notes = [Provenance(*_origin(shard.origins.take(numbers)))], []
    if end - begin < size:
        notes.append(f"Only tokens {begin:,} to {end:,} are shown. Raise --max-tokens for more.")
    if stored := _STORED_SAMPLE.fullmatch(sources[0].id):
        pieces = _sampled_from(found.ref, stored[1], stored[2], int(stored[3]), tokens)
        sources += pieces
        if not pieces:
            notes.append(f"This is a stored sample. Its sources are known only beside {stored[1]!r}, as that was then.")
    elif windows and (beneath := _rows_beneath(found, starts[taken > 0], taken[taken > 0])):
        sources = beneath
    elif windows:
        notes.append("This window may hold later rows too. Only the first is recorded.")
    return Exhibit(found.tag, found.ref.split, size, sources, passages, notes, found.attributes)


def _sampled_from(ref: ShardRef, name: str, split: str, number: int, tokens: Array) -> list[Provenance]:
    """The pieces of a stored sample, looked up in the mixture that it was written from.

    The mixture may have been rebuilt since, so the result is empty unless its sample still holds these tokens.
    """
    for folder in dict.fromkeys([folder_of(ref), os.path.dirname(os.path.realpath(ref.data))]):
        with suppress(Error):
            mixture = Mixture.open(os.path.join(os.path.dirname(folder), name))
            if number < mixture.samples.get(split, 0):
                cuts = OwnOrder(mixture, split).cuts(number)
                parts = (member.read(sequence)[begin : begin + size] for member, sequence, begin, size in cuts)
                if tokens.astype(np.int64).tobytes() in b"".join(part.astype(np.int64).tobytes() for part in parts):
                    return _pieces(cuts)
    return []


def _rows_beneath(found: FoundDocument, starts: Array, lengths: Array) -> list[Provenance]:
    """The origin of every document that a view's window covers, from the index of the dataset that owns the data."""
    if (beneath := shard_beneath(found.ref)) is None:
        return []
    sequences = Positions(beneath).overlapping(starts, starts + lengths * beneath.dtype.itemsize)[1]
    documents = list(dict.fromkeys(map(beneath.document_of, sequences.tolist())))
    origins = beneath.origins.take(np.array(documents, np.int64))
    return [Provenance(*_origin(origins, number)) for number in range(len(documents))]
