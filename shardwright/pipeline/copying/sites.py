"""Where a copy lies: in a folder, or in a bucket, which has no links."""

import os
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from shardwright.errors import ConfigError
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.storage import remote
from shardwright.storage.durable import replacing, sync_folders
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file, is_url
from shardwright.trainers.compatibility import MEGATRON
from shardwright.trainers.configs import Config, Places, configs


def whole(location: str) -> bytes | None:
    """None if there is no such file."""
    return (file := open_storage(location)).read(0, file.size) if is_file(location) else None


class Site(ABC):
    """An output. A place is a path from there. `root` is where the trainer will see it."""

    def __init__(self, location: str, root: str | None) -> None:
        self.location = location
        self.root = (remote.redact(location) if is_url(location) else location) if root is None else root

    def at(self, place: str) -> str:
        return f"{self.location}/{place}"

    def configs(self, mixture: Mixture, place: str) -> list[Config]:
        return configs(mixture, Places(*f"{self.root.rstrip('/')}/{place}".rsplit("/", 1)))

    def config_files(self, mixture: Mixture, place: str) -> dict[str, bytes]:
        made = self.configs(mixture, place)
        return {f"{place}/{name}": data for config in made for name, data in config.files.items()}

    def put(self, place: str, data: bytes) -> None:
        self.write(place, len(data), [data])

    @abstractmethod
    def holds(self, place: str) -> bool:
        """Whether anything has this name."""

    @abstractmethod
    def write(self, place: str, size: int, blocks: Iterable[bytes]) -> None:
        """The file appears when `blocks` has ended without an error."""

    @abstractmethod
    def remove(self, place: str) -> None: ...

    @abstractmethod
    def sync(self, places: Iterable[str]) -> None:
        """Have these names survive a power cut."""


class FolderSite(Site):
    def holds(self, place: str) -> bool:
        return os.path.lexists(self.at(place))

    def write(self, place: str, size: int, blocks: Iterable[bytes]) -> None:
        with replacing(Path(self.at(place)), sync=True) as file:
            file.writelines(blocks)

    def remove(self, place: str) -> None:
        os.unlink(self.at(place))

    def sync(self, places: Iterable[str]) -> None:
        sync_folders(Path(self.location), {str(each) for place in places for each in (place, *Path(place).parents)})


class BucketSite(Site):
    def configs(self, mixture: Mixture, place: str) -> list[Config]:
        """The other trainers read only folders, and through links."""
        return [config for config in super().configs(mixture, place) if config.trainer == MEGATRON]

    def holds(self, place: str) -> bool:
        return is_file(self.at(place))

    def write(self, place: str, size: int, blocks: Iterable[bytes]) -> None:
        remote.write(self.at(place), size, blocks)

    def remove(self, place: str) -> None:
        remote.remove(self.at(place))

    def sync(self, places: Iterable[str]) -> None:
        """A store answers only when an object is safe."""


def site_at(location: str, root: str | None) -> Site:
    if remote.is_web(location) or remote.is_hub(location):
        raise ConfigError(f"{remote.redact(location)} can only be read. Name a folder or a bucket.")
    if root is not None and is_url(root):
        if not is_url(location):
            raise ConfigError("--root: a folder's configs name links, not URLs. Give the path where it is mounted.")
        root = remote.redact(root)
    elif root is not None:
        if not os.path.isabs(root := os.path.expanduser(root)):
            raise ConfigError("--root: this must be an absolute path, since the trainer may start in any folder.")
        root = posixpath.normpath(root)
    return BucketSite(location, root) if is_url(location) else FolderSite(location, root)
