"""What is to be checked: the shards that can be found, and what their manifests promise."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import ValidationError

from shardwright.errors import Error
from shardwright.formats.fast_llm.frame import SUFFIX
from shardwright.formats.faults import Fault, FaultError
from shardwright.formats.locations import is_file, is_folder, is_url, listing, matches
from shardwright.reading import fast_llm_config
from shardwright.reading.catalog import Catalog, NotFound, discover
from shardwright.reading.manifests import MANIFEST, shards_of_manifest
from shardwright.reading.refs import TRAIN, ShardRef
from shardwright.schemas.manifest import Manifest, ShardRecord
from shardwright.steps.validation.findings import Finding


@dataclass(frozen=True)
class Subject:
    """A shard, and what must be true of it. None stands for what is not known."""

    ref: ShardRef
    vocab_size: int | None = None
    eos: int | None = None
    end_marker: int | None = None  # the tokenizer's own, promised or not
    max_tokens: int | None = None
    record: ShardRecord | None = None
    is_view: bool = False

    @property
    def name(self) -> str:
        return self.ref.label or self.ref.name


@dataclass
class Corpus:
    subjects: list[Subject] = field(default_factory=list)
    checksums: dict[str, str] = field(default_factory=dict)  # by file
    findings: list[Finding] = field(default_factory=list)  # what is known before any shard is opened

    def add(self, refs: Sequence[ShardRef], manifests: Mapping[str, dict[str, Any]], faults: Iterable[Fault]) -> None:
        """`faults` are the files that differ from their manifest."""
        known: dict[str, Subject] = {}
        chosen = {ref.index or ref.data for ref in refs}
        for folder, described in manifests.items():
            known |= self._promised(folder, described, chosen)
        self.subjects += [replace(known.get(ref.index or ref.data, Subject(ref)), ref=ref) for ref in refs]
        owners = {file: subject.name for subject in self.subjects for file in subject.ref.files}
        for fault in faults:
            self.checksums.pop(fault.file, None)
            check = "changed-file" if is_file(fault.file) else "missing-file"
            self.findings.append(Finding.of(check, owners.get(fault.file, ""), fault))

    def _promised(self, folder: str, described: dict[str, Any], chosen: set[str]) -> dict[str, Subject]:
        try:
            manifest = Manifest.model_validate(described)
        except ValidationError as error:
            problem = error.errors()[0]
            place, remedy = ".".join(map(str, problem["loc"])), "Copy it again, or rerun the pipeline that builds it."
            self.findings.append(Finding("manifest", "", f"{folder}/{MANIFEST}", place, problem["msg"], remedy))
            return {}
        promises = (
            manifest.tokenizer.model_dump(include={"vocab_size", "eos", "end_marker"}) if manifest.tokenizer else {}
        )
        if type(described.get("max_tokens")) is int:
            promises["max_tokens"] = described["max_tokens"]
        subjects = {}
        for ref, record in zip(shards_of_manifest(folder, described), manifest.shards, strict=True):
            if (ref.index or ref.data) in chosen:
                files = {f"{folder}/{file.path}": file.blake3 for file in record.files}
                self.checksums |= files
                subjects[ref.index or ref.data] = Subject(ref, **promises, record=record, is_view=ref.data not in files)
        if len(subjects) == len(manifest.shards):
            self.checksums |= {f"{folder}/{file.path}": file.blake3 for file in manifest.files}
        return subjects

    def add_catalog(self, catalog: Catalog) -> None:
        self.add(catalog.shards, catalog.manifests, catalog.faults)


class Salvage:
    """Finds what is left of a corpus that can't be opened as a whole, by opening ever smaller parts of it."""

    def __init__(self, places: Sequence[str], indexes: Sequence[str], dtype: str | None) -> None:
        self.corpus, self._dtype = Corpus(), dtype
        self._visited: set[str] = set()
        for number, index in enumerate(indexes):
            self._open(places[number % len(places)], "", index)
        for place in () if indexes else places:
            self._open(place, "")

    def _open(self, place: str, prefix: str, index: str | None = None) -> None:
        real = index or (place if is_url(place) or not is_folder(place) else os.path.realpath(place))
        if real in self._visited:
            return
        self._visited.add(real)
        try:
            catalog = discover(place, index, self._dtype, strict=False)
        except NotFound:
            return
        except Error as error:
            self._record(place, error)
            self._descend(place, prefix, index)
        else:
            named = [replace(ref, name=prefix + (ref.label or ref.name), label="") for ref in catalog.shards]
            self.corpus.add_catalog(replace(catalog, shards=named))

    def _record(self, place: str, error: Error) -> None:
        finding = Finding.of_error("", place, error)
        if os.path.basename(finding.file) == MANIFEST:
            finding = replace(finding, check="manifest")
        elif finding.file.endswith((".yaml", ".yml")):
            finding = replace(finding, check="config")
        elif isinstance(error, FaultError) and is_folder(finding.file):
            finding = replace(finding, check="unfinished")
        self.corpus.findings.append(finding)

    def _descend(self, place: str, prefix: str, index: str | None) -> None:
        if not index and (parts := self._parts(place)):
            for part in parts:
                self._open(part, f"{prefix}{os.path.basename(part)}__" if is_folder(part) else prefix)
            return
        stem = place.removesuffix(".bin").removesuffix(".idx").removesuffix(SUFFIX)
        data = next(filter(is_file, (f"{stem}.bin", stem + SUFFIX, place)), "")
        index = index or next(filter(is_file, [f"{stem}.idx"] * data.endswith(".bin")), None)
        if data and not data.endswith((".idx", ".yaml", ".yml")):
            ref = ShardRef(prefix + os.path.basename(stem), TRAIN, data, index, dtype=self._dtype)
            self.corpus.subjects.append(Subject(ref))

    def _parts(self, place: str) -> list[str]:
        with suppress(Error):  # which has been recorded
            if os.path.basename(place) == MANIFEST:
                return [os.path.dirname(place)]
            if place.endswith((".yaml", ".yml")) and is_file(place):
                return [file for file, _ in fast_llm_config.members(fast_llm_config.read_config(place).tree)]
            if is_folder(place):
                return list(self._corpus_files(f"{place}/{name}" for name in listing(place)))
            if not is_file(place):
                return list(self._corpus_files(matches(place)))
        return []

    def _corpus_files(self, places: Iterable[str]) -> Iterator[str]:
        suffixes = (".bin", ".idx", SUFFIX, *([".npy"] if self._dtype else []))
        for place in places:
            name = os.path.basename(place)
            paired = name.endswith(".idx") and is_file(f"{place[:-4]}.bin")
            if not name.startswith(".") and name != "trace" and not paired:
                yield from [place] * (name.endswith(suffixes) or is_folder(place))
