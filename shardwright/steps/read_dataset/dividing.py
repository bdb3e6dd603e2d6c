"""Works out what earlier phases gave of one data file, and divides the training shards over it into their tiers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from shardwright.batches.ragged import Array, offsets_of
from shardwright.batches.ranges import RangeSet, first_claims, gaps
from shardwright.batches.spans import clip
from shardwright.core.job import write_file
from shardwright.core.work import Task
from shardwright.formats.sample_table import as_pieces, pieces_name
from shardwright.formats.seen_ranges import SEEN_RANGE, seen_name
from shardwright.formats.shard import Shard
from shardwright.reading.mixtures.history import DataFile, History, Tier
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.schemas.manifest import FileRecord
from shardwright.steps.read_dataset.given import Given, all_entries
from shardwright.storage.checksums import checksum_bytes
from shardwright.storage.faults import damaged
from shardwright.storage.files import open_storage

# What is counted, in tokens, besides each input's history.
NOW_TRAINED, NOW_HELD_OUT, NO_LONGER_HELD_OUT, SHARED = "now trained", "now held out", "no longer held out", "shared"


@dataclass(frozen=True)
class Inherited:
    """The ranges that an earlier mixture recorded of the phases before it."""

    folder: str
    record: dict[str, Any]
    numbers: tuple[int, ...]  # of its phases among ours, or -1 for one that is taken from elsewhere

    def ranges(self) -> Array:
        file = open_storage(f"{self.folder}/{self.record['path']}")
        if checksum_bytes(data := file.read(0, file.size)) != self.record["blake3"]:
            raise damaged(file.location, "", "it is not what the manifest says", "Run that mixture's pipeline again.")
        records = np.frombuffer(data, SEEN_RANGE)
        numbers = np.array(self.numbers)[records["phase"]]
        kept: Array = records[numbers >= 0]
        kept["phase"] = numbers[numbers >= 0]
        return kept


@dataclass(frozen=True)
class InputShard:
    input: str
    stem: str
    ref: ShardRef
    tokens: int


@dataclass
class Division:
    files: list[FileRecord] = field(default_factory=list)
    has_ranges: bool = False
    tiers: dict[str, tuple[Tier, ...]] = field(default_factory=dict)  # by stem
    histories: dict[str, History] = field(default_factory=dict)  # by input
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)  # by what is counted, and of which inputs


class _Entries:
    """The sequences of some shards of one data file, end to end."""

    def __init__(self, own: Sequence[InputShard]) -> None:
        self.shards = [each.ref.without_attributes().open(check=False) for each in own]
        self.width = self.shards[0].dtype.itemsize
        self.begins, self.lengths = map(np.concatenate, zip(*map(all_entries, self.shards), strict=True))
        self.firsts = offsets_of(np.array([shard.num_sequences for shard in self.shards]))
        self.ends = self.begins + self.lengths * self.width
        self.covered = RangeSet.union(self.begins, self.ends)

    def tokens_in(self, ranges: RangeSet) -> int:
        return int(self.covered.shared(ranges.begins, ranges.ends).sum()) // self.width

    def by_document(self, amounts: Array) -> tuple[Array, Array]:
        """Each document's total of these amounts, which are by sequence, and its number of sequences."""
        counts = np.concatenate([np.diff(shard.bounds(0, shard.num_documents)) for shard in self.shards])
        return np.diff(offsets_of(amounts)[offsets_of(counts)]), counts


@dataclass(frozen=True)
class DivideFile(Task[Division]):
    staging: Path
    file: DataFile
    earlier: tuple[Given | Inherited, ...]
    phases: int
    shards: tuple[InputShard, ...]  # of the new mixture; none if only a later phase may want the ranges
    drop_partial: bool
    waits = True  # for two syncs

    def describe(self) -> str:
        return f"what was seen of {self.file.name}"

    def run(self) -> Division:
        records = np.concatenate([np.empty(0, SEEN_RANGE), *(each.ranges() for each in self.earlier)])
        division = Division(has_ranges=bool(len(records)))
        if len(records):
            division.files.append(
                write_file(self.staging, seen_name(self.file.name, self.file.sample), records.tobytes())
            )
        trained, held = records[records["times"] > 0], records[records["times"] == 0]
        seen, was_held_out = (RangeSet.union(each["begin"], each["end"]) for each in (trained, held))
        unseen: dict[str, tuple[_Entries, RangeSet]] = {}
        for name, own in self._by_input(training=True):
            entries = _Entries(own)
            unseen[name] = entries, self._divide(name, own, entries, seen, trained, division)
            division.counts[NOW_TRAINED, name] = entries.tokens_in(was_held_out)
        for (first, (entries, own_unseen)), (second, (_, others)) in combinations(unseen.items(), 2):
            shared = int(own_unseen.shared(others.begins, others.ends).sum())
            division.counts[SHARED, first, second] = shared // entries.width
        for name, own in self._by_input(training=False):
            entries = _Entries(own)
            division.counts[NOW_HELD_OUT, name] = entries.tokens_in(seen)
            kept = entries.tokens_in(was_held_out)
            division.counts[NO_LONGER_HELD_OUT, name] = was_held_out.size // entries.width - kept
        return division

    def _by_input(self, training: bool) -> Iterator[tuple[str, list[InputShard]]]:
        shards = [each for each in self.shards if (each.ref.split == TRAIN) == training]
        for name in dict.fromkeys(each.input for each in shards):
            yield name, [each for each in shards if each.input == name]

    def _divide(
        self, name: str, own: Sequence[InputShard], entries: _Entries, seen: RangeSet, trained: Array, into: Division
    ) -> RangeSet:
        """Returns the unseen tier's bytes."""
        starts, width = entries.begins, entries.width
        owners, _, lows, highs = seen.complement().intersect(first_claims(starts, entries.ends), entries.ends)
        begins, ends = (lows - starts[owners]) // width, (highs - starts[owners]) // width
        new = int((ends - begins).sum())
        kept = ~self._set_aside(entries, seen, owners, ends - begins)[owners] & (begins < ends)
        owners, begins, ends = owners[kept], begins[kept], ends[kept]
        tiers = (owners, begins, ends), gaps(entries.lengths, owners, begins, ends)
        for each, first, stop in zip(own, entries.firsts[:-1].tolist(), entries.firsts[1:].tolist(), strict=True):
            pieces = [
                as_pieces(numbers[taken] - first, low[taken], high[taken] - low[taken])
                for numbers, low, high in tiers
                for taken in [slice(*np.searchsorted(numbers, [first, stop]))]
            ]
            into.tiers[each.stem] = tuple(Tier(int(tier["length"].sum(dtype=np.int64)), len(tier)) for tier in pieces)
            if all(map(len, pieces)):
                into.files.append(write_file(self.staging, pieces_name(each.stem), np.concatenate(pieces).tobytes()))
        amounts = entries.covered.shared(trained["begin"], trained["end"]) // width * trained["times"]
        given = tuple(int(amounts[trained["phase"] == phase].sum()) for phase in range(self.phases))
        fresh = int((ends - begins).sum())
        into.histories[name] = History(entries.tokens_in(seen), fresh, new - fresh, given)
        return RangeSet.union(lows[kept], highs[kept])

    def _set_aside(self, entries: _Entries, seen: RangeSet, owners: Array, sizes: Array) -> Array:
        """For each sequence, whether its document must stay whole in the seen tier. One with spans is never cut."""
        aside = np.zeros(len(entries.lengths), bool)
        if self.drop_partial:
            touched, counts = entries.by_document(seen.shared(entries.begins, entries.ends))
            aside |= np.repeat(touched > 0, counts)
        if any(shard.spans for shard in entries.shards):
            unseen = np.bincount(owners, sizes, len(entries.lengths)).astype(np.int64)
            lacking, counts = entries.by_document(entries.lengths - unseen)
            aside |= np.repeat((lacking > 0) & np.concatenate(list(map(_has_spans, entries.shards))), counts)
        return aside


def _has_spans(shard: Shard) -> Array:
    numbers, sizes = np.arange(shard.num_documents), shard.sizes(0, shard.num_documents)
    found = np.zeros(len(numbers), bool)
    for source in shard.spans.values():
        found |= clip(source.take(numbers), sizes).lengths > 0
    return found
