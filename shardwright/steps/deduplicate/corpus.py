"""All the documents that one `deduplicate` step looks at, under one numbering: the input's, then those of `against`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import Array, Ragged, groups, offsets_of
from shardwright.formats.shard import Shard
from shardwright.reading.refs import ShardRef
from shardwright.steps.deduplicate.similarity import MOST_SETS
from shardwright.text.hashing import ngrams, word_hashes
from shardwright.text.vocabulary import Vocabulary

_DOCUMENT_COST = 32  # in tokens, so that a block of tiny documents is bounded too


@dataclass(frozen=True)
class ComparedShard:
    """One shard."""

    ref: ShardRef
    first: int  # the number of its first document
    against: str | None  # its dataset, unless that is the input
    vocabulary: Vocabulary


@dataclass(frozen=True)
class ComparedCorpus:
    members: Sequence[ComparedShard]
    ngram: int

    @cached_property
    def firsts(self) -> Array:
        return np.array([member.first for member in self.members], np.int64)

    def members_of(self, numbers: Array) -> Array:
        return np.searchsorted(self.firsts, numbers, "right") - 1

    def member_of(self, number: int) -> ComparedShard:
        return self.members[int(self.members_of(np.array(number)))]

    def by_shard(self, numbers: Array) -> Iterator[tuple[ComparedShard, Shard, Array]]:
        """These documents, whose numbers must rise, by their numbers in each shard."""
        owners = self.members_of(numbers)
        for low, high in pairwise([*np.flatnonzero(np.diff(owners, prepend=-1)).tolist(), len(numbers)]):
            member = self.members[owners[low]]
            yield member, member.ref.open(check=False), numbers[low:high] - member.first

    def ngrams(self, member: ComparedShard, tokens: Ragged) -> Ragged:
        return ngrams(word_hashes(member.vocabulary, tokens), self.ngram, short=True)

    def ids(self, numbers: Array) -> list[str]:
        rising, places = np.unique(numbers, return_inverse=True)
        ids = [id for _, shard, own in self.by_shard(rising) for id in shard.origins.take(own).all_ids()]
        return [ids[place] for place in places.tolist()]

    def batches(self, ones: Array, others: Array) -> Iterator[tuple[Array, Array, Array]]:
        """These pairs, a bounded number of tokens at a time: the documents, and each pair's two places among them."""
        if not len(ones):
            return
        rising, places = np.unique([ones, others], return_inverse=True)
        sizes = np.concatenate([_sizes(shard, own) for _, shard, own in self.by_shard(rising)])
        costs = (sizes[places.reshape(2, -1)] + _DOCUMENT_COST).sum(axis=0)
        for low, high in groups(costs, min(tuning.COMPARED_TOKENS, MOST_SETS * _DOCUMENT_COST)):
            rising, places = np.unique([ones[low:high], others[low:high]], return_inverse=True)
            yield rising, places.ravel()[: high - low], places.ravel()[high - low :]


def _sizes(shard: Shard, numbers: Array) -> Array:
    _, lengths, counts = shard.members(numbers)
    return np.diff(offsets_of(lengths)[offsets_of(counts)])
