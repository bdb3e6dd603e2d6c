"""The steps of a pipeline, and the three bases of custom ones."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwright.steps.annotate import Annotate
    from shardwright.steps.convert import Convert
    from shardwright.steps.decode import Decode
    from shardwright.steps.decontaminate import Decontaminate
    from shardwright.steps.deduplicate import Deduplicate
    from shardwright.steps.document_step import DocumentStep
    from shardwright.steps.export import Export
    from shardwright.steps.open import Open
    from shardwright.steps.read_dataset import ReadDataset
    from shardwright.steps.reindex import Reindex
    from shardwright.steps.resegment import Resegment
    from shardwright.steps.row_step import RowStep
    from shardwright.steps.source import Source
    from shardwright.steps.tokenize import Tokenize
    from shardwright.steps.validate import Validate
    from shardwright.steps.view_step import ViewStep
    from shardwright.steps.write_shard import WriteShard

# A step's file is its class's name in snake case, and its `type` the same with hyphens.
__all__ = [
    "Annotate",
    "Convert",
    "Decode",
    "Decontaminate",
    "Deduplicate",
    "DocumentStep",
    "Export",
    "Open",
    "ReadDataset",
    "Reindex",
    "Resegment",
    "RowStep",
    "Source",
    "Tokenize",
    "Validate",
    "ViewStep",
    "WriteShard",
]


def _module_of(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)[1:]


_BUILT_IN = {_module_of(name).replace("_", "-"): name for name in __all__ if not name.endswith("Step")}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"shardwright.steps.{_module_of(name)}"), name)
    raise AttributeError(f"module 'shardwright.steps' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
