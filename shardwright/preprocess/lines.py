"""JSON Lines as Megatron's scripts read them: every line is a document. Only the fast script skips blank ones."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardwright.batches.documents import file_label
from shardwright.batches.rows import Rows, Tally
from shardwright.sources import json_lines
from shardwright.sources.files import Blocks
from shardwright.sources.layout import TABLES, Layout
from shardwright.sources.options import Options
from shardwright.sources.reader import SourceReader
from shardwright.sources.records import FileFault, listed
from shardwright.sources.streams import Lines, split_lines
from shardwright.sources.units import Unit
from shardwright.tokenization.row_checks import BadRow

_BLANK = BadRow("the line is blank. Each line must hold one JSON object, so remove it.")
_MARKED = "the line starts with a byte-order mark. Save the file as UTF-8 without one."


class LineReader(SourceReader):
    """Gives a `text` for each line: the key's value, or a `BadRow`, so that the stage meets all faults in order."""

    def __init__(self, key: str, skips_blank: bool) -> None:
        super().__init__(Options("jsonl", columns={"text": key}))
        self._key, self._skips_blank = key, skips_blank

    def read(self, unit: Unit, tally: Tally, limit: int | None, by_file: bool = False) -> Iterator[Rows]:
        labels = [file_label(file.name) for file in unit.files]
        for number, file in enumerate(unit.files):
            account = tally.files[number]
            with self._chunks(unit, file, account) as chunks:
                for chunk in chunks:
                    assert isinstance(chunk, Lines)
                    values, rows = self._values(chunk), np.arange(len(chunk.lines)) + chunk.first
                    account.advance = int(rows[-1])
                    if self._skips_blank:
                        rows = rows[[value is not _BLANK for value in values]]
                        values = [value for value in values if value is not _BLANK]
                    account.rows = account.given = account.rows + len(rows)
                    if values:
                        yield Rows({"text": values}, labels, np.full(len(rows), number), rows)

    def _parse(self, layout: Layout, blocks: Blocks, groups: range | None, folder: Path | None) -> Iterator[Lines]:
        if layout.format in TABLES:
            raise FileFault(f"this is {layout.format.title()} data, not JSON Lines. A pipeline's `source` reads it.")
        if layout.marked:  # the file's first unit fails, so it does not matter that later ones do too
            return iter([Lines([codecs.BOM_UTF8], 1, len(codecs.BOM_UTF8))])
        return split_lines(layout.content)

    def _values(self, chunk: Lines) -> list[Any]:
        records = json_lines.decode(chunk, self._options)
        values: list[Any] = [_BLANK] * len(chunk.lines)  # the decoder leaves those out
        for position, (row, value) in enumerate(zip(records.row.tolist(), records.fields[self._key], strict=True)):
            if position in records.bad:
                value = BadRow(records.bad[position])
            elif value is None and records.names:
                found = listed(records.names(row))
                value = BadRow(f"{self._key!r} is missing or null. The line has: {found}. Check --json-keys.")
            values[row - chunk.first] = value
        marked = BadRow(_MARKED)
        return [marked if line[:3] == codecs.BOM_UTF8 else v for line, v in zip(chunk.lines, values, strict=True)]
