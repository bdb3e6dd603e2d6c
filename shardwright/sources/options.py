"""What a reader is asked for."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

# The roles that decide the kind of row.
KINDS = (("text",), ("prompt", "completion"), ("chosen", "rejected"), ("messages",), ("tokens",))
STRUCTURED = ("messages", "tools", "tokens", "loss_masking_spans")


@dataclass(frozen=True)
class Options:
    format: str = "auto"
    document_per: str = "file"
    columns: dict[str, str] = field(default_factory=lambda: {"text": "text"})  # role: field
    where: dict[str, Any] = field(default_factory=dict)  # field: a list of values, or a dict with min and max
    exclude_ids: frozenset[str] = frozenset()
    invalid_text: str = "fail"

    @cached_property
    def fields(self) -> list[str]:
        """All that is decoded."""
        return list(dict.fromkeys([*self.columns.values(), *self.where]))

    @cached_property
    def required(self) -> tuple[str, ...]:
        """The roles that every row must have."""
        return next(kind for kind in KINDS if all(role in self.columns for role in kind))
