"""`${name}`, `${name.field}` and `${env:NAME}`. `$${` is a literal `${`."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from shardwright.errors import ConfigError
from shardwright.schemas.explanations import described, suggest
from shardwright.schemas.yaml_file import Item, LineError, check_size, parse, scalar

_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<name>[^{}$]*)(?P<end>\}?)")

# None stands for a variable whose own fault is already reported.
Variables = Mapping[str, Item | None]


class _Reported(Exception):
    pass


class Expander:
    """Expands the variables of one file. The limits on size apply to all expanded values together."""

    def __init__(self, faults: list[LineError]) -> None:
        self._faults = faults
        self._values = self._characters = 0
        self.used: set[str] = set()
        self.from_environment: list[str] = []  # the values

    def expand(self, item: Item, variables: Variables) -> Item | None:
        """`item` with its variables filled in, or None after noting why that can't be done."""
        if isinstance(item.value, list):
            children = [self.expand(child, variables) for child in item.value]
            return None if any(child is None for child in children) else self._spend(Item(children, item.line), 1)
        try:
            if isinstance(item.value, dict):
                return self._spend(self._mapping(item, variables), 1)
            if not isinstance(item.value, str) or "${" not in item.value:
                return self._spend(item, 1, item.characters)
            whole = _REFERENCE.fullmatch(item.value)
            if whole and whole["end"]:
                found = replace(self._look_up(whole, item.line, variables), line=item.line, origin=whole[0])
                return self._spend(found, found.values, found.characters)
            return self._spend(Item(self._text(item.value, item.line, variables), item.line), 1)
        except _Reported:
            return None

    def _spend(self, item: Item, values: int, characters: int = 0) -> Item:
        self._values += values
        self._characters += characters
        check_size(item.line, self._values, self._characters)
        return item

    def _fail(self, line: int, cause: str) -> _Reported:
        self._faults.append(LineError(line, cause))
        return _Reported()

    def _mapping(self, item: Item, variables: Variables) -> Item:
        children = {key: self.expand(child, variables) for key, child in item.value.items()}
        expanded: dict[str, Item] = {}
        for key, child in children.items():
            if child is None:
                raise _Reported
            name = self._text(key, child.line, variables)
            if name in expanded:
                raise self._fail(child.line, f"{name!r} is already set at line {expanded[name].line}. Keep one.")
            expanded[name] = child
        return Item(expanded, item.line)

    def _text(self, text: str, line: int, variables: Variables) -> str:
        def fill(match: re.Match[str]) -> str:
            if match["name"] is None:
                return "${"
            found = self._look_up(match, line, variables)
            if found.value is None or isinstance(found.value, list | dict):
                raise self._fail(line, f"{match[0]} holds {described(found.value)}, so it can't be part of a text.")
            filling = str(found.value) if found.spelling is None else found.spelling
            self._characters += len(filling)
            check_size(line, characters=self._characters)
            return filling

        return _REFERENCE.sub(fill, text)

    def _look_up(self, match: re.Match[str], line: int, variables: Variables) -> Item:
        name = match["name"].strip()
        if not match["end"]:
            raise self._fail(line, "a ${ is not closed. Add the }, or write $${ for a literal ${.")
        if name.startswith("env:"):
            if (text := os.environ.get(name := name.removeprefix("env:").strip())) is None:
                raise self._fail(line, f"the environment variable {name} is not set. Export it before the run.")
            self.from_environment.append(text)
            return Item(text, line) if (found := scalar(text, line)).value is None else found
        first, *fields = [name] if name in variables else name.split(".")
        if first not in variables:
            hint = f" For the environment's, write ${{env:{first}}}." if first in os.environ else ""
            hint = hint or suggest(first, variables, "variables here") or " Define it under `vars`, before its use."
            raise self._fail(line, f"unknown variable {first!r}.{hint}")
        self.used.add(first)
        if (value := variables[first]) is None:
            raise _Reported
        for field in fields:
            known: dict[str, Item] = value.value if isinstance(value.value, dict) else {}
            if field not in known:
                raise self._fail(line, f"{match[0]}: there is no field {field!r}.{suggest(field, known, 'fields')}")
            value = known[field]
        return value


def from_python(value: Any, line: int, depth: int = 0) -> Item:
    """An override for the variable at `line`. Its text is taken as it is, never expanded."""
    check_size(line, depth=depth)
    spelling = None
    if isinstance(value, Item):
        value, spelling = value.value, value.spelling
    if isinstance(value, Mapping):
        return Item({str(key): from_python(child, line, depth + 1) for key, child in value.items()}, line)
    if isinstance(value, list | tuple):
        return Item([from_python(child, line, depth + 1) for child in value], line)
    if spelling is None and isinstance(value, int | float):
        spelling = str(value).lower()
    return Item(os.fspath(value) if isinstance(value, os.PathLike) else value, line, spelling)


def words_in(item: Item) -> Iterator[str]:
    """Each text that an override could put into a name."""
    if isinstance(item.value, dict):
        yield from item.value
    if isinstance(item.value, dict | list):
        for child in item.value.values() if isinstance(item.value, dict) else item.value:
            yield from words_in(child)
    else:
        yield str(item.value) if item.spelling is None else item.spelling


def parse_assignment(assignment: str) -> tuple[str, Item]:
    """Read `--set KEY=VALUE`. The value is YAML only if it opens with a bracket or a quote."""
    key, equals, text = assignment.partition("=")
    if not (key and equals):
        raise ConfigError(f"--set {assignment}: expected KEY=VALUE, as in --set length=4096.")
    faults: list[LineError] = []
    try:
        value = parse(text, faults) if text.startswith(("[", "{", '"', "'")) else scalar(text, 1)
    except LineError as fault:
        faults.append(fault)
    if faults:
        raise ConfigError(f"--set {assignment}: {faults[0].cause}")
    return key, value if text else Item("", 1)
