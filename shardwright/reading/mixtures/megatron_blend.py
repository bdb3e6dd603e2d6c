"""The blend that Megatron gets for a mixture. Its config and its replay both come from `megatron_blend`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.reading.mixtures.megatron_schedule import MegatronSchedule
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.refs import TRAIN

MEGATRON = "Megatron"
DEFAULT_SURPLUS = 0.005  # of --mid-level-dataset-surplus


@dataclass(frozen=True)
class Entry:
    source: str
    member: Member
    weight: float


def megatron_blend(mixture: Mixture, split: str) -> list[Entry]:
    """The split's shards with their weights, without shards too small for one sample.

    In training, an input's remaining shards divide its whole share. Other splits are weighted by size alone.
    In a later phase a training shard counts only with its whole samples, so that none runs out before the others.
    """
    entries, length = [], mixture.sequence_length
    by_samples = split == TRAIN and bool(mixture.phases)
    for source in mixture.sources:
        members = [member for member in source.members_of(split) if member.tokens > length]
        sizes = [(member.tokens - 1) // length if by_samples else member.tokens for member in members]
        total = sum(sizes)
        for member, size in zip(members, sizes, strict=True):
            weight = source.share * size / total if split == TRAIN else float(size)
            entries.append(Entry(source.name, member, weight))
    return entries


def epochs_for(samples: int, tokens: int, length: int) -> int:
    return samples * length // tokens + 1


@dataclass(frozen=True)
class Sizing:
    """What Megatron's builder makes of a training blend."""

    schedule: MegatronSchedule
    requests: list[int]  # how many samples Megatron builds each shard's `GPTDataset` for
    surplus: float

    @classmethod
    def of(cls, mixture: Mixture, entries: Sequence[Entry]) -> "Sizing":
        """The sizing with the default surplus, doubled until Megatron builds enough samples of every shard.

        Megatron rounds each shard's count up and divides the sum by weight again, so it can draw more samples from a
        shard than it built, and fail.
        """
        samples, length = mixture.samples[TRAIN], mixture.sequence_length
        weights = _normalized(np.array([entry.weight for entry in entries]))
        schedule, surplus = MegatronSchedule(_normalized(weights)), DEFAULT_SURPLUS
        if len(entries) == 1:
            return cls(schedule, [samples], surplus)
        parts = [math.ceil(samples * weight) for weight in weights.tolist()]
        tokens, drawn = [entry.member.tokens for entry in entries], None
        while True:
            requests = [math.ceil(part * (1 + surplus)) for part in parts]
            pairs = zip(requests, tokens, strict=True)
            built = np.array([(epochs_for(request, size, length) * size - 1) // length for request, size in pairs])
            if drawn is None and (built < weights * sum(parts) + 1).any():  # otherwise none can be overdrawn
                drawn = schedule.counts(sum(parts))
            if drawn is None or (drawn <= built).all():
                return cls(schedule, requests, surplus)
            surplus *= 2


def _normalized(weights: Array) -> Array:
    """The weights divided by their sum. Megatron normalizes twice, and the second time can change the last bit."""
    normalized: Array = weights / weights.sum()
    return normalized
