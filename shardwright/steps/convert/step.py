"""`convert`: the same shards in another format."""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from os.path import basename
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from shardwright.core.job import Job, WritingStep
from shardwright.core.shard_weights import BLENDS_FILE, WeightTree, by_size, combined, renamed, weights_of
from shardwright.core.step import Kind
from shardwright.core.traits import Traits
from shardwright.errors import DataError, SettingError
from shardwright.formats import registry
from shardwright.formats.capacity import Needs, refusal
from shardwright.formats.format import Format
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.schemas.choices import FormatName
from shardwright.schemas.manifest import FileRecord, Manifest, ShardRecord
from shardwright.steps.convert.examine import Examined, ExamineShard, LargestId
from shardwright.steps.convert.rewrite import Rewrite
from shardwright.trainers.fast_llm import config_name, takes_config
from shardwright.writers.shards.fast_llm_configs import write_configs
from shardwright.writers.shards.foreign_readers import caution, expected_dtype, shared_by_shards


class Convert(WritingStep):
    """Rewrite each shard in another format, read it back and compare it with the input."""

    step_type = "convert"
    step_takes = (Kind.DATASET,)
    step_gives = Kind.DATASET
    step_writes = "converted"

    format: FormatName = Field(default="fast-llm", description="The format to write.")
    dtype: Literal["keep", "uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"] = Field(
        default="keep",
        description="How IDs are stored; every one must fit. `keep` is the input's dtype or, where Megatron lacks "
        "that, int32 if the IDs fit and else int64. Where a format's readers go by the vocabulary, so does `keep`.",
    )
    unit: Literal["document", "sequence"] | None = Field(
        default=None,
        description="What becomes a document, in a format without sequences. Required unless each is one sequence.",
    )
    drop_spans: bool = Field(default=False, description="Leave out loss-masking and preference spans.")
    drop_sections: bool = Field(default=False, description="Leave out image patches, token data and unknown sections.")

    @model_validator(mode="after")
    def _format_has_dtype(self) -> Self:
        if self.dtype != "keep" and (problem := refusal(self._target, Needs(dtype=self.dtype))):
            raise ValueError(f"`dtype` asks for {problem}")
        return self

    @property
    def _target(self) -> Format:
        return registry.named(self.format)

    def idle_settings(self, inputs: Sequence[Traits]) -> dict[str, str | None]:
        kept = f"on {self._target.title} files, which keep both documents and sequences"
        return {"unit": kept if self._target.holds_sequences else None}

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        traits = inputs[0].without_spans() if self.drop_spans else inputs[0]
        if problem := refusal(self._target, Needs(traits.span_kinds, splits=traits.held_out_splits)):
            raise SettingError("format", f"{traits.name!r} has {problem}")
        return replace(traits, name=name, traced=True, at_url=False)

    def build(self, job: Job) -> Manifest:
        [dataset] = job.datasets
        everything = job.run_all("reading indexes", [ExamineShard(ref) for ref in dataset.shards])
        inputs = [shard for shard in everything if shard.tokens]  # no trainer opens a file without tokens
        if not inputs:
            raise DataError(f"{job.name} would be empty: its input has no tokens. Check the input.")
        for shard in inputs:
            if problem := self._problem(shard):
                raise DataError(f"{shard.ref.name} {problem}")
        for kind in "spans", "sections":
            if getattr(self, f"drop_{kind}") and not any(getattr(shard, kind) for shard in everything):
                job.reporter.warn(f"`drop_{kind}` has no effect, since the input has no {kind}.")
        dtype = self._dtype(job, inputs)
        unit = None if self._target.holds_sequences else self.unit or "document"
        threads = max(job.work.workers // len(inputs), 1)
        shared = shared_by_shards(job.traits, masked=not self.drop_spans and any(shard.spans for shard in inputs))
        settings = self._target, dtype, unit, self.drop_spans, self.drop_sections, job.traits.attributes, threads
        names = self._names(job.name, inputs)
        refs = [_named(shard.ref, names[shard.ref.name]) for shard in inputs]
        results = job.run_all("converting", [Rewrite(ref, job.staging, *settings, shared) for ref in refs])
        shards = [result.record for result in results]

        dropped, noted = self._left_out(everything, unit)
        noted["preference pairs kept whole"] = sum(result.whole_pairs for result in results)
        self._warn(job, everything, shards)
        divided = any(shard.divided for shard in inputs)
        if unit == "sequence" and divided:
            job.traits = job.traits.without_markers()  # the pieces lack them
        if (unit == "document" and divided) or any(result.whole_pairs for result in results):
            job.traits = replace(job.traits, max_tokens=None)  # sequences were joined
        caution(job, self._target, dtype, shards)
        files = [job.write(f"trace/{name}", data) for name, data in dataset.attachments().items()]
        return job.manifest(
            shards,
            format=self.format,
            dtype=dtype,
            rows_read=sum(shard.documents for shard in shards) + dropped.total(),
            dropped=dict(sorted((+dropped).items())),
            noted=dict(sorted((+noted).items())),
            files=files + self._configs(job, shards, dtype, names),
        )

    def _names(self, dataset: str, inputs: Sequence[Examined]) -> dict[str, str]:
        """For each shard its new name, which is the old one unless the format's readers find splits by name."""
        if not self._target.split_words:
            return {shard.ref.name: shard.ref.name for shard in inputs}
        numbers = defaultdict[str, Iterator[int]](itertools.count)
        refs = (shard.ref for shard in inputs)
        return {ref.name: self._target.shard_name(dataset, ref.split, next(numbers[ref.split])) for ref in refs}

    def _problem(self, shard: Examined) -> str | None:
        sections = {} if self.drop_sections else shard.sections
        if unknown := [key for key, copyable in sections.items() if not copyable]:
            keys = ", ".join(map(repr, unknown))
            return f"has {keys}, which no file for today's trainers can hold. Set drop_sections: true to go on."
        needs = Needs(() if self.drop_spans else list(shard.spans), list(sections), longest_sequence=shard.longest)
        if problem := refusal(self._target, replace(needs, tokens=shard.tokens)):
            return f"has {problem}"
        if not self._target.holds_sequences and not self.unit and (uneven := shard.empty + shard.divided):
            return (
                f"has documents that are not one sequence each ({uneven:,} of {shard.documents:,}), and "
                f"{self._target.title} files have only documents. Set unit: document to join each one's sequences, or "
                "unit: sequence to make each sequence a document, which is how Fast-LLM reads a Megatron pair."
            )
        return None

    def _dtype(self, job: Job, inputs: Sequence[Examined]) -> str:
        if self.dtype != "keep":
            return self.dtype
        given = sorted({shard.dtype for shard in inputs})
        common = np.result_type(*given)
        dtype = common.name if common.kind in "iu" else "int64"  # no integer holds both uint64 and a signed type
        dtype = expected_dtype(self._target, job.traits) or dtype
        if dtype not in (own := self._target.dtypes):
            largest = max(job.run_all("finding the largest ID", [LargestId(shard.ref) for shard in inputs]))
            usual = (name for name in self._target.vocabulary_dtypes or ["int32"] if name in own)
            dtype = next((name for name in usual if largest <= np.iinfo(name).max), own[-1])
        if given != [dtype]:
            job.reporter.note(f"The input's {' and '.join(given)} IDs are written as {dtype}.")
        return dtype

    def _left_out(self, shards: Sequence[Examined], unit: str | None) -> tuple[Counter[str], Counter[str]]:
        """The documents that were dropped, and what the others lost."""
        dropped, noted = Counter[str](), Counter[str]()
        for shard in shards:
            if not shard.tokens:
                dropped["in a shard without tokens"] += shard.documents
                noted["shards without tokens left out"] += 1
            elif unit == "sequence":
                dropped["no sequences"] += shard.empty
            noted["empty spans left out"] += shard.void_spans
            if self.drop_spans:
                noted.update({f"{kind} left out": count for kind, count in shard.spans.items()})
            if self.drop_sections or not shard.tokens:
                noted.update(f"{key} sections left out" for key in shard.sections)
        return dropped, noted

    def _warn(self, job: Job, inputs: Sequence[Examined], shards: Sequence[ShardRecord]) -> None:
        for split in sorted({shard.ref.split for shard in inputs} - {shard.split for shard in shards}):
            job.reporter.warn(f"The split {split!r} has no tokens, so it is left out.")
        if self.drop_sections and any("image_patches" in shard.sections for shard in inputs):
            job.reporter.warn("The images are left out, but the IDs that held their places (-100) are still there.")
        if self.unit and self._target.holds_sequences:
            job.reporter.note(
                f"{self._target.title} files keep both documents and sequences, so `unit` changes nothing."
            )

    def _configs(
        self, job: Job, shards: Sequence[ShardRecord], dtype: str, names: Mapping[str, str]
    ) -> list[FileRecord]:
        [dataset] = job.datasets
        blends: dict[str, WeightTree] = {}
        weighted, new = [], {ref.name: ref.name for ref in dataset.shards} | dict(names)
        for split, given in weights_of(dataset).items():
            if tokens := {shard.name: shard.tokens for shard in shards if shard.split == split}:
                blends[split] = combined(
                    [renamed(blend, new) or blend for blend in given] if self._target.split_words else given, tokens
                )
                weighted += [] if by_size(blends[split], tokens) else [split]
        files = [job.write(BLENDS_FILE, _as_json(blends))] if blends else []
        if takes_config(self._target):
            known = [basename(config.file) for config in dataset.catalog.configs] if dataset.catalog else []
            return files + write_configs(job, shards, dtype, blends, name_train=config_name(TRAIN) in known)
        if weighted:
            job.reporter.warn(
                f"The input's config weighs the shards of {', '.join(weighted)} other than by size, and "
                f"{self._target.title} files hold no weights. They are recorded in {BLENDS_FILE}: "
                "give them to the trainer yourself."
            )
        return files


def _named(ref: ShardRef, name: str) -> ShardRef:
    """Its documents keep their ids."""
    return ref if name == ref.name else replace(ref, name=name, label=ref.label or ref.name)


def _as_json(blends: Mapping[str, WeightTree]) -> bytes:
    return json.dumps(blends, indent=1).encode() + b"\n"
