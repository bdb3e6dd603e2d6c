"""What a folder holds: its files, any token corpus, and its tokenizer."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shardwright.errors import Error
from shardwright.formats import registry
from shardwright.formats.format import Format
from shardwright.formats.unread import first_unread
from shardwright.reading import side_files
from shardwright.reading.side_files import data_name
from shardwright.sources.listing import list_files
from shardwright.storage.files import open_storage
from shardwright.tokenization.files import MAIN_FILE, is_tokenizer

OUTPUT = "build"
_MOST_LISTED = 50_000
_BARE = re.compile(r"(?!.*(model|optimizer|scheduler|training_args)).*\.bin")  # checkpoints end in .bin too


class FolderContents:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.files = list(islice(self._walk(), _MOST_LISTED))
        self.cut_short = len(self.files) == _MOST_LISTED
        endings = tuple(format.index_suffix or format.data_suffix for format in registry.writable())
        self.corpora = [file for file in self.files if file.name.endswith(endings) and self._is_corpus(file)]
        self.bare = [file for file in self.files if _BARE.fullmatch(file.name) and self.size(file)]
        self.unread = first_unread([str(self.folder / file) for file in (*self.corpora, *self.bare, *self.files)])
        self.unread_corpus = bool(first_unread([str(self.folder / file) for file in (self.corpora or self.bare)[:1]]))
        nearest = sorted(self.files, key=lambda file: (file.name != MAIN_FILE, len(file.parts)))
        found = (file.parent for file in nearest if file.parent.name != "trace" and is_tokenizer(self.folder / file))
        self.tokenizer = next(found, None)

    def _is_corpus(self, file: Path) -> bool:
        """An index whose suffix source files have too counts only beside its data file."""
        if file.name.endswith(registry.suffixes(shared=False)):
            return True
        with suppress(Error):
            data = side_files.data_beside(str(self.folder / file))
            return bool(data and side_files.index_beside(data))
        return False

    def _walk(self) -> Iterator[Path]:
        for parent, folders, names in os.walk(self.folder):
            here = Path(parent).relative_to(self.folder)
            folders[:] = sorted(name for name in folders if name[0] != "." and here / name != Path(OUTPUT))
            if "pyvenv.cfg" in names:
                folders.clear()
            yield from (here / name for name in sorted(names) if name[0] != ".")

    def format_of(self, file: Path) -> Format | None:
        """Of a data file with no index, or of an index, as far as its bytes tell."""
        with suppress(Error):
            location = str(self.folder / file)
            data = data_name(location)
            return registry.recognise(open_storage(data or location), open_storage(location) if data else None)
        return None

    def size(self, file: Path) -> int:
        with suppress(OSError):
            return (self.folder / file).stat().st_size if (self.folder / file).is_file() else 0
        return 0

    def patterns(self, files: Sequence[Path], ending: str, alone: bool = True) -> list[str]:
        """The fewest glob patterns that match these files and no others, or else the files' own paths.

        If no other listed file has their ending, they are `alone`, and stand for those that were not listed too.
        """
        names: dict[Path, list[str]] = {}
        for file in files:
            names.setdefault(file.parent, []).append(file.name.removesuffix(ending))
        starts = {parent: common_start(own) for parent, own in names.items()}
        globs = [
            [parent / f"*{ending}" for parent in sorted(names)],
            [common_folder(files) / "**" / f"*{ending}"],
            [parent / f"{starts[parent]}*{ending}" for parent in sorted(names)],
        ]
        for paths in sorted(globs, key=len) if len(files) > 1 else []:
            with suppress(Error):
                patterns = list(map(as_setting, paths))
                if self.cut_short and alone and ("**" in patterns[0] or len(names) == 1):
                    return patterns
                matched = {Path(file.location) for file in list_files(patterns, self.folder, Path(OUTPUT))}
                if matched == {self.folder / file for file in files}:
                    return patterns
        return list(map(as_setting, files))


def common_folder(files: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([file.parent for file in files]))


def common_start(names: Sequence[str]) -> str:
    """What the names begin with, but for a number."""
    return os.path.commonprefix(names).rstrip("0123456789")  # noqa: RUF071


def as_setting(path: Path) -> str:
    """The path as a pipeline file must spell it: a leading ~ or file: gets ./ before it, so it is read literally."""
    return f"./{path}" if str(path).startswith(("~", "file:")) else str(path)
