"""Why a finished dataset is out of date."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shardwright.batches.rows import MARKERS_REMOVED
from shardwright.core.custom.modules import changed_modules
from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests
from shardwright.core.side_sources import SIDE_FILES
from shardwright.core.stream import Stream
from shardwright.core.traits import Traits
from shardwright.schemas.inputs import INPUTS_FILE, SourceFileIdentity, read_identities
from shardwright.schemas.manifest import Manifest, StepRecord
from shardwright.storage.checksums import checksum_bytes

_SHOWN = 3
# These settings are digests or versions, whose values would tell nobody anything.
_DIGESTS = {
    "tokenizer": "the tokenizer",
    "tokenizer_file": "the file of the tokenizer that {step} reads with",
    "chat_version": "the rule for what is learned of a conversation",
    "added_tokens": "the list of tokens that tokenizer_config.json adds",
    "code": "the code of {step}",
    "exclude_ids": "the exclude_ids of {step}",
    "secret values": "a secret of {step}",
}


def summary(reasons: Sequence[str]) -> str:
    more = f"; and {len(reasons) - _SHOWN:,} more" if len(reasons) > _SHOWN else ""
    return "; ".join(reasons[:_SHOWN]) + more


def changed_settings(old: Sequence[StepRecord], new: Sequence[StepRecord]) -> Iterator[str]:
    if [step.type for step in old] != [step.type for step in new]:
        before, after = (", ".join(step.type for step in steps) for steps in (old, new))
        yield f"the steps changed from {before} to {after}"
        return
    for was, now in zip(old, new, strict=True):
        if was.name != now.name:
            yield f"{was.name} was renamed {now.name}"
        if was.version != now.version:
            yield f"{now.type} went from version {was.version} to {now.version}"
        for key in dict.fromkeys([*was.settings, *now.settings]):
            before, after = _spelt(was.settings.get(key)), _spelt(now.settings.get(key))
            if before != after and key == SIDE_FILES:
                yield from _changed_side_files(was.settings.get(key, []), now.settings.get(key, []))
            elif before != after and key in _DIGESTS:
                yield f"{_DIGESTS[key].format(step=now.name)} changed"
            elif before != after:
                yield f"{now.name}.{key} changed from {before} to {after}"


def _changed_side_files(before: Sequence[Sequence[str]], after: Sequence[Sequence[str]]) -> list[str]:
    old, new = ({(source, name): digest for source, name, digest in files} for files in (before, after))
    return changed_digests(old, new) or ["the order of its files changed"]


def changed_digests(old: Mapping[tuple[Any, str], str], new: Mapping[tuple[Any, str], str]) -> list[str]:
    """The keys are a file's source and its name."""
    reasons = [f"{key[1]} {'changed' if key in old else 'was added'}" for key in new if old.get(key) != new[key]]
    reasons += [f"{key[1]} was removed" for key in old if key not in new]
    return list(dict.fromkeys(reasons))


def _spelt(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def changed_datasets(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[str]:
    if list(old) != list(new):
        yield f"its input changed from {', '.join(old) or 'a stream'} to {', '.join(new) or 'a stream'}"
    else:
        yield from (f"its input {name} changed" for name in new if old[name] != new[name])


def changed_loaded_modules(old: Mapping[str, str], base: Path) -> list[str]:
    return [f"{name}, which a custom step loads, changed" for name in changed_modules(old, base)]


def overstated_tokenizer(old: Manifest, new: Traits) -> Iterator[str]:
    """Version 0.2 gave a merged dataset the tokenizer of any input that had one."""
    if new.assumed and old.tokenizer != new.tokenizer:
        yield "it records a tokenizer that only some of its inputs are known to have"


def changed_tokenizer(old: Manifest, new: Traits, inputs: Sequence[Stream | StoredDataset]) -> Iterator[str]:
    """Changes that leave every ID as it was, but not the record of the tokenizer."""
    kept = {file.path: file.blake3 for file in old.files}
    tokenizes = isinstance(inputs[0], Stream) or inputs[0].is_decoded
    attached = inputs[0].attachments() if tokenizes and new.names_tokenizer else {}
    if old.tokenizer != (new.without_markers() if old.noted.get(MARKERS_REMOVED) else new).tokenizer:
        yield "the tokenizer's name or markers changed"
    elif any(kept.get(f"trace/{name}") != checksum_bytes(data) for name, data in attached.items()):
        yield "the tokenizer's file changed"


def changed_files(old: StoredDataset, streams: Sequence[Stream], digests: Digests) -> Iterator[str]:
    if not old.folder or INPUTS_FILE in old.damaged or not (old.folder / INPUTS_FILE).exists():
        return
    for stream, records in zip(streams, read_identities(old.folder), strict=False):
        yield from changed_stream(stream, records, digests)


def changed_stream(stream: Stream, records: Sequence[SourceFileIdentity], digests: Digests) -> Iterator[str]:
    files, old = stream.files, {record.name: record for record in records}
    names = [file.name for file in files]
    if records and records[-1].limited and records[-1].name in names:
        files = files[: names.index(records[-1].name) + 1]  # the later ones were never read
    new = {file.name: file for file in files}
    same_size = [file for file in files if file.name in old and old[file.name].size == file.size]
    same = {
        f.name
        for f, digest in zip(same_size, digests.of_inputs(same_size), strict=True)
        if old[f.name].digest == digest
    }
    yield from (f"{name} {'changed' if name in old else 'was added'}" for name in new if name not in same)
    yield from (f"{name} was removed" for name in old if name not in new)
    if old.keys() == new.keys() and list(old) != list(new):
        yield "the order of the input files changed"
