"""What every step is: one frozen pydantic class, from which YAML, flags, JSON Schema and docs all come."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import Field

from shardwright.batches.documents import Documents
from shardwright.batches.rows import Rows, Tally
from shardwright.core.reporter import Reporter
from shardwright.core.traits import Traits
from shardwright.schemas.explanations import Explained
from shardwright.schemas.fields import Name
from shardwright.storage.hub_commits import HubCommits
from shardwright.storage.state import state_folder

if TYPE_CHECKING:
    from shardwright.core.custom.code import UserCode
    from shardwright.sources.ids import IdFile


class Kind(StrEnum):
    """What flows between steps. Rows and documents stream; the others are stored."""

    ROWS = "rows"
    DOCUMENTS = "documents"
    DATASET = "dataset"
    MIXTURE = "mixture"
    FILES = "files"  # for another program; no step takes them


class Step(Explained):
    # Class attributes start with `step_`, which leaves the plain words free for a custom step's fields.
    step_type: ClassVar[str] = ""  # as written in the pipeline file; empty for a custom step
    step_version: ClassVar[int] = 1  # raised whenever the same settings start to give other bytes
    step_takes: ClassVar[tuple[Kind, ...]] = ()  # empty for a step with no input
    step_gives: ClassVar[Kind]
    step_resumes_despite: ClassVar[tuple[str, ...]] = ()  # settings whose change keeps unfinished work
    step_writes: ClassVar[str | None] = None  # for a step that writes a folder, its default name
    step_consults: ClassVar[str | None] = None  # a setting that names more datasets to read, after the input
    step_consulted_kind: ClassVar[Kind] = Kind.DATASET

    name: Name | None = Field(default=None, description="What other steps call this one, and its folder if it writes.")
    input: str | None = Field(
        default=None, description="The nearest earlier step of this name. Default: the previous step."
    )

    def output_kind(self) -> Kind:
        return self.step_gives

    def input_names(self) -> list[str]:
        """The names under `input`; a step that takes several widens that field to a list or a mapping."""
        given: str | Sequence[str] | Mapping[str, Any] | None = self.input
        return [] if given is None else [given] if isinstance(given, str) else list(given)

    def consulted_names(self) -> list[str]:
        given: str | list[str] = getattr(self, self.step_consults) if self.step_consults else []
        return [given] if isinstance(given, str) else list(given)

    def idle_settings(self, inputs: Sequence[Traits]) -> dict[str, str | None]:
        """For settings that may have no effect: when that is, as in "without `shuffle`", if it is so here.

        The planner warns of those that were given. `inputs` is empty for a step that streams.
        """
        return {}

    def settings_in(self, scope: "Scope") -> dict[str, Any]:
        """`recorded_settings`, for a step on stored data that must look at files to know them."""
        return self.recorded_settings()

    def recorded_settings(self) -> dict[str, Any]:
        """The settings that decide the output, as JSON. No absolute path belongs here."""
        return self.model_dump(mode="json", exclude={"name", "input"})


@dataclass(frozen=True)
class Scope:
    """What a step may know while the pipeline is checked. Nothing may be written then."""

    base: Path  # where relative paths start
    output: Path  # never an input, even where a folder or glob covers it
    warn: Callable[[str], None] = Reporter().warn
    shortcuts: list[Callable[[], None]] = field(default_factory=list)  # a run calls these, to spare the next one work
    hub: HubCommits = field(default_factory=HubCommits)

    def id_file(self, path: Path) -> "IdFile":
        from shardwright.sources.ids import IdFile

        file = IdFile(self.base / path.expanduser(), state_folder(self.output) / "ids")
        self.shortcuts.append(file.keep_digests)
        return file


class Stage(ABC):
    """A stream step, checked and ready to run. It is pickled once a run, and loaded once a worker."""

    settings: dict[str, Any]  # all that decides what it gives, as JSON: recorded, compared and fingerprinted
    traits: Traits  # of what it gives
    code: "UserCode | None" = None  # of a custom step

    @abstractmethod
    def __call__(self, batch: Any, tally: Tally, /) -> Rows | Documents:
        """Transform rows or documents, keeping its order, and account in `tally` for each row that is left out."""

    def traits_after(self, given: Traits) -> Traits:
        """For a stream from a dataset, of which more is known once it is built."""
        traits = replace(self.traits, attributes=given.attributes, windows=given.windows)
        return self.code.added.after(traits) if self.code else traits

    def start(self, reporter: Reporter) -> None:
        """Settle and announce how it will work: once, in the parent, and only if there are rows to read."""
        return

    def conclude(self, dropped: Mapping[str, int], noted: Mapping[str, int], reporter: Reporter) -> None:
        """Warn of what the whole stream's counts show."""
        return


class StreamStep(Step):
    """A step between a source and a writer. The planner fuses all of them into one pass."""

    step_takes: ClassVar[tuple[Kind, ...]] = (Kind.ROWS,)

    @abstractmethod
    def make_stage(self, scope: Scope, given: Traits) -> Stage:
        """Check the settings against the world, raising `SettingError`. Quick: an up-to-date run does this too."""
