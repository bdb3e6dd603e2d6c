"""What the readers of another project's format expect of a new dataset. `write-shard` and `convert` both ask here."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from shardwright import tuning
from shardwright.batches.ragged import offsets_of
from shardwright.core.job import Job
from shardwright.core.traits import Traits
from shardwright.formats.format import Format, Written
from shardwright.formats.shard_writer import SideSettings
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import ShardRecord
from shardwright.writers.shards.kept_shards import token_files


def shared_by_shards(traits: Traits, masked: bool) -> SideSettings:
    return SideSettings((traits.tokenizer and traits.tokenizer.name) or None, masked)


def expected_dtype(format: Format, traits: Traits) -> str | None:
    """None if the format's readers assume none, or the vocabulary is not known."""
    size = traits.tokenizer.vocab_size if traits.tokenizer else None
    return next((name for name in format.vocabulary_dtypes if size and size - 1 <= np.iinfo(name).max), None)


def _count_markers(job: Job, format: Format, record: ShardRecord) -> tuple[int, int] | None:
    """How many first documents were read, and how many of them lack the end marker or hold it elsewhere too.

    None if that marker is not known. Chats and unmarked text show at once, so the rest is not read again.
    """
    tokenizer = job.traits.tokenizer
    marker = None if tokenizer is None else tokenizer.end_marker if tokenizer.eos is None else tokenizer.eos
    if marker is None:
        return None
    is_staged = all((job.staging / file.path).exists() for file in token_files(record))  # or else it is kept
    shard = record.ref(job.staging if is_staged else job.folder, format).without_attributes().open(check=False)
    sizes = shard.sizes(0, min(shard.num_documents, tuning.INDEX_CHUNK))
    documents = shard.document_tokens(np.flatnonzero(np.cumsum(sizes) <= tuning.TOKEN_BLOCK))
    before, ends = offsets_of(documents.values == marker), documents.offsets[1:]
    sound = (np.diff(before[documents.offsets]) == 1) & (before[ends] > before[np.maximum(ends - 1, 0)])
    return len(documents), int((~sound).sum())


def caution(job: Job, format: Format, dtype: str, shards: Sequence[ShardRecord]) -> None:
    if (expected := expected_dtype(format, job.traits)) not in (None, dtype):
        job.reporter.warn(
            f"For this vocabulary, readers of {format.title} files assume {expected} unless they are told otherwise, "
            f"and would misread these {dtype} IDs without an error. Tell them, or leave out `dtype`."
        )
    tokenizer, splits = job.traits.tokenizer, {shard.split for shard in shards}
    written = Written(
        name=job.name,
        tokenizer=(tokenizer and tokenizer.name) or None,
        end_marker=tokenizer.eos if tokenizer else None,
        held_out=sorted(splits - {TRAIN}) if len(splits) > 1 else [],
        masked_tokens=sum(shard.masked_tokens for shard in shards),
        count_markers=partial(_count_markers, job, format, shards[0]),
    )
    for text in format.cautions(written):
        job.reporter.warn(text)
