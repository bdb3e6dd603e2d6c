"""The steps that made some datasets, with the rows that each took and dropped. All of it comes from manifests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from os.path import basename, dirname
from typing import Any

from shardwright import steps
from shardwright.batches.rows import ADDED_BY, BAD_ROW
from shardwright.cli.inspect.facts import StepFacts
from shardwright.cli.inspect.places import FoundCorpus, manifest_at
from shardwright.core.side_sources import SIDE_FILES
from shardwright.errors import Error
from shardwright.schemas.inputs import INPUTS_FILE, Inputs, SourceFileRecord
from shardwright.schemas.manifest import Manifest, StepRecord
from shardwright.sources.selection import EXCLUDED_ID
from shardwright.storage.files import open_storage

# Digests, or what the graph shows.
_UNHELPFUL = ("chat_template", "template_variables", "tokenizer_file", "sources", "input")


class Lineage:
    """A dataset's input is looked for among `found` by its fingerprint, and then beside it by its name."""

    def __init__(self, found: Sequence[FoundCorpus]) -> None:
        self.steps: dict[str, StepFacts] = {}
        self._ids = {each.folder: each.name for each in found}
        self._known = {each.manifest.fingerprint: each.folder for each in found if each.manifest}
        self._documents: dict[str, int] = {}  # by id, of the datasets that are begun
        self._from_text: set[str] = set()  # the ids of those with no opened corpus beneath them
        for each in found:
            if each.folder and (manifest := each.manifest or manifest_at(each.folder)):
                if not each.manifest:
                    del self._ids[each.folder]  # its name is that of a shard
                self._dataset(each.folder, manifest)

    def upstream(self, id: str) -> list[StepFacts]:
        """That step, and all that lead to it."""
        wanted = {id}
        for step in reversed(self.steps.values()):
            wanted.update(step.inputs if step.id in wanted else ())
        return [step for step in self.steps.values() if step.id in wanted]

    def _dataset(self, folder: str, manifest: Manifest) -> str:
        id = self._ids.get(folder, basename(folder))
        if id in self._documents or not manifest.settings:
            return id
        self._documents[id] = manifest.documents
        stored = [self._input(folder, manifest, name) for name in manifest.inputs]
        inputs, dropped = [given for given, _ in stored], Counter(manifest.dropped)
        if self._from_text.issuperset(inputs):
            self._from_text.add(id)
        chains, files = _chains(manifest.settings[:-1]), iter(_source_files(folder, manifest))
        ids = dict(zip(manifest.inputs, inputs, strict=True))
        rewritten = {ids.get(str(chain[0].settings.get("input"))) for chain in chains if chain[0].type != "source"}
        inputs = [given for name, given in ids.items() if given not in rewritten or _also_whole(manifest, name)]
        for number, chain in enumerate(chains):
            if chain[0].type == "source":
                made = list(_stream(f"{id}/{number}", chain, next(files), manifest))
            else:
                given = ids[chain[0].settings["input"]]
                made = list(
                    _over_dataset(f"{id}/{number}", chain, given, self._documents.get(given), dropped, manifest)
                )
            self.steps |= {step.id: step for step in made}
            inputs.append(made[-1].id)
            dropped -= sum((Counter(step.dropped) for step in made), Counter[str]())
        record = manifest.settings[-1]
        rows_in = manifest.documents + dropped.total() - manifest.repeated
        step = StepFacts(id, id, record.type, inputs, rows_in, manifest.documents, repeated=manifest.repeated)
        if manifest.mixture:
            step = replace(step, rows_out=sum(manifest.mixture.samples.values()), unit="samples")
        elif manifest.export:
            step = replace(step, unit="rows")
        elif record.settings.get("by") in ("token", "window") or record.settings.get("unit") == "sequence":
            # These make new documents, which are what `rows_read` counts.
            step = replace(step, rows_in=self._documents.get(inputs[0]) if inputs else None)
        elif record.settings.get("by") == "length":
            step = replace(step, rows_out=manifest.sequences, unit="sequences")
        note = " ".join(note for _, note in stored if note)
        if chains and chains[-1][0].type == "source" and self.steps[inputs[-1]].rows_out is None:
            note += f"Without {INPUTS_FILE}, the drops of earlier steps are counted here."
        self.steps[id] = replace(
            step, dropped=dict(dropped), settings=_chosen(record, manifest), note=note, stored=True
        )
        return id

    def _input(self, folder: str, reader: Manifest, name: str) -> tuple[str, str]:
        fingerprint = reader.inputs[name]
        at = self._known.get(fingerprint) or f"{dirname(folder)}/{basename(name)}"
        if at != folder and (manifest := manifest_at(at)) and (id := self._dataset(at, manifest)) in self.steps:
            # A copy of opened data records the hash of that data too, so its fingerprint can't be compared.
            changed = manifest.fingerprint != fingerprint and (id in self._from_text or any(reader.every_link()))
            return id, f"{id} may have changed since this was built." if changed else ""
        id = f"{name}@{fingerprint[:12]}"
        self.steps.setdefault(id, StepFacts(id, name, "open", note="The manifest does not record where it lies."))
        return id, ""


def _chains(records: Sequence[StepRecord]) -> list[list[StepRecord]]:
    chains: list[list[StepRecord]] = []
    for record in records:
        if record.type == "source" or "input" in record.settings or not chains:
            chains.append([])
        chains[-1].append(record)
    return chains


def _source_files(folder: str, manifest: Manifest) -> Sequence[list[SourceFileRecord] | None]:
    """Those of each stream, or None for each if the trace is lost."""
    if not (streams := sum(record.type == "source" for record in manifest.settings)):
        return []
    try:
        file = open_storage(f"{folder}/{INPUTS_FILE}")
        found = [given.files for given in Inputs.model_validate_json(file.read(0, file.size)).inputs if given.recipe]
    except (Error, ValueError):
        found = []
    return found if len(found) == streams else [None] * streams


def _stream(
    prefix: str, chain: Sequence[StepRecord], files: list[SourceFileRecord] | None, manifest: Manifest
) -> Iterator[StepFacts]:
    rows, inputs = sum(file.rows for file in files or ()), list[str]()
    for number, (record, dropped) in enumerate(zip(chain, _drops(chain, files or []), strict=True)):
        tokenized = any(each.type == "tokenize" for each in chain[number + 1 :])
        unit, added = (
            "rows" if tokenized else "documents",
            sum(f.noted.get(ADDED_BY + record.name, 0) for f in files or ()),
        )
        step = StepFacts(f"{prefix}.{number}", record.name, record.type, inputs, unit=unit)
        step = replace(step, settings=_chosen(record, manifest))
        if files is not None:
            step = replace(step, rows_in=rows, rows_out=rows + added - dropped.total(), dropped=dict(dropped))
        if files and not number:
            step = replace(step, note=files[0].name + (f" and {len(files) - 1:,} more" if files[1:] else ""))
        yield step
        rows, inputs = rows + added - dropped.total(), [step.id]


def _also_whole(manifest: Manifest, name: str) -> bool:
    """Whether a dataset that passes custom steps is also an input as it is."""
    return name in manifest.settings[-1].settings.get("input", ())


def _over_dataset(
    prefix: str, chain: Sequence[StepRecord], given: str, documents: int | None, left: Counter[str], manifest: Manifest
) -> Iterator[StepFacts]:
    """`left` has the drops that no step has been found for yet."""
    custom = {record.name for record in manifest.settings if record.type not in ("decode", "tokenize")}
    for number, record in enumerate(chain):
        dropped = +Counter({record.name: left[record.name]})
        if record.type == "tokenize":
            dropped = +Counter({reason: count for reason, count in left.items() if reason not in custom})
        added = manifest.noted.get(ADDED_BY + record.name, 0)
        kept = None if documents is None else documents + added - dropped.total()
        unit = "rows" if any(each.type == "tokenize" for each in chain[number + 1 :]) else "documents"
        settings = {name: value for name, value in _chosen(record, manifest).items() if name != "input"}
        step = StepFacts(f"{prefix}.{number}", record.name, record.type, [given], documents, kept, unit=unit)
        yield replace(step, dropped=dict(dropped), settings=settings)
        given, documents = step.id, kept


def _drops(chain: Sequence[StepRecord], files: Sequence[SourceFileRecord]) -> list[Counter[str]]:
    """A custom step drops under its own name, and `tokenize` has whatever no other step explains."""
    left = sum((Counter(file.dropped) for file in files), Counter[str]())
    source = Counter({reason: left[reason] for reason in ("where", EXCLUDED_ID)})
    source[BAD_ROW] = min(left[BAD_ROW], sum(file.rows - file.given for file in files) - source.total())
    drops = [+source]
    left -= drops[0]
    for record in chain[1:]:
        drops.append(Counter({name: left.pop(name) for name in (record.name, record.type) if name in left}))
    drops[next((n for n, record in enumerate(chain) if record.type == "tokenize"), 0)] += left
    return drops


@cache
def _defaults(kind: str) -> dict[str, Any]:
    """Of a built-in step. A manifest never makes us import a custom one."""
    for step in (getattr(steps, name) for name in steps.__all__):
        if getattr(step, "step_type", None) == kind:
            return {name: field.get_default(call_default_factory=True) for name, field in step.model_fields.items()}
    return {}


def _default(kind: str, name: str) -> Any:
    if kind == "decontaminate" and name.startswith("benchmarks."):  # `benchmarks.<name>.<a setting of its source>`
        kind, name = "source", name.rpartition(".")[2]
    return _defaults(kind).get(name)


def _chosen(record: StepRecord, manifest: Manifest) -> dict[str, Any]:
    defaults = _defaults(record.type)
    settings = {
        name: value
        for name, value in record.settings.items()
        if value not in (None, [], {}) and repr(value) != repr(_default(record.type, name))  # the ID 1 is not `true`
        if not (defaults and name in _UNHELPFUL)
    }
    if files := settings.pop(SIDE_FILES, None):  # without their digests
        settings["files"] = files[0][1] + (f" and {len(files) - 1:,} more" if files[1:] else "")
    if manifest.tokenizer and settings.get("tokenizer") == manifest.tokenizer.identity:
        settings["tokenizer"] = manifest.tokenizer.name
    return settings
