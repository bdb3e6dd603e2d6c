"""Pieces: the stretches of stored sequences that samples are made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array
from shardwright.formats.sample_table import SampleTable, table_name
from shardwright.formats.shard import Shard
from shardwright.reading.mixtures.mixture import Member, Mixture


@dataclass(frozen=True)
class Piece:
    """Tokens `begin` up to `end` of the sequence `tag` stand at `position` in the sample."""

    input: str
    tag: str
    id: str
    begin: int
    end: int
    position: int


class OpenMember:
    def __init__(self, mixture: Mixture, source: str, member: Member) -> None:
        self.source, self._mixture, self.member = source, mixture, member
        # Its structure was checked when the mixture was built, and `ref` shows that the files are the same.
        self.shard: Shard = mixture.ref(member).open(check=False)
        self.read: Callable[[int], Array] = self.shard.sequence_reader()
        self.masked = "loss_masking_spans" in self.shard.spans

    @cached_property
    def table(self) -> SampleTable:
        return SampleTable(f"{self._mixture.folder}/{table_name(self.member.stem)}", self.member.samples)

    def spans(self, kind: str, sequence: int, begin: int, length: int) -> list[tuple[int, int]]:
        """Those in a piece, counted from its start."""
        shard = self.shard
        if kind not in shard.spans:
            return []
        document = sequence
        if shard.format.holds_sequences:
            document = shard.document_of(sequence)
            begin += int(shard.lengths(int(shard.bounds(document, document)[0]), sequence).sum())
        stored = shard.spans[kind].take(np.array([document])).values.tolist()
        clipped = ((max(low - begin, 0), min(high - begin, length)) for low, high in stored)
        return [(low, high) for low, high in clipped if low < high]

    def describe(self, sequence: int, begin: int, length: int, position: int) -> Piece:
        id = self.shard.origins.take(np.array([self.shard.document_of(sequence)])).id(0)
        return Piece(self.source, self.shard.tag(sequence), id, begin, begin + length, position)


Cut = tuple[OpenMember, int, int, int]  # a sequence, the first token taken from it, and how many


class OpenMembers:
    """Opens each shard when it is first needed, and keeps a bounded number."""

    def __init__(self, mixture: Mixture) -> None:
        self._mixture = mixture
        self._open: dict[Member, OpenMember] = {}

    def get(self, source: str, member: Member) -> OpenMember:
        if member not in self._open:
            if len(self._open) >= tuning.MAX_MAPPINGS // 3:  # each keeps up to three files mapped
                self._open.popitem()  # in a shuffled order, any one is as likely to be needed next
            self._open[member] = OpenMember(self._mixture, source, member)
        return self._open[member]
