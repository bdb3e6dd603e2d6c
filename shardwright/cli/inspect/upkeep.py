"""What is true of a folder where it lies: the room that it takes, and whether it is frozen."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shardwright.cli.inspect.facts import Facts
from shardwright.cli.inspect.places import FoundCorpus
from shardwright.pipeline.dependents import real
from shardwright.pipeline.frozen import holders
from shardwright.storage.locations import is_url
from shardwright.storage.sizes import size_of


def with_upkeep(facts: Facts, found: Sequence[FoundCorpus]) -> Facts:
    """Only for local folders that are one dataset, or a build."""
    if is_url(facts.path):
        return facts
    if facts.datasets:
        folders = {real(Path(each.place)) for each in found if each.manifest}
        root = real(Path(facts.path))
        size = size_of(root) + sum(size_of(folder) for folder in folders if not folder.is_relative_to(root))
        return replace(facts, bytes_on_disk=size, datasets=[with_upkeep(each, found) for each in facts.datasets])
    if folder := next((each.folder for each in found if each.name == facts.name and each.manifest), None):
        frozen_for = list(map(str, holders(Path(folder))))
        return replace(facts, bytes_on_disk=size_of(real(Path(folder))), frozen_for=frozen_for)
    return facts
