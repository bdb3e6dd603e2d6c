"""`--by`: the documents and tokens for each value of an attribute, or for bins of a number.

A sample chooses the bins, or the values if there are too many. The counts are always exact.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import count, islice
from math import floor, log10
from typing import Any

import numpy as np

from shardwright import tuning
from shardwright.batches.attributes import INTEGER, LIST, NUMBER, TEXT, TOKENS, TypeConflict, settle
from shardwright.batches.chunking import chunks
from shardwright.cli.inspect.facts import Breakdown, Facts, ValueGroup
from shardwright.cli.inspect.places import FoundCorpus
from shardwright.cli.inspect.tallies import (
    APART,
    INFINITY,
    MOST_VALUES,
    OTHER,
    AttributeRange,
    Sketch,
    SketchValues,
    TallyValues,
)
from shardwright.core.work import Work
from shardwright.errors import ConfigError, DataError, did_you_mean

MIXED = "mixed"  # the type of an attribute on which the datasets disagree
_BINS = 20
_FEW_NUMBERS = 32  # are listed one by one
_SAMPLE = 1 << 16  # documents, at most about
_SLACK = 0.005  # of the tokens: how far an edge may move from its quantile, to become a round number
_UNASKED_DOCUMENTS = 10_000_000  # the page plots a larger dataset's attributes only with --by


def attribute_types(listed: Sequence[Mapping[str, str]]) -> dict[str, str]:
    types: dict[str, str] = {}
    for name in dict.fromkeys(name for own in listed for name in own):
        try:
            types |= settle({name: own[name]} for own in listed if name in own)
        except TypeConflict:
            types[name] = MIXED
    return types


@dataclass
class Breakdowns:
    facts: Facts
    found: Sequence[FoundCorpus]
    work: Work
    _known: dict[tuple[str, ...], Breakdown] = field(default_factory=dict)

    def added(self, names: Sequence[str], to_each_dataset: bool) -> Facts:
        """The facts with `by` filled in."""
        known = [*self.facts.attributes, TOKENS]
        if names and not any(_has(each, TOKENS) for each in self.facts.datasets or [self.facts]):
            raise ConfigError("--by: an export has no index to count. Inspect the dataset that it was made from.")
        for name in names:
            if name not in known:
                listed = ", ".join(known)
                raise ConfigError(
                    f"--by: there is no attribute {name!r}.{did_you_mean(name, known)} Choose from: {listed}."
                )
        datasets = [
            replace(each, by={name: self._of(name, [each]) for name in names if _has(each, name)})
            for each in self.facts.datasets
            if to_each_dataset
        ]
        by = {name: self._of(name, self._first_with(name)) for name in names}
        return replace(self.facts, by=by, datasets=datasets or self.facts.datasets)

    def unasked(self, with_text: bool) -> dict[str, dict[str, Breakdown]]:
        """For the page, by dataset: the attributes that begin there, but for text that has no common values."""
        plots: dict[str, dict[str, Breakdown]] = {}
        for name, dataset in [(own, each) for own in self.facts.attributes for each in self._first_with(own)]:
            textual = dataset.attributes[name] in (TEXT, LIST)
            if dataset.documents <= _UNASKED_DOCUMENTS and (with_text or not textual):
                with suppress(ConfigError, DataError):  # mixed types, or a damaged file, which is among the errors
                    plot = self._of(name, [dataset])
                    shared = sum(group.documents for group in plot.groups[:10] if group.documents > 1)
                    valued = dataset.documents - sum(each.documents for each in plot.apart if each.value != OTHER)
                    if plot.groups and (not textual or 4 * shared >= valued):
                        plots.setdefault(dataset.name, {})[name] = plot
        return plots

    def _first_with(self, name: str) -> list[Facts]:
        """The datasets that have the attribute and are not made from another that has it, so no token counts twice."""
        having = {each.name: each for each in self.facts.datasets if _has(each, name)}
        first = [each for each in having.values() if not any(step.id in having for step in each.steps[:-1])]
        return first or [self.facts]

    def _of(self, name: str, datasets: Sequence[Facts]) -> Breakdown:
        if (key := (name, *(each.name for each in datasets))) not in self._known:
            self._known[key] = self._measure(name, datasets)
        return self._known[key]

    def _measure(self, name: str, datasets: Sequence[Facts]) -> Breakdown:
        type = attribute_types([each.attributes for each in datasets]).get(name, INTEGER)
        if type == MIXED:
            raise ConfigError(f"--by: the datasets here disagree on the type of {name!r}. Inspect them one by one.")
        refs = {(each.name, ref.name): ref for each in self.found for ref in each.catalog.shards}
        sources = [
            AttributeRange(refs[each.name, shard["name"]], start, stop, name, type)
            for each in datasets
            for shard in each.shards
            for start, stop in chunks(0, shard["documents"], tuning.SCAN_DOCUMENTS)
        ]
        tokens, sketch = sum(each.tokens for each in datasets), Sketch()
        sketching = (SketchValues(source, tokens // _SAMPLE + 1, seed) for seed, source in enumerate(sources))
        for done, one in enumerate(self.work.map(sketching), 1):
            sketch.merge(one)
            self.work.progress(f"sampling {name}", done, len(sources), "tasks")
        numeric = type in (INTEGER, NUMBER)
        binned = numeric and (sketch.distinct is None or len(sketch.distinct) > _FEW_NUMBERS)
        listed = _edges(sketch) if binned else _values(sketch)
        tally = np.zeros((len(listed) + len(APART), 2), np.int64)
        for done, counts in enumerate(self.work.map(TallyValues(source, listed) for source in sources), 1):
            tally += counts
            self.work.progress(f"counting {name}", done, len(sources), "tasks")
        groups = [ValueGroup(value, *counts) for value, counts in zip([*listed, *APART], tally.tolist(), strict=True)]
        own, apart = (
            [each for each in part if each.documents] for part in (groups[: len(listed)], groups[len(listed) :])
        )
        return Breakdown(
            type=type,
            datasets=[each.name for each in datasets],
            tokens=tokens,
            groups=own if numeric else sorted(own, key=lambda group: -group.tokens),
            apart=apart,
            thresholds=_thresholds(own, apart) if numeric else [],
            largest=sketch.ends[1] if binned else None,
        )


def _has(dataset: Facts, name: str) -> bool:
    return name in dataset.attributes or (name == TOKENS and not dataset.export)


def _values(sketch: Sketch) -> list[Any]:
    commonest = (value for value, _ in sketch.weights.most_common())
    return sorted(islice(commonest, MOST_VALUES) if sketch.distinct is None else sketch.distinct)


def _edges(sketch: Sketch) -> list[Any]:
    """Round numbers that cut the tokens into about equal parts."""
    values = sorted(sketch.weights)
    shares = np.cumsum([sketch.weights[value] for value in values]) / max(sketch.weights.total(), 1)
    inner = set()
    for part in range(1, _BINS) if values else ():
        low, high = np.searchsorted(shares, [part / _BINS - _SLACK, part / _BINS + _SLACK]).tolist()
        if high:
            inner.add(_roundest(values[min(low, high - 1)], values[high]))
    least = sketch.ends[0]
    if isinstance(least, float):
        least = _roundest(least - (min(inner, default=sketch.ends[1]) / 10 - least / 10), least)
    return [least, *sorted(inner)]


def _roundest(above: float, most: float) -> float:
    """The number with the fewest digits that is over `above` and at most `most`. A last 5 is preferred."""
    if not (most and -np.inf < above < most):
        return most + 0  # not -0.0
    powers = (Fraction(10) ** exponent for exponent in count(floor(log10(max(abs(above), abs(most)))) + 1, -1))
    for unit in (unit for power in powers for unit in (power, power / 2)):
        if (rounded := Fraction(repr(most)) // unit * unit) > above and type(most)(rounded) > above:
            break
    return type(most)(rounded)


def _thresholds(groups: Sequence[ValueGroup], apart: Sequence[ValueGroup]) -> list[ValueGroup]:
    """What `where: {min: value}` leaves. Infinity passes any minimum; null and NaN pass none."""
    left = [next((group for group in apart if group.value == INFINITY), ValueGroup(None, 0, 0))]
    for group in reversed(groups):
        left.append(ValueGroup(group.value, left[-1].documents + group.documents, left[-1].tokens + group.tokens))
    return left[:0:-1]
