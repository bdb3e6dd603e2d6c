"""The `mixture` part of a manifest. `reading/mixture.py` reads the same fields without pydantic."""

from shardwright.schemas.fields import Record


class MemberRecord(Record):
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
    files: dict[str, str]  # the link for each file of its `ShardRef`, by field
    prefix: str | None  # of its own .bin and .idx, from `output`, if they are a pair in there
    slice: tuple[int, int, int] | None  # for part of a file: the first and the stop sequence, and how many there are
    slice_documents: tuple[int, int] | None
    origin: str | None
    obstacles: dict[str, str]  # by trainer: why it can't take this shard, and what to do
    first_sample: int  # among its input's samples of its split; one that spans two shards counts in both
    samples: int


class PortionRecord(Record):
    """What one input gives to one split, in one epoch."""

    samples: int
    tokens: int  # in those samples, without padding
    remainder: int  # tokens that fill no sample


class SourceRecord(Record):
    name: str
    share: float  # of the training tokens
    weight: int  # of the training samples, against the other inputs' weights
    portions: dict[str, PortionRecord]  # by split
    members: list[MemberRecord]


class MixtureRecord(Record):
    sequence_length: int
    packing: str  # never `auto`
    order: str
    seed: int
    pad: int | None
    preference: bool
    partition_epoch: int
    samples: dict[str, int]  # by split
    sources: list[SourceRecord]
    refusals: dict[str, str] = {}  # by trainer: why it got no config
