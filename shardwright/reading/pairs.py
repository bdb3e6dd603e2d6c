"""The opened files behind a `MegatronDataset`, and an epoch over them."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, SupportsIndex, cast, overload

import numpy as np

from shardwright.batches.ragged import Array
from shardwright.formats.faults import FaultError, damaged
from shardwright.formats.megatron import MegatronShard, read_header
from shardwright.formats.shard import Shard
from shardwright.formats.storage import open_storage
from shardwright.reading.catalog import discover
from shardwright.reading.chain import Chain
from shardwright.reading.ordering import Order
from shardwright.reading.refs import TRAIN, ShardRef

_INT32, _BOUND = np.dtype("int32"), np.dtype("<i8")


class Pair(NamedTuple):
    name: str
    data_file: str
    index_file: str


class Seq(NamedTuple):
    tag: str
    data: Array


class Pairs(Chain):
    """Megatron pairs and nothing else, all checked before the first is read."""

    def __init__(self, pairs: Sequence[Pair], vocab_size: int) -> None:
        # Discovery refuses an unfinished folder, and files that differ from their manifest.
        found = discover([pair.data_file for pair in pairs], [pair.index_file for pair in pairs]).shards
        for pair in pairs:
            if (version := read_header(open_storage(pair.index_file)).version) != 1:
                cause = f"the index version is {version}, which is Fast-LLM's; Megatron's is 1"
                raise damaged(pair.index_file, "byte 9", cause, "Read it with shardwright.open, or convert it.")
        super().__init__([ShardRef(p.name, TRAIN, ref.data, p.index_file) for p, ref in zip(pairs, found, strict=True)])
        self._vocab_size = vocab_size
        for shard in self.every_shard():
            shard.check()

    def reader_of(self, shard: Shard) -> Callable[[int], Array]:
        """Gives a copy as int32, with every ID checked."""
        read, ids = shard.sequence_reader(), np.iinfo(shard.dtype)
        limit, signed = min(self._vocab_size, ids.max + 1), ids.min < 0
        if not signed and ids.max < self._vocab_size:  # the dtype can't hold a wrong ID
            return lambda number: read(number).astype(_INT32)
        unsigned = np.dtype(f"u{shard.dtype.itemsize}")

        def checked(number: int) -> Array:
            stored = read(number)
            tokens = stored.astype(_INT32)
            # Unsigned, a negative ID is huge, so one pass finds both faults. `argmax` starts far quicker than `max`.
            seen = stored.view(unsigned) if signed else stored
            if len(seen) and seen.item(seen.argmax()) >= limit:
                position = int((seen >= limit).argmax())
                raise self._outside(shard, number, position, stored.item(position))
            return tokens

        return checked

    def tag_in(self, shard: Shard, number: int) -> str:
        """Through the mapped index, because an epoch names every sequence that it reads."""
        index, documents = cast(MegatronShard, shard).index.mapped(), shard.num_documents
        if index is None:
            return super().tag_in(shard, number)
        first = index[-_BOUND.itemsize * (documents + 1) :].view(_BOUND).item  # the index ends with this table
        if number < documents and first(number) == number < first(number + 1):
            return f"{shard.name}/doc-{number}/seq-0"
        document = bisect_right(range(documents), number, key=first) - 1
        return f"{shard.name}/doc-{document}/seq-{number - first(document)}"

    def _outside(self, shard: Shard, number: int, position: int, token: int) -> FaultError:
        return damaged(
            shard.data.location,
            f"{self.tag_in(shard, number)}, token {position}",
            f"the ID {token} is outside the vocabulary, as vocab_size is {self._vocab_size}",
            "Check vocab_size, and that the index belongs to this data file.",
        )


class Epoch:
    """Sequences in training order, each loaded when it is asked for. A slice is an epoch too."""

    def __init__(self, pairs: Pairs, order: Order) -> None:
        self._pairs, self._order = pairs, order

    def __repr__(self) -> str:
        return f"<Epoch: {len(self):,} sequences>"

    def __len__(self) -> int:
        return len(self._order)

    @overload
    def __getitem__(self, position: SupportsIndex) -> Seq: ...

    @overload
    def __getitem__(self, position: slice) -> "Epoch": ...

    def __getitem__(self, position: SupportsIndex | slice) -> "Seq | Epoch":
        if isinstance(position, slice):
            return Epoch(self._pairs, self._order[position])
        return self._load(self._order[position.__index__()])

    def __iter__(self) -> Iterator[Seq]:
        return map(self._load, self._order)

    @property
    def lengths(self) -> Array:
        """The number of tokens in each sequence, in this order. No token is read."""
        order = self._order
        return self._pairs.lengths[
            np.arange(order.start, order.stop, order.step) if isinstance(order, range) else order
        ]

    def _load(self, number: SupportsIndex) -> Seq:
        return Seq(self._pairs.tag(number), self._pairs.read(number))
