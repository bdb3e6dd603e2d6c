"""Which bytes of its data file one shard of an earlier phase gave, and how often."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.formats.sample_table import SampleTable, pieces_name, table_name
from shardwright.formats.seen_ranges import seen_ranges
from shardwright.formats.shard import Shard
from shardwright.reading.manifests import file_faults
from shardwright.reading.mixtures.history import EVERY_TOKEN, MEGATRON_ORDER, Phase
from shardwright.reading.mixtures.megatron_blend import Sizing, megatron_blend
from shardwright.reading.mixtures.megatron_order import MemberOrder
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.mixtures.order import InputOrder
from shardwright.reading.mixtures.schedule import Schedule
from shardwright.reading.mixtures.tiers import for_trainers, shard_of
from shardwright.reading.refs import INDEX, TRAIN, ShardRef
from shardwright.storage.faults import FaultError

Pieces = tuple[Array, Array, Array, Array | int]  # their sequences, first tokens there, lengths, and times given


@dataclass(frozen=True)
class Draws(ABC):
    @abstractmethod
    def pieces(self, folder: str, shard: Shard) -> Pieces: ...


@dataclass(frozen=True)
class _Whole(Draws):
    times: int

    def pieces(self, folder: str, shard: Shard) -> Pieces:
        lengths = all_entries(shard)[1]
        return np.arange(len(lengths)), np.zeros_like(lengths), lengths, self.times


@dataclass(frozen=True)
class _OwnDraws(Draws):
    member: Member
    order: InputOrder
    count: int  # of the whole input

    def pieces(self, folder: str, shard: Shard) -> Pieces:
        pieces, counts = SampleTable(f"{folder}/{table_name(self.member.stem)}", self.member.samples).whole()
        samples = np.concatenate([np.arange(first, first + count) for first, count, _ in self.member.placements()])
        filled = samples < self.order.size  # the last part-window is no sample
        times = np.zeros(len(samples), np.int64)
        times[filled] = self.order.times_drawn(samples[filled], self.count)
        times = np.repeat(times, counts)
        pieces = pieces[times > 0]
        return pieces["sequence"], pieces["begin"], pieces["length"], times[times > 0]


@dataclass(frozen=True)
class _MegatronDraws(Draws):
    member: Member
    request: int
    length: int
    seed: int
    count: int

    def pieces(self, folder: str, shard: Shard) -> Pieces:
        order = MemberOrder.of(folder, self.member, shard, self.request, self.length, self.seed)
        return *order.first_pieces(self.count), 1


@dataclass(frozen=True)
class Given:
    phase: int
    folder: str  # of that phase's mixture
    ref: ShardRef
    files: list[dict[str, Any]]  # what its manifest says of the files that this relies on
    draws: Draws

    def ranges(self) -> Array:
        for fault in file_faults(self.folder, self.files):
            raise FaultError(fault)
        shard = self.ref.open(check=False)
        sequences, begins, sizes, times = self.draws.pieces(self.folder, shard)
        width = shard.dtype.itemsize
        begins = all_entries(shard)[0][sequences] + begins * width
        return seen_ranges(begins, begins + sizes.astype(np.int64) * width, times, self.phase)


def all_entries(shard: Shard) -> tuple[Array, Array]:
    starts, lengths = shard.entries(0, shard.num_sequences)
    return starts.astype(np.int64, copy=False), lengths.astype(np.int64, copy=False)


def given_by(mixture: Mixture, phase: Phase, number: int) -> Iterator[tuple[Member, Given]]:
    """For each shard that the phase trained on or held out."""
    members = [member for source in mixture.sources for member in source.members]
    drawn: list[tuple[Member, Draws]] = [(member, _Whole(0)) for member in members if member.split != TRAIN]
    if phase.replay == EVERY_TOKEN:
        drawn += [(member, _Whole(1)) for member in members if member.split == TRAIN]
    else:
        drawn += (_megatron if phase.replay == MEGATRON_ORDER else _own)(mixture, phase.samples)
    for member, draws in drawn:
        names = [member.files["data"], member.files.get(INDEX), table_name(member.stem), pieces_name(member.stem)]
        files = [mixture.listed[name] for name in names if name in mixture.listed]
        yield member, Given(number, mixture.folder, mixture.unchecked_ref(member), files, draws)


def _own(mixture: Mixture, samples: int) -> Iterator[tuple[Member, Draws]]:
    sources = mixture.sources_of(TRAIN)
    for source, count in zip(sources, Schedule([source.weight for source in sources]).counts(samples), strict=True):
        order = InputOrder.of(mixture, source)
        yield from ((member, _OwnDraws(member, order, count)) for member in source.members_of(TRAIN))


def _megatron(mixture: Mixture, samples: int) -> Iterator[tuple[Member, Draws]]:
    entries = megatron_blend(for_trainers(mixture), TRAIN)
    sizing = Sizing.of(mixture, entries)
    for entry, request, count in zip(entries, sizing.requests, sizing.schedule.counts(samples).tolist(), strict=True):
        draws = _MegatronDraws(entry.member, request, mixture.sequence_length, mixture.seed, int(count))
        yield shard_of(entry.member), draws
