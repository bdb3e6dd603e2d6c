"""What identifies a stream of samples. Checkpoints and later phases store these digests, so they must never change."""

import json
from dataclasses import asdict
from hashlib import sha256
from typing import Any

from shardwright.formats.sample_table import pieces_name, table_name
from shardwright.reading.mixtures.later_keys import deciding
from shardwright.reading.mixtures.megatron_blend import megatron_blend
from shardwright.reading.mixtures.mixture import Member, Mixture
from shardwright.reading.mixtures.tiers import TierMember, for_trainers
from shardwright.reading.refs import NUMBERS, TRACE, TRAIN


def stream_digest(mixture: Mixture, split: str, replay: str | None) -> str:
    """Changes whenever some sample would, but not with paths, configs or, in our own order, the token budget.

    It reads no file. A file that shardwright did not write is known only by its size and its first and last MiB.
    """
    stream = _megatron(mixture, split) if replay == "megatron" else _own(mixture, split)
    return digest([mixture.sequence_length, deciding(mixture), stream])


def digest(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=asdict).encode()).hexdigest()[:32]


def _own(mixture: Mixture, split: str) -> dict[str, Any]:
    sources = mixture.sources_of(split)
    shuffled = split == TRAIN and mixture.order == "shuffled"
    return {
        "pairs": mixture.preference,
        "pad": None if mixture.packing == "concatenate" or mixture.preference else mixture.pad,
        "shuffle": [mixture.seed, [source.name for source in sources]] if shuffled else None,
        "weights": [source.weight for source in sources] if split == TRAIN and len(sources) > 1 else None,
        "inputs": [
            {
                "samples": source.portions[split].samples,
                "later": [deciding(source) if split == TRAIN else {}, deciding(source.portions[split])],
                "members": [
                    [member.first_sample, mixture.listed[table_name(member.stem)]["blake3"], _contents(mixture, member)]
                    for member in source.members_of(split)
                    if member.samples
                ],
            }
            for source in sources
        ],
    }


def _megatron(mixture: Mixture, split: str) -> dict[str, Any]:
    """Megatron shuffles as many epochs as the budget takes all at once, so its order depends on the budget."""
    return {
        "seed": mixture.seed,
        "samples": mixture.samples[split],
        "blend": [[each.weight, _tier(mixture, each.member)] for each in megatron_blend(for_trainers(mixture), split)],
    }


def _tier(mixture: Mixture, member: Member) -> list[Any]:
    if isinstance(member, TierMember) and member.is_cut:
        return [
            *_contents(mixture, member.whole),
            member.tier,
            mixture.listed[pieces_name(member.whole.stem)]["blake3"],
        ]
    return _contents(mixture, member)


def _contents(mixture: Mixture, member: Member) -> list[Any]:
    only_ids = (TRACE,) if member.span_kinds else (TRACE, NUMBERS)
    links = {role: mixture.listed[name] for role, name in member.files.items() if role not in only_ids}
    files = {role: link.get("blake3") or link["sample"] for role, link in links.items()}
    return [member.format, member.dtype, member.slice, files, deciding(member)]
