"""Carries an inventory to a site.

A folder is marked once all that it holds is known to equal the original. A file appears only when it is whole and has
its checksum. So a rerun can trust the files under its own mark, and no folder is unmarked before all files are there.
"""

import json
import os
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import dirname, relpath

from shardwright.core.reporter import Reporter
from shardwright.errors import ConfigError, NoLinksError
from shardwright.pipeline.copying.inventory import Inventory, Original, real_folder
from shardwright.pipeline.copying.sites import BucketSite, Site, site_at, whole
from shardwright.pipeline.copying.streaming import Streams
from shardwright.reading.manifests import MANIFEST, UNFINISHED, read_manifest
from shardwright.runners.workspace import Workspace
from shardwright.storage import remote
from shardwright.storage.checksums import checksum_bytes
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file, locate
from shardwright.trainers.megatron import BLENDS, OBJECT_STORES, prefixes_in


@dataclass(frozen=True)
class Workload:
    """What is left to do."""

    files: int
    size: int
    present: int  # files that are there already
    doubles: int  # files that Megatron needs a second time in a bucket
    doubled_size: int


class Transfer:
    """Making one checks the original and the destination, and writes nothing."""

    def __init__(self, source: str, destination: str, root: str | None, reporter: Reporter, held: ExitStack) -> None:
        """`held` gets the lock of the destination."""
        self.site: Site = site_at(locate(destination), root)
        self._reporter, self._held, self._streams = reporter, held, Streams(reporter)
        self._in_bucket, self._locked = isinstance(self.site, BucketSite), False
        self._refuse_nesting(locate(source))
        if self._has_state():
            self._lock()
        with remote.listings():
            self.inventory = inventory = Inventory(source)
            self._hash_foreign_files()
            self._configs = {
                place: self.site.config_files(folder.mixture, place) if folder.mixture else {}
                for place, folder in inventory.folders.items()
            }
            self._small = {file: data for files in self._configs.values() for file, data in files.items()}
            self._tables = self._link_tables() if self._in_bucket else {}
            self._survey()

    def _refuse_nesting(self, source: str) -> None:
        """Readers of the outer folder could take the copy for more of its documents."""
        inner, outer = real_folder(self.site.location), real_folder(source)
        if inner.startswith(f"{outer}/"):
            cause = f"lies inside {remote.redact(source)}, which is being copied. Name a place outside it."
        elif read_manifest(inner) is not None:
            cause = "is a dataset's or a mixture's own folder. Name the folder that is to hold it."
        else:
            return
        raise ConfigError(f"{remote.redact(self.site.location)} {cause}")

    def _has_state(self) -> bool:
        return not self._in_bucket and Workspace(Path(self.site.location)).state.is_dir()

    def _lock(self) -> None:
        self._held.enter_context(Workspace(Path(self.site.location)).locked(self._reporter))
        self._locked = True

    def _hash_foreign_files(self) -> None:
        files = self.inventory.files
        places = [place for place, file in files.items() if not file.blake3]
        size = sum(files[place].size for place in places)
        found = self._streams.each("hashing", size, lambda at: self._streams.checksum(files[at].location), places)
        files |= {place: replace(files[place], blake3=checksum) for place, checksum in zip(places, found, strict=True)}

    def _original(self, place: str) -> Original:
        """A later phase links to a manifest."""
        if file := self.inventory.files.get(real := self.inventory.real(place)):
            return file
        folder = self.inventory.folders[dirname(real)]
        return Original(f"{folder.location}/{MANIFEST}", len(folder.text), checksum_bytes(folder.text))

    def _link_tables(self) -> dict[str, bytes]:
        return {
            f"{place}/{remote.LINKS}": remote.link_table(
                {
                    relpath(link, place): (relpath(self.inventory.links[link], place), self._original(link).blake3)
                    for link in folder.links
                }
            )
            for place, folder in self.inventory.folders.items()
            if folder.links
        }

    def _mark(self, place: str) -> bytes:
        inventory, start = self.inventory, f"{place}/"
        own = [*inventory.files.keys() - inventory.foreign, *inventory.folders[place].links, *self._configs[place]]
        mark = {
            "reason": "a copy is writing its files, or was stopped while it did",
            "remedy": "Repeat the copy to complete it, or wait if that is running.",
            "copying": checksum_bytes(inventory.folders[place].text),
            "files": sorted([MANIFEST, *(name[len(start) :] for name in own if name.startswith(start))]),
        }
        return json.dumps(mark, indent=1).encode()

    def _survey(self) -> None:
        """Finds what is missing, and refuses whatever is there and is not the same."""
        inventory = self.inventory
        self._missing: list[str] = []
        self._links: list[str] = []  # to be made, which in a bucket means copied
        if not self._in_bucket:
            self._survey_parents()
        begun, finished = self._survey_folders()
        self._unfinished = [place for place in inventory.folders if place not in finished]
        for place, files in self._configs.items():
            if place in finished:
                self._keep_configs(place)
            elif place not in begun:
                for file, data in files.items():
                    self._has(file, data)
        # The foreign files whose checksums an earlier copy noted.
        noted = [dirname(table) for table, data in self._tables.items() if self._has(table, data)]
        vouched = {inventory.real(link) for place in noted for link in inventory.folders[place].links}
        known, unfinished = (tuple(f"{place}/" for place in places) for places in ({*begun, *finished}, begun))
        doubtful = []
        needed = self._read_by_megatron() if self._in_bucket else inventory.links.keys()
        for place in (*inventory.files, *inventory.links):
            is_link, is_foreign = place in inventory.links, place in inventory.foreign
            is_ours = place in vouched if is_foreign else place.startswith(unfinished)
            if not self._has_file(place, is_ours):
                if not is_link or place in needed:
                    (self._links if is_link else self._missing).append(place)
            elif (self._in_bucket or not is_link) and not (is_ours if is_foreign else place.startswith(known)):
                doubtful.append(place)
        self._streams.each("comparing", self._size(doubtful), self._compare, doubtful)

    def _survey_parents(self) -> None:
        site, inventory = self.site, self.inventory
        if os.path.lexists(site.location) and not os.path.isdir(site.location):
            raise ConfigError(f"{site.location} is not a folder. Name a folder to copy into.")
        folders = {*inventory.folders, *map(dirname, (*inventory.files, *inventory.links))}
        for place in sorted({str(each) for folder in folders for each in (folder, *Path(folder).parents)}):
            if site.holds(place) and not os.path.isdir(site.at(place)):
                raise self._in_the_way(place)

    def _survey_folders(self) -> tuple[set[str], set[str]]:
        """Those that a copy of the same build has begun, and those that hold it."""
        site, begun, finished = self.site, set[str](), set[str]()
        for place, folder in self.inventory.folders.items():
            if self._in_bucket:
                remote.find(site.at(place))  # one listing in place of a request for each file
            elif os.path.realpath(site.at(place)) == folder.location:
                raise ConfigError(f"{site.at(place)} is the original itself. Name another folder to copy into.")
            is_described, mark = self._has(f"{place}/{MANIFEST}", folder.text), f"{place}/{UNFINISHED}"
            if checksum_bytes(folder.text).encode() in (whole(site.at(mark)) or b""):
                begun.add(place)
            elif not self._has(mark, self._mark(place)) and is_described and not site.holds(mark):
                finished.add(place)
        return begun, finished

    def _has(self, place: str, data: bytes) -> bool:
        """Some stores keep the start of an upload that was cut off. That counts as nothing."""
        if not self.site.holds(place):
            return False
        found = whole(self.site.at(place))
        if found != data and not (self._in_bucket and found is not None and data.startswith(found)):
            raise self._in_the_way(place)
        return found == data

    def _has_file(self, place: str, is_ours: bool) -> bool:
        """Whether it is there, as far as can be told without reading. In a bucket, an object stands for a link."""
        location = self.site.at(place)
        if not self.site.holds(place):
            return False
        if not self._in_bucket and (target := self.inventory.links.get(place)):
            if os.path.realpath(location) == os.path.realpath(self.site.at(target)):
                return True
        elif is_file(location):
            size, wanted = open_storage(location).size, self._original(place).size
            if size == wanted or (self._in_bucket and is_ours and size < wanted):
                return size == wanted
        raise self._in_the_way(place)

    def _keep_configs(self, place: str) -> None:
        """A folder that was there already may have been built for another root."""
        files = self._configs[place].items()
        if others := [file for file, data in files if self.site.holds(file) and whole(self.site.at(file)) != data]:
            self._small = {file: data for file, data in self._small.items() if file not in others}
            remedy = "`shardwright relocate` would write them for this place."
            self._reporter.warn(f"{self._shown(place)} was there already, and keeps its own configs. {remedy}")

    def _read_by_megatron(self) -> set[str]:
        """The places of the files that its blends name."""
        blends = (files.get(f"{place}/{BLENDS}") for place, files in self._configs.items())
        prefixes = {prefix for blend in blends if blend for prefix in prefixes_in(blend)}
        if prefixes and remote.is_url(self.site.root) and not self.site.root.startswith(OBJECT_STORES):
            self._reporter.warn(
                f"Megatron reads only {' and '.join(OBJECT_STORES)} URLs. For it, give such a URL as --root, or the "
                "path where the bucket is mounted."
            )
        start = len(self.site.root.rstrip("/")) + 1
        return {prefix[start:] + suffix for prefix in prefixes for suffix in (".bin", ".idx")}

    def _compare(self, place: str) -> None:
        if self._streams.checksum(self.site.at(place)) != self._original(place).blake3:
            raise self._in_the_way(place)

    def _shown(self, place: str) -> str:
        return remote.redact(self.site.at(place))

    def _in_the_way(self, place: str) -> ConfigError:
        return ConfigError(
            f"{self._shown(place)} is in the way: it differs from the original, and a copy replaces nothing. "
            "Copy to another place, or move or delete what is there."
        )

    def _size(self, places: list[str]) -> int:
        return sum(self._original(place).size for place in places)

    @property
    def workload(self) -> Workload:
        missing, doubles = self._missing, self._links if self._in_bucket else []
        present = len(self.inventory.files) - len(missing)
        return Workload(len(missing), self._size(missing), present, len(doubles), self._size(doubles))

    def run(self) -> None:
        site, inventory, streams = self.site, self.inventory, self._streams
        if not self._in_bucket and not self._locked:
            was_entered = self._has_state()  # by a run or a copy, after the survey began
            self._lock()
            if was_entered:
                self._survey()
        marks = {f"{place}/{UNFINISHED}": self._mark(place) for place in self._unfinished}
        self._put(marks)
        self._put(self._tables)
        streams.each("copying", self._size(self._missing), self._copy, self._missing)
        if self._in_bucket:
            streams.each("copying within the bucket", self._size(self._links), self._double, self._links)
        else:
            for link in self._links:
                self._link(link)
        site.sync([*inventory.files, *inventory.links])
        self._put(self._small)
        for place in self._unfinished:
            self._put({f"{place}/{MANIFEST}": inventory.folders[place].text})
            site.remove(f"{place}/{UNFINISHED}")
        site.sync(marks)

    def _put(self, files: dict[str, bytes]) -> None:
        for place, data in files.items():
            if whole(self.site.at(place)) != data:
                self.site.put(place, data)
        self.site.sync(files)

    def _copy(self, place: str) -> None:
        file = self.inventory.files[place]
        self.site.write(place, file.size, self._streams.checked(file))

    def _double(self, link: str) -> None:
        size = self._original(link).size
        remote.duplicate(self.site.at(self.inventory.links[link]), self.site.at(link), size)
        self._streams.advance(size)

    def _link(self, link: str) -> None:
        path = Path(self.site.at(link))
        path.parent.mkdir(parents=True, exist_ok=True)
        target = Path(self.site.at(self.inventory.links[link]))
        try:  # between the real folders, since either may be a link to another disk
            path.symlink_to(relpath(target.parent.resolve() / target.name, path.parent.resolve()))
        except OSError as error:
            raise NoLinksError(
                f"{path} can't be made a symbolic link ({error.strerror}). Copy to a file system that has them."
            ) from error
