"""What the planned steps would be built from, in a lock file's terms, and where that departs from one."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from shardwright.core.custom.modules import MODULES_FILE, read_modules
from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests, Unchecked, input_file
from shardwright.core.job import PassingStep, StepContext
from shardwright.core.journal import Journal
from shardwright.core.reporter import Reporter, StepResult
from shardwright.core.stream import Stream
from shardwright.core.traits import Traits
from shardwright.core.work import Work
from shardwright.pipeline import staleness
from shardwright.pipeline.file.definition import Node
from shardwright.pipeline.fusing import FusedSteps
from shardwright.pipeline.plan import Planned
from shardwright.runners.workspace import Workspace
from shardwright.schemas.inputs import SourceFileIdentity, read_identities
from shardwright.schemas.lock_file import LockedInput, LockedStep
from shardwright.sources.files import InputFile
from shardwright.storage.checksums import checksum_bytes, checksum_json


@dataclass(frozen=True)
class _Surveyed:
    """One input, before any of it is read."""

    entry: LockedInput
    files: Sequence[InputFile] = ()
    stream: Stream | None = None
    opened: StoredDataset | None = None
    opener: PassingStep | None = None  # if it has yet to give `opened` a fingerprint


class Survey:
    def __init__(self, steps: Sequence[Planned], workspace: Workspace, work: Work, digests: Digests) -> None:
        self._planned = {planned.node: planned for planned in steps}
        self._workspace, self._work, self._digests = workspace, work, digests
        self._opened: dict[int, str] = {}
        self.unchecked: list[str] = []  # the steps with an input that `digests` would not read

    def entry(self, planned: Planned, built: StepResult) -> LockedStep:
        """For a step that is up to date."""
        assert built.manifest
        traced = iter(read_identities(built.path) if planned.streams else ())
        inputs = [
            given.entry.model_copy(update=_of_trace(next(traced)) if given.stream else self._contents(given))
            for given in self._inputs(planned)
        ]
        has_modules = any(file.path == MODULES_FILE for file in built.manifest.files)
        return LockedStep(
            settings=[
                record.model_copy(update={"settings": {k: v for k, v in record.settings.items() if v is not None}})
                for record in planned.records
            ],
            inputs=inputs,
            modules=read_modules(built.path / MODULES_FILE) if has_modules else {},
            documents=built.manifest.documents,
            tokens=built.manifest.tokens,
            fingerprint=built.manifest.fingerprint,
        )

    def departures(self, planned: Planned, locked: LockedStep) -> Iterator[str]:
        yield from staleness.changed_settings(locked.settings, planned.records)
        yield from staleness.changed_loaded_modules(locked.modules, planned.base)
        inputs = list(self._inputs(planned))
        before, after = ([_called(each) for each in side] for side in (locked.inputs, [i.entry for i in inputs]))
        if before != after:
            yield f"its input changed from {', '.join(before)} to {', '.join(after)}"
            return
        for was, given in zip(locked.inputs, inputs, strict=True):
            if was.tokenizer != given.entry.tokenizer:
                yield "the tokenizer changed"
            elif was.tokenizer_file != given.entry.tokenizer_file:
                yield "the tokenizer's file changed"
            try:
                yield from self._changed_contents(planned, was, given)
            except Unchecked:
                self.unchecked.append(planned.node.name)

    def _inputs(self, planned: Planned) -> Iterator[_Surveyed]:
        yield from map(self._input, planned.inputs)
        for name, source in planned.side_sources.items():
            yield _Surveyed(LockedInput(kind="side source", name=name), source.files)

    def _input(self, given: FusedSteps | StoredDataset | Node, opener: PassingStep | None = None) -> _Surveyed:
        if isinstance(given, StoredDataset):
            entry = LockedInput(kind="opened corpus", name=given.name)
            return _Surveyed(_with_tokenizer(entry, given.traits), opened=given, opener=opener)
        if isinstance(given, Node):
            if isinstance(given.step, PassingStep):
                return self._input(self._planned[given].inputs[0], given.step)
            return _Surveyed(LockedInput(kind="dataset", name=given.name))
        if isinstance(given.origin, Stream):
            entry = LockedInput(kind="source", name=given.records[0].name)
            return _Surveyed(_with_tokenizer(entry, given.traits), given.origin.files, given.origin)
        beneath = self._input(given.origin)  # which `decode` may take to another tokenizer
        return _Surveyed(_with_tokenizer(beneath.entry, given.traits), opened=beneath.opened, opener=beneath.opener)

    def _contents(self, given: _Surveyed) -> dict[str, object]:
        if given.opened:
            return {"digest": self._of_opened(given.opened, given.opener)}
        return self._of_files(given.files) if given.files else {}

    def _of_files(self, files: Sequence[InputFile]) -> dict[str, object]:
        both = zip(files, self._digests.of_inputs(files), strict=True)
        return _of_trace([SourceFileIdentity(file.name, file.size, digest, False) for file, digest in both])

    def _of_opened(self, dataset: StoredDataset, opener: PassingStep | None) -> str:
        """It covers every byte, though a view's fingerprint covers only the ends of a data file."""
        if id(dataset) not in self._opened:
            journal = Journal(Path(os.devnull))
            context = StepContext(dataset.name, [dataset], journal, self._work, self._digests, Reporter())
            given = opener.give(context) if opener else dataset
            digests = self._digests.of_inputs([input_file(file) for file in given.unhashed])
            self._opened[id(dataset)] = checksum_json([given.fingerprint, digests])
        return self._opened[id(dataset)]

    def _changed_contents(self, planned: Planned, was: LockedInput, given: _Surveyed) -> Iterator[str]:
        if not given.files:
            if self._contents(given).get("digest") != was.digest:
                yield f"{_called(was)} changed"
            return
        files = given.files[: was.files] if was.limited else given.files
        size = sum(file.size for file in files)
        if len(files) != was.files:
            how = f"from {was.files} to {len(files)} files"
        elif size != was.size:
            how = f"from {was.size or 0:,} to {size:,} bytes"
        elif self._of_files(files)["digest"] != was.digest:
            how = "in its content" if len(files) == 1 else "in the content, names or order of its files"
        else:
            return
        shown = given.files[0].name + (f" and {len(files) - 1:,} more" if len(files) > 1 else "")
        yield from self._by_name(planned, was, given.stream) or [f"{_called(was)} ({shown}) changed {how}"]

    def _by_name(self, planned: Planned, was: LockedInput, stream: Stream | None) -> list[str]:
        """A lock file names no source file, but the trace of a build from the locked ones does."""
        with suppress(OSError, ValueError, LookupError, TypeError, Unchecked):
            for records in read_identities(self._workspace.dirs(planned.node.name).folder):
                if stream and _of_trace(records)["digest"] == was.digest:
                    return list(staleness.changed_stream(stream, records, self._digests))
        return []


def _of_trace(files: Sequence[SourceFileIdentity]) -> dict[str, object]:
    return {
        "files": len(files),
        "size": sum(file.size for file in files),
        "digest": checksum_json([[file.name, file.digest] for file in files]),
        "limited": bool(files) and files[-1].limited,
    }


def _with_tokenizer(entry: LockedInput, traits: Traits) -> LockedInput:
    files = b"".join(data for _, data in sorted(traits.attachments.items()))
    checksum = checksum_bytes(files) if files else None
    return entry.model_copy(update={"tokenizer": traits.tokenizer, "tokenizer_file": checksum})


def _called(entry: LockedInput) -> str:
    return f"the {entry.kind}" if entry.name in ("source", "open") else f"the {entry.kind} {entry.name}"
