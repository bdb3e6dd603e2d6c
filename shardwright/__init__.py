"""Build, check, reshape and convert the token corpora that language models train on.

The names here and in `shardwright.steps` are the public surface. Every other module is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwright.errors import Error

if TYPE_CHECKING:
    from shardwright import steps
    from shardwright.pipeline.api import Pipeline
    from shardwright.reading.dataset import open
    from shardwright.reading.document import Document
    from shardwright.reading.mixtures.collating import collate
    from shardwright.reading.mixtures.sampling import samples
    from shardwright.reading.returnn.dataset import MegatronDataset

__version__ = "0.4.0"
__all__ = ["Document", "Error", "MegatronDataset", "Pipeline", "collate", "open", "samples", "steps"]

# Loaded on first use, so that a training job never imports what only a pipeline needs.
_HOMES = {
    "Document": "reading.document",
    "MegatronDataset": "reading.returnn.dataset",
    "Pipeline": "pipeline.api",
    "collate": "reading.mixtures.collating",
    "open": "reading.dataset",
    "samples": "reading.mixtures.sampling",
}


def __getattr__(name: str) -> Any:
    if name == "steps":
        return import_module("shardwright.steps")
    if name in _HOMES:
        return getattr(import_module(f"shardwright.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'shardwright' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
