"""Writes one shard anew, reads it back, and compares it with a second reading of its input."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np

from shardwright.batches.attributes import Attributes, conform
from shardwright.batches.documents import SPAN_KINDS, Documents, no_spans
from shardwright.batches.ragged import Array, Ragged
from shardwright.core.job import record_file
from shardwright.core.work import Task
from shardwright.errors import RunError
from shardwright.formats.attributes import AttributeWriter, attributes_name
from shardwright.formats.fast_llm.excerpt import Excerpt
from shardwright.formats.format import MASK, Format
from shardwright.formats.lazy import LazyDocuments, lazy_batches
from shardwright.formats.mask import as_in_a_mask
from shardwright.formats.shard import Shard
from shardwright.formats.shard_writer import Sealed, ShardWriter, SideSettings
from shardwright.reading.refs import ShardRef
from shardwright.schemas.manifest import ShardRecord
from shardwright.steps.convert.examine import excerpts
from shardwright.steps.convert.regrouping import joined, paired, parted

_SYNC_BYTES = 16 << 20


class _SyncingWriter(ShardWriter):
    """Keeps the disk busy while the next tokens are copied, so that little is left for `seal` to wait for."""

    _syncing: Future[None] | None = None
    _unsynced = 0

    def syncing_behind(self, thread: ThreadPoolExecutor, blocks: Iterable[Array]) -> Iterator[Array]:
        for block in blocks:
            if self._unsynced >= _SYNC_BYTES and (self._syncing is None or self._syncing.done()):
                self.wait()
                self._syncing, self._unsynced = thread.submit(os.fsync, self._data.fileno()), 0
            self._unsynced += block.nbytes
            yield block

    def wait(self) -> None:
        if self._syncing:
            self._syncing.result()  # the kernel reports a failed write only once


@dataclass(frozen=True)
class Rewritten:
    record: ShardRecord
    whole_pairs: int  # preference pairs that `unit: sequence` would have cut


@dataclass(frozen=True)
class Rewrite(Task[Rewritten]):
    ref: ShardRef
    folder: Path
    format: Format
    dtype: str
    unit: str | None  # None keeps the sequences and documents as they are
    drop_spans: bool
    drop_sections: bool
    attributes: Mapping[str, str]  # their types, in all shards
    threads: int = field(compare=False)
    shared: SideSettings = field(default_factory=SideSettings)

    def describe(self) -> str:
        return f"converting {self.ref.name}"

    def run(self) -> Rewritten:
        sealed, whole_pairs = self._write(self.ref.open())
        written = ShardRef.stored(self.folder, self.format, self.ref.name, self.ref.split, sealed.files)
        with ThreadPoolExecutor(1) as side:  # the comparison uses only one core
            files = side.map(lambda file: record_file(self.folder, file, max(self.threads - 1, 1)), sealed.files)
            for difference in self._differences(self.ref.open(check=False), written.open()):
                raise RunError(
                    f"{self.ref.name}: what was written differs from {self.ref.data} in its {difference}, so nothing "
                    "was committed. Check that the input is not being changed and that the disk is sound, and run "
                    "again."
                )
        described = vars(sealed) | {"name": self.ref.name, "split": self.ref.split, "files": list(files)}
        return Rewritten(ShardRecord.model_validate(described), whole_pairs)

    def _shaped(self, documents: Documents) -> Documents:
        if self.unit:
            documents = parted(documents) if self.unit == "sequence" else joined(documents)
        if MASK in self.format.side_suffixes:
            documents = replace(documents, spans=as_in_a_mask(documents))
        attributes = conform(documents.attributes, self.attributes, len(documents))
        return replace(documents, spans={} if self.drop_spans else documents.spans, attributes=attributes)

    def _sections(self, shard: Shard) -> dict[str, Excerpt]:
        return {} if self.drop_sections else {key: found for key, found in excerpts(shard).items() if found}

    def _write(self, source: Shard) -> tuple[Sealed, int]:
        whole_pairs = 0
        writer = _SyncingWriter(self.folder, self.ref.name, self.format, self.dtype)
        name = attributes_name(self.ref.name)
        values = AttributeWriter(self.folder / name, self.attributes) if self.attributes else None
        with writer, ThreadPoolExecutor(1) as side:
            for batch in lazy_batches(source):
                if self.unit == "sequence":
                    whole_pairs += int((paired(batch.outline) & (np.diff(batch.outline.bounds) > 1)).sum())
                if len(shaped := self._shaped(batch.outline)):
                    writer.append(shaped, writer.syncing_behind(side, batch.blocks()))
                    if values:
                        values.append(shaped.origins, shaped.by_document.lengths, shaped.attributes)
            writer.wait()
            sealed = writer.seal({key: excerpt.write for key, excerpt in self._sections(source).items()}, self.shared)
        if values:
            values.finish()
            sealed.files.append(name)
        return sealed, whole_pairs

    def _differences(self, source: Shard, written: Shard) -> Iterator[str]:
        done = 0
        for batch in lazy_batches(source):
            if not len(wanted := self._shaped(batch.outline)):
                continue
            found = LazyDocuments.read(written, done, min(done + len(wanted), written.num_documents))
            done += len(wanted)
            for (what, ours), (_, theirs) in zip(_aspects(wanted), _aspects(found.outline), strict=True):
                if not _same(ours, theirs):
                    yield what
            if not _same_values(wanted.attributes, found.outline.attributes):
                yield "attributes"
            if not _same(batch.blocks(), found.blocks()):
                yield "tokens"
        if (done, source.num_tokens) != (written.num_documents, written.num_tokens):
            yield "counts"
        sections, copies = self._sections(source), excerpts(written)
        for key in sections.keys() | copies.keys():
            section, copy = sections.get(key), copies.get(key)
            if not section or not copy or section.fields != copy.fields or not _same(section.blocks(), copy.blocks()):
                yield key


def _aspects(documents: Documents) -> Iterator[tuple[str, list[Array]]]:
    yield "boundaries", [documents.lengths, documents.bounds]
    for kind in SPAN_KINDS:
        spans = documents.spans.get(kind, no_spans(len(documents)))
        yield kind, [spans.offsets, spans.values]
    origins = documents.origins
    ids = origins.ids or Ragged(np.zeros(0, np.uint8), np.zeros(len(documents) + 1, np.int64))
    yield "ids", [np.array(origins.labels, object)[origins.label], origins.row, ids.offsets, ids.values]


def _same_values(ours: "Attributes | None", theirs: "Attributes | None") -> bool:
    if ours is None or theirs is None:
        return ours is theirs
    # For Arrow NaN differs from itself, and only then is the slow way needed.
    return bool(ours.equals(theirs)) or repr(ours.to_pydict()) == repr(theirs.to_pydict())


def _same(ours: Iterable[Array], theirs: Iterable[Array]) -> bool:
    return all(a is not None and b is not None and np.array_equal(a, b) for a, b in zip_longest(ours, theirs))
