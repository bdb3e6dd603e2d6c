"""Where an output folder keeps what is no part of its datasets."""

import os
from pathlib import Path

LOCK = "lock"
DEPENDENT = ".dependent"  # ends the name of a file that holds the path of one
_KEPT = {"dependents", "first-rows", "ids", "passed", "stamps.json", "steps", "tokenizers", "upgraded.json"}
_OURS = {*_KEPT, LOCK, "permits", "run", "shared", "slurm", "temporary"}
_SIGNS = (f"dependents/*{DEPENDENT}", "slurm/shardwright-*", "steps/*/building", "steps/*/manifest.json")


def state_folder(output: Path) -> Path:
    """`.state`, unless that is somebody else's."""
    usual, other = output / ".state", output / ".shardwright-state"
    try:
        names = {name for name in os.listdir(usual) if not name.endswith(".partial")}
    except OSError:
        return other if os.path.isfile(usual) or os.path.exists(other) else usual
    # A name such as `shared` proves nothing alone. People delete a lock that they take for stale.
    is_signed = len(names) != 1 or names <= {LOCK, "stamps.json"} or any(any(usual.glob(each)) for each in _SIGNS)
    is_ours = (is_signed and names <= _OURS) or {LOCK, "steps"} <= names
    return usual if is_ours and not other.exists() else other


def dependents_folders(folder: Path) -> list[Path]:
    """Where other outputs register their links to a dataset: in its step's state or, without one, in its own folder."""
    return [state_folder(folder.parent) / "steps" / folder.name / "dependents", state_folder(folder) / "dependents"]


def replaced_streams_file(mixture: Path) -> Path:
    """Lists what the earlier builds in a mixture's folder gave."""
    return state_folder(mixture.parent) / "steps" / mixture.name / "replaced.json"
