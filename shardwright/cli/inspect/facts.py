"""What `inspect` finds, as plain data. `--json` prints these fields, and the counts have the manifest's names."""

from dataclasses import asdict, dataclass, field
from typing import Any

from shardwright.cli.phases import Exposure, PhaseFacts
from shardwright.schemas.contamination import Contamination
from shardwright.schemas.duplicates import Duplicates
from shardwright.steps.validate.findings import Finding


@dataclass(frozen=True)
class Bin:
    low: int
    high: int  # inclusive
    count: int


@dataclass(frozen=True)
class Lengths:
    min: int
    max: int
    mean: float
    percentiles: dict[str, int]  # exact, by nearest rank
    histogram: list[Bin]


@dataclass(frozen=True)
class ValueGroup:
    value: Any
    documents: int
    tokens: int


@dataclass(frozen=True)
class Breakdown:
    """The documents by one attribute. One with a list counts under each of its elements."""

    type: str
    datasets: list[str]  # that were counted
    tokens: int  # of them all
    groups: list[ValueGroup]  # the value of a bin is its lower edge
    apart: list[ValueGroup]  # each value is one of `tallies.APART`
    thresholds: list[ValueGroup]  # of a number: what `where: {min: value}` leaves, for each of `groups`
    largest: float | None  # where the last bin ends; None if the groups are single values


@dataclass(frozen=True)
class EndMarker:
    id: int  # the one that the manifest promises, or else the commonest last token
    text: str | None
    verdict: str  # recorded, likely or none
    ending: int  # how many of the examined documents end with `id`
    examined: int
    sampled: bool
    hint: str | None  # tokenizers that are known to end documents with this ID


@dataclass(frozen=True)
class Trainer:
    verdict: str  # yes, differently (it opens the files, but reads something else than they hold) or no
    reasons: list[str]


@dataclass(frozen=True)
class MixtureSource:
    name: str
    tokens: int
    share: float
    samples: int  # how many samples training draws from this source
    epochs: float


@dataclass(frozen=True)
class MixtureSplit:
    samples: int
    efficiency: float | None  # the share of positions that hold a token and not padding; None for preference pairs
    padding: int  # in one epoch of each source, like `remainder`
    remainder: int


@dataclass(frozen=True)
class Mix:
    sequence_length: int
    packing: str
    order: str
    seed: int
    sources: list[MixtureSource]
    splits: dict[str, MixtureSplit]
    phases: list[PhaseFacts]
    exposures: dict[str, Exposure]  # by input, in a later phase


@dataclass(frozen=True)
class StepFacts:
    id: str
    name: str
    type: str
    inputs: list[str] = field(default_factory=list)  # ids
    rows_in: int | None = None
    rows_out: int | None = None
    unit: str = "documents"  # of `rows_out`
    dropped: dict[str, int] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # only the settings that differ from their default
    note: str = ""
    stored: bool = False  # it wrote a folder
    repeated: int = 0  # the copies that it added


@dataclass(frozen=True)
class Facts:
    name: str
    path: str
    kind: str  # dataset, view, mixture, export, corpus (without a manifest of its own) or build
    format: str
    generation: str
    dtype: str
    documents: int
    sequences: int
    tokens: int
    masked_tokens: int
    trained_tokens: int
    spans: dict[str, int]
    rows_read: int
    dropped: dict[str, int]
    noted: dict[str, int]
    tokenizer: dict[str, Any] | None
    fingerprint: str | None
    splits: dict[str, dict[str, int]]
    shards: list[dict[str, Any]]
    unreadable_shards: list[str]  # left out of all counts
    document_lengths: Lengths | None
    sequence_lengths: Lengths | None
    end_marker: EndMarker | None
    largest_id: int | None
    trainers: dict[str, Trainer]
    checked: str  # structure, index or full
    not_checked: list[str]
    errors: list[Finding]
    warnings: list[Finding]
    repeated: int = 0  # the documents that its own step added as copies of others
    attributes: dict[str, str] = field(default_factory=dict)  # their types
    by: dict[str, Breakdown] = field(default_factory=dict)
    bytes_on_disk: int | None = None  # of a local folder, without what it links to
    frozen_for: list[str] = field(default_factory=list)  # the paths that `freeze` was given
    duplicates: Duplicates | None = None
    contamination: Contamination | None = None
    mixture: Mix | None = None
    export: dict[str, Any] | None = None  # as in the manifest, and the `settings` for each program
    steps: list[StepFacts] = field(default_factory=list)  # each after its inputs
    # Only for a build. Its counts add up the datasets in `counted`: those not made from another of its datasets.
    datasets: list["Facts"] = field(default_factory=list)
    counted: list[str] = field(default_factory=list)
    left_over: list[str] = field(default_factory=list)  # folders made from earlier data; they are not in `datasets`


def facts_as_json(facts: Facts) -> dict[str, Any]:
    return asdict(facts) | {
        "by": {name: _rows(each) for name, each in facts.by.items()},
        "thresholds": {
            name: [{"min": left.value, "documents": left.documents, "tokens": left.tokens} for left in each.thresholds]
            for name, each in facts.by.items()
            if each.thresholds
        },
        "duplicates": facts.duplicates and facts.duplicates.model_dump(mode="json"),
        "contamination": facts.contamination and facts.contamination.model_dump(mode="json"),
        "datasets": list(map(facts_as_json, facts.datasets)),
    }


def _rows(breakdown: Breakdown) -> list[dict[str, Any]]:
    rows = list(map(asdict, breakdown.groups))
    if breakdown.largest is not None:
        for row, below in zip(rows, [*(group.value for group in breakdown.groups[1:]), None], strict=True):
            row["below"] = below
    for group in breakdown.apart:  # `special` tells them from a text that is spelt the same
        rows.append(asdict(group) | ({"value": None} if group.value == "null" else {"special": True}))
    return rows
