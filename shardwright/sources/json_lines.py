"""JSON Lines. msgspec decodes a batch in one sweep; only a line that it refuses is looked at in Python."""

import io
import json
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from shardwright.sources import json_values
from shardwright.sources.json_values import LENIENT, NOT_AN_OBJECT, TOO_DEEP, dig, names_in
from shardwright.sources.options import Options
from shardwright.sources.records import MARK, Records
from shardwright.sources.streams import Lines, Stream, split_lines

_REFUSED = (msgspec.DecodeError, ValueError, RecursionError)


@cache
def _decoder(keys: tuple[str, ...]) -> tuple[Any, Callable[[bytes], Any]]:
    """A struct of these keys alone, so that all others are skipped undecoded, and its decoder."""
    if any(character in '"\\' or character < " " for key in keys for character in key):  # msgspec can't name these
        struct, _ = _decoder(tuple(map(str, range(len(keys)))))
        whole = msgspec.json.Decoder(dict).decode
        return struct, lambda line: struct(*map(whole(line).get, keys))
    names = {f"f{n}": key for n, key in enumerate(keys)}
    struct = msgspec.defstruct("Row", [(name, Any, None) for name in names], rename=names, gc=False)
    return struct, msgspec.json.Decoder(struct).decode


def _parse(line: bytes) -> dict[str, Any] | str | None:
    """A line's object, the reason why it has none, or None if it is blank."""
    text = line.decode("utf-8", MARK).lstrip("\ufeff").rstrip("\r\n")
    if not text.strip():
        return None
    try:
        try:
            value = LENIENT.decode(text)
        except RecursionError:
            # A fresh stack makes the limit the same however deep the caller is.
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(1) as pool:
                value = pool.submit(LENIENT.decode, text).result()
    except RecursionError:
        return TOO_DEEP
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at')} at character {error.pos + 1}"
        return f"the line is not valid JSON ({problem}). Each line must hold one whole object."
    return value if isinstance(value, dict) else NOT_AN_OBJECT


def _decode_each(lines: list[bytes], keys: tuple[str, ...], into: Records) -> list[Any]:
    struct, decode_line = _decoder(keys)
    objects, kept, suspect = [], [], []
    for number, line in enumerate(lines):
        if line.isspace():
            continue
        try:
            objects.append(decode_line(line))
        except _REFUSED:
            value = _parse(line)
            if value is None:
                continue
            if isinstance(value, str):
                into.bad[len(objects)], value = value, {}
            suspect.append(len(objects))
            objects.append(struct(*map(value.get, keys)))
        kept.append(number)
    into.row, into.suspect = into.row[kept], suspect
    return objects


def _names(line: bytes) -> list[str]:
    value = _parse(line)
    return list(names_in(value)) if isinstance(value, dict) else []


def decode(batch: Lines, options: Options) -> Records:
    keys = tuple(dict.fromkeys(key for name in options.fields for key in (name, name.partition(".")[0])))
    stop = batch.first + len(batch.lines)
    records = Records({}, np.arange(batch.first, stop), stop - 1, batch.size)
    records.names = lambda row: _names(batch.lines[row - batch.first])
    try:
        objects = list(map(_decoder(keys)[1], batch.lines))
    except _REFUSED:
        objects = _decode_each(batch.lines, keys, records)
    values = {key: list(map(attrgetter(f"f{n}"), objects)) for n, key in enumerate(keys)}
    for name in options.fields:
        root, dot, rest = name.partition(".")
        pairs = zip(values[name], values[root], strict=True)
        records.fields[name] = [dig(b, rest) if a is None else a for a, b in pairs] if dot else values[name]
    return records


def read(head: bytes, content: Stream, options: Options) -> Iterator[Lines]:
    json_values.check_columns(map(_parse, io.BytesIO(head)), options)
    return split_lines(content)
