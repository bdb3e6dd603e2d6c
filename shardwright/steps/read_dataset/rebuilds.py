"""Tells when a phase no longer gives the samples that a run may have been trained on."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from shardwright.errors import DataError
from shardwright.reading.manifests import read_manifest
from shardwright.reading.mixtures.history import MEGATRON_ORDER, OWN_ORDER, Phase
from shardwright.reading.mixtures.megatron_blend import MEGATRON
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.phases import phase_stream
from shardwright.reading.refs import TRAIN
from shardwright.storage.durable import write_whole
from shardwright.storage.state import replaced_streams_file


def note_replaced(mixture: Mixture) -> None:
    """Keeps the streams that `mixture` is about to replace, for a phase that is added only afterwards."""
    if last := _built_in(Path(mixture.folder)):
        known = _replaced(mixture.folder)
        pairs = ((order, _stream(last, order)) for order in (OWN_ORDER, MEGATRON_ORDER))
        if new := [[order, old] for order, old in pairs if old and old != _stream(mixture, order)]:
            kept = [each for each in known if each not in new]
            write_whole(replaced_streams_file(Path(mixture.folder)), json.dumps([*kept, *new]).encode())


def about_earlier(mixture: Mixture, folders: Mapping[str, str]) -> Iterator[str]:
    """Of the phases before `mixture`. `folders` has those that `after` names, by their links."""
    last = _built_in(Path(mixture.folder))
    recorded = last.phases if last else ()
    for phase in mixture.phases:
        same = [each.stream for each in recorded if (each.name, each.replay) == (phase.name, phase.replay)]
        if same and phase.stream not in same:
            yield (
                f"THE PHASE BEFORE HAS CHANGED: {phase.name} gives other samples than when this mixture was last "
                f"built. {_remedy(phase.name, same[0], phase.stream)}"
            )
        elif phase.link and phase.samples and not same:
            order = MEGATRON_ORDER if phase.replay == MEGATRON_ORDER else OWN_ORDER
            if old := [s for each, s in _replaced(folders[phase.link]) if each == order and s != phase.stream]:
                yield (
                    f"THE PHASE BEFORE HAS CHANGED: an earlier build of {phase.name} gave other samples, and only "
                    f"those of the present one count as seen. {_remedy(phase.name, old[-1], phase.stream)}"
                )


def about_later(mixture: Mixture) -> Iterator[str]:
    """Of the mixtures beside it that continue from the build which `mixture` is about to replace."""
    folder = Path(mixture.folder)
    for other in sorted(folder.parent.iterdir()) if folder.parent.is_dir() else ():
        later = _built_in(other) if os.path.islink(other / "trace/after-1.json") else None
        for phase in later.phases if later else ():
            if _leads_to(other, phase, folder) and (now := _stream(mixture, phase.replay)) != phase.stream:
                yield (
                    f"A PHASE HAS CHANGED: {other.name} continues from {folder.name}, which now gives other samples. "
                    f"{_remedy(folder.name, phase.stream, now)}"
                )


def _remedy(name: str, old: str, new: str | None) -> str:
    return (
        f"The fingerprint of {name} was {old}{f', and is now {new}' if new else ''}. If your run trained on the old "
        "one, later phases will repeat its tokens. Restore its inputs and settings and run again, which gives the same "
        "samples back, and give new data a dataset of its own. `shardwright freeze` keeps a run from replacing a phase."
    )


def _built_in(folder: Path) -> Mixture | None:
    with suppress(DataError, OSError, KeyError, TypeError):
        if (manifest := read_manifest(str(folder))) and manifest.get("mixture"):
            return Mixture.of(str(folder), manifest)
    return None


def _replaced(folder: str) -> list[list[str]]:
    """Each order and stream, oldest first."""
    with suppress(OSError, ValueError, TypeError):
        return [[order, stream] for order, stream in json.loads(replaced_streams_file(Path(folder)).read_bytes())]
    return []


def _leads_to(later: Path, phase: Phase, folder: Path) -> bool:
    return bool(phase.link) and os.path.dirname(os.path.realpath(f"{later}/{phase.link}")) == os.path.realpath(folder)


def _stream(mixture: Mixture, replay: str) -> str | None:
    replayable = mixture.samples.get(TRAIN) and not (replay == MEGATRON_ORDER and MEGATRON in mixture.refusals)
    return phase_stream(mixture, replay) if replayable else None
