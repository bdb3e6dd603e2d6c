"""The folders of a build that were made from data which has been rebuilt since, and that no run has renewed."""

import json
from collections.abc import Mapping, Sequence

from shardwright.cli.inspect.places import FoundCorpus, shown
from shardwright.errors import Error
from shardwright.reading.manifests import UNFINISHED
from shardwright.schemas.manifest import Manifest
from shardwright.steps.validate.findings import Finding
from shardwright.storage.files import open_storage

_REMEDY = "If its step was renamed or removed, `shardwright clean` deletes it. Otherwise run its pipeline again."


def leftovers(found: Sequence[FoundCorpus]) -> dict[str, Finding]:
    """A warning for each of them, by name. None says anything of what the build holds now."""
    manifests = {each.name: each.manifest for each in found if each.manifest}
    findings = {}
    for each in (each for each in found if each.manifest):
        if _is_disabled(each.place):
            cause = "the data beneath it was rebuilt, so it can't be read"
        elif changed := _changed_input(each.name, manifests, frozenset()):
            cause = f"it was made from an earlier {changed!r}, and may hold documents that were removed since"
        else:
            continue
        findings[each.name] = Finding("left-over", "", shown(each.place), "", f"left over: {cause}", _REMEDY)
    return findings


def _is_disabled(folder: str) -> bool:
    """Whether another folder's commit marked it. The mark of its own names what it is becoming."""
    try:
        file = open_storage(f"{folder}/{UNFINISHED}")
        return json.loads(file.read(0, file.size))["becoming"] is None
    except (Error, ValueError, LookupError, TypeError):
        return False


def _changed_input(name: str, manifests: Mapping[str, Manifest], seen: frozenset[str]) -> str | None:
    """The nearest dataset that it was made from and that is another now."""
    for given, fingerprint in manifests[name].inputs.items():
        beside = _beside(name, given)
        if beside not in manifests or beside in (*seen, name):
            continue
        if manifests[beside].fingerprint == fingerprint:
            if changed := _changed_input(beside, manifests, seen | {name}):
                return changed
        elif _made_from_text(beside, manifests, frozenset()):
            return given
    return None


def _made_from_text(name: str, manifests: Mapping[str, Manifest], seen: frozenset[str]) -> bool:
    """Where a corpus was opened, a copy records the hash of its data too, so fingerprints can't be compared."""
    inputs = [_beside(name, given) for given in manifests[name].inputs]
    return name not in seen and all(
        given in manifests and _made_from_text(given, manifests, seen | {name}) for given in inputs
    )


def _beside(name: str, other: str) -> str:
    return name[: name.rfind("/") + 1] + other
