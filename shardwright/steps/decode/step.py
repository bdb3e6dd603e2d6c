"""The step, and what it says of the text that it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardwright.batches.documents import MASKED, Documents
from shardwright.batches.rows import MASKED_MARKERS, Rows, Tally
from shardwright.core.reporter import Reporter
from shardwright.core.step import Kind, Scope, Stage, StreamStep
from shardwright.core.traits import Traits
from shardwright.core.vocabulary import vocabulary_of
from shardwright.steps.decode.losses import warnings_of
from shardwright.steps.decode.old_tokenizer import OldTokenizer
from shardwright.steps.decode.rows import RowMaker
from shardwright.storage.checksums import checksum_bytes


class Decode(StreamStep):
    """Turn a dataset back into rows of text, with their ids, attributes, splits and masks, for another tokenizer."""

    step_type = "decode"
    step_takes = (Kind.DATASET,)
    step_gives = Kind.ROWS

    def make_stage(self, scope: Scope, given: Traits) -> Stage:
        old = OldTokenizer.of(vocabulary_of(given, what="text is"))
        if given.has_pairs:
            roles = {"prompt", "chosen", "rejected"}
        else:
            roles = {"text", MASKED, MASKED_MARKERS} if given.span_kinds or given.unseen_masks else {"text"}
        traits = replace(
            given.without_spans(),
            tokenizer=None,
            assumed=None,
            attachments={},
            max_tokens=None,
            roles=frozenset(roles),
            span_end="exclusive",
        )
        # A tokenizer's identity leaves out its decoder, which decides the text.
        settings = {"tokenizer_file": checksum_bytes(old.vocabulary.tokenizer)}
        return _DecodeStage(settings, traits, RowMaker(old, traits.roles, tuple(given.attributes)))


@dataclass
class _DecodeStage(Stage):
    settings: dict[str, Any]
    traits: Traits
    rows: RowMaker

    def __call__(self, batch: Documents, tally: Tally) -> Rows:
        return self.rows(batch, tally)

    def conclude(self, dropped: Mapping[str, int], noted: Mapping[str, int], reporter: Reporter) -> None:
        for warning in warnings_of(self.rows.old, noted):
            reporter.warn(warning)
