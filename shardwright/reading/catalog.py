"""The shards that a path names, and their splits. No token is read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from shardwright.errors import DataError, Error, did_you_mean
from shardwright.formats.raw import token_dtype
from shardwright.formats.unread import first_unread
from shardwright.reading.fast_llm_config import FastLLMConfig
from shardwright.reading.manifests import (
    Manifest,
    shards_of_manifest,
)
from shardwright.reading.named_splits import NamedSplits, named_splits
from shardwright.reading.paths import NotFound, PathSearch
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.reading.shard_names import uniquely_named
from shardwright.storage import remote
from shardwright.storage.faults import Fault, FaultError
from shardwright.storage.locations import is_url, locate

__all__ = ["Catalog", "NotFound", "Paths", "ShardRef", "discover", "shards_of_manifest"]

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True)
class Catalog:
    path: str  # what was asked for, for messages
    shards: list[ShardRef]
    manifest: Manifest | None = None  # if the shards are exactly those of one dataset that we wrote
    manifests: dict[str, Manifest] = field(default_factory=dict)  # by folder: every one that a shard belongs to
    configs: list[FastLLMConfig] = field(default_factory=list)  # those that chose shards; a manifest goes first
    faults: list[Fault] = field(default_factory=list)  # files that differ from their manifest
    refusals: list[tuple[str, Error]] = field(default_factory=list)  # the places that could not be followed, and why
    named: NamedSplits = field(default_factory=NamedSplits)
    left_out: list[str] = field(default_factory=list)  # data files of another format than the shards

    def format_warnings(self) -> list[str]:
        if not self.left_out:
            return []
        example = os.path.basename(self.left_out[0])
        return [
            f"{len(self.left_out):,} file(s) of another format, such as {example}, are left out, since they may be "
            f"copies. To read them too, give a list with this path and a glob such as *{os.path.splitext(example)[1]}."
        ]

    @property
    def splits(self) -> list[str]:
        return sorted({ref.split for ref in self.shards} or {TRAIN}, key=lambda split: (split != TRAIN, split))

    def select(self, split: str | None) -> list[ShardRef]:
        """The shards of one split, which must be named where there are several.

        Splits that only the files' names give refuse no call: they need not be named, and then `train` is taken.
        """
        splits, listed = self.splits, ", ".join(map(repr, self.splits))
        if split is None and {ref.split for ref in self.shards if ref.name not in self.named.moved} == {TRAIN}:
            split = TRAIN
        if split and split not in splits and split in self.named.alone.values():
            return [replace(ref, split=split) for ref in self.shards if self.named.alone.get(ref.name) == split]
        if split is None and len(splits) > 1:
            raise DataError(f"{self.path} has the splits {listed}. Choose one, as in split={splits[0]!r}.")
        if split is not None and split not in splits:
            raise DataError(f"{self.path} has no split {split!r}, only {listed}.{did_you_mean(split, splits)}")
        return [ref for ref in self.shards if split in (None, ref.split)]


def discover(
    path: Paths,
    index_file: Paths | None = None,
    dtype: Any = None,
    strict: bool = True,
    skip: os.PathLike[str] | None = None,
) -> Catalog:
    """Without `strict`, what would be refused is listed in `faults` and `refusals`, and the rest is still found.

    The folder `skip` is passed over where it lies inside another.
    """
    search, places = PathSearch(None if dtype is None else token_dtype(dtype).name, strict, skip), _listed(path)
    shown = ", ".join(remote.redact(at) if is_url(at) else at for at in places[:3]) + ", ..." * (len(places) > 3)
    indexes = None if index_file is None else _listed(index_file)
    if indexes is not None and len(places) not in (1, len(indexes)):
        raise DataError(f"There are {len(places)} data files but {len(indexes)} index files. Give one for each.")
    with remote.listings([*places, *(indexes or ())]):
        if indexes is None:
            found = [ref for place in places for ref in search.anything(place)]
        else:
            found = [search.pair(places[i % len(places)], index) for i, index in enumerate(indexes)]
        found = [ref.pinned() for ref in found]
    manifests = {folder: manifest for folder, manifest in search.manifests.items() if manifest}
    if not found and not manifests and not search.refusals:
        remedy = "Give a folder, prefix, file or glob of token files, or a dtype for bare tokens."
        raise NotFound(first_unread(search.passed_over) or Fault(shown or "[]", "", "no corpus was found", remedy))
    if strict and search.faults:
        raise FaultError(search.faults[0])
    shards = uniquely_named(found)
    named = named_splits(shards, search.stated, manifests)
    shards = named.applied(shards)
    own = next((manifest for at, manifest in manifests.items() if shards == shards_of_manifest(at, manifest)), None)
    faults, taken = list(dict.fromkeys(search.faults)), {ref.data for ref in shards}
    left_out = [file for file in search.left_out if file not in taken]
    return Catalog(shown, shards, own, manifests, search.configs, faults, search.refusals, named, left_out)


def _listed(paths: Paths) -> list[str]:
    return [locate(paths)] if isinstance(paths, str | os.PathLike) else [locate(path) for path in paths]
