"""`shardwright.open`: any corpus as one list of sequences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, SupportsIndex

import numpy as np

from shardwright.batches.documents import SPAN_KINDS
from shardwright.batches.ragged import Array
from shardwright.reading.catalog import Paths, discover
from shardwright.reading.chain import Chain
from shardwright.reading.refs import ShardRef


@dataclass(frozen=True, eq=False)
class Document:
    """Spans are half-open (begin, end) positions in `tokens`."""

    id: str
    tokens: Array
    sequences: list[Array]
    loss_masking_spans: list[tuple[int, int]]
    chosen_spans: list[tuple[int, int]]
    rejected_spans: list[tuple[int, int]]


def open(path: Paths, split: str | None = None, index_file: Paths | None = None, dtype: Any = None) -> "Dataset":
    """Open a corpus in place, in whatever format it has.

    `path` is a folder, prefix, file, glob, Fast-LLM config or URL, or a list of them. `split` is required where there
    are several. `index_file` names a Megatron index (or one for each data file) that does not lie beside its data.
    `dtype` says how to read a file of bare tokens.
    """
    return Dataset(discover(path, index_file, dtype).select(split))


class Dataset:
    """The sequences of some shards, in order. A pickle holds only where they are, so workers map them anew."""

    def __init__(self, refs: Sequence[ShardRef]) -> None:
        self._chain = Chain(refs)
        self.num_documents = self._chain.num_documents

    def __repr__(self) -> str:
        return f"<Dataset: {len(self):,} sequences in {self.num_documents:,} documents, {self.dtype.name}>"

    def __len__(self) -> int:
        return len(self._chain)

    def __getitem__(self, sequence: SupportsIndex) -> Array:
        """A read-only array, in its shard's dtype, that stays valid after the dataset is gone."""
        return self._chain.read(sequence)

    def __iter__(self) -> Iterator[Array]:
        return map(self._chain.read, range(len(self)))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The shards' dtype or, if they differ, one that holds them all."""
        return self._chain.dtype

    @property
    def num_tokens(self) -> int:
        return self._chain.num_tokens

    @property
    def lengths(self) -> Array:
        """The number of tokens in each sequence."""
        return self._chain.lengths

    @property
    def other_sections(self) -> list[str]:
        """The Fast-LLM sections that are present but not interpreted, such as `image_patches`."""
        return sorted({key for shard in self._chain.every_shard() for key in shard.sections})

    def tag(self, sequence: SupportsIndex) -> str:
        """The sequence's name, which does not depend on the other shards: `<shard>/doc-<d>/seq-<j>`."""
        return self._chain.tag(sequence)

    def find(self, tag: str) -> int:
        """The number of the sequence that has this tag."""
        return self._chain.find(tag)

    def document(self, document: SupportsIndex) -> Document:
        shard, number = self._chain.locate_document(document)
        batch = shard.read(np.array([number]))
        sequences = np.split(batch.tokens, np.cumsum(batch.lengths))[:-1]
        stored = {kind: [(begin, end) for begin, end in spans.values.tolist()] for kind, spans in batch.spans.items()}
        return Document(batch.origins.id(0), batch.tokens, sequences, *(stored.get(kind, []) for kind in SPAN_KINDS))
