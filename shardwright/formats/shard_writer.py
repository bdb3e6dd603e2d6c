"""Writes one shard of any format. Tokens go straight to the data file, and the rest waits in a log until `seal`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from shardwright.batches.documents import MASKED, SPAN_KINDS, Documents, no_spans
from shardwright.batches.spans import count_masked, outside
from shardwright.errors import DataError
from shardwright.formats.appender import Appender, Hasher, Mark, read_log
from shardwright.formats.capacity import Needs, refusal
from shardwright.formats.fast_llm.section import SectionWriter
from shardwright.formats.format import INDEX, MASK, METADATA, Format, Unsealed
from shardwright.formats.mask import as_in_a_mask, write_mask
from shardwright.formats.trace import TraceWriter, trace_name
from shardwright.storage.durable import create, sync_file

_LAST_SPAN_END = 2**31 - 1


@dataclass
class Sealed:
    documents: int
    sequences: int  # as stored: one for each document, unless the format holds sequences
    tokens: int
    files: list[str]  # from the writer's folder, the data file first
    spans: dict[str, int] = field(default_factory=dict)  # ranges, for the kinds that have any
    masked_tokens: int = 0


@dataclass(frozen=True)
class SideSettings:
    """What the side files of all a dataset's shards must agree on."""

    tokenizer: str | None = None  # its name
    masked: bool = False  # a trainer wants a mask for every shard or for none, so one without spans gets one too


class ShardWriter(Appender):
    def __init__(
        self,
        folder: Path,
        name: str,
        format: Format,
        dtype: str,
        resume: Mark | None = None,
        hasher: Hasher | None = None,
    ) -> None:
        self._folder, self._name, self._format = folder, name, format
        self._data_path, self._log_path = folder / f"{name}{format.data_suffix}", folder / f"{name}.log"
        self._require(name, Needs(dtype=np.dtype(dtype).name))
        super().__init__(self._data_path, self._log_path, dtype, resume, format.header, hasher)

    def _require(self, subject: str, needs: Needs) -> None:
        if problem := refusal(self._format, needs):
            raise DataError(f"{subject} has {problem}")

    def _check(self, documents: Documents) -> None:
        if refusal(self._format, _needs_of(documents)):  # rare, so documents are tried singly only now
            for number in range(len(documents)):
                self._require(f"Document {documents.origins.id(number)!r}", _needs_of(documents, number, number + 1))
        self._require(self._name, Needs(tokens=self._mark.tokens + int(documents.lengths.sum())))
        _check_spans(documents)

    def seal(self, sections: Mapping[str, SectionWriter] | None = None, shared: SideSettings | None = None) -> Sealed:
        """Complete and sync the shard's files, and close the writer. A writer resumed from the last mark can redo it.

        `sections` adds Fast-LLM sections that are copied from another file with the same documents.
        """
        format, folder, name = self._format, self._folder, self._name
        self._require(name, Needs(sections=list(sections or ())))
        shared, suffixes = shared or SideSettings(), format.side_suffixes
        with self, ExitStack() as stack:
            side: dict[str, IO[bytes]] = {}

            def opened(role: str) -> IO[bytes]:
                if role not in side:
                    side[role] = stack.enter_context(create(folder / (name + suffixes[role])))
                return side[role]

            mark, trace = self.mark(), TraceWriter(folder / trace_name(name))
            sequences = mark.sequences if format.holds_sequences else mark.documents
            sealed = Sealed(mark.documents, sequences, mark.tokens, [self._data_path.name])
            batches: Iterator[Documents] = (batch for _, _, batch in read_log(self._log_path, 0, mark.documents))
            if MASK in suffixes:
                batches = _masking(batches, partial(opened, MASK), shared.masked)
            outlines, index = _recorded(batches, trace, sealed), opened(INDEX) if INDEX in suffixes else None
            format.finish(Unsealed(self._data, index, self._data_path, self._dtype.name, outlines, sections or {}))
            for _ in outlines:  # a format that records no boundaries has not read them
                pass
            if METADATA in suffixes:
                opened(METADATA).write(format.metadata(shared.tokenizer, self._dtype.name, mark.tokens))
            trace.finish()
            for file in *side.values(), self._data:
                sync_file(file)
        sealed.files += [*(name + suffix for role, suffix in suffixes.items() if role in side), trace_name(name)]
        return sealed


def _masking(batches: Iterator[Documents], mask: Callable[[], IO[bytes]], always: bool) -> Iterator[Documents]:
    """Each batch is added to the mask as it passes. Unless `always`, the file is made only once there is a span."""
    owed = 0
    for batch in batches:
        batch, offsets = replace(batch, spans=as_in_a_mask(batch)), batch.by_document.offsets
        spans = batch.spans.get(MASKED) or no_spans(len(batch))
        always = always or bool(len(spans.values))
        runs, owed = spans.values + np.repeat(offsets[:-1] + owed, spans.lengths)[:, None], owed + int(offsets[-1])
        if always:
            write_mask(mask(), owed, runs)
            owed = 0
        yield batch


def _recorded(batches: Iterator[Documents], trace: TraceWriter, sealed: Sealed) -> Iterator[Documents]:
    """Each batch is added to the trace and to the counts of spans as it passes."""
    spans = Counter[str]()
    for batch in batches:
        trace.append(batch.origins)
        if batch.spans:
            spans.update({kind: len(own.values) for kind, own in batch.spans.items()})
            sealed.masked_tokens += count_masked(batch.spans, batch.by_document.lengths)
        yield batch
    sealed.spans = {kind: spans[kind] for kind in SPAN_KINDS if spans[kind]}


def _needs_of(documents: Documents, start: int = 0, stop: int | None = None) -> Needs:
    stop = len(documents) if stop is None else stop
    bounds = documents.bounds[start : stop + 1]
    return Needs(
        span_kinds=[kind for kind, spans in documents.spans.items() if spans.offsets[stop] > spans.offsets[start]],
        several_sequences=bool((np.diff(bounds) > 1).any()),
        longest_sequence=int(documents.lengths[bounds[0] : bounds[-1]].max(initial=0)),
    )


def _check_spans(documents: Documents) -> None:
    for kind, spans in documents.spans.items():
        sizes = documents.by_document.lengths
        wrong, values = outside(spans, np.minimum(sizes, _LAST_SPAN_END))
        if len(wrong):
            document = int(wrong[0])
            raise DataError(
                f"Document {documents.origins.id(document)!r} has {sizes[document]:,} tokens and {kind} "
                f"{tuple(values[0].tolist())}. A span must lie inside its document and end before token 2^31. "
                "Correct the span, or set drop_spans: true."
            )
