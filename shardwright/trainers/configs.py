"""Every trainer's config for a mixture."""

from dataclasses import dataclass, field
from importlib import import_module

from shardwright.reading.mixtures.mixture import Member, Mixture

# Each has `config(mixture, places) -> Config`.
_WRITERS = ("megatron", "fast_llm_mixture", "returnn")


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
    made = [import_module(f"shardwright.trainers.{name}").config(mixture, places) for name in _WRITERS]
    return [each if mixture.is_for(each.trainer) else Config(each.trainer, refusal=each.refusal) for each in made]
