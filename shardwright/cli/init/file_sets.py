"""Sorts a folder's data files into sets, each of which one source can read."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardwright.cli.init.columns import Guess, guess_columns, is_conversation, is_message, words
from shardwright.cli.init.contents import FolderContents
from shardwright.cli.init.peeking import first_rows
from shardwright.tokenization.files import is_tokenizer

_MOST_SETS = 20
_PROBES, _FEWEST_PROBES = 64, 4
_HELD_OUT = ("test", "validation", "valid", "val", "dev", "eval")
_DATA = re.compile(
    r"\.(jsonl|ndjson|jsonlines|json|parquet|pq|arrow|feather|csv|tsv|(?P<text>txt|text|md|rst))"
    r"(\.(gz|gzip|zst|zstd|bz2|bzip2|xz))?$",
    re.IGNORECASE,
)
_NOT_DATA = re.compile(
    r"(readme|licen[cs]e|changelog|contributing|requirements|merges|vocab|added_tokens|special_tokens_map|tokenizer"
    r"|manifest|state|dataset_(infos?|dict)|(\w+_)?config)\.(json|txt|md|rst)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Glimpse:
    """What a file's first rows show."""

    guess: Guess | None
    rows: int
    names: tuple[str, ...]  # of all its columns
    turns: bool  # whether a role holds messages
    padded: bool

    @classmethod
    def of(cls, rows: Sequence[dict[str, Any]]) -> "Glimpse":
        guess = guess_columns(rows)
        values = [row.get(name) for row in rows for name in (guess.used if guess else ())]
        turns = any(value and (is_conversation(value) or is_message(value)) for value in values)
        padded = any(isinstance(mask := row.get("attention_mask"), list) and 0 in mask for row in rows)
        return cls(guess, len(rows), tuple({name: None for row in rows for name in row}), turns, padded)


@dataclass(frozen=True)
class Shelf:
    """What the files of a set have in common, before any is read."""

    ending: str
    plain_text: bool
    held_out: str  # the word in their paths that says so
    saved: Path | None  # their folder, if `save_to_disk` wrote it


@dataclass(frozen=True)
class FileSet:
    files: list[Path]  # relative to the folder
    patterns: list[str]
    shelf: Shelf
    guess: Guess
    unused: list[str]  # columns
    turns: bool
    padded: bool


class FileSets:
    """The sets, with the largest first and the held-out ones last, and the files that are in none."""

    def __init__(self, contents: FolderContents) -> None:
        self._contents = contents
        self._glimpses: dict[Path, Glimpse] = {}
        self.left_out: defaultdict[str, list[Path]] = defaultdict(list)  # by the reason
        self.columns_without_role: dict[str, None] = {}
        self._endings = {
            file: ending
            for file in contents.files
            if (ending := _DATA.search(file.name))
            and not _NOT_DATA.fullmatch(file.name)
            and not is_tokenizer(contents.folder / file)
        }
        self._sizes = {file: contents.size(file) for file in self._endings}
        found = [each for shelf, files in self._shelves().items() for each in self._divided(shelf, files)]
        if data := [each for each in found if not self._is_settings(*each)]:
            for _, _, files in (each for each in found if each not in data):
                self.left_out["that may be settings"] += files
            taken = {file.parent for shelf, _, files in data if not shelf.plain_text for file in files}
            found = [(shelf, guess, own) for shelf, guess, files in data if (own := self._no_notes(files, taken))]
        found.sort(key=lambda each: (bool(each[0].held_out), -sum(map(self._sizes.__getitem__, each[2]))))
        for _, _, files in found[_MOST_SETS:]:
            self.left_out[f"beyond the {_MOST_SETS} largest sets"] += files
        self.sets = [self._set(*each) for each in found[:_MOST_SETS]]

    def _shelves(self) -> dict[Shelf, list[Path]]:
        shelves = defaultdict(list)
        saved = {file.parent for file in self._contents.files if file.name == "state.json"}
        for file, ending in self._endings.items():
            named = [] if ending["text"] else words(str(file))  # a text file's name is its title
            if "rejected" in named and "chosen" not in named:
                self.left_out["named as rejected"].append(file)
                continue
            held_out = "" if "train" in named else next((word for word in named if word in _HELD_OUT), "")
            folder = file.parent if ending[0] == ".arrow" and file.parent in saved else None
            shelves[Shelf(ending[0], bool(ending["text"]), held_out, folder)].append(file)
        return shelves

    def _divided(self, shelf: Shelf, files: list[Path]) -> Iterator[tuple[Shelf, Guess, list[Path]]]:
        kinds: defaultdict[Guess | None, list[Path]] = defaultdict(list)
        for guess, alike in self._stretches([file for file in files if self._sizes[file]], _PROBES):
            kinds[guess] += alike
        for guess, alike in kinds.items():
            if guess:
                yield shelf, guess, files if len(kinds) == 1 else alike  # an empty file need not spoil a glob
            else:
                self.left_out["with no column to train on"] += alike
                self.columns_without_role |= dict.fromkeys(self._glimpse(alike[0]).names)

    def _stretches(self, files: list[Path], probes: int) -> Iterator[tuple[Guess | None, list[Path]]]:
        """Neighbours with one guess. The files between two that agree are not read."""
        guesses = {self._glimpse(file).guess for file in (*files[:: len(files) // (probes + 1) + 1], *files[-1:])}
        if len(guesses) == 1:
            yield guesses.pop(), files
        elif guesses:
            for half in files[: len(files) // 2], files[len(files) // 2 :]:
                yield from self._stretches(half, max(probes // 2, _FEWEST_PROBES))

    def _glimpse(self, file: Path) -> Glimpse:
        if file not in self._glimpses:
            self._glimpses[file] = Glimpse.of(first_rows(self._contents.folder / file))
        return self._glimpses[file]

    def _is_settings(self, shelf: Shelf, guess: Guess, files: list[Path]) -> bool:
        """A lone JSON object with no column of a usual name, such as `package.json`."""
        return shelf.ending == ".json" and guess.by_length and len(files) == self._glimpse(files[0]).rows == 1

    def _no_notes(self, files: list[Path], taken: set[Path]) -> list[Path]:
        """Without plain text that lies beside or above other data."""
        if not self._endings[files[0]]["text"]:
            return files
        near = {*taken, *(parent for folder in taken for parent in folder.parents)}
        if notes := [file for file in files if file.parent in near]:
            self.left_out["of plain text beside other data"] += notes
        return [file for file in files if file.parent not in near]

    def _set(self, shelf: Shelf, guess: Guess, files: list[Path]) -> FileSet:
        seen = [self._glimpses[file] for file in files if file in self._glimpses]
        if any(each.guess and each.guess.id != guess.id for each in seen):
            guess = replace(guess, id="")
        unused = list({name: None for each in seen for name in each.names if name not in guess.used})
        alone = sum(ending[0] == shelf.ending for ending in self._endings.values()) == len(files)
        patterns = self._contents.patterns(files, shelf.ending, alone)
        turns, padded = any(each.turns for each in seen), any(each.padded for each in seen)
        return FileSet(files, patterns, shelf, guess, unused, turns, padded)
