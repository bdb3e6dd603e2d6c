"""The `runner:` block of a pipeline file."""

from typing import Literal

from pydantic import Field

from shardwright.schemas.fields import PositiveCount, Settings


class RunnerSettings(Settings):
    """Where tasks run. This never changes a dataset's bytes."""

    type: Literal["local"] = Field(default="local", description="The engine that runs the tasks.")
    workers: PositiveCount | None = Field(
        default=None, description="Tasks that run at once. Default: the usable cores."
    )
