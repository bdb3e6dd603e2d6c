"""The scan of `reindex`: the filters that need no other document, and the hashes of what they keep."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import islice

import numpy as np

from shardwright import tuning
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array, groups
from shardwright.core.splits import hash_documents
from shardwright.core.work import Shared, Task
from shardwright.formats.shard import Shard
from shardwright.reading.refs import TRAIN
from shardwright.steps.reindex import duplicates
from shardwright.steps.reindex.hits import Hits
from shardwright.steps.reindex.matching import Where, matches
from shardwright.steps.reindex.tails import TailCut
from shardwright.writers.views.scan import ScanRange
from shardwright.writers.views.sorting import Sorted

_DOCUMENT_COST = 16  # in tokens, so that a batch of tiny documents is bounded too
_PARTS_SHOWN = 3


def _is_part(id: str, excluded: frozenset[str]) -> bool:
    """Whether it is the id that a custom step would give to one of the rows that it made of an excluded row."""
    return id not in excluded and re.sub(r"(#[0-9]+)+$", "", id) in excluded


class Fate(IntEnum):
    """The names, in lower case, are the reasons in the manifest."""

    KEPT = 0
    TOO_SHORT = 1
    TOO_LONG = 2
    EXCLUDED_ID = 3
    DUPLICATE = 4
    NOT_SAMPLED = 5
    WHERE = 6


@dataclass(frozen=True)
class Filtered:
    matched_ids: set[str]
    parts: list[str]  # a few ids such as `a#0` that stay, though `a` is excluded
    digests: Sorted | None
    hits: Hits


@dataclass(frozen=True)
class Filters:
    """What decides of each document alone, once the cuts of `top` and `bottom` are known."""

    where: Where = field(default_factory=dict)
    shortest: int = 0
    longest: int | None = None
    excluded: Shared[frozenset[str]] | None = field(default=None, compare=False)
    rules: Sequence[Where] = ()  # of `repeat`
    types: Mapping[str, str] = field(default_factory=dict)  # of the attributes
    cuts: Sequence[TailCut] = ()


@dataclass(frozen=True)
class FilterRange(Task[Filtered]):
    """Saves the column `fates`, for a split `hashes`, and for repeats `rules`: the first that each document meets."""

    documents: ScanRange
    filters: Filters
    digest_dtype: str | None  # to deduplicate: one that holds every shard's IDs
    split_seed: int | None

    def run(self) -> Filtered:
        documents, found = self.documents, Filtered(set(), [], None, Hits())
        shard = documents.ref.open(check=False)
        sizes = shard.sizes(documents.start, documents.stop)
        fates = self._filter(shard, documents.start, sizes, found)
        if self.filters.where or self.filters.rules:
            self._match(shard, sizes, fates, found.hits)
        kept = np.flatnonzero(fates == Fate.KEPT)
        digests, hashes = self._hash(shard, documents.start, kept, sizes)
        if self.digest_dtype and len(kept):
            numbers, held_out = documents.first + kept, documents.ref.split != TRAIN
            found = replace(
                found, digests=duplicates.save_digests(documents.file("digests"), digests, numbers, held_out)
            )
        documents.save("fates", fates)
        if self.split_seed is not None:
            documents.save("hashes", hashes)
        return found

    def _filter(self, shard: Shard, first: int, sizes: Array, found: Filtered) -> Array:
        """The first filter that applies gives the reason, so they are marked from the last."""
        fates, filters = np.zeros(len(sizes), np.uint8), self.filters
        if filters.excluded:
            excluded = filters.excluded.get()
            for low, high in chunks(0, len(sizes)):
                ids = shard.origins.take(np.arange(first + low, first + high)).all_ids()
                hits = [position for position, id in enumerate(ids) if id in excluded]
                found.matched_ids.update(ids[position] for position in hits)
                fates[low:high][hits] = Fate.EXCLUDED_ID
                found.parts.extend(islice((id for id in ids if "#" in id and _is_part(id, excluded)), _PARTS_SHOWN))
        if filters.longest is not None:
            fates[sizes > filters.longest] = Fate.TOO_LONG
        fates[sizes < filters.shortest] = Fate.TOO_SHORT
        return fates

    def _match(self, shard: Shard, sizes: Array, fates: Array, hits: Hits) -> None:
        filters, rules = self.filters, np.full(len(sizes), len(self.filters.rules), "<u2")
        wheres = [filters.where, *filters.rules]
        for part, (stays, *met) in matches(wheres, self.documents, shard, sizes, filters.types, filters.cuts, hits):
            fates[part] = fates[part] * stays + np.uint8(Fate.WHERE) * ~stays  # no branch, which is faster
            for number in reversed(range(len(met))):
                rules[part][met[number]] = number
        if filters.rules:
            self.documents.save("rules", rules)

    def _hash(self, shard: Shard, first: int, kept: Array, sizes: Array) -> tuple[bytes, Array]:
        digests, hashes = [], np.zeros(0 if self.split_seed is None else len(sizes), "<u8")
        if self.digest_dtype or self.split_seed is not None:
            for low, high in groups(sizes[kept] + _DOCUMENT_COST, tuning.TOKEN_BLOCK):
                tokens = shard.document_tokens(first + kept[low:high])
                if self.digest_dtype:
                    digests.append(duplicates.digest_documents(tokens, self.digest_dtype))
                if self.split_seed is not None:
                    hashes[kept[low:high]] = hash_documents(tokens, self.split_seed)
        return b"".join(digests), hashes

    def describe(self) -> str:
        return f"scanning {self.documents.ref.name}"
