"""The room that local files take."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def size_of(path: Path) -> int:
    """The bytes of a file, or of all the files in a folder. A link has none, and neither has what can't be read."""
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return sum(map(size_of, path.iterdir()))
        return status.st_size if stat.S_ISREG(status.st_mode) else 0
    return 0
