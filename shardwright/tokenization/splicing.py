"""Putting the IDs of a batch's texts into one array."""

from collections.abc import Mapping, Sequence

import numpy as np

from shardwright.batches.ragged import Array, Ragged


def marked(arrays: list[Array], before: Sequence[int], after: Sequence[int], dtype: type[np.integer]) -> Ragged:
    """Each array between `before` and `after`."""
    lengths = np.fromiter(map(len, arrays), np.int64, len(arrays)) + (len(before) + len(after))
    if not arrays:
        return Ragged.from_lengths(np.zeros(0, dtype), lengths)
    parts = [np.array([*after, *before], np.uint32)] * (2 * len(arrays) + 1)
    parts[0], parts[1::2], parts[-1] = np.array(before, np.uint32), arrays, np.array(after, np.uint32)
    return Ragged.from_lengths(np.concatenate(parts, dtype=dtype, casting="unsafe"), lengths)


def replaced(ids: Ragged, new: Mapping[int, Array], dtype: type[np.integer], before: int = 0, after: int = 0) -> Ragged:
    """`ids` as `dtype`, with some texts' IDs replaced. Those texts keep their first `before` and last `after` IDs."""
    if not new:
        return Ragged(ids.values.astype(dtype, copy=False), ids.offsets)
    parts, lengths, done = [], ids.lengths, 0
    for position in sorted(new):
        parts += [ids.values[done : ids.offsets[position] + before], new[position]]
        lengths[position], done = before + len(new[position]) + after, ids.offsets[position + 1] - after
    return Ragged.from_lengths(np.concatenate([*parts, ids.values[done:]], dtype=dtype, casting="unsafe"), lengths)
