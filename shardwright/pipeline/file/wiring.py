"""Names the steps, joins each to its inputs, and checks that what flows between them fits."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from shardwright.core.step import Kind, Step
from shardwright.pipeline.file.definition import Node, Place
from shardwright.pipeline.file.problems import Problems
from shardwright.schemas.explanations import listed, suggest

_NOUNS = {
    Kind.ROWS: "rows",
    Kind.DOCUMENTS: "documents",
    Kind.DATASET: "a dataset",
    Kind.MIXTURE: "a mixture",
    Kind.FILES: "files",
}
_NEXT = {Kind.ROWS: "tokenize", Kind.DOCUMENTS: "write-shard"}  # what takes each stream one step towards the disk


@dataclass(eq=False)
class _Link:
    """A step, or the gap that a faulty one leaves: one fault should not show as many."""

    name: str
    node: Node | None = None
    inputs: list["_Link"] = field(default_factory=list)


class Wiring:
    def __init__(self, problems: Problems) -> None:
        self._problems = problems
        self._links: list[_Link] = []
        self._named: dict[str, _Link] = {}
        self._writers: dict[str, Place] = {}
        self._previous: _Link | None = None
        self._group_keys: list[str] = []  # of the group that just ended
        self._prefix = ""
        self._complete = True  # every step's inputs are known
        self._names_known = True

    def add(self, step: Step, type: str, place: Place) -> None:
        name = step.name or self._prefix + (step.step_writes or type)
        if step.step_writes:
            self._claim_folder(name, place)
        inputs = self._inputs(step, type, place)
        consulted = self._links_named(step.consulted_names(), type, place, step.step_consults or "", inputs)
        for link in (inputs := inputs + consulted):
            if link.node:
                self._check_kind(step, type, place, link.node, step.step_consults if link in consulted else None)
        node = Node(name, type, step, tuple(link.node for link in inputs if link.node), place)
        self._append(_Link(name, node, inputs))

    def add_faulty(self, name: str | None = None, default_name: str | None = None) -> None:
        self._complete = False
        self._names_known &= bool(name or default_name)
        self._append(_Link(name or self._prefix + (default_name or "")))

    def entries(self, keys: list[str]) -> Iterator[str]:
        """Yield each key of an `each` group, while the caller adds that entry's steps."""
        before, names = (self._previous, self._group_keys), [self._prefix + key for key in keys]
        for key, name in zip(keys, names, strict=True):
            self._previous, self._group_keys = before
            with self._prefixed(f"{name}-"):
                yield key
            last = self._named[name] = self._links[-1]
            if last.node:
                last.node.keys.append(name)
        self._previous, self._group_keys = None, names

    def finish(self) -> tuple[Node, ...]:
        used = {given for link in self._links for given in link.inputs}
        for link in self._links if self._complete else ():
            if link.node and link not in used and (kind := link.node.step.output_kind()) in _NEXT:
                steps = "tokenize and write-shard steps" if kind is Kind.ROWS else "a write-shard step"
                cause = f"nothing writes the {kind} of {link.name!r}. Add {steps} after it, or name it as an `input`."
                self._problems.add(link.node.place.step, cause)
        return tuple(link.node for link in self._links if link.node)

    @contextmanager
    def _prefixed(self, prefix: str) -> Iterator[None]:
        outer, self._prefix = self._prefix, prefix
        try:
            yield
        finally:
            self._prefix = outer

    def _append(self, link: _Link) -> None:
        self._links.append(link)
        self._named[link.name] = self._previous = link
        self._group_keys = []

    def _claim_folder(self, name: str, place: Place) -> None:
        if other := self._writers.get(name):
            fix = "Put ${key} in the name." if other.step == place.step else "Give one of them another `name`."
            cause = f"two steps would write the folder {name!r}: this one and the one at {other.step}. {fix}"
            self._problems.add(place.of("name"), cause)
        self._writers.setdefault(name, place)

    def _inputs(self, step: Step, type: str, place: Place) -> list[_Link]:
        names = step.input_names()
        if not step.step_takes:
            if step.input is not None:
                self._fail(place, f"{type} takes no input. Remove `input`.")
            return []
        if step.input is None:
            return self._default_input(step, type, place)
        if not names:
            self._fail(place, f"{type}: input: this can't be empty. Name an earlier step.")
        return self._links_named(names, type, place, "input", [])

    def _links_named(self, names: list[str], type: str, place: Place, setting: str, inputs: list[_Link]) -> list[_Link]:
        links: dict[_Link, None] = {}
        for name in names:
            link = self._named.get(name)
            if link in links:
                self._fail(place, f"{type}: {setting}: {name!r} is listed twice. Keep one.", setting)
            elif link in inputs:
                cause = f"{name!r} is this step's own input. Name another step, or give another `input`."
                self._fail(place, f"{type}: {setting}: {cause}", setting)
            elif link:
                links[link] = None
            elif self._names_known:
                hint = suggest(name, self._named, "earlier steps") or " An input must come before its use."
                self._fail(place, f"{type}: {setting}: no earlier step is named {name!r}.{hint}", setting)
        return list(links)

    def _default_input(self, step: Step, type: str, place: Place) -> list[_Link]:
        if self._previous:
            return [self._previous]
        if self._group_keys:
            ends = listed([repr(key) for key in self._group_keys[:5]], "and")
            self._fail(place, f"{type} follows an `each` group, so it must give its `input`. The group gives {ends}.")
        else:
            wanted = _nouns(step.step_takes)
            self._fail(place, f"{type} takes {wanted}, but no step comes before it. Start with a source step.")
        return []

    def _check_kind(self, step: Step, type: str, place: Place, given: Node, setting: str | None) -> None:
        kind = given.step.output_kind()
        if kind in (wanted := (step.step_consulted_kind,) if setting else step.step_takes):
            return
        order = list(Kind)
        between = [
            _NEXT[each] for each in order[order.index(kind) : min(map(order.index, wanted))][:2] if each in _NEXT
        ]
        if between:
            fix = f"Put {listed(between, 'and')} between them."
        else:
            fix = f"Name another step under `{setting}`." if setting else "Move this step, or give it another `input`."
        takes = f"takes {_nouns(wanted)}" + (f" under `{setting}`" if wanted != step.step_takes else "")
        self._fail(place, f"{type} {takes}, but {given.name!r} gives {_NOUNS[kind]}. {fix}", setting)

    def _fail(self, place: Place, cause: str, setting: str | None = None) -> None:
        self._complete = False
        self._problems.add(place.of(setting or "input"), cause)


def _nouns(kinds: tuple[Kind, ...]) -> str:
    return listed([_NOUNS[kind] for kind in kinds], "or")
