"""Finds a shard's documents by id."""

import re

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.documents import Origins
from shardwright.batches.ragged import Array
from shardwright.formats.shard import Shard

_PLACE = re.compile(r"(.*[:-])(0|[1-9][0-9]{0,17})", re.DOTALL)


def documents_with_id(shard: Shard, id: str) -> list[int]:
    """A row that has an id of its own is also found as `<file>:<row>`."""
    return [
        start + document
        for start, stop in chunks(0, shard.num_documents)
        for document in _matches(shard.origins.take(np.arange(start, stop)), id).tolist()
    ]


def _matches(origins: Origins, id: str) -> Array:
    hits = np.zeros(len(origins.row), bool)
    if (place := _PLACE.fullmatch(id)) and place[1] in origins.labels:
        hits = (origins.label == origins.labels.index(place[1])) & (origins.row == int(place[2]))
    if origins.ids is not None and (wanted := id.encode("utf-8", "surrogatepass")):
        left = np.flatnonzero(origins.ids.lengths == len(wanted))
        for at, byte in reversed(list(enumerate(wanted))):  # last byte first, since ids tend to share their starts
            left = left[origins.ids.values[origins.ids.offsets[left] + at] == byte]
        hits[left] = True
    return np.flatnonzero(hits)
