"""A `where` over a dataset's attributes: what is wrong with it, and which documents meet it."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardwright.batches.attributes import BOOLEAN, ID, INTEGER, LIST, NULL, NUMBER, TEXT, TOKENS
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.traits import Traits
from shardwright.errors import SettingError, did_you_mean
from shardwright.formats.shard import Shard
from shardwright.sources.conditions import Condition, Tail, parse, type_name
from shardwright.steps.reindex.hits import Hits, listed_texts
from shardwright.steps.reindex.tails import TailCut
from shardwright.steps.reindex.values import Values, read_values, split_name
from shardwright.writers.views.scan import ScanRange

Where = Mapping[str, Any]  # conditions by attribute, as they were written

_EXAMPLES = {INTEGER: 0, NUMBER: 0.0, TEXT: "", BOOLEAN: True, LIST: [""], NULL: None}


def parse_where(where: Where) -> dict[str, Condition]:
    return {name: parse(written, tails=True) for name, written in where.items()}


def tails_of(wheres: Sequence[Where]) -> list[tuple[str, Tail]]:
    return [(name, tail) for where in wheres for name, own in parse_where(where).items() for tail in own.every_tail()]


def check_where(setting: str, where: Where, given: Traits) -> None:
    """An attribute's type is `null` until its values have been read, and then this is asked again."""
    for name, condition in parse_where(where).items():
        kind = _type_of(setting, name, given)
        if found := condition.unfit_type(_EXAMPLES[kind]):
            raise SettingError(
                setting,
                f"the condition {json.dumps(where[name], ensure_ascii=False):.100} can never match {name!r}, which is "
                f"{found}. Write a value of that type, with quotes for text and none for a number.",
            )
        for tail in condition.every_tail():
            if kind not in (INTEGER, NUMBER, NULL):
                found = type_name(_EXAMPLES[kind])
                raise SettingError(setting, f"`{tail.end}` ranks numbers, but {name!r} is {found}. Rank by another.")
            if tail.within is not None and _type_of(setting, tail.within, given) == LIST:
                cause = f"`within` needs one value for each document, but {tail.within!r} is a list"
                raise SettingError(setting, f"{cause}. Its first element is {tail.within}.0.")


def _type_of(setting: str, name: str, given: Traits) -> str:
    types = {**given.attributes, TOKENS: INTEGER} | ({} if given.windows else {ID: TEXT})
    whole, index = split_name(name, types)
    if whole in types:
        return TEXT if index is not None and types[whole] == LIST else types[whole]
    remedy = (
        "Windows across documents have no others, so put this step before the resegment step."
        if given.windows
        else "To keep a field of the rows, list it under the source's `attributes`, as in `source.attributes: [score]`."
    )
    hint = f"{did_you_mean(name, types)} It has: {', '.join(types)}."
    raise SettingError(setting, f"{given.name!r} has no attribute {name!r}.{hint} {remedy}")


def matches(
    wheres: Sequence[Where],
    documents: ScanRange,
    shard: Shard,
    sizes: Array,
    types: Mapping[str, str],
    cuts: Sequence[TailCut],
    hits: Hits,
) -> Iterator[tuple[slice, list[Array]]]:
    """For each chunk of these documents, which of them meet each `where`. It adds to `hits`."""
    parsed = [parse_where(where) for where in wheres]
    names = [name for where in parsed for name, condition in where.items() if _needs_values(condition)]
    listed = listed_texts(parsed)
    members = {(cut.name, cut.tail): cut.members(documents) for cut in cuts}

    def meet(name: str, condition: Condition, values: Mapping[str, Values], part: slice) -> Array:
        met = values[name].fitting(condition) if condition.tests_values else np.ones(part.stop - part.start, bool)
        for tail in condition.tails:
            met &= members[name, tail][part]
        return met & ~meet(name, condition.negated, values, part) if condition.negated else met

    for low, high in chunks(0, len(documents)):
        values, part = read_values(shard, documents.start + low, sizes[low:high], names, types), slice(low, high)
        met = [np.ones(high - low, bool) for _ in parsed]
        for own, where in zip(met, parsed, strict=True):
            for name, condition in where.items():
                own &= (meeting := meet(name, condition, values, part))
                if where is parsed[0] and meeting.any():
                    hits.conditions.add(name)
        hits.look_for(listed, values)
        yield part, met


def _needs_values(condition: Condition) -> bool:
    return condition.tests_values or bool(condition.negated and _needs_values(condition.negated))
