"""`shardwright.open`: any corpus as one list of sequences."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache, cached_property, partial
from os.path import dirname
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from shardwright import tuning
from shardwright.batches.attributes import Attributes
from shardwright.batches.ragged import Array, groups
from shardwright.formats.shard import Shard
from shardwright.reading.attributes import BatchValues, table_of, types_by_folder
from shardwright.reading.catalog import Paths, discover
from shardwright.reading.chain import Chain
from shardwright.reading.document import Document, StoredDecoder, documents_of
from shardwright.reading.refs import ShardRef

if TYPE_CHECKING:
    from shardwright.reading.search import Match

_MOST_AHEAD = 512  # documents; the batch doubles up to this for as long as they are asked for in order
_ROWS_SHOWN, _TOKENS_SHOWN = 5, 8


def open(path: Paths, split: str | None = None, index_file: Paths | None = None, dtype: Any = None) -> "Dataset":
    """Open a corpus in place, in whatever format it has.

    `path` is a folder, prefix, file, glob, Fast-LLM config or URL, or a list of them. `split` is required where there
    are several. `index_file` names a Megatron index (or one for each data file) that does not lie beside its data.
    `dtype` says how to read a file of bare tokens.
    """
    catalog = discover(path, index_file, dtype)
    refs, named = catalog.select(split), catalog.named
    if split is None and len(refs) < len(catalog.shards):
        said = " ".join(named.notes(catalog.shards))
        warnings.warn(f"{catalog.path}: {said} Only 'train' was opened. Name the split that you want.", stacklevel=2)
    for warning in *catalog.format_warnings(), *(named.warnings(refs) if len(named.kept) < len(refs) else ()):
        warnings.warn(f"{catalog.path}: {warning}", stacklevel=2)
    return Dataset(refs)


class Dataset:
    """The sequences of some shards, in order. A pickle holds only where they are, so workers map them anew."""

    _ahead: tuple[Shard | None, int, list[Document | None]] = None, 0, []  # from this number on in this shard

    def __init__(self, refs: Sequence[ShardRef]) -> None:
        self._chain = Chain(refs)
        self._decoders: dict[str, StoredDecoder] = {}  # by folder
        self.num_documents = self._chain.num_documents

    def __getstate__(self) -> dict[str, Any]:
        return {"_chain": self._chain, "num_documents": self.num_documents, "_decoders": {}}

    def __repr__(self) -> str:
        return f"<Dataset: {len(self):,} sequences in {self.num_documents:,} documents, {self.dtype.name}>"

    def _repr_html_(self) -> str:
        """Its first documents. No token is read beyond those that are shown, since a document may be a whole file."""
        from shardwright.reading.notebook import html_table

        rows = []
        for document in range(min(self.num_documents, _ROWS_SHOWN)):
            shard, number = self._chain.locate_document(document)
            starts, lengths, _ = shard.members(numbers := np.array([number]))
            first = shard.tokens(starts[:1], np.minimum(lengths[:1], _TOKENS_SHOWN)).tolist()
            size = int(lengths.sum())
            start = " ".join(map(str, first)) + " ..." * (len(first) < size)
            rows.append((document, shard.origins.take(numbers).id(0), size, start))
        return html_table(repr(self)[1:-1], ("document", "id", "tokens", "first IDs"), rows)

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
        """Fastest in order: a loop is served from batches that are read ahead."""
        shard, number = self._chain.locate_document(document)
        last, first, ready = self._ahead
        if last is shard and first <= number < first + len(ready) and (found := ready[number - first]):
            ready[number - first] = None  # its lists are the caller's now
            return found
        count = 1
        if last is shard and number == first + len(ready):
            sizes = shard.sizes(number, min(number + 2 * len(ready), number + _MOST_AHEAD, shard.num_documents))
            _, count = next(groups(sizes, tuning.SHARD_BATCH_BYTES // shard.dtype.itemsize))
        if (folder := dirname(shard.data.location)) not in self._decoders:
            self._decoders[folder] = StoredDecoder(folder)
        numbers = np.arange(number, number + count)
        values = BatchValues(partial(_fetch, shard, numbers, self._attribute_names))
        found, *others = documents_of(shard.read(numbers, attributes=False), self._decoders[folder], values)
        self._ahead = shard, number, [None, *others]
        return found

    def search(self, text: str | Sequence[int], *, loose: bool = False) -> list["Match"]:
        """A match for each document whose text holds `text`, in order. With `loose`, only their words are compared.

        A list of IDs finds the documents that have those tokens in a row.
        """
        from shardwright.reading.search import search

        return list(search(self._chain.every_shard(), text, loose))

    def attributes(self) -> Attributes:
        """A `pyarrow.Table` with a row for each document, in order: its `id`, its `tokens` and its attributes."""
        return table_of(list(self._chain.every_shard()))

    @cached_property
    def _attribute_names(self) -> Callable[[], list[str]]:
        chain = self._chain  # and not the dataset, which holds the documents that hold this

        @cache
        def names() -> list[str]:
            return [name for types in types_by_folder(chain.every_shard()).values() for name in types]

        return names


def _fetch(shard: Shard, numbers: Array, names: Callable[[], list[str]]) -> dict[str, list[Any] | None]:
    table = shard.attributes_of(numbers)
    return dict.fromkeys(names()) | ({} if table is None else table.to_pydict())
