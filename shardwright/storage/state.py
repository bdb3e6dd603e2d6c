"""Where an output folder keeps what is no part of its datasets."""

import os
from pathlib import Path

LOCK = "lock"
_KEPT = {"first-rows", "ids", "passed", "stamps.json", "steps", "tokenizers", "upgraded.json"}
_OURS = {*_KEPT, LOCK, "permits", "run", "shared", "slurm", "temporary"}
_SIGNS = ("slurm/shardwright-*", "steps/*/building", "steps/*/manifest.json")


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


def replaced_streams_file(mixture: Path) -> Path:
    """Lists what the earlier builds in a mixture's folder gave."""
    return state_folder(mixture.parent) / "steps" / mixture.name / "replaced.json"
