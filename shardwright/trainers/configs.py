"""Every trainer's config for a mixture."""

from dataclasses import dataclass, field
from importlib import import_module

from shardwright.reading.mixtures.history import EVERY_TOKEN, MEGATRON_ORDER
from shardwright.reading.mixtures.mixture import Blend, Member, Mixture
from shardwright.reading.mixtures.tiers import cut_tiers, for_trainers
from shardwright.trainers.compatibility import FAST_LLM, MEGATRON, NANOTRON, OLMO_CORE, OWN_FORMATS, RETURNN
from shardwright.trainers.whole_files import format_refusals, has_own_format

# Each has `config(mixture, places) -> Config`.
_WRITERS = {
    MEGATRON: "megatron",
    FAST_LLM: "fast_llm_mixture",
    RETURNN: "returnn",
    NANOTRON: "nanotron",
    OLMO_CORE: "olmo_core",
}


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
    links: dict[str, str] = field(default_factory=dict)  # its own, each to the data file of the member with that stem
    refusal: str | None = None  # why there are no files, and which step would fix that
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def configs(mixture: Mixture, places: Places) -> list[Config]:
    """A trainer that was not asked for keeps only its refusal, which `inspect` and replay go by."""
    blended = for_trainers(mixture)
    made = [
        _unreplayed(mixture, trainer) or import_module(f"shardwright.trainers.{name}").config(blended, places)
        for trainer, name in _WRITERS.items()
        if _concerns(mixture, trainer)
    ]
    return [each if mixture.is_for(each.trainer) else Config(each.trainer, refusal=each.refusal) for each in made]


def refusal(blend: Blend, trainer: str) -> str | None:
    """Why a finished mixture has no config for the trainer, or would have none if it were asked for."""
    return blend.refusals.get(trainer) if _concerns(blend, trainer) else next(format_refusals(trainer, blend), None)


def _concerns(blend: Blend, trainer: str) -> bool:
    """A trainer that reads only its own format goes unmentioned, unless it is named or an input has that format."""
    return trainer not in OWN_FORMATS or trainer.lower() in (blend.trainers or ()) or has_own_format(trainer, blend)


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
