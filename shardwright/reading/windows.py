"""The source rows in a view's windows. A window has only the id of its first, so the others are found by position."""

import os
from contextlib import suppress

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.batches.ranges import RangeSet
from shardwright.errors import Error
from shardwright.formats.shard import Numbered, Shard
from shardwright.reading.by_id import documents_with_id
from shardwright.reading.catalog import discover
from shardwright.reading.manifests import read_manifest
from shardwright.reading.refs import ShardRef
from shardwright.storage.locations import is_url


def shard_beneath(ref: ShardRef) -> Shard | None:
    """The shard that owns a view's data file, unless that is lost or is windows itself."""
    with suppress(Error):
        if os.path.islink(ref.data):
            catalog = discover(os.path.realpath(ref.data))
            if not any(manifest.get("windows") for manifest in catalog.manifests.values()):
                return catalog.shards[0].open()
    return None


class RowFinder:
    """Finds the row with one id in any number of shards."""

    def __init__(self, id: str) -> None:
        self._id = id
        self._windows: dict[str, bool] = {}  # by folder

    def in_windows(self, ref: ShardRef) -> RangeSet | None:
        """The row's bytes in the data file. None where a document's own id is all that there is to go by."""
        if not (ref.index and ref.trace) or is_url(ref.index):
            return None
        if (folder := os.path.dirname(os.path.realpath(ref.index))) not in self._windows:
            self._windows[folder] = bool((read_manifest(folder) or {}).get("windows"))
        beneath = shard_beneath(ref) if self._windows[folder] else None
        if beneath is None or isinstance(beneath.origins, Numbered):
            return None
        starts, lengths, _ = beneath.members(np.array(documents_with_id(beneath, self._id), np.int64))
        return RangeSet.union(starts, starts + lengths * beneath.dtype.itemsize)


def sequences_within(shard: Shard, row: RangeSet) -> Array:
    """Those that hold any of these bytes."""
    found = [np.empty(0, np.int64)]
    for first, stop in chunks(0, shard.num_sequences if row.size else 0):
        starts, lengths = shard.entries(first, stop)
        found.append(first + np.flatnonzero(row.shared(starts, starts + lengths * shard.dtype.itemsize)))
    return np.concatenate(found)
