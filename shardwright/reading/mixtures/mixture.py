"""A mixture as its manifest describes it. The manifest's pydantic model holds these same classes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from shardwright.errors import DataError, did_you_mean
from shardwright.formats import registry
from shardwright.formats.sample_table import pieces_name, table_name
from shardwright.reading.manifests import (
    MANIFEST,
    Manifest,
    file_faults,
    own_files,
    read_manifest,
    recorded_checksum,
    refuse_unfinished,
)
from shardwright.reading.mixtures.history import DataFile, History, Launch, Phase, Tier
from shardwright.reading.mixtures.later_keys import later
from shardwright.reading.mixtures.schedule import Schedule
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.storage.faults import FaultError, damaged
from shardwright.storage.locations import locate


def _known(cls: Any, described: dict[str, Any]) -> dict[str, Any]:
    return {each.name: described[each.name] for each in fields(cls) if each.name in described}


def _all(cls: Any, described: Sequence[dict[str, Any]] | None) -> tuple[Any, ...]:
    return tuple(cls(**_known(cls, each)) for each in described or ())


def _history(described: dict[str, Any] | None) -> History | None:
    return History(**_known(History, described | {"given": tuple(described["given"])})) if described else None


@dataclass(frozen=True, eq=False)
class Member:
    """One shard of one input."""

    stem: str  # unique in the mixture and free of dots: names its links and its table
    name: str  # in tags
    split: str
    documents: int
    sequences: int
    tokens: int
    format: str
    dtype: str
    span_kinds: list[str]
    files: dict[str, str]  # the link for each file of its `ShardRef`, by role
    prefix: str | None  # of its own .bin and .idx, from `output`, if they are a pair in there
    slice: list[int] | None  # for part of a file: the first and the stop sequence, and how many there are
    slice_documents: list[int] | None
    origin: str | None
    obstacles: dict[str, str]  # by trainer: why it can't take this shard, and what to do
    first_sample: int  # among its input's samples of its split; one that spans two shards counts in both
    samples: int
    masked_tokens: int = 0
    # In a later phase, they say where its samples stand.
    tiers: tuple[Tier, ...] = field(default=(), kw_only=True, metadata=later(decides_samples=True))

    @property
    def is_divided(self) -> bool:
        return bool(self.tiers) and all(tier.pieces for tier in self.tiers)

    def placements(self) -> list[tuple[int, int, int]]:
        """For each run of rows in its table: its first sample among its input's, its length, and its first row."""
        if not self.tiers:
            return [(self.first_sample, self.samples, 0)]
        unseen, seen = self.tiers
        return [(unseen.first_sample, unseen.samples, 0), (seen.first_sample, seen.samples, unseen.samples)]


@dataclass(frozen=True)
class Portion:
    """What one input gives to one split, in one epoch."""

    samples: int
    tokens: int  # in those samples, without padding
    remainder: int  # tokens that fill no sample


@dataclass(frozen=True, eq=False)
class MixtureInput:
    name: str
    share: float  # of the training tokens
    weight: int  # of the training samples, against the other inputs' weights
    portions: dict[str, Portion]  # by split
    members: list[Member]
    history: History | None = field(default=None, kw_only=True, metadata=later(decides_samples=False))
    # Where its training samples of only unseen tokens stop, and where those of none begin. One may lie between.
    tier_edges: tuple[int, ...] = field(default=(), kw_only=True, metadata=later(decides_samples=True))

    def members_of(self, split: str) -> list[Member]:
        return [member for member in self.members if member.split == split]


class Outlook(NamedTuple):
    """What a later phase does with an input's tokens. With padding, samples are taken to be of their mean size."""

    repeated: int
    left_unseen: int
    epochs: float  # over all phases


@dataclass(frozen=True, eq=False)
class Blend:
    """The `mixture` part of a manifest."""

    sequence_length: int
    packing: str  # never `auto`
    order: str
    seed: int
    pad: int | None
    preference: bool
    partition_epoch: int
    samples: dict[str, int]  # by split
    sources: list[MixtureInput]
    refusals: dict[str, str] = field(default_factory=dict, kw_only=True)  # by trainer: why it can have no config
    # Those that were asked for, if not all.
    trainers: list[str] | None = field(default=None, kw_only=True, metadata=later(decides_samples=False))
    validation_sets: str = field(default="one", kw_only=True, metadata=later(decides_samples=False))
    # Those before this one, in order.
    phases: tuple[Phase, ...] = field(default=(), kw_only=True, metadata=later(decides_samples=False))
    global_batch_size: int | None = field(default=None, kw_only=True, metadata=later(decides_samples=False))
    # With a global batch size: those that Megatron's run goes through before this one.
    launches: tuple[Launch, ...] = field(default=(), kw_only=True, metadata=later(decides_samples=False))
    # Each has its ranges in `trace/`.
    seen_files: tuple[DataFile, ...] = field(default=(), kw_only=True, metadata=later(decides_samples=False))

    def is_for(self, trainer: str) -> bool:
        return self.trainers is None or trainer.lower() in self.trainers

    def sources_of(self, split: str) -> list[MixtureInput]:
        """Those that give it samples."""
        return [source for source in self.sources if split in source.portions and source.portions[split].samples]

    def draws(self) -> dict[str, int]:
        """How many training samples each input gives."""
        sources = self.sources_of(TRAIN)
        counts = Schedule([source.weight for source in sources]).counts(self.samples[TRAIN]) if sources else []
        return {source.name: count for source, count in zip(sources, counts, strict=True)}

    def epochs(self) -> dict[str, float]:
        """How often training goes through each input."""
        draws = self.draws()
        return {source.name: draws[source.name] / source.portions[TRAIN].samples for source in self.sources_of(TRAIN)}

    def outlook(self, source: MixtureInput) -> Outlook:
        history, portion, count = source.history, source.portions[TRAIN], self.draws()[source.name]
        assert history
        epochs, rest = divmod(count, portion.samples)
        if self.packing == "concatenate":
            given = count * self.sequence_length
        else:
            fresh = source.tier_edges[0]
            given = epochs * portion.tokens + history.unseen * min(rest, fresh) // max(fresh, 1)
            given += (portion.tokens - history.unseen) * max(rest - fresh, 0) // max(portion.samples - fresh, 1)
        unseen = min(history.unseen, portion.tokens)
        overall = (sum(history.given) + given) / history.tokens
        return Outlook(max(given - unseen, 0), history.unseen - min(given, unseen), overall)


@dataclass(frozen=True, eq=False)
class Mixture(Blend):
    folder: str
    fingerprint: str
    vocab_size: int | None
    end_marker: int | None
    listed: dict[str, dict[str, Any]]  # the record of each file and link, by path

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        folder = locate(path).removesuffix(f"/{MANIFEST}")
        refuse_unfinished(folder)
        manifest = read_manifest(folder)
        if not manifest or not manifest.get("mixture"):
            kind = "an export" if manifest and manifest.get("export") else "a dataset"
            cause = f"this is {kind}, not a mixture" if manifest else "there is no mixture here"
            raise damaged(folder, "", cause, "Give the folder that a `read-dataset` step wrote.")
        try:
            return cls.of(folder, manifest)
        except (KeyError, TypeError, AttributeError):
            raise damaged(f"{folder}/{MANIFEST}", "", "its mixture is malformed", "Run the pipeline again.") from None

    @classmethod
    def of(cls, folder: str, manifest: Manifest) -> Self:
        """Touches no file."""
        described, tokenizer = manifest["mixture"], manifest["tokenizer"] or {}
        sources = [
            MixtureInput(
                source["name"],
                source["share"],
                source["weight"],
                {split: Portion(**_known(Portion, portion)) for split, portion in source["portions"].items()},
                [Member(**_known(Member, m | {"tiers": _all(Tier, m.get("tiers"))})) for m in source["members"]],
                history=_history(source.get("history")),
                tier_edges=tuple(source.get("tier_edges", ())),
            )
            for source in described["sources"]
        ]
        earlier = {
            "phases": _all(Phase, described.get("phases")),
            "launches": _all(Launch, described.get("launches")),
            "seen_files": _all(DataFile, described.get("seen_files")),
        }
        return cls(
            **_known(Blend, described | {"sources": sources} | earlier),
            folder=folder,
            fingerprint=manifest["fingerprint"],
            vocab_size=tokenizer.get("vocab_size"),
            end_marker=tokenizer.get("end_marker"),
            listed={file["path"]: file for file in own_files(manifest)},
        )

    def require_split(self, split: str) -> None:
        if split not in self.samples:
            listed = ", ".join(map(repr, self.samples))
            raise DataError(f"{self.folder} has no split {split!r}, only {listed}.{did_you_mean(split, self.samples)}")

    def rebuilt(self) -> FaultError:
        return damaged(self.folder, "", "the mixture was rebuilt after it was opened", "Open it again.")

    def ref(self, member: Member) -> ShardRef:
        """Refuses a member whose files have changed since the mixture was made."""
        table = table_name(member.stem)
        if recorded_checksum(f"{self.folder}/{table}", self.folder) not in (None, self.listed[table]["blake3"]):
            raise self.rebuilt()
        names = [*member.files.values(), table, *[pieces_name(member.stem)] * member.is_divided]
        for fault in file_faults(self.folder, [self.listed[name] for name in names]):
            raise FaultError(fault)
        return self.unchecked_ref(member)

    def unchecked_ref(self, member: Member) -> ShardRef:
        files = {role: f"{self.folder}/{name}" for role, name in member.files.items()}
        return ShardRef(
            member.name,
            member.split,
            data=files.pop("data"),
            side=files,
            format=registry.named(member.format),
            dtype=member.dtype,
            documents=(member.slice_documents[0], member.slice_documents[1]) if member.slice_documents else None,
            origin=member.origin,
        )
