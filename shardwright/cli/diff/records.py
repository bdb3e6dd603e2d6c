"""What two manifests say differently: of settings, of inputs, and of a mixture's samples."""

from collections.abc import Iterator
from typing import Any

from shardwright.pipeline.staleness import changed_datasets, changed_settings
from shardwright.reading.mixtures.mixture import Blend
from shardwright.reading.refs import TRAIN
from shardwright.schemas.inputs import INPUTS_FILE, parse_identities
from shardwright.schemas.manifest import Manifest
from shardwright.storage.files import open_storage


def differing_settings(old: Manifest, new: Manifest) -> list[str]:
    found = list(changed_settings(old.settings, new.settings))
    if old.tokenizer and new.tokenizer and old.tokenizer.identity != new.tokenizer.identity:
        found.append("the tokenizer changed")
    return list(dict.fromkeys(found))


def differing_inputs(old: Manifest, new: Manifest, old_folder: str, new_folder: str) -> list[str]:
    found = list(changed_datasets(old.inputs, new.inputs))
    if list(old.inputs) == list(new.inputs):
        before, after = _source_files(old, old_folder), _source_files(new, new_folder)
        edited = [key for key in after if before.get(key) != after[key]]
        found += [f"{key[1]} {'changed' if key in before else 'was added'}" for key in edited]
        found += [f"{key[1]} was removed" for key in before if key not in after]
    return list(dict.fromkeys(found))


def _source_files(manifest: Manifest, folder: str) -> dict[tuple[int, str], str]:
    """The digests, by stream and name."""
    if all(file.path != INPUTS_FILE for file in manifest.files):
        return {}
    storage = open_storage(f"{folder}/{INPUTS_FILE}")
    streams = parse_identities(storage.read(0, storage.size))
    return {(stream, file.name): file.digest for stream, files in enumerate(streams) for file in files}


def differing_samples(old: Blend, new: Blend) -> Iterator[str]:
    """What makes two mixtures differ even if their documents are the same."""
    before, after = _sampling(old), _sampling(new)
    yield from (f"its {key} changed from {before[key]} to {after[key]}" for key in after if before[key] != after[key])


def _sampling(blend: Blend) -> dict[str, Any]:
    return {
        "sequence length": blend.sequence_length,
        "packing": blend.packing,
        "padding": None if blend.packing == "concatenate" or blend.preference else blend.pad,
        "order": blend.order,
        "seed": blend.seed,
        "number of samples": blend.samples,
        "draws from each input": list(blend.draws().values()) if TRAIN in blend.samples else [],
        "samples in earlier phases": [phase.samples for phase in blend.phases],
    }
