"""What a folder that shardwright wrote says about itself, read without pydantic."""

import json
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from shardwright.formats import registry
from shardwright.reading.refs import ShardRef
from shardwright.storage.faults import Fault, FaultError, damaged
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file, is_folder, locate
from shardwright.storage.remote import LINKS

MANIFEST = "manifest.json"
UNFINISHED = "UNFINISHED"
OUTSIDE = "_linked"  # in a copy of an output: what lay outside the original. No step can have this name
TOKENIZER_FILE = "trace/tokenizer.json"
VERSION = 1
_REBUILD = "Copy the whole folder again, or rerun the pipeline that builds it."

Manifest = dict[str, Any]


def refuse_unfinished(folder: str) -> None:
    if is_file(f"{folder}/{UNFINISHED}"):
        remedy = "Run its pipeline again to complete it, or wait if that is running."
        try:
            said = json.loads((mark := open_storage(f"{folder}/{UNFINISHED}")).read(0, mark.size))
            reason, remedy = str(said["reason"]), str(said.get("remedy", remedy))
        except (ValueError, LookupError, TypeError):
            reason = "a run did not finish it"
        cause = f"this dataset is marked {UNFINISHED}: {reason}"
        raise damaged(folder, "", cause, remedy)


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
        names.append(manifest["format"])
        files, blend = every_file(manifest), manifest.get("mixture")
        members = [member for source in blend["sources"] for member in source["members"]] if blend else []
        names += [*(blend["samples"] if blend else ()), *(member["split"] for member in members)]
        paths = [*(file["path"] for file in files), *manifest.get("located", [])]
        paths += [f"{member['prefix']}.bin" for member in members if member["prefix"]]
        return (
            all(isinstance(name, str) and name and "/" not in name and "\0" not in name for name in names)
            and all(type(file["size"]) is int for file in files)
            and not any("\0" in path or {"", ".."} & {*path.split("/")} for path in paths)
            and {name for member in members for name in member["files"].values()} <= {file["path"] for file in files}
        )
    except (KeyError, TypeError, AttributeError):
        return False


def own_files(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The files and links of a shard, or those of a manifest that belong to no shard."""
    return [*record.get("files", []), *record.get("links", [])]


def every_file(manifest: Manifest) -> list[dict[str, Any]]:
    return [file for record in (*manifest["shards"], manifest) for file in own_files(record)]


def file_faults(folder: str, files: Iterable[dict[str, Any]]) -> Iterator[Fault]:
    """The listed files that are missing or have another size, and the links whose file has changed."""
    for file in files:
        location = f"{folder}/{file['path']}"
        try:
            size = open_storage(location).size
        except FaultError as error:
            if "sample" in file and os.path.islink(location) and not os.path.exists(location):
                yield _stale(location, "was moved or deleted")
            elif error.fault.file.endswith(f"/{LINKS}"):
                yield error.fault
            else:
                yield Fault(location, "", f"{MANIFEST} lists it, but it is missing ({error.fault.cause})", _REBUILD)
            continue
        if "sample" in file and (change := _change_beneath(location, file)):
            yield _stale(location, change)
        elif size != file["size"]:
            yield Fault(location, "", f"it has {size:,} bytes, but {MANIFEST} says {file['size']:,}", _REBUILD)


def _stale(location: str, change: str) -> Fault:
    cause = f"this is a view of {os.path.realpath(location)}, which {change} since the view was made"
    return Fault(location, "", cause, "Run the pipeline or command that made the view again.")


def _change_beneath(location: str, link: dict[str, Any]) -> str | None:
    from shardwright.storage.checksums import sample_digest

    target = os.path.realpath(location) if os.path.islink(location) else None
    # During a commit the new data lies beside the old manifest, whose checksum would vouch for it.
    if target and os.path.exists(f"{_dataset_of(target)}/{UNFINISHED}"):
        return f"was marked {UNFINISHED} by a rebuild"
    recorded = target and recorded_checksum(target)
    if sample_digest(location) != link["sample"] or (recorded and link.get("blake3") not in (None, recorded)):
        return "was rebuilt or changed"
    return None


def _dataset_of(file: str) -> str:
    return os.path.dirname(file).removesuffix("/attributes" if file.endswith(".parquet") else "/trace")


def recorded_checksum(file: str, folder: str | None = None) -> str | None:
    """What the manifest of a local file's own dataset says of it, if there is one."""
    folder = folder or _dataset_of(file)
    try:
        status = os.stat(f"{folder}/{MANIFEST}")
        checksums = _checksums(folder, (status.st_ino, status.st_size, status.st_ctime_ns))
    except (OSError, FaultError):
        return None
    return checksums.get(file[len(folder) + 1 :])


@lru_cache(maxsize=8)
def _checksums(folder: str, stamp: tuple[int, ...]) -> dict[str, str | None]:
    manifest = read_manifest(folder)
    return {file["path"]: file.get("blake3") for file in every_file(manifest)} if manifest else {}


def shards_of_manifest(folder: str | os.PathLike[str], manifest: Manifest) -> list[ShardRef]:
    """Touches no file."""
    root, shards = locate(folder), manifest["shards"]
    if not shards:  # a mixture
        return []
    format = registry.named(manifest["format"])
    return [
        ShardRef.stored(root, format, s["name"], s["split"], {file["path"] for file in own_files(s)}, s.get("origin"))
        for s in shards
    ]
