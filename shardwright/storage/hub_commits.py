"""Which commit a name on the Hugging Face Hub stands for."""

import re
from collections.abc import Mapping
from typing import Literal

COMMIT = "[0-9a-f]{40}"
Repository = Literal["dataset", "tokenizer"]


class HubCommits:
    """A lock file's commits, and those that a plan found. No step sees them, so they change no recorded setting."""

    def __init__(self, locked: Mapping[str, str] | None = None) -> None:
        self._locked = locked or {}
        self.found: dict[str, str] = {}

    def revision(self, kind: Repository, name: str, revision: str | None) -> str | None:
        """What to ask the hub for. Another `revision` than the locked one is taken as it is written."""
        return self._locked.get(_key(kind, name, revision), revision)

    def note(self, kind: Repository, name: str, revision: str | None, commit: str) -> None:
        if re.fullmatch(COMMIT, commit):
            self.found[_key(kind, name, revision)] = commit


def _key(kind: Repository, name: str, revision: str | None) -> str:
    return f"{kind} {name}@{revision or 'main'}"
