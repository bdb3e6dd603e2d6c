"""What the readers of another project's format expect of a new dataset. `write-shard` and `convert` both ask here."""

from collections.abc import Sequence

import numpy as np

from shardwright.core.job import Job
from shardwright.core.traits import Traits
from shardwright.formats.format import Format, Written
from shardwright.formats.shard_writer import Shared
from shardwright.reading.refs import TRAIN
from shardwright.schemas.manifest import ShardRecord


def shared_by_shards(traits: Traits, masked: bool) -> Shared:
    return Shared((traits.tokenizer and traits.tokenizer.name) or None, masked)


def expected_dtype(format: Format, traits: Traits) -> str | None:
    """None if the format's readers assume none, or the vocabulary is not known."""
    size = traits.tokenizer.vocab_size if traits.tokenizer else None
    return next((name for name in format.vocabulary_dtypes if size and size - 1 <= np.iinfo(name).max), None)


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
    )
    for text in format.cautions(written):
        job.reporter.warn(text)
