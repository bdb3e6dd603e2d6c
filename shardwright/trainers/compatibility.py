"""Which trainers can open a shard, and why not. No token is read."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.batches.chunking import chunks
from shardwright.batches.documents import SPAN_KINDS
from shardwright.formats.datatrove import DATATROVE
from shardwright.formats.fairseq import FairseqShard
from shardwright.formats.fast_llm.shard import FastLLMShard
from shardwright.formats.megatron.pair import PairShard, read_header
from shardwright.formats.npy import header_size
from shardwright.formats.olmo.format import OLMO
from shardwright.formats.shard import Shard
from shardwright.storage.locations import is_file

TRAINERS = MEGATRON, FAST_LLM, RETURNN = "Megatron", "Fast-LLM", "RETURNN"
NANOTRON, OLMO_CORE = "nanotron", "OLMo-core"
OWN_FORMATS = {NANOTRON: DATATROVE.name, OLMO_CORE: OLMO.name}  # each of these trainers reads no other
SEQUENCES_AS_DOCUMENTS = "Fast-LLM takes each sequence for a document"

_CONVERT = "Rewrite it with `shardwright convert`."
_INDEX_OR_CONVERT = "Index it for them with `shardwright reindex`, or rewrite it with `shardwright convert`."
_TO_MEGATRON = "For those trainers, rewrite it with `shardwright convert --format megatron`."
_SECTION_TYPES = {
    "tokens": "token",
    **dict.fromkeys(SPAN_KINDS, "range"),
    "image_patches": "patch",
    "advantages": "token_data",
    "old_log_probabilities": "token_data",
}
_FRAME = {"type", "begin", "end"}
_FIELDS = {
    "token": {"num_documents", "num_tokens", "data_type"},
    "range": {"num_documents", "num_ranges"},
    "patch": {"num_documents", "num_patches", "num_patch_groups", "patch_shape", "data_type"},
    "token_data": {"num_documents", "num_tokens", "shape", "data_type"},
}


@dataclass(frozen=True)
class Obstacle:
    trainers: tuple[str, ...]
    cause: str  # names the trainers
    remedy: str
    refused: bool = True  # or else they open it, and read something other than what it holds
    expected: bool = False  # it is plainly not meant for them, so this is no sign of a fault


def obstacles(shard: Shard, linked: bool = False) -> list[Obstacle]:
    """A trainer that none of these names reads the shard as it is, or through well-named links if `linked`.

    That does not hold for one in `OWN_FORMATS`, unless the shard has its format: see `other_format`.
    """
    whole = shard.whole
    if isinstance(whole, PairShard) and not isinstance(whole, FairseqShard):
        return [*_of_pair(whole), *([] if linked else _of_prefix(whole))]
    if isinstance(whole, FastLLMShard):
        cause = "Megatron and RETURNN do not read Fast-LLM's single file"
        return [Obstacle((MEGATRON, RETURNN), cause, _TO_MEGATRON, expected=True), *_of_single_file(whole)]
    if whole.format.marks_documents:
        cause = f"Megatron, Fast-LLM and RETURNN do not read {whole.format.title} files"
        remedy = _CONVERT if whole.spans else _INDEX_OR_CONVERT
        return [Obstacle(TRAINERS, cause, remedy, expected=True), *_of_whole_file(whole)]
    cause = "Megatron, Fast-LLM and RETURNN need an index"
    return [Obstacle(TRAINERS, cause, "Make one with `shardwright resegment`.", expected=True)]


def other_format(trainer: str) -> Obstacle:
    cause = f"{trainer} reads only whole files of the {OWN_FORMATS[trainer]} format"
    remedy = f"Rewrite it with `shardwright convert --format {OWN_FORMATS[trainer]}`."
    return Obstacle((trainer,), cause, remedy, expected=True)


def _of_whole_file(shard: Shard) -> Iterator[Obstacle]:
    if shard.format is DATATROVE and shard.span_kinds:
        remedy = "To train on every token, rewrite it with `drop_spans: true`."
        yield Obstacle((NANOTRON,), "nanotron ignores the loss masks", remedy, refused=False, expected=True)
    if shard.format is OLMO and (header_size(shard.data) or (shard.mask and shard.mask.has_header)):
        cause, remedy = "OLMo-core would read the NumPy header as data", other_format(OLMO_CORE).remedy
        yield Obstacle((OLMO_CORE,), cause, remedy, refused=False, expected=True)
    if shard.format is OLMO and not all(shard.sizes(*chunk).all() for chunk in chunks(0, shard.num_documents)):
        remedy = "Drop those with `drop_shorter_than: 1` in `reindex`, and write it again."
        yield Obstacle((OLMO_CORE,), "OLMo-core's packing fails on an empty document", remedy, expected=True)


def _of_pair(shard: PairShard) -> Iterator[Obstacle]:
    if not shard.num_sequences:
        yield Obstacle((MEGATRON, RETURNN), "Megatron and RETURNN refuse a pair with no sequences", "Leave it out.")
    if shard.version > 1:
        cause = f"Megatron and RETURNN refuse this index, which is Fast-LLM's legacy version {shard.version}"
        yield Obstacle((MEGATRON, RETURNN), cause, _TO_MEGATRON)
        header = read_header(shard.index)
        if any(header.flags):
            cause = "today's Fast-LLM fails on every document of a legacy pair with spans"
            if header.flags[1:] == b"\1" and shard.index.size > header.size + 36 * shard.num_sequences + 8:
                cause += ", and older versions misread this one's preference spans without an error"
            yield Obstacle((FAST_LLM,), cause, _CONVERT)
    elif shard.span_kinds:
        cause = "Megatron, Fast-LLM and RETURNN see no spans through a Megatron index"
        yield Obstacle(TRAINERS, cause, _CONVERT, refused=False)
    if shard.is_grouped:
        remedy = "Choose with `shardwright convert --unit`."
        yield Obstacle((FAST_LLM,), SEQUENCES_AS_DOCUMENTS, remedy, refused=False, expected=True)


def _of_prefix(shard: PairShard) -> Iterator[Obstacle]:
    prefix = shard.index.location.removesuffix(".idx")
    if shard.data.location != f"{prefix}.bin" or prefix == shard.index.location:
        cause = "Megatron and Fast-LLM need a .bin and an .idx with one prefix"
        yield Obstacle((MEGATRON, FAST_LLM), cause, "Link the data file beside the index.", expected=True)
    elif (stem := os.path.splitext(prefix)[0]) != prefix:
        other = is_file(f"{stem}.idx")
        cause = f"Fast-LLM cuts the prefix at its last dot, and would open {os.path.basename(stem)}.bin instead"
        remedy = "Rename the pair without the dot."
        yield Obstacle((FAST_LLM,), cause, remedy, refused=not other, expected=shard.version == 1 and not other)


def _of_single_file(shard: FastLLMShard) -> Iterator[Obstacle]:
    if shard.config["type"] == "token":
        yield Obstacle((FAST_LLM,), "Fast-LLM refuses a file whose root is a bare token section", _CONVERT)
    elif keys := list(dict.fromkeys(_refused_keys(shard))):
        cause = f"today's Fast-LLM refuses {', '.join(f'{key!r:.40}' for key in keys[:5])} in this file's config"
        yield Obstacle((FAST_LLM,), cause, _CONVERT)
    if not shard.num_tokens:
        yield Obstacle((FAST_LLM,), "Fast-LLM cannot open a file with no tokens", "Leave it out.")
    elif empty := [key for key, section in shard.stored.items() if section.empty]:
        yield Obstacle((FAST_LLM,), f"Fast-LLM cannot open a file whose section {empty[0]!r:.40} is empty", _CONVERT)


def _refused_keys(shard: FastLLMShard) -> Iterator[str]:
    for key, stored in shard.config.items():
        if key in _FRAME:
            continue
        kind = _SECTION_TYPES.get(key)
        if kind is None or stored is None or stored.get("type", kind) not in (kind, "none"):
            yield key
        else:
            yield from sorted(stored.keys() - _FRAME - _FIELDS[kind])
