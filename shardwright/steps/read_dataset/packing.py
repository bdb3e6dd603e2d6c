"""Makes one shard a member of a mixture: its links and its table of samples."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from shardwright.batches.chunking import chunks, even_pieces
from shardwright.batches.documents import PAIR_KINDS
from shardwright.batches.ragged import Array, offsets_of
from shardwright.batches.spans import clip
from shardwright.core.job import record_file
from shardwright.core.measure import count_spans
from shardwright.core.work import Task
from shardwright.errors import DataError
from shardwright.formats.sample_table import TableWriter, pieces_name, read_pieces, table_name
from shardwright.formats.shard import Shard
from shardwright.formats.sliced import SlicedShard
from shardwright.reading.mixtures.history import Tier
from shardwright.reading.mixtures.mixture import Member
from shardwright.reading.refs import MASK, NUMBERS, SPANS_INDEX, TRACE, TRAIN, ShardRef
from shardwright.schemas.manifest import FileRecord, LinkRecord
from shardwright.steps.read_dataset.after import Past
from shardwright.steps.read_dataset.best_fit import best_fit
from shardwright.steps.read_dataset.dividing import InputShard
from shardwright.trainers.compatibility import obstacles
from shardwright.writers.views.writer import ViewFolder

_PACKED_TOGETHER = 1 << 21  # sequences; bounds the memory, and costs at most a few part-filled samples each time
_LINK_SUFFIXES = {TRACE: ".trace", NUMBERS: ".numbers", SPANS_INDEX: ".spans", MASK: ".mask"}

Pieces = tuple[Array, Array, Array, Array]  # see `TableWriter.append`
Blocks = Iterator[tuple[Array, Array, Array]]  # what is to be packed: sequences, the first token taken, and how many


@dataclass(frozen=True)
class PackShard(Task[tuple[Member, FileRecord, list[LinkRecord]]]):
    place: ViewFolder
    ref: ShardRef
    stem: str
    packing: str
    length: int
    preference: bool
    tokens_before: tuple[int, ...]  # in its input's split: before the shard, or before each tier
    tiers: tuple[Tier, ...] = ()
    waits = True  # a third of its time is the sync of its table

    def run(self) -> tuple[Member, FileRecord, list[LinkRecord]]:
        ref = self.ref.without_attributes()
        shard = ref.open(check=False)
        if shard.spans or self.preference:
            _check_spans(shard, self.length, self.preference)
        table = TableWriter(self.place.staging / table_name(self.stem))
        counts = [
            self._pack(blocks, before, table)
            for blocks, before in zip(self._blocks(shard), self.tokens_before, strict=True)
        ]
        table.finish()
        suffixes = {"data": shard.format.data_suffix, **_LINK_SUFFIXES, **shard.format.side_suffixes}
        files = {role: f"links/{self.stem}{suffixes[role]}" for role in ref.by_role}
        member = Member(
            stem=self.stem,
            name=ref.label or ref.name,
            split=ref.split,
            documents=shard.num_documents,
            sequences=shard.num_sequences,
            tokens=shard.num_tokens,
            format=shard.format.name,
            dtype=shard.dtype.name,
            span_kinds=list(shard.span_kinds),
            files=files,
            prefix=self._prefix(),
            slice=_sliced_sequences(shard),
            slice_documents=list(ref.documents) if ref.documents else None,
            origin=ref.origin,
            obstacles=_obstacles(shard),
            first_sample=0,  # known once the shards before it are packed
            samples=table.samples,
            masked_tokens=count_spans(shard)[1] if shard.spans else 0,
            tiers=tuple(replace(tier, samples=count) for tier, count in zip(self.tiers, counts, strict=False)),
        )
        links = [self.place.link(files[role], file) for role, file in ref.by_role.items()]
        return member, record_file(self.place.staging, table_name(self.stem)), links

    def _blocks(self, shard: Shard) -> list[Blocks]:
        size = None if self.packing == "concatenate" else _PACKED_TOGETHER
        if not self.tiers:
            return [_whole_blocks(shard, size)]
        unseen, seen = (tier.pieces for tier in self.tiers)
        if not (unseen and seen):
            return [_whole_blocks(shard, size) if pieces else iter(()) for pieces in (unseen, seen)]
        file = self.place.staging / pieces_name(self.stem)
        return [_tier_blocks(file, 0, unseen, size), _tier_blocks(file, unseen, unseen + seen, size)]

    def _pack(self, blocks: Blocks, tokens_before: int, table: TableWriter) -> int:
        """Returns the number of samples."""
        if self.packing == "concatenate":
            found = _windows(blocks, self.length, tokens_before % self.length)
        else:
            found = _whole_pieces(blocks, self.length, self.packing == "best-fit")
        first = table.samples
        for samples, *rest in found:
            table.append(samples + first, *rest)
        return table.samples - first

    def _prefix(self) -> str | None:
        prefix = Path(self.ref.data.removesuffix(".bin"))
        paired = self.ref.index == f"{prefix}.idx" and prefix.is_relative_to(self.place.output)
        return os.path.relpath(prefix, self.place.output) if paired else None

    def describe(self) -> str:
        return f"packing {self.ref.name}"


def packing_tasks(
    place: ViewFolder, shards: Sequence[InputShard], past: Past, packing: str, length: int, preference: bool
) -> Iterator[PackShard]:
    before = Counter[tuple[str, str, int]]()  # tokens, by input, split and tier
    before.update({(name, TRAIN, 1): history.unseen for name, history in past.histories.items()})
    for shard in shards:
        tiers = past.tiers.get(shard.stem, ())
        counts = [tier.tokens for tier in tiers] or [shard.tokens]
        sizes = {(shard.input, shard.ref.split, tier): count for tier, count in enumerate(counts)}
        starts = tuple(before[key] for key in sizes)
        yield PackShard(place, shard.ref, shard.stem, packing, length, preference, starts, tiers)
        before.update(sizes)


def _obstacles(shard: Shard) -> dict[str, str]:
    """The first for each trainer. Those that the mixture's own links overcome are left out."""
    found = obstacles(shard, linked=True)
    return {name: f"{each.cause}. {each.remedy}" for each in reversed(found) for name in each.trainers}


def _sliced_sequences(shard: Shard) -> list[int] | None:
    if not isinstance(shard, SlicedShard):
        return None
    first = int(shard.whole.bounds(shard.first_document, shard.first_document)[0])
    return [first, first + shard.num_sequences, shard.whole.num_sequences]


def _whole_blocks(shard: Shard, size: int | None) -> Blocks:
    for first, last in chunks(0, shard.num_sequences, size):
        lengths = shard.lengths(first, last)
        numbers = np.flatnonzero(lengths)
        yield first + numbers, np.zeros(len(numbers), np.int64), lengths[numbers]


def _tier_blocks(file: Path, start: int, stop: int, size: int | None) -> Blocks:
    for first, last in chunks(start, stop, size):
        pieces = read_pieces(str(file), first, last - first)
        yield pieces["sequence"], pieces["begin"], pieces["length"].astype(np.int64)


def _windows(blocks: Blocks, length: int, position: int) -> Iterator[Pieces]:
    """Cuts at every multiple of `length`, where the first token stands at `position`."""
    for numbers, firsts, lengths in blocks:
        starts = offsets_of(lengths)[:-1] + position
        position += int(lengths.sum())
        # Each sequence is taken to begin where its first window does, and that piece is then shortened again.
        leads = starts % length
        for pieces in even_pieces(starts - leads, lengths + leads, 1, length, 0):
            begins = np.maximum(pieces.starts, starts[pieces.range])
            sizes = pieces.starts + pieces.lengths - begins
            yield pieces.starts // length, numbers[pieces.range], begins + (firsts - starts)[pieces.range], sizes


def _whole_pieces(blocks: Blocks, length: int, pack: bool) -> Iterator[Pieces]:
    """Cuts only what is longer than a sample."""
    samples = 0
    for numbers, firsts, lengths in blocks:
        cut = even_pieces(firsts, lengths, 1, length, 0)
        found = np.hstack([np.stack([numbers[each.range], each.starts, each.lengths]) for each in cut])
        if found.size:
            bins = best_fit(found[2], length) if pack else np.arange(found.shape[1])
            order = np.argsort(bins, kind="stable")
            # In chunks, since the caller still holds the last one while the next block is packed.
            for first, last in chunks(0, len(order)):
                some = order[first:last]
                yield samples + bins[some], found[0, some], found[1, some], found[2, some]
            samples += int(bins.max()) + 1


def _check_spans(shard: Shard, length: int, pairs: bool) -> None:
    for first, last in chunks(0, shard.num_documents):
        numbers, sizes, bounds = np.arange(first, last), shard.sizes(first, last), shard.bounds(first, last)
        counts = {kind: clip(source.take(numbers), sizes).lengths for kind, source in shard.spans.items()}
        long = np.diff(offsets_of(shard.lengths(int(bounds[0]), int(bounds[-1])) > length)[bounds - bounds[0]]) > 0
        if len(cut := np.flatnonzero(long & (sum(counts.values(), np.zeros_like(sizes)) > 0))):
            raise DataError(
                f"Document {shard.origins.take(numbers[cut[:1]]).id(0)!r} has spans and {sizes[cut[0]]:,} tokens, more "
                f"than the sequence_length of {length:,}, and such a document is never cut. Set tokenize.max_tokens to "
                f"{length} with `overlong: drop` or `truncate`, or raise sequence_length."
            )
        whole = np.all([counts.get(kind, np.zeros_like(sizes)) == 1 for kind in PAIR_KINDS], axis=0)
        if pairs and len(odd := np.flatnonzero((sizes > 0) & ~(whole & (np.diff(bounds) == 1)))):
            raise DataError(
                f"Document {shard.origins.take(numbers[odd[:1]]).id(0)!r} stands among preference pairs, but is not "
                "one sequence with one chosen and one rejected span. Keep pairs in a dataset of their own."
            )
