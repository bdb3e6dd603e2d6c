"""Every trainer's config for a mixture."""

from dataclasses import dataclass, field
from importlib import import_module

from shardwright.reading.mixtures.history import EVERY_TOKEN, MEGATRON_ORDER
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.mixtures.tiers import cut_tiers, for_trainers
from shardwright.trainers.compatibility import FAST_LLM, MEGATRON, RETURNN

# Each has `config(mixture, places) -> Config`.
_WRITERS = {MEGATRON: "megatron", FAST_LLM: "fast_llm_mixture", RETURNN: "returnn"}


@dataclass(frozen=True)
class Places:
    """The paths at which the trainer will see the output."""

    root: str  # the pipeline's output folder
    name: str  # of the mixture's folder

    @property
    def folder(self) -> str:
        return f"{self.root}/{self.name}"

    def linked_prefix(self, member: Member) -> str:
        """The prefix of the mixture's own links to the shard's .bin and .idx. Its base name is unique."""
        return f"{self.folder}/{member.files['data'].removesuffix('.bin')}"

    def prefix(self, member: Member) -> str:
        return f"{self.root}/{member.prefix}" if member.prefix else self.linked_prefix(member)


@dataclass(frozen=True)
class Config:
    """One trainer's config files. Only their bytes may depend on `Places`, since the manifest records the rest."""

    trainer: str
    files: dict[str, bytes] = field(default_factory=dict)
    refusal: str | None = None  # why there are no files, and which step would fix that
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def configs(mixture: Mixture, places: Places) -> list[Config]:
    """A trainer that was not asked for keeps only its refusal, which `inspect` and replay go by."""
    blended = for_trainers(mixture)
    made = [
        _unreplayed(mixture, trainer) or import_module(f"shardwright.trainers.{name}").config(blended, places)
        for trainer, name in _WRITERS.items()
    ]
    return [each if mixture.is_for(each.trainer) else Config(each.trainer, refusal=each.refusal) for each in made]


def _unreplayed(mixture: Mixture, trainer: str) -> Config | None:
    """The refusal of a trainer that would be told the wrong tokens as unseen, or can't be told them at all."""
    fitting = (EVERY_TOKEN, MEGATRON_ORDER) if trainer == MEGATRON else (EVERY_TOKEN,)
    for phase in mixture.phases:
        if phase.link and phase.replay not in fitting:
            order = "Megatron's" if phase.replay == MEGATRON_ORDER else "shardwright's own"
            cause = f"what was seen of {phase.name!r} was replayed in {order} order, which is not this trainer's"
            return Config(trainer, refusal=f"{cause}. For it, set `replay: {fitting[-1]}` under `after`.")
    for member in cut_tiers(mixture):
        if member.span_kinds:
            cause = f"the unseen part of {member.name} needs a Megatron index, which holds no spans"
            return Config(trainer, refusal=f"{cause}. Put a `write-shard` or `export` step after the mixture.")
    return None
