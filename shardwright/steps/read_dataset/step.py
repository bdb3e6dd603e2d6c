"""`read-dataset`: datasets to a mixture, with samples and trainer configs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, field_validator

from shardwright.core.dataset import StoredDataset
from shardwright.core.job import Job, WritingStep
from shardwright.core.measure import measure
from shardwright.core.step import Kind, Scope
from shardwright.core.traits import Traits, merged
from shardwright.errors import SettingError
from shardwright.reading.mixtures.history import OWN_ORDER
from shardwright.reading.mixtures.mixture import Blend, Mixture
from shardwright.schemas.fields import Length, PositiveCount, PositiveLength, Weight
from shardwright.schemas.manifest import Manifest
from shardwright.steps.read_dataset import blend, phase_warnings, real_tokenizer, rebuilds
from shardwright.steps.read_dataset.after import NO_PAST, After, find_past
from shardwright.steps.read_dataset.dividing import InputShard
from shardwright.steps.read_dataset.layout import as_measured, choose_layout
from shardwright.steps.read_dataset.packing import packing_tasks
from shardwright.steps.read_dataset.tier_index import with_tier_indexes
from shardwright.storage.locations import is_url
from shardwright.trainers import nanotron
from shardwright.trainers.compatibility import MEGATRON
from shardwright.trainers.configs import Config, Places, configs
from shardwright.writers.views.manifest import attach_tokenizer, view_folder

T = TypeVar("T")


class ReadDataset(WritingStep):
    """Blend datasets into samples, and write the configs that trainers load. It copies no tokens."""

    step_type = "read-dataset"
    step_takes = (Kind.DATASET,)
    step_gives = Kind.MIXTURE
    step_writes = "mixture"
    step_copies_tokens = False
    step_consults = "after"
    step_consulted_kind = Kind.MIXTURE

    input: str | list[str] | dict[str, Weight] | None = Field(  # type: ignore[assignment]
        default=None,
        description="One dataset, a list (weighted by size), or {name: weight} in shares of tokens. A weight of 0 "
        "leaves that input out, with its held-out splits.",
    )
    sequence_length: PositiveLength = Field(description="The tokens in a sample.")
    packing: Literal["auto", "concatenate", "best-fit", "none"] = Field(
        default="auto",
        description="`concatenate` fills every sample. `best-fit` cuts only what is longer than one. `none` gives each "
        "sequence its own. `auto` is concatenate, or best-fit if there are spans.",
    )
    order: Literal["shuffled", "sequential"] = Field(
        default="shuffled", description="The order of each input's training samples, anew in each of its epochs."
    )
    token_budget: PositiveCount | None = Field(
        default=None,
        description="Training samples times their length. Default: as many samples as the inputs hold together. "
        "Without weights that is one epoch of each. With weights, some inputs repeat and others are not finished.",
    )
    after: str | Path | After | list[str | Path | After] | None = Field(
        default=None,
        description="The mixtures that were trained on before: a name, a path, {mixture, samples, replay}, or a list. "
        "Each input then gives its unseen tokens first.",
    )
    partial: Literal["keep", "drop"] = Field(
        default="keep", description="With `drop`, the rest of a document that was partly seen counts as seen too."
    )
    pad: Length | None = Field(default=None, description="The ID that fills up a sample. Default: the end marker.")
    seed: Annotated[PositiveCount, Field(lt=2**32)] = Field(
        default=1234, description="Seeds the order, here and in Megatron's config. Megatron refuses 0."
    )
    global_batch_size: PositiveCount | None = Field(
        default=None,
        description="Megatron's samples in a step. With `after`, its config then resumes the earlier phase's run.",
    )
    megatron_tokenizer: bool = Field(
        default=False,
        description="Give Megatron the inputs' tokenizer in place of NullTokenizer, as its fill-in-the-middle needs.",
    )
    partition_epoch: PositiveCount = Field(default=1, description="RETURNN's sub-epochs in an epoch of `train`.")
    root: str | Path | None = Field(
        default=None, description="Where the trainer will see `output`. Default: its absolute path here."
    )
    trainers: list[Literal["megatron", "fast-llm", "returnn", "nanotron", "olmo-core"]] | None = Field(
        default=None,
        description="The trainers to write configs and print notices for. Default: `megatron`, `fast-llm` and "
        "`returnn`, and `nanotron` or `olmo-core` if an input has its format.",
    )
    validation_sets: Literal["one", "per-input"] = Field(
        default="one", description="With `per-input`, the trainers' configs give each input a validation loss."
    )

    @field_validator("input")
    @classmethod
    def _some_weight(cls, given: Any) -> Any:
        if isinstance(given, dict) and given and not any(given.values()):
            raise ValueError("every weight is 0, which leaves nothing to blend; give one input a weight")
        return given

    def input_names(self) -> list[str]:
        return list(self._weights() or super().input_names())

    def _after(self) -> list[After]:
        given = self.after if isinstance(self.after, list) else [] if self.after is None else [self.after]
        return [each if isinstance(each, After) else After(mixture=each) for each in given]

    def consulted_names(self) -> list[str]:
        return [str(each.mixture) for each in self._after() if not each.is_path]

    def opened_inputs(self, scope: Scope) -> list[StoredDataset]:
        return [each.open(scope.base, number) for number, each in enumerate(self._after(), 1) if each.is_path]

    def _blended(self, inputs: Sequence[T]) -> Sequence[T]:
        """Without the mixtures under `after`."""
        return inputs[: len(self.input_names()) or 1]

    def _weights(self) -> dict[str, float] | None:
        given = self.input
        return {name: weight for name, weight in given.items() if weight} if isinstance(given, dict) else None

    def _trainers(self) -> list[str] | None:
        return None if self.trainers is None else sorted({*self.trainers})

    def _without_megatron(self) -> str | None:
        """When there is no Megatron config, if the settings say so."""
        if self.trainers is not None and "megatron" not in self.trainers:
            return "without `megatron` in `trainers`"
        own_order = any(each.replay == OWN_ORDER for each in self._after())
        return "without `replay: megatron` under `after`" if own_order else None

    def _gives_tokenizer(self) -> bool:
        return self.megatron_tokenizer and not self._without_megatron()

    def recorded_settings(self) -> dict[str, Any]:
        """Without `root`, which only moves the configs' paths."""
        if self.root is not None and is_url(str(self.root)):
            raise SettingError("root", "the configs name files and links, not URLs. Give the path where it is mounted.")
        if self.root is not None and not Path(self.root).expanduser().is_absolute():
            raise SettingError("root", "this must be an absolute path: the trainer may start in any folder.")
        if self.token_budget is not None and self.token_budget < self.sequence_length:
            raise SettingError("token_budget", f"this is less than one sample of {self.sequence_length:,} tokens.")
        settings = super().recorded_settings()
        del settings["root"], settings["trainers"], settings["after"], settings["partial"]
        if after := self._after():
            settings |= {"after": [each.recorded() for each in after], "partial": self.partial}
        if self.global_batch_size is None:
            del settings["global_batch_size"]
        if not self.megatron_tokenizer:
            del settings["megatron_tokenizer"]
        if self.validation_sets == "one":
            del settings["validation_sets"]
        if (trainers := self._trainers()) is not None:
            settings["trainers"] = trainers
        # The inputs' names and order decide the order of the samples.
        return settings | {"sources": self.input_names(), "weights": self._weights()}

    def idle_settings(self, inputs: Sequence[Traits]) -> dict[str, str | None]:
        untrained = None if any(given.has_train for given in inputs) else "when no input has a `train` split"
        pairs = "on preference pairs, each of which is one sample" if any(i.has_pairs for i in inputs) else None
        full = self.packing == "concatenate" or (self.packing == "auto" and not any(i.span_kinds for i in inputs))
        no_returnn = self.trainers is not None and "returnn" not in self.trainers
        return {
            **dict.fromkeys(("token_budget", "order", "after"), untrained),
            "partition_epoch": "without `returnn` in `trainers`" if no_returnn else untrained,
            **dict.fromkeys(("root", "validation_sets"), "with no `trainers`" if self.trainers == [] else None),
            "global_batch_size": self._without_megatron() or untrained,
            "megatron_tokenizer": self._without_megatron() or untrained,
            "partial": None if self._after() else "without `after`",
            "packing": None if self.packing == "none" else pairs,
            "pad": "on concatenated samples, which are full" if full else pairs,
        }

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        inputs = self._blended(inputs)
        if remote := [given.name for given in inputs if given.at_url]:
            cause = f"{remote[0]!r} is at a URL, and a mixture links to its data"
            raise SettingError("input", f"{cause}. Copy it first with `write-shard`.")
        traits = replace(merged(name, inputs), max_tokens=None, windows=False)
        if self._gives_tokenizer():
            real_tokenizer.check_inputs(inputs)
        packing, preference, _ = choose_layout(inputs, traits.likely_tokenizer, self.packing, self.pad)
        return traits.sampled(self.sequence_length, packing, preference)

    def build(self, job: Job) -> Manifest:
        tokenizer = job.traits.tokenizer
        blended = self._blended(job.datasets)
        for_trainers = real_tokenizer.for_megatron(job, blended) if self._gives_tokenizer() else []
        names = self.input_names() or [job.datasets[0].name]  # as written: an `each` key is not its dataset's name
        measured = {name: measure(dataset, job.work) for name, dataset in zip(names, blended, strict=True)}
        inputs = [as_measured(*each) for each in measured.items()]
        packing, preference, pad = choose_layout(inputs, job.traits.likely_tokenizer, self.packing, self.pad)
        shards = [(name, shard) for name, own in measured.items() for shard in own]
        stems = blend.stems([f"{name}__{shard.ref.name}" for name, shard in shards])
        named = [
            InputShard(name, stem, shard.ref, shard.tokens) for (name, shard), stem in zip(shards, stems, strict=True)
        ]
        batch = None if self._without_megatron() else self.global_batch_size
        past = find_past(job, self._after(), named, self.partial == "drop", batch) if self._after() else NO_PAST
        tasks = list(packing_tasks(view_folder(job), named, past, packing, self.sequence_length, preference))
        members, tables, links = zip(*job.run_all("packing", tasks), strict=True)
        sources = [
            blend.source_of(name, own, self.sequence_length, packing == "concatenate", past.histories.get(name))
            for name in measured
            for own in [[member for shard, member in zip(named, members, strict=True) if shard.input == name]]
        ]
        record = Blend(
            sequence_length=self.sequence_length,
            packing=packing,
            order=self.order,
            seed=self.seed,
            pad=pad,
            preference=preference,
            partition_epoch=self.partition_epoch,
            samples=blend.sample_counts(sources, self.token_budget, self.sequence_length),
            sources=blend.weighted(sources, self._weights()),
            trainers=self._trainers(),
            validation_sets=self.validation_sets,
            phases=past.phases,
            global_batch_size=batch,
            launches=past.launches,
            seen_files=past.seen_files,
        )
        if nanotron.needs_tokenizer(record):
            for_trainers += real_tokenizer.for_nanotron(job, blended)
        files, attached = attach_tokenizer(job)
        dtypes, remainder = {member.dtype for member in members}, blend.remainder_tokens(sources)
        manifest = Manifest(
            format="mixture",
            dtype=dtypes.pop() if len(dtypes) == 1 else "mixed",
            documents=(documents := sum(member.documents for member in members)),
            sequences=sum(member.sequences for member in members),
            tokens=sum(member.tokens for member in members),
            masked_tokens=sum(member.masked_tokens for member in members),
            rows_read=documents,
            noted={"remainder_tokens": remainder} if remainder else {},
            tokenizer=tokenizer,
            files=[*tables, *past.files, *files, *for_trainers],
            links=[*(link for own in links for link in own), *past.links, *attached],
            mixture=record,
        )
        manifest = with_tier_indexes(job, self._with_configs(job, manifest, record, named), named)
        mixture = Mixture.of(str(job.folder), manifest.model_dump(mode="json"))
        changed = [*rebuilds.about_earlier(mixture, past.folders), *rebuilds.about_later(mixture)]
        for warning in [*phase_warnings.about_past(mixture, past), *changed]:
            job.reporter.warn(warning)
        rebuilds.note_replaced(mixture)
        return manifest

    def _with_configs(self, job: Job, manifest: Manifest, record: Blend, shards: Sequence[InputShard]) -> Manifest:
        for warning in blend.warnings(record):
            job.reporter.warn(warning)
        for name in super().input_names():
            if name not in self.input_names():
                job.reporter.note(f"{name} has a weight of 0, so it is left out, with its held-out splits.")
        if self._weights() and not self.token_budget:
            for note in blend.default_budget_notes(record):
                job.reporter.note(note)
        made = self._configs(manifest, job.folder, job.output)
        for config in made:
            for note in config.notes:
                job.reporter.note(note)
            for warning in config.warnings:
                job.reporter.warn(warning)
            if config.refusal and config.trainer == MEGATRON and record.global_batch_size:
                job.reporter.warn("`global_batch_size` has no effect, since there is no config for Megatron.")
        refusals = {config.trainer: config.refusal for config in made if config.refusal}
        located = [name for config in made for name in config.files]
        place, data = view_folder(job), {shard.stem: shard.ref.data for shard in shards}
        links = [*manifest.links, *(place.link(name, data[stem]) for each in made for name, stem in each.links.items())]
        record = replace(record, refusals=refusals)
        return manifest.model_copy(update={"located": located, "links": links, "mixture": record})

    def _configs(self, manifest: Manifest, folder: Path, output: Path) -> list[Config]:
        root = str(output) if self.root is None else str(self.root)
        root = str(Path(root).expanduser())
        return configs(Mixture.of(str(folder), manifest.model_dump(mode="json")), Places(root.rstrip("/"), folder.name))

    def located_files(self, manifest: Manifest, folder: Path, output: Path) -> dict[str, bytes]:
        return {name: data for config in self._configs(manifest, folder, output) for name, data in config.files.items()}
