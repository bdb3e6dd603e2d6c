"""The setting `after`: the phases that a mixture continues from, and what they gave of its inputs."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from shardwright.core.dataset import StoredDataset
from shardwright.core.job import Job
from shardwright.core.traits import Traits
from shardwright.errors import DataError, SettingError
from shardwright.formats.seen_ranges import seen_name
from shardwright.reading.manifests import MANIFEST, read_manifest
from shardwright.reading.mixtures.history import MEGATRON_ORDER, DataFile, History, Launch, Phase, Tier
from shardwright.reading.mixtures.megatron_blend import MEGATRON
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.phases import phase_stream
from shardwright.reading.refs import TRAIN
from shardwright.schemas.fields import Count, Settings
from shardwright.schemas.manifest import FileRecord, LinkRecord, Manifest
from shardwright.steps.read_dataset.dividing import DivideFile, Inherited, InputShard
from shardwright.steps.read_dataset.given import Given, given_by
from shardwright.steps.read_dataset.launches import in_whole_batches, launches_through, resumed
from shardwright.storage.checksums import sample_digests
from shardwright.storage.locations import is_url
from shardwright.writers.views.manifest import view_folder


class After(Settings):
    mixture: str | Path = Field(description="An earlier step's name, or a path, which has a / in it.")
    samples: Count | None = Field(default=None, description="How many were trained on. Default: all.")
    replay: Literal["shardwright", "megatron", "all"] = Field(
        default="shardwright",
        description="Whose order they were drawn in. With `all`, every token of its inputs counts as seen.",
    )

    @property
    def is_path(self) -> bool:
        return isinstance(self.mixture, Path) or "/" in self.mixture

    def recorded(self) -> dict[str, Any]:
        """Without a path, since the mixture is known by its fingerprint."""
        return self.model_dump(mode="json") | ({"mixture": None} if self.is_path else {})

    def open(self, base: Path, number: int) -> StoredDataset:
        if is_url(str(self.mixture)):
            raise SettingError("after", "a mixture at a URL can't be continued from. Give the path of a local copy.")
        try:
            folder = Mixture.open(base / Path(self.mixture).expanduser()).folder
        except DataError as error:
            raise SettingError("after", str(error)) from None
        traits = Traits(name=f"{os.path.basename(folder)} (after {number})")
        return StoredDataset.from_manifest(traits, Path(folder), Manifest.model_validate(read_manifest(folder)))


@dataclass(frozen=True)
class Past:
    """What the earlier phases mean for the new mixture."""

    phases: tuple[Phase, ...]
    launches: tuple[Launch, ...]
    seen_files: tuple[DataFile, ...]
    tiers: Mapping[str, tuple[Tier, ...]]  # by stem
    histories: Mapping[str, History]  # by input
    counts: Mapping[tuple[str, ...], int]  # see `Division`
    rebuilt: Sequence[str]  # data files that have the name of one that was seen, but other tokens
    overtaken: Sequence[tuple[Phase, int]]  # entries whose `samples` are fewer than another leads to, with that number
    folders: Mapping[str, str]  # of the mixtures that `after` names, by their links
    files: Sequence[FileRecord]
    links: Sequence[LinkRecord]


NO_PAST = Past((), (), (), {}, {}, {}, (), (), {}, (), ())


def find_past(
    job: Job, after: Sequence[After], shards: Sequence[InputShard], drop_partial: bool, batch: int | None
) -> Past:
    by_name_first = sorted(range(len(after)), key=lambda number: after[number].is_path)  # as the job's inputs end
    folders = dict(zip(by_name_first, (str(each.folder) for each in job.datasets[-len(after) :]), strict=True))
    mixtures = [Mixture.open(folders[number]) for number in range(len(after))]
    direct = [_phase(entry, mixtures[number], number + 1) for number, entry in enumerate(after)]
    last = resumed(mixtures, direct)
    for number, (entry, mixture) in enumerate(zip(after, mixtures, strict=True)):
        if entry.samples is None:
            own = mixture.global_batch_size or (batch if number == last else None)
            direct[number] = in_whole_batches(direct[number], own)
    launches = launches_through(mixtures[last], direct[last], batch) if batch else ()
    phases, earlier = _earlier(mixtures, direct)
    current: dict[DataFile, list[InputShard]] = defaultdict(list)
    data = list(dict.fromkeys(each.ref.data for each in shards))
    samples = dict(zip(data, sample_digests(data), strict=True))
    for each in shards:
        current[_data_file(each.ref.data, samples[each.ref.data])].append(each)
    earlier = _renamed(earlier, list(current))
    tasks = [
        DivideFile(job.staging, file, tuple(earlier.get(file, ())), len(phases), tuple(current[file]), drop_partial)
        for file in dict.fromkeys([*current, *earlier])
    ]
    divisions = job.run_all("finding what was seen", tasks, "files")
    histories: dict[str, list[History]] = defaultdict(list)
    counts = Counter[tuple[str, ...]]()
    for division in divisions:
        counts.update(division.counts)
        for name, history in division.histories.items():
            histories[name].append(history)
    seen_files = tuple(task.file for task, division in zip(tasks, divisions, strict=True) if division.has_ranges)
    lost = {file.name for file in seen_files if not current[file]}
    linked = {str(phase.link): each.folder for phase, each in zip(direct, mixtures, strict=True)}
    furthest = {_key(phase): phase.samples for phase in phases}
    return Past(
        phases,
        launches,
        seen_files,
        {stem: tiers for division in divisions for stem, tiers in division.tiers.items()},
        {name: _total(own) for name, own in histories.items()},
        +counts,
        [task.file.name for task in tasks if task.file.name in lost and not task.earlier],
        [(phase, furthest[_key(phase)]) for phase in direct if phase.samples < furthest[_key(phase)]],
        linked,
        [file for division in divisions for file in division.files],
        [view_folder(job).link(link, f"{folder}/{MANIFEST}") for link, folder in linked.items()],
    )


def _phase(entry: After, mixture: Mixture, number: int) -> Phase:
    name, budget = os.path.basename(mixture.folder), mixture.samples.get(TRAIN, 0)
    if not budget:
        raise DataError(f"after: {name!r} has no training samples, so nothing can have been seen. Remove it there.")
    if entry.samples is not None and entry.samples > budget:
        raise DataError(
            f"after: {name!r} has {budget:,} training samples, so {entry.samples:,} can't have been trained on. "
            "`samples` counts those of that mixture alone: its steps times the global batch size."
        )
    if entry.replay == MEGATRON_ORDER and (refusal := mixture.refusals.get(MEGATRON)):
        raise DataError(f"after: {name!r} has no Megatron config, so there is no order to replay: {refusal}")
    return Phase(
        name=name,
        stream=phase_stream(mixture, entry.replay),
        replay=entry.replay,
        samples=budget if entry.samples is None else entry.samples,
        budget=budget,
        sequence_length=mixture.sequence_length,
        shares={source.name: source.share for source in mixture.sources_of(TRAIN)},
        link=f"trace/after-{number}.json",
    )


Earlier = dict[DataFile, list[Given | Inherited]]


def _earlier(mixtures: Sequence[Mixture], direct: Sequence[Phase]) -> tuple[tuple[Phase, ...], Earlier]:
    """Every phase once, in order and as far as any entry says that it went, and where each file's ranges come from."""
    furthest: dict[tuple[str, ...], Phase] = {}
    for mixture, own in zip(mixtures, direct, strict=True):
        for phase in (*mixture.phases, own):
            if phase.samples > furthest.setdefault(_key(phase), phase).samples:
                furthest[_key(phase)] = phase
    numbers = {id(phase): number for number, phase in enumerate(furthest.values())}
    earlier: Earlier = defaultdict(list)
    for mixture, own in zip(mixtures, direct, strict=True):
        renumbered = tuple(numbers.get(id(phase), -1) for phase in mixture.phases)
        for file in mixture.seen_files:
            record = mixture.listed[seen_name(file.name, file.sample)]
            earlier[file].append(Inherited(mixture.folder, record, renumbered))
        for member, given in given_by(mixture, own, numbers[id(own)]) if id(own) in numbers else ():
            earlier[_data_file(given.ref.data, mixture.listed[member.files["data"]]["sample"])].append(given)
    links = {_key(phase): phase.link for phase in direct}
    return tuple(replace(phase, link=links.get(key)) for key, phase in furthest.items()), earlier


def _key(phase: Phase) -> tuple[str, ...]:
    return phase.name, phase.stream, phase.replay


def _data_file(path: str, sample: str) -> DataFile:
    return DataFile("/".join(os.path.realpath(path).split("/")[-2:]), sample)


def _renamed(earlier: Earlier, current: Sequence[DataFile]) -> Earlier:
    """A file that is gone under its old name, and is there under a new one, is taken to be the same."""
    new: dict[str, list[DataFile]] = defaultdict(list)
    for file in current:
        new[file.sample] += [file] * (file not in earlier)
    renamed: Earlier = defaultdict(list)
    present = set(current)
    for file, ranges in earlier.items():
        same = [file] if file in present else new[file.sample] or [file]
        base = os.path.basename(file.name)
        renamed[next((each for each in same if os.path.basename(each.name) == base), same[0])] += ranges
    return renamed


def _total(histories: Sequence[History]) -> History:
    def columns(rows: Iterator[Sequence[int]]) -> list[int]:
        return [sum(column) for column in zip(*rows, strict=True)]

    seen, unseen, set_aside = columns((each.seen, each.unseen, each.set_aside) for each in histories)
    return History(seen, unseen, set_aside, tuple(columns(each.given for each in histories)))
