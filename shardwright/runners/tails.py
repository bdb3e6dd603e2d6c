"""Files that a build did not write whole, because they begin with all of the file that they replace.

Only `commit` calls this. A tail stays staged until the commit is over, so each step here can be repeated.
"""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from shardwright.formats.columns import sync_file
from shardwright.formats.shard_writer import tail_of
from shardwright.runners.workspace import Site
from shardwright.schemas.manifest import Manifest


@dataclass(frozen=True)
class Tail:
    name: str  # of the file, in the manifest
    old: Path
    whole: Path  # where the file would be staged
    begin: int
    end: int

    @property
    def fits(self) -> bool:
        """Whether the old file is there, with at most this tail after it."""
        return self.old.is_file() and self.begin <= self.old.stat().st_size <= self.end

    @property
    def must_copy(self) -> bool:
        """Appending would change a backup that is linked to the old file, or go against its permissions."""
        status = self.old.lstat()
        own = status.st_nlink == 1 and not self.old.is_symlink()
        return self.end > self.begin and not (own and status.st_mode & 0o200 and os.access(self.old, os.W_OK))

    def stage_whole(self) -> None:
        partial = self.whole.with_name(f".{self.whole.name}.partial")
        shutil.copyfile(self.old, partial)
        self._write_into(partial)
        os.replace(partial, self.whole)
        tail_of(self.whole).unlink()

    def append(self) -> None:
        if self.end > self.begin:
            self._write_into(self.old)

    def take_back(self) -> None:
        if self.old.stat().st_size > self.begin:
            with self.old.open("r+b") as file:
                file.truncate(self.begin)
                sync_file(file)

    def _write_into(self, path: Path) -> None:
        with path.open("r+b") as file, tail_of(self.whole).open("rb") as tail:
            file.seek(self.begin)
            shutil.copyfileobj(tail, file, 1 << 20)
            sync_file(file)


def staged_tails(site: Site, manifest: Manifest) -> list[Tail]:
    return [
        Tail(file.path, site.folder / file.path, whole, file.size - tail_of(whole).stat().st_size, file.size)
        for file in manifest.every_file()
        if tail_of(whole := site.staging / file.path).exists()
    ]
