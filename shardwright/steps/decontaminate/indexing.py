"""The task that reads the benchmarks and saves their items' index."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array, Ragged, expand
from shardwright.batches.rows import Tally
from shardwright.core.side_sources import SideSource
from shardwright.core.work import Task
from shardwright.errors import DataError
from shardwright.schemas.contamination import BenchmarkRecord
from shardwright.steps.decontaminate.index import (
    FEWEST_WORDS,
    Rule,
    anchors_of,
    item_mask,
    opening_places,
    save_array,
    save_ragged,
    spread,
)
from shardwright.steps.decontaminate.prefilter import IGNORED_BITS, Prefilter
from shardwright.steps.decontaminate.template import PromptTemplate, count_true, sharing
from shardwright.storage.durable import sync_folders
from shardwright.text.hashing import ngrams
from shardwright.text.texts import hash_texts, sum_texts

_OPENING_BITS = 6  # their table has so many more than their count, and at most one anchor in 128 passes by chance


@dataclass(frozen=True)
class IndexedItems:
    benchmarks: list[BenchmarkRecord]  # with nothing found yet
    warnings: list[str]


@dataclass(frozen=True)
class IndexItems(Task[IndexedItems]):
    benchmarks: Mapping[str, SideSource]
    rule: Rule
    folder: Path

    def run(self) -> IndexedItems:
        builder, indexed = _Builder(self.rule), IndexedItems([], [])
        for name, source in self.benchmarks.items():
            try:
                indexed.benchmarks.append(builder.add(name, source, tally := Tally()))
            except DataError as error:
                raise DataError(f"The benchmark {name!r}: {error}") from None
            indexed.warnings.extend(f"{name}: {warning}" for warning in sorted(tally.warnings))
        builder.save(self.folder, [record.items for record in indexed.benchmarks])
        return indexed

    def describe(self) -> str:
        return "indexing the benchmarks"


def _counted_ngrams(words: Ragged, n: int) -> Ragged:
    """An item that is too short has none."""
    found = ngrams(words, n)
    if n >= FEWEST_WORDS:
        return found
    counted = np.where(words.lengths < FEWEST_WORDS, 0, found.lengths)
    return Ragged.from_lengths(found.take(np.flatnonzero(counted)).values, counted)


@dataclass
class _Builder:
    """Its lists have an element for each batch of items."""

    rule: Rule
    items: int = 0
    ids: list[Ragged] = field(default_factory=list)
    texts: list[Ragged] = field(default_factory=list)
    checked: list[Ragged] = field(default_factory=list)
    keys: list[tuple[Array, Ragged]] = field(default_factory=list)  # items, and the hashes by which each is found
    anchors: list[Array] = field(default_factory=list)
    openings: list[Array] = field(default_factory=list)  # the first anchor of each short item
    short_lengths: set[int] = field(default_factory=set)

    def add(self, name: str, source: SideSource, tally: Tally) -> BenchmarkRecord:
        first, n, batches, too_short, only_template = self.items, self.rule.ngram, [], 0, 0
        for rows in source.rows(tally):
            self.ids.append(Ragged.from_strings(rows.origins().all_ids()))
            self.texts.append(Ragged.from_strings(rows.columns["text"]))
            sums = sum_texts(rows.columns["text"])
            too_short += int((sums.lengths < FEWEST_WORDS).sum())
            self.anchors.append(anchors_of(sums.values, n))
            self._add_short(words := Ragged(spread(sums.values), sums.offsets), self.anchors[-1])
            batches.append(_counted_ngrams(words, n))
            self.items += len(rows)
        # No words confirm the template, so letter sums only say which items are worth hashing for it.
        shared = list(sharing(batches))
        texts = zip(self.texts[len(self.texts) - len(batches) :], shared, strict=True)
        exact = [_counted_ngrams(hash_texts([own.string(at) for at in items.tolist()]), n) for own, items in texts]
        others = sum(int(np.count_nonzero(batch.lengths)) for batch in batches) - sum(map(len, shared))
        template, number, without_own = PromptTemplate(exact, others), first, 0
        for items, hashes in zip(shared, exact, strict=True):
            batch = batches.pop(0)
            flags = np.ones(len(batch.values), bool)
            flags[expand(batch.offsets[items], hashes.lengths)], lacking = template.checked(hashes, n)
            without_own += lacking
            counts = count_true(flags, batch.offsets)
            only_template += int(((counts == 0) & (batch.lengths > 0)).sum())
            self.checked.append(Ragged(flags, batch.offsets))
            kept = batch if flags.all() else Ragged.from_lengths(batch.values[flags], counts)
            self.keys.append((np.arange(number, number := number + len(batch)), kept))
        return BenchmarkRecord(
            name=name,
            items=self.items - first,
            found=0,
            too_short=too_short,
            only_template=only_template,
            mostly_template=without_own - only_template,
            template_ngrams=len(template),
            documents=0,
            bad_rows=tally.bad_rows,
        )

    def _add_short(self, words: Ragged, anchors: Array) -> None:
        """An item with fewer words than an n-gram is one shorter n-gram."""
        lengths = words.lengths
        for length in set(lengths[(lengths >= FEWEST_WORDS) & (lengths < self.rule.ngram)].tolist()):
            own = words.take(items := np.flatnonzero(lengths == length))
            self.keys.append((self.items + items, ngrams(own, length)))
            self.openings.append(anchors[words.offsets[items]])
            self.short_lengths.add(length)

    def save(self, folder: Path, sizes: list[int]) -> None:
        if self.items >> IGNORED_BITS:
            raise DataError(f"The benchmarks have {self.items:,} items, which is too many. Use several steps.")
        for name, parts in {"ids": self.ids, "texts": self.texts, "checked": self.checked}.items():
            save_ragged(folder, name, parts)
            parts.clear()
        save_array(folder, "anchors", [self._anchors().slots])
        openings = np.zeros(2 << min(sum(map(len, self.openings)).bit_length() + _OPENING_BITS, 24), bool)
        for anchors in self.openings:
            openings[opening_places(anchors, len(openings))] = True
        entries, totals = self._entries()
        totals, places = np.unique(totals, return_inverse=True)
        arrays = {
            "benchmarks": np.repeat(np.arange(len(sizes), dtype=np.int32), sizes),
            "entries": entries,
            "needed": np.array([self.rule.needed(total) for total in totals.tolist()], np.int64)[places],
            "short-lengths": np.array(sorted(self.short_lengths), np.int64),
            "openings": openings,
            "ngrams": Prefilter.of(entries).slots,
        }
        for name, values in arrays.items():
            save_array(folder, name, [values])
        sync_folders(folder, [])

    def _anchors(self) -> Prefilter:
        hashes = spread(np.concatenate([np.empty(0, np.uint32), *self.anchors]))
        self.anchors.clear()
        hashes.sort()
        return Prefilter.of(hashes)

    def _entries(self) -> tuple[Array, Array]:
        """In order, and how many different ones each item has.

        An item's equal entries all stay and all count as hits, since they may stand for different n-grams.
        """
        entries, done = np.empty(sum(len(hashes.values) for _, hashes in self.keys), np.uint64), 0
        mask, totals = item_mask(self.items), np.zeros(self.items, np.int64)
        while self.keys:
            items, hashes = self.keys.pop()
            totals[items] += hashes.lengths
            own = entries[done : (done := done + len(hashes.values))]
            np.bitwise_and(hashes.values, ~mask, out=own)
            own |= np.repeat(items.astype(np.uint64), hashes.lengths)
        entries.sort()
        for low, high in chunks(1, len(entries)):
            again = entries[low:high][entries[low:high] == entries[low - 1 : high - 1]]
            np.subtract.at(totals, (again & mask).view(np.int64), 1)
        return entries, totals
