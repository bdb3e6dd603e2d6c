"""What becomes of each document under `reindex`, kept in scratch files so that memory stays flat."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

import numpy as np

from shardwright.batches.ragged import Array, groups
from shardwright.formats.columns import sync_file
from shardwright.formats.shard import Shard
from shardwright.formats.tables import chunks
from shardwright.reading.permutation import derive_key, mix
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.schemas.manifest import ShardRecord
from shardwright.steps.sharding.splits import hash_documents
from shardwright.steps.views import duplicates
from shardwright.steps.views.writer import ViewFolder, ViewWriter, open_for_view
from shardwright.steps.work import Shared, Task

_READ_TOKENS = 1 << 19
_BITS = 12


class Fate(IntEnum):
    """The names, in lower case, are the reasons in the manifest."""

    KEPT = 0
    TOO_SHORT = 1
    TOO_LONG = 2
    EXCLUDED_ID = 3
    DUPLICATE = 4
    NOT_SAMPLED = 5


@dataclass(frozen=True)
class Member:
    """A shard, and its place in the whole dataset."""

    ref: ShardRef
    first: int  # the number, in the whole dataset, of its first document
    stem: Path

    def file(self, suffix: str) -> Path:
        return self.stem.with_suffix(f".{suffix}")


@dataclass(frozen=True)
class Scanned:
    matched_ids: set[str]
    runs: list[Path]


@dataclass(frozen=True)
class Scan(Task[Scanned]):
    """Applies the filters that need no other shard, and hashes what they keep."""

    member: Member
    shortest: int
    longest: int | None
    excluded: Shared[frozenset[str]] | None
    digest_dtype: str | None  # to deduplicate: one that holds every shard's IDs
    split_seed: int | None

    def run(self) -> Scanned:
        member, shard, scanned = self.member, open_for_view(self.member.ref), Scanned(set(), [])
        with member.file("fates").open("wb") as fates_file, member.file("hashes").open("wb") as hashes_file:
            for first, last in chunks(0, shard.num_documents, duplicates.RUN_DOCUMENTS):
                sizes = shard.sizes(first, last)
                fates = self._filter(shard, first, sizes, scanned.matched_ids)
                kept = np.flatnonzero(fates == Fate.KEPT)
                digests, hashes = self._hash(shard, first, kept, sizes)
                if self.digest_dtype and len(kept):
                    scanned.runs.append(member.file(f"run{len(scanned.runs)}"))
                    number = member.first + first
                    losers = duplicates.write_run(scanned.runs[-1], digests, number + kept, member.ref.split != TRAIN)
                    fates[losers - number] = Fate.DUPLICATE
                fates_file.write(fates.data)
                hashes_file.write(hashes.data)
            sync_file(fates_file)
            sync_file(hashes_file)
        return scanned

    def _filter(self, shard: Shard, first: int, sizes: Array, matched: set[str]) -> Array:
        """The first filter that applies gives the reason, so they are marked from the last."""
        fates = np.zeros(len(sizes), np.uint8)
        if self.excluded:
            excluded = self.excluded.get()
            for low, high in chunks(0, len(sizes)):
                ids = shard.origins.take(np.arange(first + low, first + high)).all_ids()
                hits = [position for position, id in enumerate(ids) if id in excluded]
                matched.update(ids[position] for position in hits)
                fates[low:high][hits] = Fate.EXCLUDED_ID
        if self.longest is not None:
            fates[sizes > self.longest] = Fate.TOO_LONG
        fates[sizes < self.shortest] = Fate.TOO_SHORT
        return fates

    def _hash(self, shard: Shard, first: int, kept: Array, sizes: Array) -> tuple[bytes, Array]:
        digests, hashes = [], np.zeros(0 if self.split_seed is None else len(sizes), "<u8")
        if self.digest_dtype or self.split_seed is not None:
            for low, high in groups(sizes[kept] + 1, _READ_TOKENS):
                tokens = shard.document_tokens(first + kept[low:high])
                if self.digest_dtype:
                    digests.append(duplicates.digest_documents(tokens, self.digest_dtype))
                if self.split_seed is not None:
                    hashes[kept[low:high]] = hash_documents(tokens, self.split_seed)
        return b"".join(digests), hashes

    def describe(self) -> str:
        return f"scanning {self.member.ref.name}"


@dataclass(frozen=True)
class Chunk:
    first: int
    sizes: Array
    fates: Array
    lots: Array  # the order in which a sample takes documents
    hashes: Array


@dataclass(frozen=True)
class Verdict:
    """What has been decided for the dataset as a whole."""

    seed: int
    losers: Sequence[Path] = ()
    lot_limit: int = 2**64  # documents with a lot below this are in the sample

    def chunks(self, member: Member, shard: Shard) -> Iterator[Chunk]:
        key = np.uint64(derive_key("reindex", self.seed))
        hashed = os.path.getsize(member.file("hashes")) > 0
        for first, last in chunks(0, shard.num_documents, duplicates.RUN_DOCUMENTS):
            fates = np.fromfile(member.file("fates"), np.uint8, last - first, offset=first)
            hashes = np.fromfile(member.file("hashes"), "<u8", (last - first) * hashed, offset=8 * first * hashed)
            low, high = member.first + first, member.first + last
            if self.losers:
                fates[duplicates.losers_between(self.losers, low, high) - low] = Fate.DUPLICATE
            lots = mix(mix(np.arange(low, high, dtype=np.uint64)) ^ key)
            fates[(fates == Fate.KEPT) & (lots >= self.lot_limit)] = Fate.NOT_SAMPLED
            yield Chunk(first, shard.sizes(first, last), fates, lots, hashes)


@dataclass(frozen=True)
class Histogram(Task[Array]):
    """Of the kept documents whose key is in a range: how many, and their tokens, in each of 4,096 bins."""

    member: Member
    verdict: Verdict
    key: str  # `lots` or `hashes`
    floor: int  # smaller keys are left out
    start: int
    shift: int  # a bin is 2 ** shift wide

    def run(self) -> Array:
        totals = np.zeros((2, 1 << _BITS), np.int64)
        for chunk in self.verdict.chunks(self.member, self.member.ref.open(check=False)):
            keys = getattr(chunk, self.key)
            bins = (keys - np.uint64(self.start)) >> np.uint64(self.shift)
            chosen = (chunk.fates == Fate.KEPT) & (keys >= max(self.floor, self.start)) & (bins < 1 << _BITS)
            bins = bins[chosen].astype(np.int64)
            totals[0] += np.bincount(bins, minlength=1 << _BITS)
            totals[1] += np.bincount(bins, chunk.sizes[chosen], 1 << _BITS).astype(np.int64)
        return totals

    def describe(self) -> str:
        return f"sampling {self.member.ref.name}"


def refinements() -> Iterator[int]:
    """The `shift` of each histogram in a search that narrows down on one key."""
    return (max(shift, 0) for shift in range(64 - _BITS, -_BITS, -_BITS))


@dataclass(frozen=True)
class Chosen:
    shards: list[ShardRecord]
    dropped: Counter[str]
    dtype: str


@dataclass(frozen=True)
class WriteChosen(Task[Chosen]):
    member: Member
    verdict: Verdict
    place: ViewFolder
    split_ends: Sequence[tuple[str, int]]  # each held-out split, and where its range of hashes ends

    def run(self) -> Chosen:
        ref, shard = self.member.ref, self.member.ref.open(check=False)
        writers = [ViewWriter(self.place, ref, shard, f"{ref.name}_{split}", split) for split, _ in self.split_ends]
        writers.append(ViewWriter(self.place, ref, shard, ref.name, ref.split))
        totals = np.zeros(len(Fate), np.int64)
        for chunk in self.verdict.chunks(self.member, shard):
            totals += np.bincount(chunk.fates, minlength=len(Fate))
            choice = sum((chunk.hashes >= end for _, end in self.split_ends), np.zeros(len(chunk.fates), np.int64))
            for low, high in chunks(0, len(chunk.fates)):
                kept = chunk.fates[low:high] == Fate.KEPT
                chosen = [kept & (choice[low:high] == number) for number in range(len(writers))]
                _copy_entries(shard, chunk.first + low, chunk.first + high, list(zip(writers, chosen, strict=True)))
        dropped = Counter({fate.name.lower(): int(totals[fate]) for fate in Fate if fate and totals[fate]})
        return Chosen([record for writer in writers if (record := writer.finish())], dropped, writers[0].dtype)

    def describe(self) -> str:
        return f"reindexing {self.member.ref.name}"


def _copy_entries(shard: Shard, first: int, last: int, takers: Sequence[tuple[ViewWriter, Array]]) -> None:
    bounds = shard.bounds(first, last)
    for low, high in chunks(int(bounds[0]), int(bounds[-1])):
        starts, lengths = shard.entries(low, high)
        held = np.diff(np.clip(bounds, low, high))
        for writer, chosen in takers:
            entries = np.repeat(chosen, held)
            writer.add_sequences(starts[entries], lengths[entries])
    for writer, chosen in takers:
        writer.add_documents(np.diff(bounds)[chosen], first + np.flatnonzero(chosen))
