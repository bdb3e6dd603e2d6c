"""Where a shard is: enough to open it in any process."""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from shardwright.batches.documents import MASKED
from shardwright.formats.attributes import (
    AttributeFile,
    RenumberedAttributes,
    attribute_rows_name,
    attributes_name,
    linked_attributes_name,
)
from shardwright.formats.format import INDEX, MASK, METADATA, Format
from shardwright.formats.mask import MaskSpans, linked_mask_name
from shardwright.formats.registry import format_of, open_shard, recognise
from shardwright.formats.shard import Numbered, Shard
from shardwright.formats.sliced import SlicedShard
from shardwright.formats.trace import Trace, trace_name
from shardwright.formats.view import RenumberedOrigins, inherit, numbers_name, read_numbers, spans_index_name
from shardwright.storage.files import open_storage
from shardwright.storage.remote import is_url, pin

__all__ = ["INDEX", "MASK", "METADATA", "ShardRef"]

TRAIN = "train"
# The roles of side files that no format states. For those of a view, see `formats/view.py` and `formats/attributes.py`.
TRACE, NUMBERS, SPANS_INDEX = "trace", "numbers", "spans_index"
ATTRIBUTE_ROLES = ATTRIBUTES, ATTRIBUTE_ROWS = "attributes", "attribute_rows"
SIDE_ROLES = INDEX, MASK, METADATA, TRACE, NUMBERS, SPANS_INDEX, *ATTRIBUTE_ROLES


@dataclass(frozen=True)
class ShardRef:
    name: str  # unique in its catalog, and the name for a view or conversion of this shard
    split: str
    data: str  # an absolute path or a URL, like the side files
    side: Mapping[str, str] = field(default_factory=dict, hash=False)  # by role
    format: Format | None = None  # None: told by content, when it is opened
    dtype: str | None = None  # of bare tokens
    documents: tuple[int, int] | None = None  # the half-open range of a Fast-LLM slice
    label: str = ""  # the name in tags and ids, if that is not `name`: the slices of a file share theirs
    origin: str | None = None  # of a view: the shard in the ids of documents that have no trace

    @classmethod
    def stored(
        cls,
        folder: str | os.PathLike[str],
        format: Format,
        name: str,
        split: str,
        listed: Container[str],
        origin: str | None = None,
    ) -> Self:
        """A shard that shardwright wrote, given the names of its files and links. Touches no file."""
        own = attributes_name(name)
        names = {
            MASK: linked_mask_name(name),
            TRACE: trace_name(name),
            NUMBERS: numbers_name(name),
            SPANS_INDEX: spans_index_name(name),
            ATTRIBUTES: own if own in listed else linked_attributes_name(name),
            ATTRIBUTE_ROWS: attribute_rows_name(name),
        } | {role: name + suffix for role, suffix in format.side_suffixes.items()}
        side = {role: f"{folder}/{file}" for role, file in names.items() if file in listed}
        return cls(name, split, f"{folder}/{name}{format.data_suffix}", side, format, origin=origin)

    @property
    def index(self) -> str | None:
        return self.side.get(INDEX)

    @property
    def trace(self) -> str | None:
        return self.side.get(TRACE)

    @property
    def by_role(self) -> dict[str, str]:
        """Every file, in a fixed order, the data file first."""
        return {"data": self.data} | {role: self.side[role] for role in SIDE_ROLES if role in self.side}

    @property
    def files(self) -> tuple[str, ...]:
        return tuple(self.by_role.values())

    def without_attributes(self) -> Self:
        return replace(self, side={role: file for role, file in self.side.items() if role not in ATTRIBUTE_ROLES})

    def pinned(self) -> "ShardRef":
        """With each URL held to its present version, so that no two tasks or workers can read different ones."""
        if not any(map(is_url, self.files)):
            return self
        files = {role: pin(file) if is_url(file) else file for role, file in self.by_role.items()}
        return replace(self, data=files.pop("data"), side=files)

    def find_format(self) -> Format:
        index = open_storage(self.index) if self.index else None
        return self.format or format_of(open_storage(self.data), index, self.dtype)

    def open(self, check: bool = True) -> Shard:
        """Without `check`, only headers and sizes are checked, and `faults()` can list the rest."""
        index, data = open_storage(self.index) if self.index else None, open_storage(self.data)
        format = self.format or format_of(data, index, self.dtype)
        shard = format.open(self.label or self.name, data, index, self.dtype)
        if spans_index := self.side.get(SPANS_INDEX):
            inherit(shard, open_shard(self.name, data, open_storage(spans_index)))
        elif index and not format.span_kinds and (beneath := recognise(data)):  # a view of a file that describes itself
            inherit(shard, beneath.open(self.name, data))
        if metadata := self.side.get(METADATA):
            format.read_metadata(shard, open_storage(metadata))
        if mask := self.side.get(MASK):
            shard.mask = MaskSpans(shard, open_storage(mask))
            shard.spans = {MASKED: shard.mask}
        if self.trace:
            shard.origins = Trace(self.trace, None if self.origin else shard.num_documents)
        elif self.origin and not shard.ids_in_index:
            shard.origins = Numbered(self.origin)
        if numbers := self.side.get(NUMBERS):
            shard.origins = RenumberedOrigins(shard.origins, read_numbers(numbers, shard.num_documents))
        if attributes := self.side.get(ATTRIBUTES):
            shard.attributes = AttributeFile(attributes, None if self.origin else shard.num_documents)
            if rows := self.side.get(ATTRIBUTE_ROWS):
                shard.attributes = RenumberedAttributes(shard.attributes, read_numbers(rows, shard.num_documents))
        if self.documents:
            shard = SlicedShard(shard, *self.documents)
        if check:
            shard.check()
        return shard
