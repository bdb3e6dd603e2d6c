"""What a copy consists of: the folders that are needed, each real file once, and the links."""

import json
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename, dirname

from shardwright.errors import ConfigError
from shardwright.pipeline.copying.sites import whole
from shardwright.reading.manifests import (
    MANIFEST,
    OUTSIDE,
    UNFINISHED,
    Manifest,
    every_file,
    file_faults,
    read_manifest,
    refuse_unfinished,
)
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.refs import INDEX
from shardwright.storage import remote
from shardwright.storage.checksums import checksum_bytes, checksum_json
from shardwright.storage.faults import FaultError, damaged
from shardwright.storage.locations import is_file, is_folder, is_url, listing, locate, real_location

_REBUILD = "Run its pipeline again."


def built_in(folder: str) -> Iterator[str]:
    """The folders in this one that a step wrote or began."""
    for name, is_inner in listing(folder).items() if is_folder(folder) else ():
        if is_inner and _is_built(f"{folder}/{name}"):
            yield f"{folder}/{name}"


def _is_built(folder: str) -> bool:
    return is_file(f"{folder}/{UNFINISHED}") or read_manifest(folder) is not None


def output_and_folders(path: str) -> tuple[str, list[str]]:
    """Of a path that names an output, or one folder of it."""
    location = locate(path).removesuffix(f"/{MANIFEST}")
    if _is_built(location):
        return dirname(location), [location]
    if folders := list(built_in(location)):
        return location, folders
    raise ConfigError(
        f"{remote.redact(location)} has no {MANIFEST}, and nor has any folder in it. "
        "Name a pipeline's output, or a dataset or mixture that shardwright wrote."
    )


def sound_manifest(folder: str) -> Manifest:
    """Refuses a folder that is unfinished, edited or stale."""
    refuse_unfinished(folder)
    manifest = read_manifest(folder) or {}
    if manifest.get("fingerprint") != checksum_json({k: v for k, v in manifest.items() if k != "fingerprint"}):
        raise damaged(f"{folder}/{MANIFEST}", "", "it was altered after it was written", _REBUILD)
    for fault in file_faults(folder, every_file(manifest)):
        raise FaultError(fault)
    return manifest


def named_in_output(mixture: Mixture) -> Iterator[tuple[str, str]]:
    """Each file that configs name by its path in the output, and the mixture's own link to it."""
    for member in (member for source in mixture.sources for member in source.members if member.prefix):
        yield f"{member.prefix}.bin", member.files["data"]
        yield f"{member.prefix}.idx", member.files[INDEX]


@dataclass(frozen=True)
class Original:
    """A real file."""

    location: str
    size: int
    blake3: str | None  # None for a file that no manifest lists, until it has been read


@dataclass(frozen=True)
class BuiltFolder:
    location: str
    text: bytes  # of its manifest
    mixture: Mixture | None
    links: list[str]  # their places


class Inventory:
    """A place is a path from the copy's output. What lay inside the original's output keeps its path."""

    def __init__(self, path: str) -> None:
        output, chosen = output_and_folders(path)
        self.folders: dict[str, BuiltFolder] = {}  # each after those that it links to
        self.files: dict[str, Original] = {}  # without the manifests
        self.links: dict[str, str] = {}  # the place of each one's real file
        self.foreign: set[str] = set()  # the files that no manifest lists
        self._listed: dict[str, set[str]] = {}
        self._begun: set[str] = set()
        self._bases = {f"{real_folder(output).rstrip('/')}/": ""}
        if not is_url(output):  # a step's folder may be a link to another disk
            moved = (name for name in listing(output) if os.path.islink(f"{output}/{name}"))
            self._bases |= {f"{os.path.realpath(f'{output}/{name}')}/": f"{name}/" for name in moved}
        self.chosen = list(dict.fromkeys(self._add_folder(real_folder(folder)) for folder in chosen))
        for place, folder in self.folders.items():
            if folder.mixture:
                self._add_prefixes(place, folder.mixture)

    def _place(self, real: str) -> str:
        for base, name in self._bases.items():
            if f"{real}/".startswith(base) and (place := f"{name}{real[len(base) :]}".rstrip("/")):
                return place
        parent = remote.redact(dirname(real)) if is_url(real) else dirname(real)
        return f"{OUTSIDE}/{checksum_bytes(os.fsencode(parent))[:12]}/{basename(real)}"

    def _add_folder(self, folder: str) -> str:
        if (place := self._place(folder)) in self._begun:
            return place
        self._begun.add(place)
        if is_url(folder):
            remote.find(folder)  # one listing in place of a request for each file
        manifest, links = sound_manifest(folder), []
        if json.loads(text := whole(f"{folder}/{MANIFEST}") or b"null") != manifest:
            raise damaged(folder, "", "it was rebuilt just now", "Copy it when that run has ended.")
        for record in every_file(manifest):
            location, own = f"{folder}/{record['path']}", f"{place}/{record['path']}"
            if "sample" in record and (real := real_location(location)) != location:
                links.append(own)
                self.links[own] = self._add_target(real, Original(location, record["size"], record.get("blake3")))
                continue
            self.files[own] = Original(remote.pin(location), record["size"], record.get("blake3"))
        mixture = Mixture.of(folder, manifest) if manifest.get("mixture") else None
        self.folders[place] = BuiltFolder(folder, text, mixture, links)
        return place

    def _add_target(self, real: str, link: Original) -> str:
        if home := self._home(real):
            place = self._add_folder(home) + real[len(home) :]
            if link.blake3 and place in self.files and self.files[place].blake3 not in (None, link.blake3):
                raise damaged(link.location, "", f"it links to {real}, which was rebuilt since", _REBUILD)
            return place
        place = self._place(real)
        self.foreign.add(place)
        checksum = link.blake3 or (noted.blake3 if (noted := remote.link_at(link.location)) else None)
        self.files.setdefault(place, Original(remote.pin(real), link.size, checksum))
        return place

    def _home(self, real: str) -> str | None:
        """The folder whose manifest lists a file."""
        for folder in dirname(real), dirname(dirname(real)):
            if folder not in self._listed:
                manifest = read_manifest(folder)
                self._listed[folder] = {MANIFEST, *(f["path"] for f in every_file(manifest))} if manifest else set()
            if real[len(folder) + 1 :] in self._listed[folder]:
                return folder
        return None

    def _add_prefixes(self, place: str, mixture: Mixture) -> None:
        """Configs name a shard by its path in the output, which may have been a link of the user's own."""
        for path, link in named_in_output(mixture):
            named, target = posixpath.join(dirname(place), path), self.real(f"{place}/{link}")
            if named not in self.files:
                self.links.setdefault(named, target)
            ours, theirs = self.files[target], self.files[self.real(named)]
            if (ours.size, ours.blake3) != (theirs.size, theirs.blake3):
                raise damaged(mixture.folder, "", f"its configs name {named}, which is another file now", _REBUILD)

    def real(self, place: str) -> str:
        return self.links.get(place, place)


def real_folder(folder: str) -> str:
    return folder if is_url(folder) else os.path.realpath(folder)
