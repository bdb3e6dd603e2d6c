"""A breakdown as the rows of a table, and that of a binned number as a drawing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from math import inf, log

from shardwright.cli.inspect.facts import Breakdown, ValueGroup
from shardwright.cli.inspect.tallies import EMPTY, OTHER

WIDTH, HEIGHT = 440, 120
_ENDS = 32  # the characters that are shown of each end of a long value
_WORDS = {OTHER: "all other values", EMPTY: "empty list"}
_LETTER = 7  # the width of a digit under the axis
_SKEW = 0.15  # if half of the bins would lie in this first part of the axis, it is logarithmic


@dataclass(frozen=True)
class Row:
    label: str
    group: ValueGroup
    share: float  # of the tokens
    left: ValueGroup | None = None  # with its value as the minimum
    is_apart: bool = False


def spelt(value: object) -> str:
    """As it would be written in a `where`."""
    if isinstance(value, str):
        text = value if len(value) <= 2 * _ENDS + 1 else f"{value[:_ENDS]}…{value[-_ENDS:]}"
        return text if text and text == text.strip() and not text.startswith(("(", '"')) else f'"{text}"'
    return repr(value).lower().removesuffix(".0")


def rows(breakdown: Breakdown, most: int) -> Iterator[Row]:
    """Of values that are not numbers, only the `most` largest have a row of their own."""
    groups, whole = breakdown.groups, max(breakdown.tokens, 1)
    labels = [spelt(group.value) for group in groups]
    if breakdown.largest is not None:
        rest_of_last = "" if groups[-1].value == breakdown.largest else f" to {spelt(breakdown.largest)}"
        labels = [
            *(f"{low} to <{high}" for low, high in pairwise(labels)),
            labels[-1] + rest_of_last,
        ]
    shown = len(groups) if breakdown.thresholds or len(groups) == most + 1 else most
    for label, group, left in zip_longest(labels[:shown], groups[:shown], breakdown.thresholds):
        yield Row(label, group, group.tokens / whole, left)
    if rest := groups[shown:]:
        group = ValueGroup(None, sum(each.documents for each in rest), sum(each.tokens for each in rest))
        yield Row(f"({len(rest):,} more in --json)", group, group.tokens / whole, is_apart=True)
    for group in breakdown.apart:
        yield Row(f"({_WORDS.get(group.value, group.value)})", group, group.tokens / whole, is_apart=True)


@dataclass(frozen=True)
class PlotColumn:
    row: Row
    x: float
    width: float
    top: float  # of its bar, whose area stands for its tokens
    y: float  # of the curve of tokens left, at its lower edge
    label: str  # empty where there is no room


def columns(breakdown: Breakdown) -> list[PlotColumn]:
    bins = [row for row in rows(breakdown, 0) if row.left]
    widths = _widths([float(row.group.value) for row in bins], breakdown.largest or 0)
    densities = [row.group.tokens / width for row, width in zip(bins, widths, strict=True)]
    drawn, x, free, densest = [], 0.0, -float(WIDTH), max(*densities, 1e-9)
    for row, width, density, left in zip(bins, widths, densities, breakdown.thresholds, strict=True):
        half = _LETTER * (len(label := spelt(row.group.value)) + 1) / 2
        if fits := x - half >= free:
            free = x + half
        top, y = HEIGHT * (1 - 0.85 * density / densest), HEIGHT * (1 - left.tokens / max(breakdown.tokens, 1))
        drawn.append(PlotColumn(row, round(x, 1), round(width, 1), round(top, 1), round(y, 1), label * fits))
        x += width
    return drawn


def is_logarithmic(edges: Sequence[float]) -> bool:
    return len(edges) > 2 and edges[0] >= 0 and edges[len(edges) // 2] - edges[1] < _SKEW * (edges[-1] - edges[1])


def _widths(edges: Sequence[float], largest: float) -> list[float]:
    """To scale, unless a bin would be too thin to see, or is one of the two that hold the outliers."""
    if is_logarithmic(edges):
        places = [log(edge) if edge else -inf for edge in (*edges, largest)]
    else:
        places = [edge / 4 for edge in (*edges, largest)]  # a difference must not overflow
    if len(edges) < 3 or not (inner := places[-2] - places[1]):
        return [WIDTH / len(edges)] * len(edges)
    shares = [max((high - low) / inner, 0.008) for low, high in pairwise(places)]
    shares[0], shares[-1] = min(shares[0], 0.25), min(shares[-1], 0.25)
    return [WIDTH * share / sum(shares) for share in shares]
