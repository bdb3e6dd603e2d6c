"""What a folder that shardwright wrote says about itself, read without pydantic."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from shardwright.formats.fast_llm.frame import SUFFIX
from shardwright.formats.faults import Fault, FaultError, damaged
from shardwright.formats.locations import is_file, is_folder, locate
from shardwright.formats.storage import open_storage
from shardwright.formats.trace import trace_name
from shardwright.reading.refs import ShardRef

MANIFEST = "manifest.json"
UNFINISHED = "UNFINISHED"
VERSION = 1
_REBUILD = "Copy the whole folder again, or rerun the pipeline that builds it."

Manifest = dict[str, Any]


def refuse_unfinished(folder: str) -> None:
    if is_file(f"{folder}/{UNFINISHED}"):
        cause = f"this dataset is marked {UNFINISHED}: a run is replacing its files, or was stopped while it did"
        raise damaged(folder, "", cause, "Let that run end, or run the pipeline again to complete it.")


def read_manifest(folder: str) -> Manifest | None:
    """None if the folder has no manifest, or one that another tool wrote."""
    file = f"{folder}/{MANIFEST}"
    if not is_file(file):
        return None
    storage = open_storage(file)
    text = storage.read(0, storage.size)
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        # Passing over a damaged manifest of ours would mix the held-out shards into `train`.
        if b'"rows_read"' in text or is_folder(f"{folder}/trace"):
            raise damaged(file, "", f"it is not JSON ({error})", _REBUILD) from None
        return None
    if not isinstance(manifest, dict) or len({"version", "fingerprint", "shards", "dropped"} & manifest.keys()) < 3:
        return None
    if manifest.get("version") != VERSION:
        cause = f"its version is {manifest.get('version')!r:.20}, and this shardwright reads version {VERSION}"
        raise damaged(file, "", cause, "Upgrade shardwright.")
    if not _well_formed(manifest):
        raise damaged(file, "", "its list of shards and files is malformed, or names a file elsewhere", _REBUILD)
    return manifest


def _well_formed(manifest: Manifest) -> bool:
    try:
        names = [shard[key] for shard in manifest["shards"] for key in ("name", "split")]
        files = every_file(manifest)
        return (
            all(isinstance(name, str) and name and "/" not in name and "\0" not in name for name in names)
            and all(type(file["size"]) is int and "\0" not in file["path"] for file in files)
            and not any({"", ".."} & {*file["path"].split("/")} for file in files)
        )
    except (KeyError, TypeError, AttributeError):
        return False


def every_file(manifest: Manifest) -> list[dict[str, Any]]:
    return [*(file for shard in manifest["shards"] for file in shard["files"]), *manifest.get("files", [])]


def file_faults(folder: str, files: Iterable[dict[str, Any]]) -> Iterator[Fault]:
    """The listed files that are missing or have another size."""
    for file in files:
        location = f"{folder}/{file['path']}"
        try:
            size = open_storage(location).size
        except FaultError as error:
            yield Fault(location, "", f"{MANIFEST} lists it, but it is missing ({error.fault.cause})", _REBUILD)
            continue
        if size != file["size"]:
            yield Fault(location, "", f"it has {size:,} bytes, but {MANIFEST} says {file['size']:,}", _REBUILD)


def shards_of_manifest(folder: str | os.PathLike[str], manifest: Manifest) -> list[ShardRef]:
    """Touches no file."""
    root, refs = locate(folder), []
    for shard in manifest["shards"]:
        name, listed = shard["name"], {file["path"] for file in shard["files"]}
        trace = f"{root}/{trace_name(name)}" if trace_name(name) in listed else None
        if name + SUFFIX in listed and f"{name}.idx" not in listed:
            refs.append(ShardRef(name, shard["split"], f"{root}/{name}{SUFFIX}", None, trace))
        else:
            refs.append(ShardRef(name, shard["split"], f"{root}/{name}.bin", f"{root}/{name}.idx", trace))
    return refs
