"""The ranges of one data file's bytes that earlier phases gave, as bare records."""

from hashlib import sha256

import numpy as np

from shardwright.batches.ragged import Array

# `times` is 0 for what the phase held out. Records may overlap, and then their times add up.
SEEN_RANGE = np.dtype([("begin", "<i8"), ("end", "<i8"), ("times", "<u4"), ("phase", "<u2")])


def seen_name(name: str, sample: str) -> str:
    return f"trace/{sha256(f'{sample} {name}'.encode(errors='surrogateescape')).hexdigest()[:32]}.seen"


def seen_ranges(begins: Array, ends: Array, times: Array | int, phase: int) -> Array:
    """Sorted records, in which ranges that follow on and were given equally often are joined."""
    kept = np.flatnonzero(begins < ends)
    kept = kept[_stable_order(begins[kept])]
    begins, ends, counts = begins[kept], ends[kept], np.broadcast_to(times, len(begins))[kept]
    opens = np.ones(len(kept), bool)
    opens[1:] = (begins[1:] != ends[:-1]) | (counts[1:] != counts[:-1])
    records = np.empty(int(opens.sum()), SEEN_RANGE)
    records["begin"], records["end"] = begins[opens], ends[np.roll(opens, -1)]
    records["times"], records["phase"] = counts[opens], phase
    return records


def _stable_order(keys: Array) -> Array:
    """The unstable sort is several times as fast, and gives the same order unless two keys are equal."""
    order = np.argsort(keys)
    return order if np.diff(keys[order]).all() else np.argsort(keys, kind="stable")
