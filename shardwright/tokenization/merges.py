"""Which of a byte-level model's merges can ever apply.

A vocabulary that was converted from ranks lists every split of each token, which is over twice what it needs. Wherever
a token is made, no merge has crossed its edges, so its characters have been merged just as they would be alone. A merge
that applies in any text therefore applies when the token that it makes is encoded alone.
"""

import sys
from collections.abc import Sequence
from itertools import chain, compress, repeat

import numpy as np

from shardwright.batches.ragged import offsets_of

Merge = tuple[str, str]


def needed(merges: Sequence[Merge]) -> list[Merge]:
    """Fewer merges, in the same order, that give the same tokens for every text. None may be listed twice."""
    made = list(map("".join, merges))
    tokens = [token for token in dict.fromkeys(made) if len(token) > 1]
    text = "".join(tokens)
    numbers = {token: number for number, token in enumerate(tokens, sys.maxunicode + 1)}
    numbers |= {character: ord(character) for character in set(text)}
    results = np.fromiter(map(numbers.get, made, repeat(-1)), np.int64)
    halves = np.fromiter(map(numbers.get, chain.from_iterable(merges), repeat(-1)), np.int64)
    pairs = halves[::2] << 32 | halves[1::2]  # negative if no merge makes one of the two
    ranks = np.argsort(pairs)
    pairs, never = pairs[ranks], len(merges)

    # All the tokens are encoded side by side, with one merge for each in a round.
    parts = np.frombuffer(text.encode("utf-32-le"), "<u4").astype(np.int64)
    lengths = np.fromiter(map(len, tokens), np.int64)
    applied = np.zeros(never, bool)
    while len(lengths):
        offsets = offsets_of(lengths)
        neighbours = parts << 32 | np.roll(parts, -1)
        places = np.minimum(np.searchsorted(pairs, neighbours), never - 1)
        found = np.where(pairs[places] == neighbours, ranks[places], never)
        found[offsets[1:] - 1] = never
        rank, at = np.divmod(np.minimum.reduceat(found << 32 | np.arange(len(parts)), offsets[:-1]), 1 << 32)
        merging = rank < never
        applied[rank[merging]] = True
        parts[at[merging]] = results[rank[merging]]
        unfinished = merging & (lengths > 2)
        kept = np.repeat(unfinished, lengths)
        kept[at + 1] = False
        parts, lengths = parts[kept], lengths[unfinished] - 1
    return list(compress(merges, applied.tolist()))
