"""A mixture's Fast-LLM configs. They name the links beside them, because Fast-LLM refuses `..` and absolute paths."""

import hashlib
from collections.abc import Iterator, Sequence

from shardwright import tuning
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.refs import INDEX, TRAIN
from shardwright.trainers.compatibility import FAST_LLM, SEQUENCES_AS_DOCUMENTS
from shardwright.trainers.configs import Config, Places
from shardwright.trainers.fast_llm import Node, blend_in_twos, config_file, config_name, memmap
from shardwright.trainers.open_files import open_files_warnings
from shardwright.trainers.validation import input_sets

PAIRS_WARNING = (
    "Fast-LLM 7d61a1ba stores preference pairs but does not train on them as pairs: its ordinary loss learns the "
    "rejected answers too. Check that your version has a preference loss, or read them with `shardwright.samples`."
)
_CACHE_FILES = 2  # that Fast-LLM maps for each dataset that it shuffles


def config(mixture: Mixture, places: Places) -> Config:
    if refusal := next(_refusals(mixture), None):
        return Config(FAST_LLM, refusal=refusal)
    files, open_files = {}, 0
    for split in mixture.samples:
        inputs, tokens = [], 0
        for source in mixture.sources:
            if groups := _groups(source.members_of(split)):
                own = sum(map(_tokens, groups))
                inputs.append((_input_node(groups, mixture.fingerprint), source.share if split == TRAIN else own))
                tokens += own
                open_files += sum(map(_open_files, groups))
        if inputs:
            files[config_name(split)] = config_file(blend_in_twos(inputs), {"num_tokens": tokens})
    for (split, name), members in input_sets(mixture).items():
        node = _input_node(_groups(members), mixture.fingerprint)
        files[config_name(f"{split}.{name}")] = config_file(node, {"num_tokens": _tokens(members)})
    warnings = [PAIRS_WARNING] * mixture.preference + open_files_warnings(FAST_LLM, open_files)
    return Config(FAST_LLM, files, notes=_span_notes(mixture), warnings=warnings)


def _refusals(mixture: Mixture) -> Iterator[str]:
    if {TRAIN, "training"} <= mixture.samples.keys():
        yield "its files call `train` `training`, and another split has that name. Rename it in the step that made it."
    for source in mixture.sources:
        for member in source.members:
            obstacle = member.obstacles.get(FAST_LLM)
            # Reading each sequence as a document is fine here: our own samples do it too, and resegmenting asks for it.
            if member.tokens and obstacle and not obstacle.startswith(SEQUENCES_AS_DOCUMENTS):
                yield f"in {source.name!r}, {member.name}: {obstacle}"


def _span_notes(mixture: Mixture) -> list[str]:
    plain = [source.name for source in mixture.sources if not any(member.span_kinds for member in source.members)]
    if len(plain) == len(mixture.sources):
        return []
    length = mixture.sequence_length
    note = (
        "Fast-LLM cuts documents between samples, which parts an answer from its prompt. `truncate_documents: false` "
        "keeps them whole, but skips every document that is longer than a sample, in every input."
    )
    if not plain:
        return [f"{note} Set it, with a `micro_batch_size` of at least {length}."]
    return [
        f"{note} Before you set it, cut the documents of {', '.join(map(repr, plain))} with a `resegment` step of "
        f"`max_tokens: {length}`, unless they fit. Then use a `micro_batch_size` of at least {length}."
    ]


def _groups(members: Sequence[Member]) -> list[list[Member]]:
    """The shards that Fast-LLM is to shuffle as one dataset. It can't concatenate a slice."""
    groups: list[list[Member]] = []
    room = 0
    for member in (member for member in members if member.tokens):
        if member.slice or member.sequences > room:
            groups.append([])
            room = 0 if member.slice else tuning.FAST_LLM_SHUFFLED_DOCUMENTS
        groups[-1].append(member)
        room -= member.sequences
    return groups


def _tokens(group: Sequence[Member]) -> int:
    return sum(member.tokens for member in group)


def _open_files(group: Sequence[Member]) -> int:
    return _CACHE_FILES + sum(1 + (INDEX in member.files) for member in group)


def _input_node(groups: Sequence[Sequence[Member]], fingerprint: str) -> Node:
    return blend_in_twos([(_node(group, fingerprint), _tokens(group)) for group in groups])


def _node(group: Sequence[Member], fingerprint: str) -> Node:
    """Even one shard is `concatenated`, for that node's `name`, after which Fast-LLM calls its sampling cache.

    Otherwise it takes the shard's path up to the last dot, so all pairs under a folder such as `v1.0` share a cache.
    """
    shards = [memmap(member.files["data"].removesuffix(".bin")) for member in group]
    if group[0].slice:  # its cache is named after its fractions too, whose dots come last
        first, stop, total = group[0].slice
        return {"type": "slice", "dataset": shards[0], "begin": first / total, "end": stop / total}
    digest = hashlib.sha256(f"{fingerprint} {group[0].stem}".encode()).hexdigest()
    return {"type": "concatenated", "name": f"{group[0].stem[:80]}_{digest[:16]}", "datasets": shards}
