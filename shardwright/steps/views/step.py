"""What the steps that make a view share."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from shardwright.errors import DataError
from shardwright.schemas.manifest import Manifest, ShardRecord
from shardwright.steps.base import Kind
from shardwright.steps.job import Job, WritingStep
from shardwright.steps.views.writer import ViewFolder


class ViewStep(WritingStep):
    step_takes = (Kind.DATASET,)
    step_gives = Kind.DATASET
    step_copies_tokens = False


def view_folder(job: Job) -> ViewFolder:
    return ViewFolder(job.staging, job.folder, job.output)


def describe_view(job: Job, shards: Sequence[ShardRecord], dtypes: set[str], **rest: Any) -> Manifest:
    [dataset] = job.datasets
    if not shards:
        raise DataError(f"{job.name} would be empty: its input {dataset.name!r} has no documents.")
    if repeated := [name for name, count in Counter(shard.name for shard in shards).items() if count > 1]:
        raise DataError(f"{job.name}: two shards would be named {repeated[0]}. Rename the input's, or the split.")
    files, links = list(rest.pop("files", [])), []
    for name, data in dataset.attachments().items():
        kept = Path(dataset.shards[0].index or dataset.shards[0].data).parent / "trace" / name
        if kept.is_file() and kept.read_bytes() == data:
            links.append(view_folder(job).link(f"trace/{name}", str(kept)))
        else:
            files.append(job.write(f"trace/{name}", data))
    dtype = next(iter(dtypes)) if len(dtypes) == 1 else "mixed"
    return Manifest.of_shards(shards, format="megatron", dtype=dtype, files=files, links=links, **rest)
