"""OLMo-core's configs for a mixture: for each split, a file that `NumpyDatasetConfig.from_file` loads."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.refs import MASK, TRAIN
from shardwright.trainers import whole_files
from shardwright.trainers.compatibility import OLMO_CORE
from shardwright.trainers.configs import Config, Places

_DATASETS = "olmo_core.data.numpy_dataset"
_NOTABLE = 0.01  # of an epoch


def config(mixture: Mixture, places: Places) -> Config:
    if refusal := next(_refusals(mixture), None):
        return Config(OLMO_CORE, refusal=refusal)
    packed = mixture.packing != "concatenate" and not any(_packing_refusals(mixture))
    datasets = {TRAIN: _packed(mixture, places) if packed else _blended(mixture, places)}
    datasets |= {split: _padded(mixture, split, places) for split in _held_out(mixture)}
    tokenizer = {
        "vocab_size": mixture.vocab_size,
        "eos_token_id": mixture.end_marker,
        "pad_token_id": mixture.end_marker if mixture.pad is None else mixture.pad,
    }
    dtype = _members(mixture, TRAIN)[0].dtype
    shared = {"sequence_length": mixture.sequence_length, "dtype": dtype, "tokenizer": tokenizer}
    files = {
        "olmo_core.yaml" if split == TRAIN else f"olmo_core_{split}.yaml": yaml.safe_dump(
            {"_CLASS_": f"{_DATASETS}.{kind}"} | shared | own, sort_keys=False
        ).encode()
        for split, (kind, own) in datasets.items()
    }
    cut = [] if packed else mixture.sources_of(TRAIN)
    warnings = list(whole_files.lost_ends(OLMO_CORE, cut, mixture.sequence_length))
    return Config(OLMO_CORE, files, notes=list(_notes(mixture, packed)), warnings=warnings)


def _members(mixture: Mixture, split: str) -> list[Member]:
    return [member for source in mixture.sources for member in source.members_of(split) if member.tokens]


def _held_out(mixture: Mixture) -> list[str]:
    return [split for split in mixture.samples if split != TRAIN and _members(mixture, split)]


def _masked(members: Sequence[Member]) -> bool:
    return any(member.span_kinds for member in members)


def _paths(members: Sequence[Member], places: Places, role: str = "data") -> list[str]:
    return [f"{places.folder}/{member.files[role]}" for member in members]


def _files(members: Sequence[Member], places: Places) -> dict[str, Any]:
    masks = {"label_mask_paths": _paths(members, places, MASK)} if _masked(members) else {}
    return {"paths": _paths(members, places)} | masks


def _blended(mixture: Mixture, places: Places) -> tuple[str, dict[str, Any]]:
    length, sources = mixture.sequence_length, []
    tokens = mixture.samples[TRAIN] * length
    for source in mixture.sources_of(TRAIN):
        members = whole_files.filling(source, length)
        epochs = source.share * tokens / sum(member.tokens for member in members)
        sources.append(
            {
                "source_name": source.name,
                "target_ratio": source.share,
                "max_repetition_ratio": float(math.floor(epochs) + 1),
                "paths": _paths(members, places),
            }
        )
    blend = {
        "source_list": {"sources": sources},
        "requested_tokens": tokens,
        "global_batch_size": length,  # it only rounds the total up to whole steps, which would change the shares
        "seed": mixture.seed,
    }
    return "NumpyFSLDatasetConfig", {"source_mixture_config": blend}


def _packed(mixture: Mixture, places: Places) -> tuple[str, dict[str, Any]]:
    """By the index, since each turn may end in the end marker. Its defaults would cut there, and truncate."""
    how = {"use_array_if_local": False, "long_doc_strategy": "fragment"}
    return "NumpyPackedFSLDatasetConfig", how | _files(_members(mixture, TRAIN), places)


def _padded(mixture: Mixture, split: str, places: Places) -> tuple[str, dict[str, Any]]:
    """The only kind that its evaluator takes. That reports a loss for each label."""
    members = _members(mixture, split)
    inputs = {member: source.name for source in mixture.sources for member in source.members}
    labels = [inputs[member] if mixture.validation_sets == "per-input" else split for member in members]
    return "NumpyPaddedFSLDatasetConfig", _files(members, places) | {"metadata": [{"label": each} for each in labels]}


def _packing_refusals(mixture: Mixture) -> Iterator[str]:
    """Only its packed dataset both keeps documents whole and reads masks."""
    sources, length = mixture.sources_of(TRAIN), mixture.sequence_length
    total = sum(source.portions[TRAIN].tokens for source in sources)
    if not all(math.isclose(source.share, source.portions[TRAIN].tokens / total) for source in sources):
        yield f"it takes no weights for inputs with loss masks. {whole_files.after_the_mixture(OLMO_CORE)}"
    if length & (length - 1):
        yield f"it packs only into a power of two. Set sequence_length to {1 << length.bit_length():,}."


def _refusals(mixture: Mixture) -> Iterator[str]:
    yield from whole_files.refusals(OLMO_CORE, mixture)
    if mixture.vocab_size is None or mixture.end_marker is None:
        yield "it needs the vocabulary's size and the end marker, which are not known. Give `open` a `tokenizer`."
    for members in (_members(mixture, split) for split in mixture.samples):
        if _masked(members) and (bare := [member for member in members if MASK not in member.files]):
            yield (
                f"it needs a loss mask for every shard or for none, and {bare[0].name} has none. "
                "Join the inputs in one `write-shard` step with `format: olmo`."
            )
    if _masked(_members(mixture, TRAIN)):
        yield from _packing_refusals(mixture)
    elif mixture.packing == "concatenate" or any(_packing_refusals(mixture)):
        yield from whole_files.too_short(mixture, mixture.sequence_length)


def _notes(mixture: Mixture, packed: bool) -> Iterator[str]:
    if mixture.packing != ("best-fit" if packed else "concatenate"):
        why = "" if packed else ", since it packs only without weights and into a power of two"
        yield f"OLMo-core will {'pack' if packed else 'concatenate'}, and not follow `packing: {mixture.packing}`{why}."
    if mixture.order == "sequential":
        yield "OLMo-core's loader shuffles by itself, and will not follow `order: sequential`."
    if partly := [name for name, epochs in mixture.epochs().items() if _NOTABLE < epochs % 1 < 1 - _NOTABLE]:
        if packed:
            yield "OLMo-core's packed dataset is one epoch. Give token_budget to its trainer, as `max_duration`."
        else:
            yield (
                f"For a part of an epoch, OLMo-core takes the start of each shard of {', '.join(map(repr, partly))}. "
                "Unless those are shuffled, write them with `shuffle: true`."
            )
    if any(_masked(_members(mixture, split)) for split in _held_out(mixture)):
        yield (
            "OLMo-core's evaluator cuts a document at each end marker, which may part an answer from its prompt. "
            "Set OLMO_DATA_PREP_USE_ARRAY_IF_LOCAL=false where it runs, so that it goes by the index."
        )
