"""`pipeline.lock`: what a build was made from, and what came of it. It holds no absolute path and no time."""

import json
from typing import Annotated, Any, Literal

from pydantic import Field

from shardwright.schemas.fields import Settings
from shardwright.schemas.manifest import StepRecord, TokenizerRecord
from shardwright.storage.hub_commits import COMMIT

FORMAT_VERSION = 1
_LEVELS = 4  # which gives each input, and each step's settings, one line


class LockedInput(Settings):
    kind: Literal["source", "side source", "opened corpus", "dataset"]  # a dataset has its own step's entry
    name: str
    files: int | None = None
    size: int | None = None
    digest: str | None = None  # one for all of its files
    limited: bool = False  # `limit` was reached in the last of these files, so later ones don't count
    tokenizer: TokenizerRecord | None = None
    tokenizer_file: str | None = None  # a checksum


class LockedStep(Settings):
    """A step that writes, with those that stream into it."""

    settings: list[StepRecord]
    inputs: list[LockedInput]
    modules: dict[str, str] = {}  # as in `trace/modules.json`
    documents: int
    tokens: int
    fingerprint: str


class LockedBuild(Settings):
    format_version: int
    hub: dict[str, Annotated[str, Field(pattern=f"^{COMMIT}$")]] = {}
    steps: dict[str, LockedStep]

    def to_bytes(self) -> bytes:
        return f"{_spelt(self.model_dump(exclude_defaults=True))}\n".encode()


def _spelt(value: Any, level: int = 0) -> str:
    """Sorted JSON in few lines."""
    if level == _LEVELS or not value or not isinstance(value, dict | list):
        return json.dumps(value, sort_keys=True)
    if isinstance(value, dict):
        ends, items = "{}", [f"{json.dumps(key)}: {_spelt(value[key], level + 1)}" for key in sorted(value)]
    else:
        ends, items = "[]", [_spelt(item, level + 1) for item in value]
    indent = "  " * level
    lines = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{ends[0]}\n{lines}\n{indent}{ends[1]}"
