"""The order of samples in megatron-core's `GPTDataset` and `BlendedDataset`, given a mixture's `megatron.args`."""

from collections import Counter
from typing import Self

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array, expand
from shardwright.batches.ranges import RangeSet
from shardwright.errors import DataError
from shardwright.formats.shard import Shard
from shardwright.reading.mixtures.megatron_blend import MEGATRON, Sizing, epochs_for, megatron_blend
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.mixtures.pieces import Cut, OpenMember, OpenMembers
from shardwright.reading.mixtures.tiers import TierMember, for_trainers, shard_of
from shardwright.reading.refs import TRAIN

_SHORT_EPOCH = 0.8  # Megatron shuffles the last epoch separately if less than this share of it is needed


def _epochs(request: int, tokens: int, length: int) -> tuple[int, int, bool]:
    """How many Megatron builds, the samples before the last one, and whether that is shuffled separately."""
    epochs = epochs_for(request, tokens, length)
    earlier = ((epochs - 1) * tokens - 1) // length
    return epochs, earlier, epochs > 1 and request - earlier < int(_SHORT_EPOCH * ((tokens - 1) // length))


def repeating_samples(mixture: Mixture) -> Counter[str]:
    """For each input of a later phase, at most how many of Megatron's samples hold a token that was given before."""
    inputs = {member: source.name for source in mixture.sources for member in source.members}
    entries, length = megatron_blend(for_trainers(mixture), TRAIN), mixture.sequence_length
    sizing, found = Sizing.of(mixture, entries), Counter[str]()
    counts = sizing.schedule.counts(mixture.samples[TRAIN]).tolist()
    for entry, request, count in zip(entries, sizing.requests, counts, strict=True):
        member = entry.member
        epochs, _, apart = _epochs(request, member.tokens, length)
        if member.tier if isinstance(member, TierMember) else member.tiers[1].tokens:
            fresh = 0
        else:  # where two epochs are shuffled together, any sample but the first may repeat another
            fresh = (member.tokens - 1) // length if epochs == 1 or (epochs == 2 and apart) else 1
        found[inputs[shard_of(member)]] += max(int(count) - fresh, 0)
    return found


class MemberOrder:
    """The order of one `GPTDataset`. Its shuffles share one random stream, so the tables must be built whole."""

    def __init__(self, lengths: Array, request: int, length: int, seed: int, origins: Array | None = None) -> None:
        """If its sequences are pieces of a shard's, `origins` are those pieces."""
        tokens = int(lengths.sum(dtype=np.int64))
        epochs, earlier, apart = _epochs(request, tokens, length)
        samples = (epochs * tokens - 1) // length
        self._sequences = np.tile(np.arange(len(lengths), dtype=np.int32), epochs)
        self._samples = np.arange(samples, dtype=np.min_scalar_type(samples))
        random = np.random.RandomState(seed)
        for table, last_epoch in (self._sequences, (epochs - 1) * len(lengths)), (self._samples, earlier):
            for part in np.split(table, [last_epoch] if apart else []):
                random.shuffle(part)
        self._ends = lengths.astype(np.int64)[self._sequences]
        np.cumsum(self._ends, out=self._ends)
        self._length, self._firsts = length, None
        if origins is not None:
            self._sequences, self._firsts = origins["sequence"][self._sequences], origins["begin"][self._sequences]
        tables = self._sequences, self._samples, self._ends, self._firsts
        self.nbytes = sum(table.nbytes for table in tables if table is not None)

    @classmethod
    def of(cls, folder: str, member: Member, shard: Shard, request: int, length: int, seed: int) -> Self:
        if isinstance(member, TierMember) and member.is_cut:
            origins = member.pieces(folder)
            return cls(origins["length"], request, length, seed, origins)
        return cls(shard.lengths(0, member.sequences), request, length, seed)

    def pieces(self, item: int) -> list[tuple[int, int, int]]:
        at = int(self._samples[item]) * self._length
        stop = at + self._length + 1
        first, last = self._ends.searchsorted([at, stop - 1], side="right").tolist()
        start, pieces = int(self._ends[first - 1]) if first else 0, []
        taken = slice(first, last + 1)
        sequences, ends = self._sequences[taken].tolist(), self._ends[taken].tolist()
        firsts = [0] * len(ends) if self._firsts is None else self._firsts[taken].tolist()
        for sequence, begin, end in zip(sequences, firsts, ends, strict=True):
            if end > at:
                pieces.append((sequence, begin + at - start, min(end, stop) - at))
            start = at = end
        return pieces

    def first_pieces(self, count: int) -> tuple[Array, Array, Array]:
        """The sequence, first token and length of every piece of the first `count` samples, in no order."""
        at = np.sort(self._samples[:count]).astype(np.int64) * self._length
        taken = RangeSet.union(at, at + self._length + 1)
        stream = RangeSet(np.r_[0, self._ends[:-1]], self._ends)
        _, places, begins, ends = stream.intersect(taken.begins, taken.ends)
        firsts = begins - stream.begins[places] + (0 if self._firsts is None else self._firsts[places])
        return self._sequences[places], firsts, ends - begins

    def items_holding(self, sequences: Array) -> Array:
        """The samples that have a piece of one of these sequences of the shard."""
        places = np.flatnonzero(np.isin(self._sequences, sequences))
        begins, ends = np.where(places > 0, self._ends[places - 1], 0), self._ends[places]
        begins, ends = begins[begins < ends], ends[begins < ends]
        firsts = np.maximum(begins - 1, 0) // self._length  # a sample's first token is also the last of the one before
        return np.flatnonzero(np.isin(self._samples, expand(firsts, (ends - 1) // self._length + 1 - firsts)))


class MegatronOrder:
    """The first `--train-samples` samples. Megatron builds a few more, which its trainer never reaches."""

    def __init__(self, mixture: Mixture, split: str) -> None:
        if refusal := mixture.refusals.get(MEGATRON):
            raise DataError(f"{mixture.folder} has no Megatron config, so there is no order to replay: {refusal}")
        if split != TRAIN:
            raise DataError(
                f"Megatron's order can be replayed for {TRAIN!r} only. That of {split!r} depends on the trainer's "
                "--eval-iters, --eval-interval and batch size. Leave out `replay` to read the split whole."
            )
        self._mixture, self._opened = mixture, OpenMembers(mixture)
        self._entries = megatron_blend(for_trainers(mixture), TRAIN)
        self._inputs = {member: source.name for source in mixture.sources for member in source.members}
        self._sizing = Sizing.of(mixture, self._entries)
        self._orders: dict[int, MemberOrder] = {}
        self._kept = 0

    def __len__(self) -> int:
        return self._mixture.samples[TRAIN]

    def cuts(self, position: int) -> list[Cut]:
        number, item = self._sizing.schedule[position]
        opened = self._open(number)
        return [(opened, *piece) for piece in self._member_order(number).pieces(item)]

    def holding(self, source: str, member: Member, sequences: Array) -> Array:
        found = [
            self._sizing.schedule.position(number, item, len(self))
            for number, entry in enumerate(self._entries)
            if shard_of(entry.member) is member
            for item in self._member_order(number).items_holding(sequences).tolist()
        ]
        return np.array([position for position in found if position is not None], np.int64)

    def _open(self, number: int) -> OpenMember:
        whole = shard_of(self._entries[number].member)
        return self._opened.get(self._inputs[whole], whole)

    def _member_order(self, number: int) -> MemberOrder:
        if (order := self._orders.get(number)) is None:
            # Evict the newest table: the blend cycles through its shards, so the oldest is the next to be needed.
            while self._kept > tuning.REPLAY_TABLE_BYTES:
                self._kept -= self._orders.popitem()[1].nbytes
            mixture, member = self._mixture, self._entries[number].member
            sizes = self._sizing.requests[number], mixture.sequence_length, mixture.seed
            order = MemberOrder.of(mixture.folder, member, self._open(number).shard, *sizes)
            self._orders[number] = order
            self._kept += order.nbytes
        return order
