"""The custom step that custom_step.yaml uses."""

from typing import Any

from pydantic import Field

from shardwright.steps import RowStep


class DropShort(RowStep):
    """Drop rows with little text."""

    min_chars: int = Field(200, ge=0, description="The fewest characters that a row's text may have.")

    def process(self, row: dict[str, Any]) -> dict[str, Any] | None:
        return row if len(row["text"]) >= self.min_chars else None
