"""Every format, by name and by content."""

import re
from typing import TypeVar

from shardwright.errors import DataError
from shardwright.formats.datatrove import DATATROVE
from shardwright.formats.fairseq import FAIRSEQ
from shardwright.formats.fast_llm.format import FAST_LLM
from shardwright.formats.format import Format, instance_of
from shardwright.formats.legacy import LEGACY
from shardwright.formats.llm_c import LLM_C
from shardwright.formats.megatron.format import MEGATRON
from shardwright.formats.olmo.format import OLMO
from shardwright.formats.raw import RAW
from shardwright.formats.shard import Shard
from shardwright.formats.unread import unread_kind
from shardwright.storage.faults import FaultError, damaged
from shardwright.storage.files import Storage

F = TypeVar("F", bound=type[Format])

_TEXT = re.compile(r"\.(jsonl?|parquet|arrow|csv|tsv|txt)(\.(gz|zst|bz2|xz))?$")
# fairseq comes first, since its index begins as Megatron's does.
_FORMATS = {format.name: format for format in (FAIRSEQ, MEGATRON, FAST_LLM, LEGACY, DATATROVE, OLMO, LLM_C, RAW)}


def register(kind: F) -> F:
    """A class decorator, after which every step and reader knows the format."""
    _FORMATS[kind.name] = instance_of(kind)
    return kind


def named(name: str) -> Format:
    if name not in _FORMATS:
        raise DataError(f"The format {name!r:.40} is not one of {', '.join(_FORMATS)}. Upgrade shardwright.")
    return _FORMATS[name]


def writable() -> list[Format]:
    """In the order in which `format: auto` tries them."""
    return [format for format in _FORMATS.values() if format.dtypes]


def every_format() -> list[Format]:
    return list(_FORMATS.values())


def suffixes(shared: bool = True) -> tuple[str, ...]:
    """Of every data file and index. Without `shared`, only those that no other kind of file has."""
    formats = [format for format in _FORMATS.values() if shared or not format.shares_suffixes]
    both = (suffix for format in formats for suffix in (format.data_suffix, format.index_suffix))
    return tuple(dict.fromkeys(filter(None, both)))


def _candidates(index: Storage | None) -> list[Format]:
    if index is not None:
        return [format for format in _FORMATS.values() if format.index_suffix]
    alone = (format.without_index if format.index_suffix else format for format in _FORMATS.values())
    return list(filter(None, alone))


def recognise(data: Storage, index: Storage | None = None) -> Format | None:
    return next((format for format in _candidates(index) if format.recognises(data, index)), None)


def format_of(data: Storage, index: Storage | None, dtype: str | None) -> Format:
    """By content or else by name, since a format's own reader says best what is wrong with a damaged file."""
    if format := recognise(data, index):
        return format
    if fault := unread_kind(index or data):
        raise FaultError(fault)
    if index is not None and index.location.endswith(".idx"):  # which several formats have
        return MEGATRON
    for format in _candidates(index):
        if format.marks_documents and (index or data).location.endswith(format.index_suffix or format.data_suffix):
            return format
    if index is not None:
        return MEGATRON
    if dtype is not None:
        return RAW
    if _TEXT.search(data.location):
        remedy = "Tokenize it first: `shardwright init` starts a pipeline for its folder."
        raise damaged(data.location, "", "its name is that of a source file, not tokens", remedy)
    paired = (each for each in _FORMATS.values() if each.index_suffix and data.location.endswith(each.data_suffix))
    suffix = next(paired, MEGATRON).index_suffix
    remedy = f"Put its {suffix} beside it, name one with index_file, or give dtype to read it as bare tokens."
    raise damaged(data.location, "", "it has no index and is not a Fast-LLM file", remedy)


def open_shard(name: str, data: Storage, index: Storage | None = None, dtype: str | None = None) -> Shard:
    """`dtype` is used only for a data file that has no index and does not describe itself."""
    return format_of(data, index, dtype).open(name, data, index, dtype)
