"""The checks of one shard that need no pass over its tokens."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.batches.chunking import chunks
from shardwright.batches.spans import outside
from shardwright.core.work import Task
from shardwright.errors import Error
from shardwright.formats.megatron.pair import PairShard
from shardwright.formats.registry import recognise
from shardwright.formats.shard import Shard
from shardwright.steps.validate.corpus import Subject
from shardwright.steps.validate.findings import DistinctFindings, Finding
from shardwright.steps.validate.layout import layout_faults, likely_width, readable_entries, wrong_width
from shardwright.storage.faults import Fault, faults_where
from shardwright.trainers.compatibility import obstacles

Faults = Iterator[tuple[str, Fault]]  # each with its check


@dataclass(frozen=True)
class Indexed:
    findings: list[Finding]
    tokens: int = 0  # those that can be read
    width: int = 0
    sound: bool = False  # its documents can be told apart


@dataclass(frozen=True)
class CheckIndex(Task[Indexed]):
    subject: Subject

    def describe(self) -> str:
        return f"the index of {self.subject.name}"

    def run(self) -> Indexed:
        subject, found = self.subject, DistinctFindings()
        try:
            shard = subject.ref.open(check=False)
            whole = shard.whole
            pair = whole if isinstance(whole, PairShard) and not whole.format.header else None
            if pair and not subject.is_view and (fault := wrong_width(pair, subject.vocab_size)):
                return Indexed([Finding.of("dtype", subject.name, fault)])  # all else would be its echo
            found = DistinctFindings(Finding.of("structure", subject.name, fault) for fault in shard.structure_faults())
            sound = not list(found)
            for check, fault in self._faults(shard, pair, sound):
                found.add(Finding.of(check, subject.name, fault))
            tokens = sum(int(lengths.sum()) for _, _, lengths in readable_entries(shard))
        except Error as error:
            return Indexed([*found, Finding.of_error(subject.name, subject.ref.data, error)])
        return Indexed(list(found), tokens, shard.dtype.itemsize, sound)

    def _faults(self, shard: Shard, pair: PairShard | None, sound: bool) -> Faults:
        subject = self.subject
        file = subject.ref.index or subject.ref.data
        yield from (("trace", fault) for fault in shard.origins.faults())
        for obstacle in obstacles(shard):
            if not obstacle.expected:
                check = "trainer-refuses" if obstacle.refused else "trainer-misreads"
                yield check, Fault(file, "", obstacle.cause, obstacle.remedy)
        if not sound:
            return
        # A view of bare tokens has taken their dtype on trust.
        bare = (subject.is_view or not shard.format.marks_documents) and recognise(shard.data) is None
        if bare and (fault := likely_width(shard, subject.vocab_size)):
            yield "likely-dtype", fault
        if pair:
            yield from layout_faults(pair, subject.is_view, subject.is_view and subject.has_repeats)
        if subject.record and not subject.ref.documents:
            for name in "documents", "sequences", "tokens":
                if (held := getattr(shard, f"num_{name}")) != (said := getattr(subject.record, name)):
                    yield "counts", Fault(file, "", f"it has {held:,} {name}, but the manifest says {said:,}")
        if subject.max_tokens and shard.format.marks_documents:
            for first, stop in chunks(0, shard.num_sequences):
                yield from (("too-long", fault) for fault in _too_long(shard, file, first, stop, subject.max_tokens))
        if shard.spans and not subject.is_view:  # a view sees its data's spans clipped
            for first, stop in chunks(0, shard.num_documents):
                yield from (("spans", fault) for fault in _stray_spans(shard, file, first, stop))


def place_of(shard: Shard, sequence: int) -> str:
    """Numbered as in tags."""
    document = shard.document_of(sequence)
    first, stop = map(int, shard.bounds(document, document + 1))
    return f"document {shard.first_document + document}" + f", sequence {sequence - first}" * (stop - first > 1)


def _too_long(shard: Shard, file: str, first: int, stop: int, limit: int) -> Iterator[Fault]:
    lengths = shard.lengths(first, stop)
    return faults_where(
        lengths > limit,
        file,
        lambda i: (place_of(shard, first + i), f"it has {lengths[i]:,} tokens, and max_tokens is {limit:,}"),
        "Cut it with resegment, or drop it with reindex.",
    )


def _stray_spans(shard: Shard, file: str, first: int, stop: int) -> Iterator[Fault]:
    sizes = shard.sizes(first, stop)
    for kind, source in shard.spans.items():
        # Without end markers, Fast-LLM's own `prepare` ends the rejected span one past the document.
        documents, spans = outside(source.take(np.arange(first, stop)), sizes + (kind == "rejected_spans"))
        if len(documents):
            document, (begin, end) = int(documents[0]), spans[0].tolist()
            cause = (
                f"the span ({begin}, {end}) in {kind} is inverted or outside the document's {sizes[document]:,} tokens"
            )
            remedy = "Prepare the corpus again, and check that its spans count tokens rather than characters."
            yield Fault(file, f"document {shard.first_document + first + document}", cause, remedy, len(documents))
