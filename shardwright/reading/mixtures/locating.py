"""Which samples hold a document: the way back through the tables and the order."""

import numpy as np

from shardwright.reading.by_id import documents_with_id
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.order import SampleOrder
from shardwright.reading.mixtures.pieces import OpenMember


def samples_holding(mixture: Mixture, split: str, order: SampleOrder, id: str) -> list[int]:
    """The positions in `order` of the samples that hold a token of a document with this id, rising."""
    found: set[int] = set()
    for source in mixture.sources:
        for member in source.members_of(split):
            shard = OpenMember(mixture, source.name, member).shard
            if documents := documents_with_id(shard, id):
                sequences = np.concatenate([np.arange(*shard.bounds(each, each + 1).tolist()) for each in documents])
                found.update(order.holding(source.name, member, sequences).tolist())
    return sorted(found)
