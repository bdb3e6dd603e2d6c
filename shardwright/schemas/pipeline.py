"""The top level of a pipeline file. Each step is checked by its own class."""

from pathlib import Path
from typing import Any

from pydantic import Field

from shardwright.schemas.fields import Name, Settings
from shardwright.schemas.runner import RunnerSettings


class PipelineFile(Settings):
    output: Path = Field(default=Path("build"), description="A step that writes gets the folder <output>/<name>/.")
    vars: dict[str, Any] | None = Field(
        default=None, description="Values for ${name}, which --set name=value overrides."
    )
    runner: RunnerSettings | None = Field(default=None, description="Where tasks run.")
    steps: list[Any] = Field(min_length=1, description="It lists the steps in order, each with a `type`.")


class Group(Settings):
    """Steps that are repeated for each entry of a mapping."""

    each: dict[Name, dict[str, Any] | None] = Field(
        min_length=1, description="It maps each entry's key to its variables; the key itself is ${key}."
    )
    steps: list[Any] = Field(min_length=1, description="It lists the steps to repeat.")
