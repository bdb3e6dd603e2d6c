"""nanotron's config for a mixture: the sections `tokenizer` and `data_stages`.

nanotron reads every .ds file of a folder once, in the order of their names. So each input gets a folder of links to
its training shards alone, which are linked again for each further epoch.
"""

import re
from collections.abc import Iterator
from itertools import cycle

import yaml

from shardwright.reading.mixtures.mixture import Blend, Member, Mixture, MixtureInput
from shardwright.reading.refs import TRAIN
from shardwright.trainers import whole_files
from shardwright.trainers.compatibility import NANOTRON
from shardwright.trainers.configs import Config, Places
from shardwright.trainers.open_files import open_files_warnings

TOKENIZER_FOLDER = "nanotron-tokenizer"
_FILE = "nanotron.yaml"
_MOST_REPEATS = 50_000  # links beyond the first to each shard


def config(mixture: Mixture, places: Places) -> Config:
    if refusal := next(_refusals(mixture), None):
        return Config(NANOTRON, refusal=refusal)
    sources, width, samples = mixture.sources_of(TRAIN), mixture.sequence_length + 1, mixture.samples[TRAIN]
    folders = [f"nanotron-{n}-{re.sub(r'[^A-Za-z0-9_-]', '_', each.name)[:80]}" for n, each in enumerate(sources, 1)]
    links = {
        f"{folder}/{number:07}-{member.stem}.ds": member.stem
        for folder, source in zip(folders, sources, strict=True)
        for number, member in enumerate(_in_turn(mixture, source))
    }
    tokenizer = f"{places.folder}/{TOKENIZER_FOLDER}"
    dataset = {
        "dataset_folder": [f"{places.folder}/{folder}" for folder in folders],
        "dataset_weights": [source.share for source in sources],
        "tokenizer_name": tokenizer,
        "vocab_size": mixture.vocab_size,
        "token_size_in_bytes": 2 if whole_files.filling(sources[0], width)[0].dtype == "uint16" else 4,
        "shuffle_files": False,  # or a shard could come twice before another has come once
    }
    stage = {"name": places.name, "start_training_step": 1, "data": {"dataset": dataset, "seed": mixture.seed}}
    sections = {"tokenizer": {"tokenizer_name_or_path": tokenizer}, "data_stages": [stage]}
    comment = (
        f"# Under `tokens`, set sequence_length to {mixture.sequence_length}, and train_steps to at most "
        f"{samples} over the global batch size.\n"
    )
    warnings = [*whole_files.lost_ends(NANOTRON, sources, width), *open_files_warnings(NANOTRON, len(links))]
    files = {_FILE: (comment + yaml.safe_dump(sections, sort_keys=False)).encode()}
    return Config(NANOTRON, files, links=links, notes=list(_notes(mixture)), warnings=warnings)


def needs_tokenizer(blend: Blend) -> bool:
    return blend.is_for(NANOTRON) and not any(whole_files.format_refusals(NANOTRON, blend))


def _wanted(mixture: Mixture, source: MixtureInput) -> int:
    """The most samples that its blend can draw: it never takes from an input that is ahead of its share."""
    return int(source.share * max(mixture.samples[TRAIN] - 1, 1) * (1 + 1e-12)) + 1


def _in_turn(mixture: Mixture, source: MixtureInput) -> Iterator[Member]:
    """Each shard, and then as many again as the input's share of the samples takes."""
    width, wanted = mixture.sequence_length + 1, _wanted(mixture, source)
    members = whole_files.filling(source, width)
    for number, member in enumerate(cycle(members)):
        if number >= len(members) and wanted <= 0:
            return
        wanted -= member.tokens // width
        yield member


def _refusals(mixture: Mixture) -> Iterator[str]:
    width = mixture.sequence_length + 1
    yield from whole_files.refusals(NANOTRON, mixture)
    yield from whole_files.too_short(mixture, width)
    for source in mixture.sources_of(TRAIN):
        members = whole_files.filling(source, width)
        epochs = _wanted(mixture, source) / sum(member.tokens // width for member in members)
        if (epochs - 1) * len(members) > _MOST_REPEATS:
            yield (
                f"it needs a link to each shard for each epoch, and {source.name!r} has {epochs:,.0f} epochs. Lower "
                "its weight or token_budget, or write it with a larger documents_per_shard."
            )
    if mixture.is_for(NANOTRON) and f"{TOKENIZER_FOLDER}/tokenizer.json" not in mixture.listed:
        yield (
            "it loads the inputs' tokenizer, which must be known, with one end marker and no unused IDs. "
            "Give `open` such a `tokenizer`."
        )


def _notes(mixture: Mixture) -> Iterator[str]:
    if mixture.order == "shuffled":
        yield "nanotron reads each input in its stored order. Unless that is shuffled, write it with `shuffle: true`."
    if mixture.packing != "concatenate":
        yield f"nanotron concatenates by itself, and will not follow `packing: {mixture.packing}`."
    if held_out := [split for split in mixture.samples if split != TRAIN]:
        yield f"{_FILE} leaves out {', '.join(map(repr, held_out))}: nanotron reads no held-out data."
    if mixture.phases:
        yield f"To go on with nanotron's earlier run, add the stage in {_FILE} to its own, and set start_training_step."
