"""Which samples hold a document: the way back through the tables and the order."""

from collections.abc import Sequence

import numpy as np

from shardwright.batches.ranges import RangeSet
from shardwright.reading.by_id import documents_with_id
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.mixtures.order import SampleOrder
from shardwright.reading.mixtures.pieces import Cut
from shardwright.reading.windows import RowFinder, sequences_within


def samples_holding(mixture: Mixture, split: str, order: SampleOrder, id: str) -> list[int]:
    """The positions in `order` of the samples that hold a token of a document with this id, rising."""
    found: set[int] = set()
    finder = RowFinder(id)
    for source in mixture.sources:
        for member in source.members_of(split):
            shard = (ref := mixture.ref(member)).open(check=False)
            if (row := finder.in_windows(ref)) is not None:
                if len(windows := sequences_within(shard, row)):
                    near = order.holding(source.name, member, windows).tolist()
                    found.update(position for position in near if _reaches(order.cuts(position), member, row))
            elif documents := documents_with_id(shard, id):
                sequences = np.concatenate([np.arange(*shard.bounds(each, each + 1).tolist()) for each in documents])
                found.update(order.holding(source.name, member, sequences).tolist())
    return sorted(found)


def _reaches(cuts: Sequence[Cut], member: Member, row: RangeSet) -> bool:
    """A sample may have a piece of a window and none of this row in it."""
    for opened, sequence, begin, length in cuts:
        if opened.member is member:
            width = opened.shard.dtype.itemsize
            start = opened.shard.entries(sequence, sequence + 1)[0] + begin * width
            if row.shared(start, start + length * width).any():
                return True
    return False
