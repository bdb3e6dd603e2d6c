"""What a validation found, as data."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from shardwright.errors import Error
from shardwright.storage.faults import Fault, FaultError

# Every other check gives errors.
WARNINGS = frozenset(
    {"uneven-bos", "inner-eos", "doubled-eos", "likely-dtype"}
    | {"uncovered-bytes", "gaps-or-overlaps", "trainer-refuses", "trainer-misreads", "config-paths"}
)
_SHOWN = 5  # the most findings to print for one check


@dataclass(frozen=True)
class Finding:
    check: str
    shard: str  # empty for what belongs to no one shard
    file: str
    place: str  # where the first of the `count` faults is
    cause: str
    remedy: str
    count: int = 1

    @classmethod
    def of(cls, check: str, shard: str, fault: Fault) -> Self:
        return cls(check, shard, **asdict(fault))

    @classmethod
    def of_error(cls, shard: str, file: str, error: Error) -> Self:
        if isinstance(error, FaultError):
            return cls.of("unreadable", shard, error.fault)
        return cls("unreadable", shard, file, "", str(error).rstrip("."), "Then validate it again.")

    def __str__(self) -> str:
        return f"{Fault(self.file, self.place, self.cause, self.remedy, self.count)} [{self.check}]"


class DistinctFindings:
    """Keeps the first finding of each kind, and counts the others."""

    def __init__(self, findings: Iterable[Finding] = ()) -> None:
        self._kept: dict[tuple[str, ...], Finding] = {}
        for finding in findings:
            self.add(finding)

    def add(self, finding: Finding) -> None:
        # One fault's repeats differ only in their numbers.
        wording = "".join(filter(str.isalpha, finding.cause))
        key = finding.check, finding.shard, finding.file, wording
        first = self._kept.get(key)
        self._kept[key] = replace(first, count=first.count + finding.count) if first else finding

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._kept.values())


@dataclass(frozen=True)
class Report:
    errors: list[Finding]
    warnings: list[Finding]
    shards: int
    tokens: int
    largest_id: int | None  # None if no token was read
    skipped: list[str]  # the checks that could not be made, and why

    def as_json(self) -> dict[str, list[dict[str, Any]]]:
        return {"errors": [*map(asdict, self.errors)], "warnings": [*map(asdict, self.warnings)]}


def lines(findings: Sequence[Finding], spell: Callable[[Finding], str] = str) -> Iterator[str]:
    """The findings as text, only a few for each check, so that a fault of every shard does not hide the others."""
    seen: Counter[str] = Counter()
    for finding in findings:
        seen[finding.check] += 1
        if seen[finding.check] <= _SHOWN:
            yield spell(finding)
    for check, count in seen.items():
        if count > _SHOWN:
            yield f"and {count - _SHOWN:,} more, which `shardwright validate --json` lists. [{check}]"
