"""`trace/inputs.json`: what each input of a dataset gave. It is also the table of contents of the shard cache."""

import json
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import SerializerFunctionWrapHandler, model_serializer

from shardwright.batches.ragged import Array
from shardwright.schemas.fields import Record

INPUTS_FILE = "trace/inputs.json"


class BadRowRecord(Record):
    row: int
    cause: str


class SourceFileRecord(Record):
    name: str
    size: int
    digest: str
    rows: int  # read; `given` of them passed the source's own filters
    given: int
    limited: bool  # `limit` was reached in this file, so later files were not read
    documents: dict[str, int]  # by split
    dropped: dict[str, int]
    noted: dict[str, int]
    bad_rows: list[BadRowRecord]
    # Only with `exclude_ids`: see `spell_places`. It is one string, since every run parses this file.
    matched_ids: str | None = None
    kinds: dict[str, str] = {}  # of the attributes for which one of its documents has a value

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> Any:
        values = dump(self)
        if self.matched_ids is None:
            del values["matched_ids"]
        if not self.kinds:
            del values["kinds"]
        return values


def spell_places(places: Array) -> str:
    """Places in the sorted list of ids, as the gap from each to the next."""
    return " ".join(map(str, np.diff(np.unique(places).astype(np.int64), prepend=0).tolist()))


def read_places(spelt: str) -> Array:
    return np.cumsum(np.array(spelt.split(), np.int64)).astype("<u4")


class SourceFileIdentity(NamedTuple):
    name: str
    size: int
    digest: str
    limited: bool


def read_identities(folder: Path) -> list[list[SourceFileIdentity]]:
    return parse_identities((folder / INPUTS_FILE).read_bytes())


def parse_identities(data: bytes) -> list[list[SourceFileIdentity]]:
    """Each stream's files. `Inputs.read` would take about 2 kB for each."""

    def shrunk(value: dict[str, Any]) -> Any:
        is_file = isinstance(value.get("bad_rows"), list)
        return SourceFileIdentity(*(value[key] for key in SourceFileIdentity._fields)) if is_file else value

    inputs = json.loads(data, object_hook=shrunk)["inputs"]
    return [given.get("files", []) for given in inputs if given.get("recipe")]


class InputRecord(Record):
    name: str  # of the step
    documents: dict[str, int]  # by split
    recipe: str | None = None  # for a stream: equal recipes make equal documents from equal files
    spans_dropped: bool = False
    files: list[SourceFileRecord] = []
    attributes: dict[str, str] = {}  # the field of each that the source names

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: SerializerFunctionWrapHandler) -> Any:
        return {key: value for key, value in dump(self).items() if value or key != "attributes"}


class Inputs(Record):
    """In the order in which their documents were written, before any shuffle."""

    inputs: list[InputRecord]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate(json.loads((folder / INPUTS_FILE).read_bytes()))
