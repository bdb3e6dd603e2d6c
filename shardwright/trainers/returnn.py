"""A mixture's `returnn.py`: a dataset dict under each split's name. RETURNN reads whole sequences, not samples."""

import keyword
import math
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.refs import TRAIN
from shardwright.trainers.compatibility import RETURNN
from shardwright.trainers.configs import Config, Places
from shardwright.trainers.open_files import open_files_warnings
from shardwright.trainers.validation import input_sets

FILE = "returnn.py"
_MANY_SHARDS = 16
_SHARE_TOLERANCE = 0.01
# One shuffle for all epochs: `sampling_sizes` resumes where the last epoch stopped, which covers an input only if its
# order stays the same.
_SHUFFLED_ONCE = "random:1000000000"

_Pairs = dict[Member, tuple[str, str]]

_HEAD = """#!returnn.py
# Written by shardwright, and renewed by its next run. Edit the pipeline instead.
# Needs RETURNN 1.20261017 or later, for its MegatronDataset.
"""
_BLEND = """
from returnn.datasets.meta import CombinedDataset as _CombinedDataset


class _Blend(_CombinedDataset):
    # Before the first epoch a MegatronDataset has no sequences, and `sampling_sizes` would divide by their number.
    def _get_sampling_seq_order(self):
        return _CombinedDataset._get_sampling_seq_order(self) if self.epoch else []

"""
_NAMED = """

def _named(link, name):
    # Tags begin with the index's base name, so this keeps them equal to shardwright's.
    import os

    real = os.path.realpath(link)
    return real if os.path.basename(real) == name else link

"""
_SUB_EPOCH = """

def _sub_epoch(files):
    return {{
        "class": "MegatronDataset",
        "data_file": [data for data, _ in files],
        "index_file": [index for _, index in files],
        "vocab_size": {vocab_size},
        "seq_ordering": "{ordering}",
    }}

"""


class _Code(str):
    """Python source, which is written unquoted. Every other string is quoted."""

    def __repr__(self) -> str:
        return str(self)


def config(mixture: Mixture, places: Places) -> Config:
    if refusal := next(_refusals(mixture), None):
        return Config(RETURNN, refusal=refusal)
    splits = [split for split in mixture.samples if _members(mixture, split)]
    datasets = {split: _dataset(mixture, split, places) for split in splits}
    text = _HEAD + (_BLEND if _sampling_sizes(mixture) else "")
    if not all(member.prefix for source in mixture.sources for member in source.members):
        text += _NAMED
    shards = len(_members(mixture, TRAIN))
    if TRAIN in datasets and datasets[TRAIN]["class"] == "DistributeFilesDataset":
        text += _SUB_EPOCH.format(vocab_size=mixture.vocab_size, ordering=_ordering(mixture))
        shards //= mixture.partition_epoch
    for split, dataset in datasets.items():
        plain = split.isascii() and split.isidentifier() and not keyword.iskeyword(split)
        text += f"\n{split if plain else f'globals()[{split!a}]'} = {_literal(dataset)}\n"
    if sets := input_sets(mixture):
        apart = {
            f"{split}-{name}": _whole(mixture, own, _pairs(_members(mixture, split), places), "default")
            for (split, name), own in sets.items()
        }
        text += f"\neval_datasets = {_literal(apart)}\n"
    return Config(RETURNN, {FILE: text.encode()}, warnings=open_files_warnings(RETURNN, 2 * shards))


def _refusals(mixture: Mixture) -> Iterator[str]:
    for source in mixture.sources:
        for member in (member for member in source.members if member.tokens):
            if member.span_kinds:
                yield (
                    f"{source.name!r} has spans, which RETURNN would ignore. To train on every token, "
                    "put a `convert` step with format: megatron and drop_spans: true first."
                )
            if RETURNN in member.obstacles:
                yield f"in {source.name!r}, {member.name}: {member.obstacles[RETURNN]}"
            if member.slice:
                yield f"{source.name!r} is part of a file, and RETURNN reads whole ones. Put a `write-shard` first."
    if not mixture.vocab_size:
        yield "it needs the vocabulary's size, which is not known. `open` the inputs with `tokenizer` or `vocab_size`."
    sequences = sum(member.sequences for member in _members(mixture, TRAIN))
    if 0 < sequences < mixture.partition_epoch:
        yield f"{sequences:,} sequences cannot fill {mixture.partition_epoch:,} sub-epochs. Lower partition_epoch."
    yield from _missed_shares(mixture, _sampling_sizes(mixture))


def _members(mixture: Mixture, split: str) -> list[Member]:
    return [member for source in mixture.sources for member in source.members_of(split) if member.tokens]


def _training(mixture: Mixture) -> dict[str, list[Member]]:
    sources = mixture.sources_of(TRAIN)
    return {source.name: [member for member in source.members_of(TRAIN) if member.tokens] for source in sources}


def _mean_length(members: Sequence[Member]) -> float:
    return sum(member.tokens for member in members) / sum(member.sequences for member in members)


def _sampling_sizes(mixture: Mixture) -> dict[str, int]:
    """How many sequences each input gives to a sub-epoch. Empty if reading each input once gives the shares."""
    sources, members = mixture.sources_of(TRAIN), _training(mixture)
    if all(source.weight == source.portions[TRAIN].samples for source in sources):  # no weights were given
        return {}
    tokens = {name: sum(member.tokens for member in own) for name, own in members.items()}
    total = sum(tokens.values())
    if all(math.isclose(source.share, tokens[source.name] / total) for source in sources):
        return {}
    each = total / mixture.partition_epoch
    return {source.name: round(source.share * each / _mean_length(members[source.name])) for source in sources}


def _missed_shares(mixture: Mixture, sizes: dict[str, int]) -> Iterator[str]:
    members = _training(mixture)
    tokens = {name: size * _mean_length(members[name]) for name, size in sizes.items()}
    for source in mixture.sources_of(TRAIN) if sizes else []:
        share = tokens[source.name] / (sum(tokens.values()) or 1)
        if not share or abs(share - source.share) > _SHARE_TOLERANCE:
            yield (
                f"it blends whole sequences, so {source.name!r} would be {share:.2%} of each sub-epoch instead of "
                f"{source.share:.2%}. Lower partition_epoch, or cut the sequences shorter with a `resegment` step."
            )


def _ordering(mixture: Mixture) -> str:
    return "random" if mixture.order == "shuffled" else "default"


def _whole(mixture: Mixture, own: Sequence[Member], pairs: _Pairs, ordering: str) -> dict[str, Any]:
    return {
        "class": "MegatronDataset",
        "data_file": [pairs[member][0] for member in own],
        "index_file": [pairs[member][1] for member in own],
        "vocab_size": mixture.vocab_size,
        "seq_ordering": ordering,
    }


def _dataset(mixture: Mixture, split: str, places: Places) -> dict[str, Any]:
    members = _members(mixture, split)
    pairs = _pairs(members, places)
    if split != TRAIN:
        return _whole(mixture, members, pairs, "default")
    if sizes := _sampling_sizes(mixture):
        ordering = _SHUFFLED_ONCE if mixture.order == "shuffled" else "default"
        return {
            "class": _Code("_Blend"),
            "datasets": {name: _whole(mixture, own, pairs, ordering) for name, own in _training(mixture).items()},
            "data_map": {(name, "data"): "data" for name in sizes},
            "sampling_sizes": sizes,  # already divided by `partition_epoch`, which RETURNN refuses here
            "seq_ordering": "random",  # in any other order, one input would follow the other
        }
    if len(members) < max(_MANY_SHARDS, mixture.partition_epoch):
        return _whole(mixture, members, pairs, _ordering(mixture)) | {"partition_epoch": mixture.partition_epoch}
    return {
        "class": "DistributeFilesDataset",
        "files": list(pairs.values()),
        "get_sub_epoch_dataset": _Code("_sub_epoch"),
        "seq_ordering": _ordering(mixture),
        "partition_epoch": mixture.partition_epoch,
        "use_worker_proc": False,  # the files are mapped, so a worker process would only add a copy
        "sharding_fix": True,  # or each rank shards its own files once more
    }


def _pairs(members: Sequence[Member], places: Places) -> _Pairs:
    """Each shard's .bin and .idx paths.

    RETURNN's tags begin with the index's base name, which must be unique. Where it is not, the mixture's links are
    used.
    """
    taken = Counter(name for member in members for name in (member.name, member.stem))
    pairs = {}
    for member in members:
        ours = taken[member.name] == 1
        own = ours and posixpath.basename(member.prefix or "") == member.name
        prefix = places.prefix(member) if own else places.linked_prefix(member)
        index = f"{prefix}.idx"
        if ours and not member.prefix:  # the manifest does not say where the link leads
            index = _Code(f"_named({index!a}, {member.name + '.idx'!a})")
        pairs[member] = f"{prefix}.bin", index
    return pairs


def _literal(value: Any, indent: str = "") -> str:
    """Python source in ASCII, one entry a line."""
    inner = indent + "    "
    if isinstance(value, dict):
        lines = "".join(f"{inner}{key!a}: {_literal(item, inner)},\n" for key, item in value.items())
        return f"{{\n{lines}{indent}}}"
    if isinstance(value, list):
        return "[\n" + "".join(f"{inner}{item!a},\n" for item in value) + f"{indent}]"
    return ascii(value)
