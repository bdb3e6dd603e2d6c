"""The steps that act on stored data, and what the run loop gives them to do so."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from shardwright.core.custom.modules import ModuleLog
from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests
from shardwright.core.journal import Journal
from shardwright.core.reporter import Reporter
from shardwright.core.side_sources import SideSource
from shardwright.core.step import Scope, Step
from shardwright.core.stream import Stream
from shardwright.core.traits import Traits
from shardwright.core.work import Task, Work
from shardwright.schemas.manifest import FileRecord, Manifest, ShardRecord
from shardwright.storage.checksums import checksum_bytes, checksum_file
from shardwright.storage.durable import write_whole

if TYPE_CHECKING:
    from shardwright.core.custom.code import UserCode

R = TypeVar("R")


def record_file(folder: Path, name: str, threads: int = 1, checksum: str | None = None) -> FileRecord:
    path = folder / name
    return FileRecord(path=name, size=path.stat().st_size, blake3=checksum or checksum_file(path, threads))


def write_file(folder: Path, name: str, data: bytes) -> FileRecord:
    write_whole(folder / name, data)
    return FileRecord(path=name, size=len(data), blake3=checksum_bytes(data))


@dataclass
class StepContext:
    """What a step gets when its turn comes."""

    name: str
    inputs: Sequence[Stream | StoredDataset]
    journal: Journal
    work: Work
    digests: Digests
    reporter: Reporter

    @property
    def datasets(self) -> list[StoredDataset]:
        return [given for given in self.inputs if isinstance(given, StoredDataset)]


@dataclass
class Job(StepContext):
    """One build of one step. `staging`, `scratch` and `journal` survive a crash, while the settings stay the same."""

    traits: Traits  # of the output. A step that finds them too hopeful for its data puts weaker ones here
    output: Path  # what may be moved as a whole, so links inside it are relative
    folder: Path  # where the files will be once they are committed
    staging: Path  # where to write them, synced
    scratch: Path
    cache: Path  # for what spares a later build work. It may not exist, and a forced build finds it gone
    earlier: Sequence[StoredDataset]  # this step's last build and this run's others, whose documents may be reused
    modules: ModuleLog
    code: "UserCode | None" = None  # if the step is a custom one
    side_sources: Mapping[str, SideSource] = field(default_factory=dict)
    rows_read: int = 0  # the source rows tokenized so far

    def write(self, name: str, data: bytes) -> FileRecord:
        return write_file(self.staging, name, data)

    def manifest(self, shards: Sequence[ShardRecord], **rest: Any) -> Manifest:
        traits = self.traits
        promises = {"tokenizer": traits.tokenizer, "max_tokens": traits.max_tokens, "windows": traits.windows}
        asked = {split for rule in traits.held_out if not rule.by_name for split in rule.sizes}
        rest["named_splits"] = sorted({shard.split for shard in shards} & set(traits.held_out_splits) - asked)
        return Manifest.of_shards(shards, **promises, attributes=traits.attributes, has_repeats=traits.repeats, **rest)

    def run_all(
        self, activity: str, tasks: Sequence[Task[R]], unit: str = "shards", then: Callable[[R], None] | None = None
    ) -> list[R]:
        """Each task's result. One that a stopped run had finished is found by the task's digest, and not run again.

        `then` gets each new result before it is kept.
        """
        keys = [task.digest() for task in tasks]
        missing = {key: task for key, task in zip(keys, tasks, strict=True) if key not in self._results}
        self.work.progress(activity, done := len(tasks) - len(missing), len(tasks), unit)
        for key, result in zip(missing, self.work.map(missing.values()), strict=True):
            if then:
                then(result)
            self.journal.add((key, result))
            self._results[key] = result
            self.work.progress(activity, done := done + 1, len(tasks), unit)
        return [self._results[key] for key in keys]

    @cached_property
    def _results(self) -> dict[str, Any]:
        entries = self.journal.read()
        self.journal.restart(entries)  # without a last entry that a crash tore
        return dict(entries)


class DatasetStep(Step):
    """A step that gives a dataset or a mixture."""

    @abstractmethod
    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        """Those of its output, which is called `name`. Raises `SettingError` if it can't take such inputs.

        The planner asks before any data is read, and the run loop again once the inputs are built.
        """


class WritingStep(DatasetStep):
    """A step that builds a folder. The run loop decides whether it must, and commits what it staged."""

    step_copies_tokens: ClassVar[bool] = True  # if so, it is rebuilt when any byte of its input changes

    def reads_tokens(self) -> bool:
        """For a step that copies none: whether what it writes still depends on every token."""
        return False

    def side_sources(self, scope: Scope) -> dict[str, SideSource]:
        """The files that it reads beside its inputs, listed but not read. It is rebuilt when their content changes."""
        return {}

    def opened_inputs(self, scope: Scope) -> list[StoredDataset]:
        """Folders that a setting names by their paths. They follow its other inputs."""
        return []

    def located_files(self, manifest: Manifest, folder: Path, output: Path) -> dict[str, bytes]:
        """The files that the manifest lists as `located`, for a dataset that now lies in this place."""
        return {}

    @abstractmethod
    def build(self, job: Job) -> Manifest:
        """Stage the files and describe them. The run loop adds the settings, the inputs and the fingerprint."""


class PassingStep(DatasetStep):
    """A step that gives a dataset and writes no folder. Its journal lasts from run to run."""

    step_checks: ClassVar[bool] = False  # it only passes its input on or fails, so `plan` leaves it out

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        return inputs[0]

    def prepare(self, name: str, scope: Scope) -> StoredDataset | None:
        """Raise `SettingError` for what can't work. A dataset that it returns becomes the step's input."""
        return None

    @abstractmethod
    def give(self, context: StepContext) -> StoredDataset: ...
