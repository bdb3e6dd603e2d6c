"""Megatron-LM's config for a mixture: `megatron.json` holds the blends, and `megatron.args` the flags."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator

from shardwright.reading.mixtures.megatron_blend import DEFAULT_SURPLUS, MEGATRON, Entry, Sizing, megatron_blend
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.refs import TRAIN
from shardwright.storage.locations import is_url
from shardwright.trainers import megatron_phases, megatron_tokenizer, megatron_validation
from shardwright.trainers.configs import Config, Places
from shardwright.trainers.validation import VALIDATION_NAMES, validation_split

BLENDS, _ARGUMENTS = "megatron.json", "megatron.args"
OBJECT_STORES = "s3://", "msc://"
_MAX_MEMBERS = 32_766
_REWRITE = "Put a `write-shard` step before the mixture"


def config(mixture: Mixture, places: Places) -> Config:
    splits = _splits(mixture)
    blends = {key: megatron_blend(mixture, split) if split else [] for key, split in splits.items()}
    if refusal := next(_refusals(mixture, blends), None):
        return Config(MEGATRON, refusal=refusal)
    listed = {key: _listed(entries, places) for key, entries in blends.items()}
    apart = blends["valid"] if mixture.validation_sets == "per-input" else []
    if apart:  # it refuses weights there
        listed["valid"] = (listed["valid"] or [])[1::2]
    files = {
        BLENDS: f"{json.dumps(listed, indent=2)}\n".encode(),
        _ARGUMENTS: _line(_flags(mixture, blends, places), megatron_validation.flags(apart) if apart else ()),
        **dict.fromkeys(megatron_phases.planned_files(mixture), _line(megatron_phases.run_flags(mixture))),
    }
    warnings = [*_left_out(mixture, splits), *_unknown_marker(mixture), *megatron_phases.warnings(mixture)]
    notes = [*_notes(mixture, splits), *megatron_validation.notes(apart), *megatron_phases.notes(mixture)]
    return Config(MEGATRON, files, notes=notes, warnings=warnings)


def _splits(mixture: Mixture) -> dict[str, str | None]:
    """The split behind each of Megatron's three names."""
    valid = validation_split(split for split in mixture.samples if megatron_blend(mixture, split))
    tests = megatron_blend(mixture, "test") and not (valid and mixture.validation_sets == "per-input")
    return {"train": TRAIN, "valid": valid, "test": "test" if tests else None}


def _refusals(mixture: Mixture, blends: dict[str, list[Entry]]) -> Iterator[str]:
    for source in mixture.sources:
        if any(member.span_kinds for member in source.members):
            yield (
                f"{source.name!r} has spans, which it would ignore. To train with the masks, put an `export` step with "
                "`format: megatron-bridge` after the mixture. To do without, put a `write-shard` step with drop_spans "
                "before it."
            )
    for entry in (entry for entries in blends.values() for entry in entries):
        member = entry.member
        if obstacle := member.obstacles.get(MEGATRON):
            yield f"shard {member.name!r} of {entry.source!r}: {obstacle}"
        if member.slice and member.sequences != member.slice[2]:
            yield f"shard {member.name!r} of {entry.source!r} is a slice, and it would read the whole file. {_REWRITE}."
    if TRAIN not in mixture.samples:
        yield f"the mixture has no {TRAIN!r} split. Add an input that has one."
    elif mixture.samples[TRAIN] < (mixture.global_batch_size or 0):
        yield "the training samples do not fill one step. Raise token_budget, or lower global_batch_size."
    if mixture.sequence_length < 2:
        yield "it needs samples of at least 2 tokens. Raise sequence_length."
    blended = {entry.source for entry in blends["train"]}
    for source in mixture.sources_of(TRAIN):
        if source.name not in blended:
            yield (
                f"no shard of {source.name!r} fills one of its samples, which take {mixture.sequence_length + 1:,} "
                f"tokens. {_REWRITE}, with a larger documents_per_shard, or lower sequence_length."
            )
    if (most := max(map(len, blends.values()))) > _MAX_MEMBERS:
        yield f"it blends at most {_MAX_MEMBERS:,} shards, not {most:,}. {_REWRITE}, with a larger documents_per_shard."


def _listed(entries: list[Entry], places: Places) -> list[str] | None:
    """The blend as a list of weights and prefixes, since Megatron would split a single string at spaces.

    Megatron also strips each prefix, so a prefix with space at either end is replaced by the mixture's link.
    """
    words = []
    for entry in entries:
        prefix = places.prefix(entry.member)
        words += [repr(entry.weight), prefix if prefix == prefix.strip() else places.linked_prefix(entry.member)]
    return words or None


def prefixes_in(blends: bytes) -> list[str]:
    """Those that the text of a `megatron.json` names."""
    words = (word for blend in json.loads(blends).values() for word in blend or ())
    return [word for word in words if "/" in word]


def _flags(mixture: Mixture, blends: dict[str, list[Entry]], places: Places) -> dict[str, object]:
    surplus = Sizing.of(mixture, blends["train"]).surplus
    store = places.root if is_url(places.root) else ""
    if store:  # Megatron takes only the shards from there, so the small files are fetched to where it starts
        places = Places(".", places.name)
    cache = f"{places.folder}/megatron-cache/{mixture.fingerprint[-32:]}"
    return {
        "--per-split-data-args-path": f"{places.folder}/{BLENDS}",
        # Megatron's own cache key holds paths and settings, but nothing about the contents.
        "--data-cache-path": cache,
        "--object-storage-cache-path": f"{cache}/indexes" if store else None,
        "--no-mmap-bin-files": True if store else None,
        "--enable-msc": True if store.startswith("msc://") else None,
        "--seq-length": mixture.sequence_length,
        "--seed": mixture.seed,
        **megatron_phases.run_flags(mixture),
        "--mid-level-dataset-surplus": None if surplus == DEFAULT_SURPLUS else surplus,
        "--eval-iters": None if blends["valid"] else 0,  # or the trainer would validate on a loader that is None
        "--eval-interval": None if blends["valid"] else 1000,  # it divides by this even so, and has no default
        **megatron_tokenizer.flags(mixture, places),
    }


def _line(flags: dict[str, object], more: Iterable[str] = ()) -> bytes:
    """One line, since `eval` would run a second one as a command."""
    given = {flag: value for flag, value in flags.items() if value is not None}
    words = (flag if value is True else f"{flag} {_word(str(value))}" for flag, value in given.items())
    return os.fsencode(f"{' '.join([*words, *more])}\n")


def _word(text: str) -> str:
    """`text` as a shell word. Non-ASCII letters stay unquoted, since `$(cat ...)` would keep the quotes."""
    return text if re.fullmatch(r"[\w@%+=:,./~-]+", text) else shlex.quote(text)


def _notes(mixture: Mixture, splits: dict[str, str | None]) -> Iterator[str]:
    ignored = [f"`packing: {mixture.packing}`"] if mixture.packing != "concatenate" else []
    ignored += ["`order: sequential`"] if mixture.order == "sequential" else []
    if ignored:
        yield (
            f"Megatron shuffles and concatenates by itself, and will not follow {' or '.join(ignored)}. "
            "A `write-shard` step after the mixture stores these samples, for a loader that reads them as they are."
        )
    if splits["valid"] not in (None, *VALIDATION_NAMES):
        yield f"Megatron validates on the split {splits['valid']!r}."
    if splits["test"] and not splits["valid"]:
        yield f"With no validation split, {_ARGUMENTS} sets --eval-iters 0, so Megatron will not run 'test' either."
    if not mixture.vocab_size:
        yield f"The vocabulary is not known, so {_ARGUMENTS} has no tokenizer flags. Give `open` a `tokenizer`."


def _unknown_marker(mixture: Mixture) -> Iterator[str]:
    if mixture.vocab_size and mixture.end_marker is None:
        yield (
            f"The end marker is not known, so Megatron will take the last ID, {mixture.vocab_size - 1}, for it. "
            "--eod-mask-loss, --reset-position-ids and --reset-attention-mask depend on that. Give `open` a "
            f"`tokenizer`, or add `--null-tokenizer-eod-id ID` after the flags of {_ARGUMENTS}."
        )


def _left_out(mixture: Mixture, splits: dict[str, str | None]) -> Iterator[str]:
    for split in mixture.samples:
        blended = {entry.member for entry in megatron_blend(mixture, split)}
        members = [member for source in mixture.sources for member in source.members_of(split)]
        if blended and split == "test" and not splits["test"]:
            yield f"{BLENDS} leaves out the split 'test': with multiple validation sets, Megatron fails on it."
        elif blended and split not in splits.values():
            yield f"{BLENDS} leaves out the split {split!r}: Megatron has only train, valid and test."
        elif short := [member for member in members if member.tokens and member not in blended]:
            yield (
                f"{BLENDS} leaves out {sum(member.tokens for member in short):,} {split} tokens, in shards that "
                f"do not fill one sample: {len(short):,} in all, the first being {short[0].name!r}."
            )
