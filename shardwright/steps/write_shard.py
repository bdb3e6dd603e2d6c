"""`write-shard`: documents to shards."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field, field_validator

from shardwright.batches.rows import MARKERS_REMOVED
from shardwright.core.dataset import StoredDataset
from shardwright.core.job import Job, WritingStep
from shardwright.core.measure import Measured, measure
from shardwright.core.splits import Splitter, check_filled, check_splits
from shardwright.core.step import Kind
from shardwright.core.stream import Stream
from shardwright.core.traits import Traits, merged
from shardwright.errors import DataError, RunError, SettingError
from shardwright.formats import registry
from shardwright.formats.capacity import Needs, fitting_format, refusal
from shardwright.formats.format import Format
from shardwright.reading.mixtures.mixture import Member
from shardwright.reading.refs import TRAIN
from shardwright.schemas.choices import FormatNameOrAuto
from shardwright.schemas.fields import Name, PositiveCount, Seed, Share
from shardwright.schemas.inputs import INPUTS_FILE, Inputs
from shardwright.schemas.manifest import Manifest, ShardRecord
from shardwright.trainers.fast_llm import takes_config
from shardwright.writers.shards.attributes.settling import settle_attributes
from shardwright.writers.shards.extents import Shuffle, extents_by_split
from shardwright.writers.shards.fast_llm_configs import write_configs
from shardwright.writers.shards.feed import Feed, Totals, join
from shardwright.writers.shards.forecast import Forecast
from shardwright.writers.shards.foreign_readers import caution, shared_by_shards
from shardwright.writers.shards.kept_shards import find_predecessors, located
from shardwright.writers.shards.kept_shuffle import keep_shuffle
from shardwright.writers.shards.parts import PartSettings
from shardwright.writers.shards.reordering import in_order, reorder
from shardwright.writers.shards.sampled import sampled_extents
from shardwright.writers.shards.staged_feed import StagedFeed
from shardwright.writers.shards.stored_feed import StoredFeed
from shardwright.writers.shards.stream_feed import StreamFeed
from shardwright.writers.shards.target import Target


class WriteShard(WritingStep):
    """Store documents as shards. Given datasets, it compacts, merges or reshards them.

    Given a mixture, it stores each sample as a document.
    """

    step_type = "write-shard"
    step_takes = (Kind.DOCUMENTS, Kind.DATASET, Kind.MIXTURE)
    step_gives = Kind.DATASET
    step_writes = "corpus"

    input: str | list[str] | None = Field(  # type: ignore[assignment]
        default=None,
        description="One earlier step, or several whose documents follow one another. Default: the previous step.",
    )
    format: FormatNameOrAuto = Field(
        default="auto", description="The shards' format. `auto` is megatron, or fast-llm if there are spans."
    )
    documents_per_shard: PositiveCount = Field(default=1_000_000, description="In every shard but a split's last.")
    dtype: Literal["auto", "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"] = Field(
        default="auto",
        description="How IDs are stored. `auto` is uint16 if the vocabulary's largest ID fits, else int32, or "
        "what the readers of the format assume.",
    )
    splits: dict[Name, Share] = Field(
        default={}, description="Shares to hold out, as in {validation: 1%}. `train` is the rest."
    )
    split_seed: Seed = Field(default=0, description="Seeds the hash of its tokens that picks a document's split.")
    shuffle: bool = Field(
        default=False, description="Shuffle each split's documents uniformly, across all of its shards."
    )
    seed: Seed = Field(default=0, description="Seeds `shuffle`.")
    drop_spans: bool = Field(default=False, description="Leave out loss-masking and preference spans.")

    @field_validator("splits")
    @classmethod
    def _leaves_train(cls, splits: dict[str, float]) -> dict[str, float]:
        check_splits(splits)
        return splits

    def recorded_settings(self) -> dict[str, Any]:
        names = self.input_names()
        return super().recorded_settings() | ({"input": names} if len(names) > 1 else {})

    def idle_settings(self, inputs: Sequence[Traits]) -> dict[str, str | None]:
        plain = all(given.roles and not given.span_kinds for given in inputs)
        return {
            "seed": None if self.shuffle else "without `shuffle`",
            "split_seed": None if self.splits else "without `splits`",
            "drop_spans": "on documents that have no spans" if plain else None,
        }

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        traits = merged(name, [given.samples or given for given in inputs]).split_by(name, self.splits, self.split_seed)
        if self.splits and any(given.samples for given in inputs):
            raise SettingError(
                "splits",
                "one document can be in several of a mixture's samples, so splitting them would leak it. "
                "Move `splits` to a write-shard or reindex step before read-dataset.",
            )
        self._format(traits.span_kinds, traits.held_out_splits)
        return replace(traits.without_spans() if self.drop_spans else traits, traced=True, at_url=False)

    def _format(self, span_kinds: Iterable[str], splits: Sequence[str] = ()) -> Format:
        kinds = () if self.drop_spans else tuple(dict.fromkeys(span_kinds))
        needs = Needs(span_kinds=kinds, dtype=None if self.dtype == "auto" else self.dtype, splits=splits)
        format = fitting_format(needs) if self.format == "auto" else registry.named(self.format)
        if problem := refusal(format, needs):
            raise SettingError("format", f"these documents have {problem}")
        return format

    def build(self, job: Job) -> Manifest:
        measured = {dataset.name: measure(dataset, job.work) for dataset in job.datasets}
        target = self._target(job, measured)
        target.check_room(sum(shard.documents for shards in measured.values() for shard in shards))
        parts = PartSettings(
            job.scratch / "parts", target.dtype, Splitter(self.splits, self.split_seed), self.drop_spans
        )
        feeds = [self._feed(job, number, measured, parts, target) for number in range(len(job.inputs))]
        shards, inputs, totals = self._write(job, feeds, target)
        if totals.noted[MARKERS_REMOVED]:
            job.traits = job.traits.without_markers()
        attachments = {name: data for given in reversed(job.inputs) for name, data in given.attachments().items()}
        files = [job.write(INPUTS_FILE, inputs.to_bytes())]
        files += [job.write(f"trace/{name}", data) for name, data in attachments.items() if job.traits.names_tokenizer]
        caution(job, target.format, target.dtype, shards)
        if takes_config(target.format):
            files += write_configs(job, shards, target.dtype)
        return job.manifest(
            shards,
            format=target.format.name,
            dtype=target.dtype,
            rows_read=totals.rows,
            dropped=dict(sorted(totals.dropped.items())),
            noted=dict(sorted(totals.noted.items())),
            files=files,
        )

    def _write(self, job: Job, feeds: Sequence[Feed], target: Target) -> tuple[list[ShardRecord], Inputs, Totals]:
        predecessors = find_predecessors(job.earlier, job.folder, target, self.step_version)
        if kept := self.shuffle and keep_shuffle(job, feeds, self.recorded_settings(), predecessors):
            shards, joined = [predecessor.record for predecessor in predecessors.values()], kept.extents
        else:
            first, predecessors = (in_order(job, target), {}) if self.shuffle else (target, predecessors)
            shards = join(feeds, first, job.work, job.journal, predecessors)
            joined = extents_by_split(located(shard, first, predecessors) for shard in shards)
        totals, order_of = Totals(), partial(Shuffle, self.seed)
        inputs = Inputs(inputs=[feed.conclude(totals) for feed in feeds])
        self._check_counts(job.name, shards, totals)
        settled = settle_attributes(job, feeds, inputs, shards, joined) if job.traits.attributes else None
        if self.shuffle and not kept:
            shards = reorder(job, shards, target, order_of)
        if settled:
            job.traits, inputs = replace(job.traits, attributes=settled.types), settled.inputs
            shards = settled.write(shards, target, predecessors, order_of if self.shuffle else None)
        return shards, inputs, totals

    def _feed(
        self, job: Job, number: int, measured: Mapping[str, Sequence[Measured]], parts: PartSettings, target: Target
    ) -> Feed:
        given = job.inputs[number]
        if isinstance(given, Stream):
            return StreamFeed(given, job, parts, Forecast(job, target, self.shuffle))
        if _mixed(given):
            return StoredFeed(given.name, sampled_extents(given), job.work)
        extents = extents_by_split(measured[given.name])
        if given.stages:
            return StagedFeed(given.name, extents, given.stages, job, parts, f"input{number}")
        return StoredFeed(given.name, extents, job.work, parts if self.splits else None)

    def _target(self, job: Job, measured: Mapping[str, Sequence[Measured]]) -> Target:
        stored = [shard for shards in measured.values() for shard in shards]
        streams = [given for given in job.inputs if isinstance(given, Stream) or given.stages]
        kinds = [kind for stream in streams for kind in stream.traits.span_kinds]
        members = [member for dataset in job.datasets for member in _mixed(dataset)]
        shards: list[Measured | Member] = [*stored, *members]
        kinds += [kind for shard in shards for kind in shard.span_kinds]
        if self.drop_spans and job.datasets and not kinds:  # of streams alone, the planner has said so
            job.reporter.warn("`drop_spans` has no effect, since the input has no spans.")
        format = self._format(kinds)
        _check_stored(job, stored, format)
        dtype = self.dtype if self.dtype != "auto" else _dtype_for(format, job.inputs, measured)
        shared = shared_by_shards(job.traits, masked=bool(kinds) and not self.drop_spans)
        return Target(job.staging, job.name, format, dtype, self.documents_per_shard, self.drop_spans, shared)

    def _check_counts(self, name: str, shards: Sequence[ShardRecord], totals: Totals) -> None:
        documents = sum(shard.documents for shard in shards)
        if documents + totals.dropped.total() != totals.rows:
            raise RunError(
                f"{name}: {totals.rows:,} rows were read, but {documents:,} written and {totals.dropped.total():,} "
                f"dropped. This is a bug in shardwright: please report it, and run again with --force {name}."
            )
        if not documents:
            reasons = ", ".join(f"{reason}: {count:,}" for reason, count in sorted(totals.dropped.items()))
            cause = f"all {totals.rows:,} rows were dropped ({reasons})" if totals.rows else "its input has no rows"
            raise DataError(f"{name} would be empty: {cause}. Check the input, and the settings that filter it.")
        if self.splits:
            check_filled(name, [*self.splits, TRAIN], {shard.split for shard in shards}, documents)


def _mixed(dataset: StoredDataset) -> list[Member]:
    """The shards that a mixture draws from. A dataset has none."""
    blend = dataset.manifest and dataset.manifest.mixture
    return [member for source in blend.sources for member in source.members] if blend else []


def _check_stored(job: Job, stored: Sequence[Measured], format: Format) -> None:
    cut_first = "Put a `resegment` step with by: token or by: window before this one to cut it into documents."
    for shard in stored:
        if shard.sections:
            raise DataError(
                f"{shard.ref.name} has {', '.join(shard.sections)}, which write-shard can't carry. "
                "To leave them out, put a `convert` step with drop_sections: true before it."
            )
        if not shard.format.marks_documents and refusal(format, Needs(longest_sequence=shard.tokens)):
            raise DataError(
                f"{shard.ref.name} has no index, and its {shard.tokens:,} tokens are too many for one sequence. "
                + cut_first
            )
    if raw := [shard.ref.name for shard in stored if not shard.format.marks_documents]:
        job.reporter.warn(f"A file with no index, such as {raw[0]}, becomes one document. {cut_first}")


def _dtype_for(
    format: Format, inputs: Sequence[Stream | StoredDataset], measured: Mapping[str, Sequence[Measured]]
) -> str:
    """Where an input's vocabulary is not known, whatever its own dtypes can hold must fit."""

    def fits(given: Stream | StoredDataset, name: str) -> bool:
        if given.traits.tokenizer:
            return given.traits.tokenizer.vocab_size - 1 <= np.iinfo(name).max
        shards: list[Measured | Member] = [] if isinstance(given, Stream) else [*measured[given.name], *_mixed(given)]
        computed = ["int32"] if isinstance(given, Stream) or given.stages else []
        return all(np.can_cast(dtype, name) for dtype in [*computed, *(shard.dtype for shard in shards)])

    names = format.vocabulary_dtypes or ("uint16", "int32")
    fitting = (name for name in names if name in format.dtypes and all(fits(i, name) for i in inputs))
    return next(fitting, format.dtypes[-1])
