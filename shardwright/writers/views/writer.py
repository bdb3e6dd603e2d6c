"""Writes one shard of a view: an index, links, and each document's number in the dataset beneath."""

import errno
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from shardwright.batches.attributes import Attributes
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.job import record_file
from shardwright.core.measure import count_spans
from shardwright.errors import DataError, NoLinksError
from shardwright.formats.attributes import AttributeWriter, attribute_rows_name, attributes_name, linked_attributes_name
from shardwright.formats.columns import Column
from shardwright.formats.mask import linked_mask_name
from shardwright.formats.megatron.format import MEGATRON
from shardwright.formats.megatron.index_writer import IndexWriter
from shardwright.formats.shard import Shard
from shardwright.formats.trace import trace_name
from shardwright.formats.view import numbers_name, read_numbers, spans_index_name
from shardwright.reading.manifests import recorded_checksum
from shardwright.reading.refs import ATTRIBUTE_ROWS, ATTRIBUTES, INDEX, MASK, NUMBERS, SPANS_INDEX, ShardRef
from shardwright.schemas.manifest import LinkRecord, ShardRecord
from shardwright.storage.checksums import sample_digest
from shardwright.storage.durable import create, sync_file

WAY_OUT = "`write-shard` and `convert` copy the tokens instead."
_NO_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EACCES, errno.EINVAL)


@dataclass(frozen=True)
class ViewFolder:
    staging: Path
    folder: Path  # where it will be
    output: Path

    def link(self, name: str, target: str) -> LinkRecord:
        """Straight to the real file, so that a view of a view outlives the one between."""
        real, path = Path(target).resolve(), self.staging / name
        inside = real.is_relative_to(self.output.resolve())
        path.parent.mkdir(exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            path.symlink_to(os.path.relpath(real, (self.folder.resolve() / name).parent) if inside else real)
        except OSError as error:
            if error.errno not in _NO_LINKS:
                raise
            raise NoLinksError(
                f"{self.folder} can't hold symbolic links ({error.strerror}), and this step writes links in place of "
                f"tokens. Choose an output on a file system that has them. {WAY_OUT}"
            ) from error
        checksum = recorded_checksum(str(real))
        return LinkRecord(path=name, size=real.stat().st_size, sample=sample_digest(str(real)), blake3=checksum)


def refuse_sections(ref: ShardRef, sections: Iterable[str]) -> None:
    if listed := ", ".join(sections):
        raise DataError(
            f"{ref.name} has {listed}, which a new index would leave behind. "
            "To do without them, put a `convert` step with drop_sections: true first."
        )


def index_dtype(shard: Shard) -> str:
    """Megatron has no code for the wide unsigned types, but the signed ones read small IDs alike."""
    if shard.dtype.name in MEGATRON.dtypes:
        return shard.dtype.name
    signed = np.dtype(shard.dtype.name[1:])
    for first, last in chunks(0, shard.num_sequences):
        starts, lengths = shard.entries(first, last)
        begin = int(starts.min())
        for low, high in chunks(0, int(((starts - begin) // signed.itemsize + lengths).max()), 1 << 20):
            if shard.data.array(begin + low * signed.itemsize, high - low, signed).min() < 0:
                raise DataError(
                    f"{shard.name} has {shard.dtype} IDs beyond {signed}, which no Megatron index can describe. "
                    "Convert it with dtype: int64 first."
                )
    return signed.name


class _Numbering:
    """Each document's place in a side file of the input, which may itself be a view with such a list."""

    def __init__(self, path: Path, inherited: str | None, shard: Shard) -> None:
        self._path, self._shard, self._count = path, shard, 0
        self._inherited = read_numbers(inherited, shard.whole.num_documents) if inherited else None
        self._column: Column | None = None  # until a document's place differs from its number

    def add(self, numbers: Array) -> None:
        done, self._count = self._count, self._count + len(numbers)
        numbers = numbers + self._shard.first_document
        numbers = self._inherited.take(numbers) if self._inherited else numbers
        if self._column is None and not np.array_equal(numbers, np.arange(done, self._count)):
            small = self._shard.first_document + self._shard.num_documents < 2**32
            dtype = self._inherited.dtype.str if self._inherited else "<u4" if small else "<u8"
            self._path.parent.mkdir(exist_ok=True)
            self._column = Column(self._path.parent, dtype)
            for first, last in chunks(0, done):
                self._column.append(np.arange(first, last))
        if self._column is not None:
            self._column.append(numbers)

    def finish(self) -> bool:
        """Whether a file was needed."""
        if self._column is not None:
            with create(self._path) as file:
                self._column.copy_to(file)
                sync_file(file)
        return self._column is not None


class ViewWriter:
    """With `renumber`, documents are known by their numbers in this view, unless a trace says more.

    With `types`, the view has attributes of its own, from `add_attributes`. Otherwise it links to those of `ref`.
    """

    def __init__(
        self,
        place: ViewFolder,
        ref: ShardRef,
        shard: Shard,
        name: str,
        split: str,
        renumber: bool = False,
        types: Mapping[str, str] | None = None,
    ) -> None:
        self._place, self._ref, self._shard, self._name, self._split = place, ref, shard, name, split
        self.dtype = index_dtype(shard)
        self._index = IndexWriter(place.staging / f"{name}.idx", self.dtype)
        self._renumber = renumber and ref.trace is None
        self._types = types
        self._attributes: AttributeWriter | None = None
        self._linked = None if types or self._renumber else ref.side.get(ATTRIBUTES)
        lists = {} if self._renumber else {numbers_name(name): NUMBERS}
        lists |= {attribute_rows_name(name): ATTRIBUTE_ROWS} if self._linked else {}
        self._lists = {
            file: _Numbering(place.staging / file, ref.side.get(role), shard) for file, role in lists.items()
        }
        self._end = 0
        self._contiguous = True

    def add_sequences(self, starts: Array, lengths: Array) -> None:
        if not len(starts):
            return
        self._index.add_sequences(starts, lengths)
        if self._contiguous:
            ends = starts + lengths * self._shard.dtype.itemsize
            self._contiguous = bool(starts[0] == self._end and (starts[1:] == ends[:-1]).all())
            self._end = int(ends[-1])

    def add_documents(self, counts: Array, numbers: Array) -> None:
        """How many sequences each has, and its number in the input shard."""
        self._index.add_documents(counts)
        for numbering in self._lists.values() if len(numbers) else ():
            numbering.add(numbers)

    def add_attributes(self, numbers: Array, sizes: Array, attributes: Attributes) -> None:
        """All the attributes of the next documents, which have these numbers in the input shard."""
        assert self._types
        if len(numbers):
            path = self._place.staging / attributes_name(self._name)
            self._attributes = self._attributes or AttributeWriter(path, self._types)
            self._attributes.append(self._shard.origins.take(numbers), sizes, attributes)

    def _index_beneath(self) -> str | None:
        """The data file's own index, if the view needs the spans or the ids that it holds."""
        ref, shard = self._ref, self._shard
        if shard.ids_in_index:
            return None if self._renumber or ref.trace else ref.side.get(SPANS_INDEX, ref.index)
        in_index = shard.spans and shard.format.span_kinds and not shard.mask  # and not inherited from the data file
        return ref.side.get(SPANS_INDEX) or (ref.index if in_index else None)

    def finish(self) -> ShardRecord | None:
        """None for a shard that is left empty."""
        index, ref, name, staging = self._index, self._ref, self._name, self._place.staging
        if not index.documents:
            return None
        checksum = index.finish()
        files = [f"{name}.idx", *(file for file, numbering in self._lists.items() if numbering.finish())]
        if self._attributes:
            self._attributes.finish()
            files.append(attributes_name(name))
        spans_index, mask = self._index_beneath(), ref.side.get(MASK)
        targets = {f"{name}.bin": ref.data, trace_name(name): ref.trace, spans_index_name(name): spans_index}
        targets |= {linked_attributes_name(name): self._linked, linked_mask_name(name): mask}
        side = {INDEX: str(staging / files[0]), SPANS_INDEX: spans_index, MASK: mask}
        view = ShardRef(name, self._split, ref.data, {role: file for role, file in side.items() if file}, MEGATRON)
        spans, masked = count_spans(view.open(check=False)) if self._shard.spans else ({}, 0)
        return ShardRecord(
            name=name,
            split=self._split,
            documents=index.documents,
            sequences=index.sequences,
            tokens=index.tokens,
            spans=spans,
            masked_tokens=masked,
            files=[record_file(staging, files[0], checksum=checksum), *(record_file(staging, f) for f in files[1:])],
            links=[self._place.link(link, target) for link, target in targets.items() if target],
            contiguous=self._contiguous and self._end == self._shard.data.size,
            origin=name if self._renumber else ref.origin or ref.label or ref.name,
        )
