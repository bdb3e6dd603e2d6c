"""What two manifests say differently: of settings, of inputs, and of a mixture's samples."""

from collections.abc import Iterator, Sequence
from typing import Any

from shardwright.pipeline.staleness import changed_datasets, changed_digests, changed_settings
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
        found += changed_digests(_source_files(old, old_folder), _source_files(new, new_folder))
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
    names = list(_drawn(old)) if _drawn(old).keys() == _drawn(new).keys() else []
    before, after = _sampling(old, names), _sampling(new, names)
    yield from (f"its {key} changed from {before[key]} to {after[key]}" for key in after if before[key] != after[key])


def differing_shares(old: Blend, new: Blend) -> Iterator[str]:
    """For mixtures of the same documents, which their inputs may still divide in another way."""
    before, after = (
        sorted(
            (sum(member.tokens for member in each.members), _drawn(blend).get(each.name, 0)) for each in blend.sources
        )
        for blend in (old, new)
    )
    if before != after:
        yield "its inputs divide the documents in another way, so the weights apply to other ones"


def _drawn(blend: Blend) -> dict[str, int]:
    return blend.draws() if TRAIN in blend.samples else {}


def _sampling(blend: Blend, names: Sequence[str]) -> dict[str, Any]:
    """Inputs go by these names, which both sides have, or else by their places."""
    drawn = _drawn(blend)
    return {
        "sequence length": blend.sequence_length,
        "packing": blend.packing,
        "padding": None if blend.packing == "concatenate" or blend.preference else blend.pad,
        "order": blend.order,
        "seed": blend.seed,
        "number of samples": blend.samples,
        "draws from each input": [drawn[name] for name in names or drawn],
        "samples in earlier phases": [phase.samples for phase in blend.phases],
        "sequence length in earlier phases": [phase.sequence_length for phase in blend.phases],
        "replay of earlier phases": [phase.replay for phase in blend.phases],
    }
