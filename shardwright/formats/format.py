"""What a format is: how to recognise, read and write it, and what it can hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import MappingProxyType
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:  # readers import this module, and pathlib is slow to load
    from pathlib import Path

    from shardwright.batches.documents import Documents
    from shardwright.formats.fast_llm.section import SectionWriter
    from shardwright.formats.shard import Shard
    from shardwright.storage.files import Storage

# The roles of the side files that a format may have. For the mask, see `mask.py`.
INDEX, MASK, METADATA = "index", "mask", "metadata"


@dataclass(eq=False, repr=False)
class Unsealed:
    """A shard whose header and tokens are in its data file. The caller syncs and closes the files."""

    data: IO[bytes]  # positioned after the last token
    index: IO[bytes] | None  # empty
    path: "Path"  # of the data file
    dtype: str
    outlines: Iterator["Documents"]  # all but the tokens, batch by batch
    sections: Mapping[str, "SectionWriter"]


@dataclass(eq=False, repr=False)
class Written:
    """What decides whether a format's own readers will understand a new dataset."""

    name: str
    tokenizer: str | None
    end_marker: int | None  # if every document is known to end in one
    held_out: Sequence[str]  # the splits besides `train`, if that is there too
    masked_tokens: int
    count_markers: Callable[[], tuple[int, int] | None]  # see `foreign_readers.py`


class Format(ABC):
    """A subclass states what its files can hold. Whatever it does not state is refused, so nothing is lost."""

    name: str  # in settings and manifests
    title: str  # in sentences, as in "Megatron files"
    data_suffix: str
    index_suffix: str | None = None  # None if the data file is all there is
    other_suffixes: Mapping[str, str] = MappingProxyType({})  # of its other side files, by role; any may be absent
    shares_suffixes = False  # files that are no corpus have them too, so a folder must hold a pair that it `owns`

    without_index: "Format | None" = None  # that of its data file alone, if that describes itself
    split_by_name = True  # a file that is named as validation data is that split
    split_words: Mapping[str, str] = MappingProxyType({})  # if any, each name holds its split, and spells these so
    caution = ""  # what whoever opens such files must know

    dtypes: tuple[str, ...] = ()  # those that it is written in, the widest last; none if it is only read
    vocabulary_dtypes: tuple[str, ...] = ()  # if its readers assume the first of these that fits the vocabulary
    header = b""  # what comes before the first token
    data_is_only_tokens = False  # if so, the data file's checksum is taken while the tokens are written

    span_kinds: tuple[str, ...] = ()
    holds_sequences = False  # a document may have any number of them, and not just one
    holds_sections = False  # Fast-LLM's, such as image patches
    marks_documents = True  # or else the whole file is one document
    longest_sequence: int | None = None
    most_tokens: int | None = None  # in one file

    @property
    def side_suffixes(self) -> dict[str, str]:
        """By role, the index first. Each takes the place of `data_suffix`."""
        return ({INDEX: self.index_suffix} if self.index_suffix else {}) | dict(self.other_suffixes)

    def side_names(self, data: str, role: str) -> list[str]:
        """Where the side file of a data file with our suffix may lie."""
        return [data.removesuffix(self.data_suffix) + self.side_suffixes[role]]

    def data_names(self, side: str) -> list[str]:
        """Where the data file may lie, if this is the name of a side file."""
        suffixes = filter(side.endswith, self.side_suffixes.values())
        return [side.removesuffix(suffix) + self.data_suffix for suffix in suffixes]

    def shard_name(self, dataset: str, split: str, number: int) -> str:
        if split == "train" and not self.split_words:
            return f"{dataset}_{number:05d}"
        return f"{dataset}_{self.split_words.get(split, split)}_{number:05d}"

    def owns(self, data: "Storage", index: "Storage") -> bool:
        """Whether two files with its suffixes are meant to be of this format, even if they are damaged."""
        return True

    @abstractmethod
    def recognises(self, data: "Storage", index: "Storage | None") -> bool:
        """Whether these bytes are of this format. There is an `index` exactly if there is an `index_suffix`."""

    @abstractmethod
    def read(self, name: str, data: "Storage", index: "Storage | None", dtype: str | None) -> "Shard":
        """Read and check the headers only. `dtype` is for files that do not state theirs."""

    def finish(self, shard: Unsealed) -> None:
        """Write all that follows the tokens. Every format with `dtypes` defines this."""
        raise NotImplementedError(f"{self.title} files are only read")

    def read_metadata(self, shard: "Shard", metadata: "Storage") -> None:
        """Check the shard against the file, and note what it adds. A format with `METADATA` defines this."""
        raise NotImplementedError

    def metadata(self, tokenizer: str | None, dtype: str, tokens: int) -> bytes:
        """That file, for a new shard."""
        raise NotImplementedError

    def cautions(self, written: Written) -> Iterator[str]:
        """How its own readers could go wrong on a new dataset, and what to do about it."""
        return iter(())

    def describe(self, shard: "Shard") -> str:
        """For `inspect`."""
        return f"{self.title} files"

    def open(self, name: str, data: "Storage", index: "Storage | None" = None, dtype: str | None = None) -> "Shard":
        shard = self.read(name, data, index, dtype)
        shard.format = self
        return shard

    def __repr__(self) -> str:
        return f"<Format {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return instance_of, (type(self),)  # a worker then imports the class's module, which registers it


@cache
def instance_of(kind: type[Format]) -> Format:
    """A process has one object for each format, so formats compare by identity."""
    return kind()
