"""`manifest.json`: what a folder holds and how it was made.

Nothing here may depend on the clock, the host, the folder, the engine or how the work was cut.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, computed_field, model_serializer

from shardwright.formats.format import Format
from shardwright.reading.mixtures.later_keys import without_defaults
from shardwright.reading.mixtures.mixture import Blend
from shardwright.reading.refs import ShardRef
from shardwright.schemas.fields import Record

_LATER_KEYS = ("export", "attributes", "repeated", "has_repeats", "named_splits")


class TokenizerRecord(Record):
    name: str  # the hub name, or the last part of the path
    identity: str  # a digest of what decides the IDs; datasets merge only if theirs are equal
    vocab_size: int  # the largest ID + 1
    bos: list[int] = []  # put before each document
    eos: int | None = None  # put after each document
    end_marker: int | None = None  # the tokenizer's own, appended or not; the default padding

    def without_markers(self) -> Self:
        return self.model_copy(update={"bos": [], "eos": None})


class FileRecord(Record):
    path: str  # from the manifest's folder
    size: int
    blake3: str


class LinkRecord(Record):
    """A symbolic link to another dataset's file, and how to tell that it is still the same file."""

    path: str
    size: int
    sample: str  # see `sample_digest`
    blake3: str | None = None  # what the manifest beside that file said of it


class ShardRecord(Record):
    name: str
    split: str
    documents: int
    sequences: int
    tokens: int
    spans: dict[str, int] = {}  # ranges, by kind
    masked_tokens: int = 0
    files: list[FileRecord]
    # Of a view:
    links: list[LinkRecord] = []
    contiguous: bool = True  # its entries cover the data file once and in order, as Megatron's slices assume
    origin: str | None = None  # the shard in the ids of documents that have no trace

    def ref(self, folder: Path, format: Format) -> ShardRef:
        listed = {file.path for file in self.files} | {link.path for link in self.links}
        return ShardRef.stored(folder, format, self.name, self.split, listed, self.origin)


class StepRecord(Record):
    name: str
    type: str
    version: int
    settings: dict[str, Any]


class ExportSplit(Record):
    rows: int
    tokens: int
    files: int


class ExportRecord(Record):
    """The `export` part of a manifest, in which a row counts as a document."""

    layout: str  # what the columns mean
    packed: bool  # a row may hold several documents
    columns: list[str]
    longest: int  # the tokens of a row
    splits: dict[str, ExportSplit]


class Manifest(Record):
    version: Literal[1] = 1
    format: str  # a format's name, an export's, or `mixture`
    dtype: str
    documents: int
    sequences: int
    tokens: int
    masked_tokens: int = 0  # inside a loss-masking span, or a pair's prompts
    rows_read: int  # = documents + dropped - repeated
    dropped: dict[str, int] = {}
    noted: dict[str, int] = {}
    tokenizer: TokenizerRecord | None = None
    fingerprint: str = ""
    settings: list[StepRecord] = []  # the steps that ran as one pass to make this, the writer last
    inputs: dict[str, str] = {}  # the fingerprints of the datasets that it was made from, by step name
    shards: list[ShardRecord] = []
    files: list[FileRecord] = []  # those that belong to no one shard
    links: list[LinkRecord] = []
    max_tokens: int | None = None  # no sequence is longer
    windows: bool = False  # a document may hold tokens of several source rows, and has the id of the first
    located: list[str] = []  # files that hold absolute paths, so they have no checksum and each run renews them
    mixture: Blend | None = None
    export: ExportRecord | None = None
    attributes: dict[str, str] = {}  # their types, which are the same in every shard
    repeated: int = 0  # the documents that this step added as copies of others
    has_repeats: bool = False  # this step or an earlier one was told to repeat documents
    named_splits: list[str] = []  # those that no setting asked for: only the names of opened files gave them

    @model_serializer(mode="wrap")
    def _later_keys_only_if_set(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """A new key in other manifests would change their fingerprints, and rebuild all that is made from them."""
        dumped = {key: value for key, value in serialize(self).items() if value or key not in _LATER_KEYS}
        if dumped.get("mixture"):
            dumped["mixture"] = without_defaults(self.mixture, dumped["mixture"])
        return dumped

    @computed_field  # type: ignore[prop-decorator]
    @property
    def trained_tokens(self) -> int:
        return self.tokens - self.masked_tokens

    @classmethod
    def of_shards(cls, shards: Sequence[ShardRecord], **rest: Any) -> Self:
        names = ("documents", "sequences", "tokens", "masked_tokens")
        counts = {name: sum(getattr(shard, name) for shard in shards) for name in names}
        return cls.model_validate({"shards": shards, **counts, **rest})

    def every_file(self) -> list[FileRecord]:
        return [*(file for shard in self.shards for file in shard.files), *self.files]

    def every_link(self) -> list[LinkRecord]:
        return [*(link for shard in self.shards for link in shard.links), *self.links]
