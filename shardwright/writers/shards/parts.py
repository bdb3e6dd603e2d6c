"""Parts: the documents that one task made, two files for each split, kept until they are joined."""

from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from xxhash import xxh3_64

from shardwright.batches.documents import Documents
from shardwright.batches.rows import RowFailure, Tally
from shardwright.core.journal import frame, read_frames
from shardwright.core.splits import Splitter
from shardwright.core.stream import FusedStages
from shardwright.core.work import Shared, Task
from shardwright.formats.appender import PartWriter, part_files
from shardwright.reading.refs import TRAIN
from shardwright.sources.units import Unit
from shardwright.storage.durable import create, write_whole
from shardwright.writers.shards.attributes.values import NoValues, SavedValues, Values, save
from shardwright.writers.shards.extents import Extent, PartExtent, Readable


@dataclass(frozen=True)
class PartSettings:
    folder: Path
    dtype: str
    splitter: Splitter
    drop_spans: bool


@dataclass
class Part:
    tally: Tally = field(default_factory=Tally)
    counts: dict[str, int] = field(default_factory=dict)  # documents, by split
    by_origin: Counter[tuple[str, str]] = field(default_factory=Counter)  # documents, by origin label and split
    size: int = 0  # bytes
    failure: RowFailure | None = None
    fresh: bool = True  # made by this run
    values: dict[str, int] = field(default_factory=dict)  # by split, the checksum of the file of its attributes


class Saved(NamedTuple):
    """A part's attributes for one split, for a receipt. They stay in scratch until the last pass."""

    documents: int
    name: str | None  # of the file, if there is one
    checksum: int

    def values(self, folder: Path) -> Values:
        if self.name is None:
            return NoValues(0, self.documents)
        return SavedValues(0, self.documents, folder / self.name, self.checksum)

    def is_intact(self, folder: Path) -> bool:
        """Like a part, it is not synced."""
        return self.name is None or _checksum(folder / self.name) == self.checksum


def saved_values(saved: Iterable[Mapping[str, Saved]], folder: Path) -> dict[str, list[Values]]:
    found: dict[str, list[Values]] = {}
    for split, each in (pair for by_split in saved for pair in by_split.items()):
        found.setdefault(split, []).append(each.values(folder))
    return found


def count_intact(saved: Iterable[Mapping[str, Saved]], folder: Path) -> int:
    """How many receipts at the start still have their attributes."""
    return len([*takewhile(lambda by_split: all(each.is_intact(folder) for each in by_split.values()), saved)])


@dataclass(frozen=True)
class MakePart(Task[Part]):
    settings: PartSettings
    key: str  # equal keys make equal parts
    split: str = field(default=TRAIN, kw_only=True)  # that its documents come from; only `train` is divided

    @abstractmethod
    def _documents(self, tally: Tally) -> Iterator[Documents]: ...

    def _divided(self, documents: Documents) -> Iterable[tuple[str, Documents]]:
        return self.settings.splitter.divide(documents) if self.split == TRAIN else [(self.split, documents)]

    def _keeps(self, part: Part) -> bool:
        return part.failure is None

    def _stem(self, split: str) -> Path:
        return self.settings.folder / f"{self.key}-{split}"

    @property
    def _receipt(self) -> Path:
        return self.settings.folder / f"{self.key}.receipt"

    def _part_files(self, part: Part) -> list[Path]:
        return [path for split in part.counts for path in part_files(self._stem(split))]

    def _values_file(self, split: str) -> Path:
        return Path(f"{self._stem(split)}.values")

    def saved(self, part: Part) -> dict[str, Saved]:
        return {
            split: Saved(n, self._values_file(split).name if split in part.values else None, part.values.get(split, 0))
            for split, n in part.counts.items()
        }

    def files(self, part: Part) -> list[Path]:
        return [self._receipt, *self._part_files(part)]

    def extents(self, part: Part, rows_before: int = 0) -> dict[str, Extent]:
        dtype = self.settings.dtype
        return {
            split: PartExtent(0, n, *part_files(self._stem(split)), dtype, rows_before)
            for split, n in part.counts.items()
        }

    def run(self) -> Part:
        # Parts are not synced, so one that an earlier run left is trusted only if its checksum holds.
        receipts: list[tuple[Part, list[int | None]]] = read_frames(self._receipt)
        for earlier, checksums in receipts:
            intact = all(saved.is_intact(self.settings.folder) for saved in self.saved(earlier).values())
            if intact and [_checksum(path) for path in self._part_files(earlier)] == checksums:
                return replace(earlier, fresh=False)
        hashers = defaultdict[Path, xxh3_64](xxh3_64)  # of the tokens, as they pass
        part = self._write(hashers)
        if self._keeps(part):
            checksums = [hashers[p].intdigest() if p in hashers else _checksum(p) for p in self._part_files(part)]
            write_whole(self._receipt, frame((part, checksums)), sync=False)
        return part

    def _write(self, hashers: defaultdict[Path, xxh3_64]) -> Part:
        part, writers, values = Part(), dict[str, PartWriter](), dict[str, IO[bytes]]()
        with ExitStack() as stack:
            try:
                for batch in self._documents(part.tally):
                    kept = replace(batch, spans={}) if self.settings.drop_spans else batch
                    for split, documents in self._divided(kept):
                        if split not in writers:
                            stem = self._stem(split)
                            writer = PartWriter(stem, self.settings.dtype, hasher=hashers[part_files(stem)[0]])
                            writers[split] = stack.enter_context(writer)
                        if documents.attributes is not None and split not in values:
                            values[split] = stack.enter_context(create(self._values_file(split)))
                            save(values[split], None, writers[split].mark().documents)
                        if split in values:
                            save(values[split], documents.attributes, len(documents))
                        writers[split].append(documents)
                        labels, positions = documents.origins.used_labels()
                        for label, count in zip(labels, np.bincount(positions).tolist(), strict=True):
                            part.by_origin[label, split] += count
            except RowFailure as failure:
                part.failure = failure
            for split, writer in writers.items():
                mark = writer.mark()
                part.counts[split] = mark.documents
                part.size += mark.data_bytes + mark.log_bytes
        part.values = {split: _checksum(self._values_file(split)) or 0 for split in values}
        return part


def _checksum(path: Path) -> int | None:
    if not path.exists():
        return None
    hasher = xxh3_64()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            hasher.update(block)
    return hasher.intdigest()


@dataclass(frozen=True)
class TokenizeUnit(MakePart):
    fused: Shared[FusedStages]
    unit: Unit
    limit: int | None
    max_bad_rows: int
    has_custom_steps: bool

    @property
    def runs_user_code(self) -> bool:
        return self.has_custom_steps

    def _documents(self, tally: Tally) -> Iterator[Documents]:
        for documents in self.fused.get().documents(self.unit, tally, self.limit):
            if documents is not None:
                yield _narrowed(documents, np.dtype(self.settings.dtype))
            if tally.bad_rows > self.max_bad_rows:
                return

    def _keeps(self, part: Part) -> bool:
        return part.failure is None and part.tally.bad_rows <= self.max_bad_rows

    def describe(self) -> str:
        return self.unit.describe()


def _narrowed(documents: Documents, dtype: np.dtype[np.integer]) -> Documents:
    """The appender would refuse a wide ID too, but only the join can name its row."""
    tokens, largest = documents.tokens, np.iinfo(dtype).max
    if not np.can_cast(tokens.dtype, dtype) and tokens.max(initial=0) > largest:
        position = int(np.argmax(tokens > largest))
        number = int(np.searchsorted(documents.by_document.offsets, position, "right")) - 1
        remedy = "Leave `dtype` out, or set dtype: int32." if tokens.max() < 2**31 else "Set dtype: int64."
        cause = f"the token ID {tokens[position]} does not fit {dtype.name}, which ends at {largest}. {remedy}"
        raise RowFailure(documents.origins.label[number], documents.origins.row[number], cause)
    same_bytes = tokens.itemsize == dtype.itemsize and tokens.dtype.isnative
    return replace(documents, tokens=tokens.view(dtype) if same_bytes else tokens.astype(dtype))


@dataclass(frozen=True)
class SplitExtent(MakePart):
    """Divides stored documents among the splits, unless they are held out already."""

    documents: Readable

    def _documents(self, tally: Tally) -> Iterator[Documents]:
        return self.documents.batches()

    def describe(self) -> str:
        return "dividing stored documents among the splits"
