"""The names of the shards that were found."""

import os
from collections import Counter
from dataclasses import replace

from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.reading.side_files import stem


def path_name(location: str, root: str) -> str:
    inside = location.startswith(f"{root}/")
    return stem(location[len(root) + 1 :].replace("/", "__") if inside else os.path.basename(location))


def uniquely_named(found: list[ShardRef]) -> list[ShardRef]:
    """Each shard once, under a name of its own. The slices of one file share a label."""
    distinct: dict[ShardRef, ShardRef] = {}
    for ref in found:
        distinct.setdefault(replace(ref, name=""), ref)
    refs = list(distinct.values())
    files = [ref.index or ref.data for ref in refs]
    labels = {file: ref.name for file, ref in zip(files, refs, strict=True)}
    if len({*labels.values()}) < len(labels):
        root = os.path.commonprefix(files).rpartition("/")[0]  # noqa: RUF071 (commonpath would spoil a URL)
        labels = dict(zip(labels, _numbered([path_name(file, root) for file in labels]), strict=True))
    uses = Counter(files)
    names = _numbered(
        [
            labels[file] if uses[file] == 1 or ref.split == TRAIN else f"{labels[file]}_{ref.split}"
            for file, ref in zip(files, refs, strict=True)
        ]
    )
    return [
        replace(ref, name=name, label="" if name == labels[file] else labels[file])
        for file, ref, name in zip(files, refs, names, strict=True)
    ]


def _numbered(names: list[str]) -> list[str]:
    """A repeated name gets the first number that makes it unique."""
    taken, seen, unique = set(names), set(), []
    for name in names:
        if name in seen:
            name = next(f"{name}_{n}" for n in range(2, len(taken) + 3) if f"{name}_{n}" not in taken)
            taken.add(name)
        seen.add(name)
        unique.append(name)
    return unique
