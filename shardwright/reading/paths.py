"""Follows a path through folders, globs, configs and manifests to its shards."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from shardwright.errors import DataError, Error
from shardwright.formats import registry
from shardwright.formats.megatron.pair import index_version
from shardwright.reading import fast_llm_config, side_files
from shardwright.reading.fast_llm_config import FastLLMConfig
from shardwright.reading.manifests import (
    MANIFEST,
    OUTSIDE,
    UNFINISHED,
    Manifest,
    every_file,
    file_faults,
    own_files,
    read_manifest,
    refuse_unfinished,
    shards_of_manifest,
)
from shardwright.reading.refs import INDEX, MASK, METADATA, TRAIN, ShardRef
from shardwright.reading.shard_names import path_name
from shardwright.reading.side_files import stem
from shardwright.storage import remote
from shardwright.storage.faults import Fault, FaultError, damaged
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file, is_folder, is_url, listing, matches

# By a manifest's key: the cause and the remedy.
_NO_DATASETS = {
    "mixture": (
        "this is a mixture, not a dataset",
        "Read its samples with `shardwright.samples`, or open the datasets that it was made from.",
    ),
    "export": (
        "this is an export for another program, not a dataset",
        "Give what it was made from. `shardwright inspect --scan` describes an export and checks its files.",
    ),
}


class NotFound(FaultError):
    """The path names no corpus at all."""


class PathSearch:
    def __init__(self, dtype: str | None, strict: bool, skip: os.PathLike[str] | None) -> None:
        self._strict = strict
        self._skip = skip and os.path.realpath(skip)
        self._dtype = dtype
        self._visited: set[str] = set()
        self._listed: dict[str, tuple[ShardRef, list[dict[str, Any]]]] = {}  # by index, or else by data file
        self.manifests: dict[str, Manifest | None] = {}
        self.configs: list[FastLLMConfig] = []
        self.stated: set[str] = set()  # data files with no format yet, whose split a config or a manifest gives
        self.passed_over: list[str] = []  # files in folders that are no part of a corpus
        self.left_out: list[str] = []  # data files that are a second choice, where there is a first
        self.faults: list[Fault] = []
        self.refusals: list[tuple[str, Error]] = []

    @contextmanager
    def _tolerating(self, place: str) -> Iterator[None]:
        """Unless strict, an error ends only this block. A store that refuses us says nothing of the corpus."""
        try:
            yield
        except Error as error:
            if self._strict or isinstance(error, NotFound) or (is_url(place) and not isinstance(error, DataError)):
                raise
            self.refusals.append((place, error))

    def _tolerated(self, place: str) -> list[ShardRef]:
        with self._tolerating(place):
            return self._anything(place)
        return []

    def anything(self, place: str) -> list[ShardRef]:
        """What a path of the user's names. A file that is alone in its folder may have lost its partner."""
        before = len(self.passed_over)
        found = self._tolerated(place)
        first = [ref for ref in found if ref.format or not side_files.is_second_choice(ref.data, bool(self._dtype))]
        if first and len(first) < len(found):
            self.left_out += sorted({ref.data for ref in found} - {ref.data for ref in first})
            found = first
        for file in side_files.lost_partners(self.passed_over[before:], [ref.index or ref.data for ref in found]):
            found += [replace(ref, name=path_name(file, place)) for ref in self._tolerated(file)]
        return found

    def _anything(self, place: str) -> list[ShardRef]:
        if is_file(place) or (place.endswith(".bin") and os.path.islink(place)):  # a view may have lost its data
            if os.path.basename(place) == MANIFEST:
                return self._folder(os.path.dirname(place), os.path.dirname(place))
            if place.endswith((".yaml", ".yml")):
                return list(self._config(place, os.path.dirname(place)))
            if place.endswith((".parquet", ".jsonl")) and (fault := self._no_dataset(os.path.dirname(place))):
                raise NotFound(fault)
            return [self._file(place)]
        if (is_folder(place) or remote.is_web(place)) and (found := self._folder(place, place)):
            return found
        # A prefix may share its name with a folder of source text.
        files = dict.fromkeys(filter(is_file, (place + suffix for suffix in registry.suffixes())))
        if found := [self._file(file) for file in files if file.endswith(self._suffixes(files))]:
            return found
        if is_folder(place):
            return []
        refuse_unfinished(os.path.dirname(place))
        if any(character in place for character in "*?[") and (found := self._glob(place)):
            return found
        raise NotFound(Fault(place, "", "there is no such folder, file or prefix of a corpus", "Check the path."))

    def _suffixes(self, files: Collection[str]) -> tuple[str, ...]:
        return side_files.corpus_suffixes(files, bare=self._dtype is not None)

    def _counts(self, file: str, suffixes: tuple[str, ...]) -> bool:
        return file.endswith(suffixes) and not side_files.is_other_table(file)

    def _glob(self, pattern: str) -> list[ShardRef]:
        places = [place for place in matches(pattern) if os.path.basename(place) != "trace"]
        suffixes = self._suffixes({*places, *filter(None, map(side_files.index_name, places))})
        known = [place for place in places if self._counts(place, suffixes) or is_folder(place)]
        return [ref for place in known or places if not self._no_dataset(place) for ref in self._tolerated(place)]

    def _no_dataset(self, folder: str) -> Fault | None:
        """What a mixture or an export is. Either repeats its inputs' tokens, so it is passed over among others."""
        with suppress(FaultError):  # a damaged manifest is reported where it is used
            manifest = (read_manifest(folder) if is_folder(folder) or remote.is_web(folder) else None) or {}
            return next((Fault(folder, "", *said) for key, said in _NO_DATASETS.items() if manifest.get(key)), None)
        return None

    def _manifest(self, folder: str) -> Manifest | None:
        if folder not in self.manifests:
            self.manifests[folder] = None
            with self._tolerating(folder):
                refuse_unfinished(folder)
            with self._tolerating(f"{folder}/{MANIFEST}"):
                self.manifests[folder] = read_manifest(folder)
            if manifest := self.manifests[folder]:
                for ref, shard in zip(shards_of_manifest(folder, manifest), manifest["shards"], strict=True):
                    self._listed[ref.index or ref.data] = ref, own_files(shard)
        return self.manifests[folder]

    def _folder(self, folder: str, root: str) -> list[ShardRef]:
        real = folder if is_url(folder) else os.path.realpath(folder)
        if real in self._visited or (real == self._skip and folder != root):  # or a link back up, or a second way in
            return []
        self._visited.add(real)
        names = listing(folder)
        if remote.is_web(folder):  # which has no listings
            names = {name: False for name in (MANIFEST, UNFINISHED) if is_file(f"{folder}/{name}")}
        if MANIFEST in names and (fault := self._no_dataset(folder)):
            if folder != root:
                return []
            raise NotFound(fault)
        if (MANIFEST in names or UNFINISHED in names) and (manifest := self._manifest(folder)):
            self.faults += file_faults(folder, every_file(manifest))
            return [replace(ref, name=path_name(ref.data, root)) for ref in shards_of_manifest(folder, manifest)]
        # A config for `training` sorts after, and so replaces, one that names no split.
        configs = {split: name for name in names if (split := fast_llm_config.split_of(name))}
        refused = len(self.refusals)
        found = [ref for name in configs.values() for ref in self._config(f"{folder}/{name}", root)]
        if configs and len(self.refusals) == refused:
            return found
        # Any file that no config names may belong to one that can't be read.
        named = {file for ref in found for file in ref.files} | {place for place, _ in self.refusals[refused:]}
        return found + list(self._contents(folder, names, root, named))

    def _contents(self, folder: str, names: dict[str, bool], root: str, named: set[str]) -> Iterator[ShardRef]:
        suffixes = self._suffixes({f"{folder}/{name}" for name, is_folder in names.items() if not is_folder})
        for name in sorted(names, key=lambda name: name + "/" * names[name]):
            place = f"{folder}/{name}"
            if name.startswith(".") or (names[name] and name in ("trace", OUTSIDE)) or place in named:
                continue
            with self._tolerating(place):
                if names[name]:
                    yield from self._folder(place, root)
                elif not side_files.data_beside(name, names.__contains__) and self._counts(place, suffixes):
                    yield replace(self._file(place), name=path_name(place, root))
                else:
                    self.passed_over.append(place)

    def _config(self, file: str, root: str) -> Iterator[ShardRef]:
        self._manifest(os.path.dirname(file))
        with self._tolerating(file):
            config = fast_llm_config.read_config(file)
            self.configs.append(config)
            for data, fractions in fast_llm_config.members(config.tree):
                with self._tolerating(data):
                    ref = replace(self._file(data), name=path_name(data, root), split=config.split)
                    if fractions and fractions != (0, 1):
                        documents = fast_llm_config.slice_documents(ref.open(check=False), fractions, file)
                        ref = replace(ref, documents=documents)
                    self.stated.add(ref.data)
                    yield ref

    def _file(self, file: str) -> ShardRef:
        index, data = side_files.index_name(file), side_files.data_name(file)
        if not data and (owner := side_files.data_beside(file)):  # a mask stands for its shard
            return self._file(owner)
        if (beside := side_files.index_beside(file)) and not (self._dtype and side_files.is_unread(file, beside)):
            return self.pair(file, beside)
        if data and not is_file(data) and side_files.is_other_table(file):
            data = None
        if stem(file) == file and index_version(open_storage(file)) is not None:  # an index under any name
            data = f"{os.path.splitext(file)[0]}.bin"
        if data:
            if not is_file(data) and not os.path.islink(data):
                refuse_unfinished(os.path.dirname(file))
                remedy = "Put it there, or open the data file with this one as its index_file."
                raise damaged(file, "", f"this index has no data file {os.path.basename(data)} beside it", remedy)
            return self.pair(data, file)
        if self._dtype and (bare := self._without_index(file)):
            return bare
        # A data file of ours that has lost its index is reported as such, not read as bare tokens.
        return self._known(index or file) or self._bare(file)

    def _without_index(self, file: str) -> ShardRef | None:
        """A data file of ours is read as bare tokens if it is given the dtype that it was written in."""
        manifest, index = self._manifest(folder := os.path.dirname(file)), side_files.index_name(file) or ""
        if not manifest or manifest.get("dtype") != self._dtype or index not in self._listed or os.path.islink(file):
            return None
        ref, files = self._listed[index]
        if not (ref.format and ref.format.data_is_only_tokens):
            return None
        self.faults += file_faults(folder, [each for each in files if each["path"] == os.path.basename(file)])
        self.stated.add(file)
        return replace(self._bare(file), split=ref.split)

    def _bare(self, file: str) -> ShardRef:
        side = side_files.others_beside(file, [MASK])
        return ShardRef(os.path.basename(stem(file)), TRAIN, file, side, dtype=self._dtype_of(file))

    def _dtype_of(self, file: str) -> str | None:
        """None for a stream whose header gives it. What was once built from it as bare tokens is thereby stale."""
        with suppress(Error):  # damage is reported where the shard is opened
            if self._dtype and (format := registry.recognise(open_storage(file))) and not format.marks_documents:
                return None
        return self._dtype

    def pair(self, data: str, index: str) -> ShardRef:
        if not is_file(data) and is_file(f"{data}.bin"):
            data += ".bin"
        self._manifest(os.path.dirname(data))
        if ref := self._known(index):
            return replace(ref, data=data, side={**ref.side, INDEX: index}, dtype=None)
        own = side_files.data_name(index) == data  # the metadata goes with the format's own index
        side = side_files.others_beside(data, [MASK, METADATA] if own else [MASK])
        return ShardRef(os.path.basename(stem(index)), TRAIN, data, {**side, INDEX: index})

    def _known(self, file: str) -> ShardRef | None:
        """One shard of a dataset that we wrote keeps its split and its trace."""
        self._manifest(folder := os.path.dirname(file))
        if file not in self._listed:
            return None
        ref, files = self._listed[file]
        self.faults += file_faults(folder, files)
        return ref
