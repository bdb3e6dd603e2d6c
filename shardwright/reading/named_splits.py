"""The splits that the names of foreign files give."""

import os
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from shardwright.errors import Error
from shardwright.reading.manifests import Manifest
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.storage.locations import is_url

VALIDATION = "validation"
_PLAIN = {"train": TRAIN, "training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION}
# These also have other meanings, so they count only beside a file that is named as training data.
_VAGUE = {"dev": VALIDATION, "eval": VALIDATION, "heldout": VALIDATION, "test": "test"}


@dataclass(frozen=True)
class NamedSplits:
    """For the shards whose files are named as held-out data: the split that each is named as, by the shard's name."""

    moved: Mapping[str, str] = field(default_factory=dict)  # they are in that split, or were built from such
    alone: Mapping[str, str] = field(default_factory=dict)  # still `train`, since nothing else would be
    kept: Mapping[str, str] = field(default_factory=dict)  # still `train`, since their format goes by no names

    def applied(self, refs: Sequence[ShardRef]) -> list[ShardRef]:
        return [replace(ref, split=self.moved[ref.name]) if ref.name in self.moved else ref for ref in refs]

    def notes(self, refs: Sequence[ShardRef]) -> Iterator[str]:
        for split, shards in _by_split(self.moved, refs):
            yield f"{shards} named as {split} data, and so held out as the split {split!r}."
        for split, shards in _by_split(self.alone, [ref for ref in refs if ref.split == TRAIN]):
            yield f"{shards} named as {split} data, but read as {TRAIN!r}, since there is no other."

    def warnings(self, refs: Sequence[ShardRef]) -> Iterator[str]:
        for split, shards in _by_split(self.kept, refs):
            yield (
                f"{shards} named as {split} data, but read as {TRAIN!r}: the name of a Megatron or Fast-LLM file gives "
                "it no split. Unless you mean to train on that data, leave it out of the path."
            )


def _by_split(splits: Mapping[str, str], refs: Sequence[ShardRef]) -> Iterator[tuple[str, str]]:
    """Each split, and its shards as the start of a sentence."""
    found: dict[str, list[str]] = {}
    for ref in refs:
        if ref.name in splits:
            found.setdefault(splits[ref.name], []).append(ref.name)
    for split, (first, *others) in found.items():
        yield split, f"{first} and {len(others):,} more are" if others else f"{first} is"


def named_splits(refs: Sequence[ShardRef], stated: Container[str], manifests: Mapping[str, Manifest]) -> NamedSplits:
    """`stated` are the data files whose split a config or a manifest gives."""
    foreign = [ref for ref in refs if not ref.format and ref.data not in stated]
    moved, kept = dict[str, str](), dict[str, str]()
    inherited = {
        ref.name: ref.split
        for ref in refs
        if ref.split in manifests.get(os.path.dirname(ref.index or ref.data), {}).get("named_splits", ())
    }
    for ref, split in zip(foreign, splits_by_name([ref.data for ref in foreign]), strict=True):
        if split != TRAIN:
            with suppress(Error):  # damage is reported where the shard is opened
                (moved if ref.find_format().split_by_name else kept)[ref.name] = split
    if any(ref.split == TRAIN and ref.name not in moved for ref in refs):
        return NamedSplits(moved=moved | inherited, kept=kept)
    return NamedSplits(moved=inherited, alone=moved, kept=kept)


def splits_by_name(files: Sequence[str]) -> list[str]:
    """For each file, by the last word that names a split. The folders that all the files share do not count."""
    paths = [file.partition("?")[0] if is_url(file) else file for file in files]
    root = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 (commonpath would spoil a URL)
    words = [re.findall("[a-z]+", path[len(root) :].lower())[::-1] for path in paths]

    def read(meanings: Mapping[str, str]) -> list[str | None]:
        return [next((meanings[word] for word in own if word in meanings), None) for own in words]

    plain = read(_PLAIN)
    vague = read(_VAGUE) if TRAIN in plain else plain
    return [sure or likely or TRAIN for sure, likely in zip(plain, vague, strict=True)]
