"""Bare tokens, in a file that has no index and does not describe itself."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.errors import DataError
from shardwright.formats.format import Format, instance_of
from shardwright.formats.npy import first_token
from shardwright.formats.shard import Shard
from shardwright.storage.faults import Fault, damaged
from shardwright.storage.files import Storage


class RawShard(Shard):
    """Bare tokens with no index: one document, which `resegment` can cut."""

    def __init__(self, name: str, data: Storage, dtype: np.dtype[Any], start: int) -> None:
        self._start = start
        self.num_tokens, spare = divmod(data.size - self._start, dtype.itemsize)
        if spare:
            cause = f"{data.size - self._start:,} bytes are not a whole number of {dtype.name} tokens"
            raise damaged(data.location, "", cause, "Check dtype, and that the file was copied whole.")
        super().__init__(name, data, dtype, min(self.num_tokens, 1), min(self.num_tokens, 1))

    def entries(self, start: int, stop: int) -> tuple[Array, Array]:
        return np.full(stop - start, self._start), np.full(stop - start, self.num_tokens)

    def members(self, numbers: Array) -> tuple[Array, Array, Array]:
        return *self.entries(0, len(numbers)), np.ones(len(numbers), np.int64)

    def structure_faults(self) -> Iterator[Fault]:
        return iter(())

    def sequence_reader(self) -> Callable[[int], Array]:
        whole = self.data.mapped()
        return super().sequence_reader() if whole is None else lambda _: whole[self._start :].view(self.dtype)


def token_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        parsed: np.dtype[Any] = np.dtype(dtype)
    except (TypeError, ValueError):
        parsed = np.dtype(object)
    if parsed.kind not in "iu" or not parsed.isnative:
        raise DataError(f"dtype {dtype!r} is not a type of token ID. Give one such as uint16, int32 or uint32.")
    return parsed


class RawFormat(Format):
    name, title = "raw", "bare token"
    data_suffix = ".bin"
    marks_documents = False

    def recognises(self, data: Storage, index: Storage | None) -> bool:
        return False  # any bytes could be tokens, so only a `dtype` says that they are

    def read(self, name: str, data: Storage, index: Storage | None, dtype: str | None) -> Shard:
        parsed = token_dtype(dtype)
        return RawShard(name, data, parsed, first_token(data, parsed))

    def describe(self, shard: Shard) -> str:
        return "bare tokens, no index"


RAW = instance_of(RawFormat)
