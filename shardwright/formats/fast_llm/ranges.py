"""The `range` section: half-open spans, then each document's cumulative span count."""

from pathlib import Path
from typing import IO

from shardwright.batches.ragged import Ragged
from shardwright.errors import DataError
from shardwright.formats.columns import Column, OffsetColumn
from shardwright.formats.fast_llm.section import Config

OPENING, CLOSING = b"range begin", b"range end"


class RangeWriter:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._values, self._offsets = Column(path.parent, "<i4"), OffsetColumn(path.parent, "<i4")

    @property
    def count(self) -> int:
        return self._offsets.total

    def append(self, spans: Ragged) -> None:
        if self.count + len(spans.values) >= 2**31:
            raise DataError(f"{self._path}: a Fast-LLM file holds fewer than 2^31 spans. Lower documents_per_shard.")
        self._values.append(spans.values)
        self._offsets.append(spans.lengths)

    def write(self, file: IO[bytes]) -> Config:
        begin = file.tell()
        file.write(OPENING)
        self._values.copy_to(file)
        self._offsets.copy_to(file)
        file.write(CLOSING)
        counts = {"num_documents": self._offsets.count, "num_ranges": self.count}
        return {"type": "range", "begin": begin, "end": file.tell(), **counts}
