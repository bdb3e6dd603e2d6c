"""What the manifest of a mixture with `after` says about the phases before it."""

from dataclasses import dataclass

OWN_ORDER, MEGATRON_ORDER, EVERY_TOKEN = "shardwright", "megatron", "all"  # the values of `after.replay`
TIERS = "unseen", "seen"


@dataclass(frozen=True)
class Phase:
    """An earlier mixture, as far as it was trained on."""

    name: str
    stream: str  # its `stream_digest`
    replay: str
    samples: int
    budget: int  # all its training samples
    sequence_length: int
    shares: dict[str, float]  # by input
    link: str | None = None  # to its manifest, if `after` names it. Otherwise a later phase leads to it

    @property
    def tokens(self) -> int:
        return self.samples * self.sequence_length


@dataclass(frozen=True)
class Launch:
    """An earlier phase as a part of Megatron's run."""

    phase: str
    stop: int  # the step at which it ends, counted over the whole run
    is_whole: bool  # whether it goes through all its mixture's training samples


@dataclass(frozen=True)
class DataFile:
    """Known by what stays the same when a build is moved or copied."""

    name: str  # with that of its folder
    sample: str  # see `sample_digest`


@dataclass(frozen=True)
class Tier:
    """The unseen tokens of a training shard, or all its others. An input gives its unseen tiers first."""

    tokens: int
    pieces: int
    first_sample: int = 0  # among its input's samples; in the shard's table, the seen tier follows the unseen one
    samples: int = 0


@dataclass(frozen=True)
class History:
    """An input's training tokens, by what earlier phases did with them. One that it holds twice counts once."""

    seen: int
    unseen: int
    set_aside: int  # not seen, but in the seen tier with the rest of their document
    given: tuple[int, ...]  # by each earlier phase, with repeats

    @property
    def tokens(self) -> int:
        return self.seen + self.unseen + self.set_aside
