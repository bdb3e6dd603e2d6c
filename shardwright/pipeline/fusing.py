"""Fuses the steps that stream into one pass: from a source or a dataset, up to the step that writes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwright.batches.attributes import NULL
from shardwright.core.custom.step import added_by
from shardwright.core.step import Kind, Scope, Stage, StreamStep
from shardwright.core.stream import FusedStages, Stream
from shardwright.core.traits import Traits
from shardwright.errors import did_you_mean
from shardwright.pipeline.file.definition import Node
from shardwright.pipeline.upgrade import Former, former_of
from shardwright.schemas.manifest import StepRecord
from shardwright.sources.files import InputFile
from shardwright.sources.first_rows import TURN_ROLES, FirstRows
from shardwright.sources.options import KINDS, allowed_roles
from shardwright.sources.reader import SourceReader
from shardwright.steps.row_step import RowStage, RowStep
from shardwright.steps.source import Source
from shardwright.storage.checksums import checksum_json
from shardwright.tokenization.row_checks import holds_messages


@dataclass(frozen=True)
class FusedSteps:
    """Steps that stream, checked and ready to run."""

    nodes: Sequence[Node]
    stages: tuple[Stage, ...]
    records: tuple[StepRecord, ...]
    origin: Stream | Node  # the whole stream if it begins at a source, or else the node that gives its dataset
    formers: tuple[Former, ...] = ()

    @property
    def traits(self) -> Traits:
        return self.origin.traits if isinstance(self.origin, Stream) else self.stages[-1].traits


@dataclass(frozen=True)
class Fuser:
    scope: Scope
    state: Path
    checking: Callable[[Node], AbstractContextManager[None]]  # notes a `SettingError` as a problem of that node

    def over_dataset(self, nodes: Sequence[Node], given: Traits) -> FusedSteps | None:
        """None if a step has a problem."""
        if (stages := self._stages(nodes, given)) is None:
            return None
        settings = [stages[0].settings | {"input": given.name}, *(stage.settings for stage in stages[1:])]
        return FusedSteps(nodes, stages, tuple(map(Node.record, nodes, settings)), nodes[0].inputs[0])

    def from_source(self, nodes: Sequence[Node]) -> FusedSteps | None:
        """None if a step has a problem."""
        first, source = nodes[0], nodes[0].step
        assert isinstance(source, Source)
        added = [added_by(node.step) for node in nodes if node.step.output_kind() is Kind.ROWS]
        ids_are_seen = any(Kind.DOCUMENTS in node.step.step_takes for node in nodes)
        reader, roles = None, frozenset({"text", *source.columns})
        with self.checking(first):
            reader, files = source.open_files(self.scope, added, ids_are_seen)
            roles = reader.roles
        if reader and not any(isinstance(node.step, RowStep) for node in nodes):
            self._warn_of_unread(first, roles)
        gives_tokens = source.output_kind() is Kind.DOCUMENTS  # then the source has a stage too
        if reader and gives_tokens:
            from shardwright.steps.source.given_tokens import warn_of_unnamed_labels

            warn_of_unnamed_labels(source, files[0], self.scope)
        staged = nodes if gives_tokens else nodes[1:]
        has_messages = reader and self._has_messages(reader, files)
        attributes = source.attribute_fields()
        given = Traits(roles=roles, span_end=source.span_end, attributes=dict.fromkeys(attributes, NULL))
        stages = self._stages(staged, given, bool(has_messages))
        if reader is None or stages is None:
            return None
        if has_messages is None or any(isinstance(node.step, RowStep) for node in nodes):
            self._warn_of_old_masks(staged, stages)
        records = [node.record(stage.settings) for node, stage in zip(staged, stages, strict=True)]
        formers = [
            former
            for node, stage, record in zip(staged, stages, records, strict=True)
            if stage.code and (former := former_of(node.name, stage.code, record, self.state))
        ]

        def recipe(formers: Sequence[Former]) -> str:
            parts: list[Any] = [[reader.settings, source.span_end, source.step_version]]
            if attributes and any(stage.code for stage in stages):  # a custom step may choose rows by them
                parts.append(attributes)
            for node, record in zip(staged, records, strict=True):
                record = next((former.record for former in formers if former.current is record), record)
                # A custom step's name is the reason under which its drops are counted.
                parts.append([record.settings, record.version, record.type if node.step.step_type else record.name])
            return checksum_json(parts)

        own = source.recorded_settings() | {"exclude_ids": reader.settings["exclude_ids"]}
        steps = (
            (first.record(own | stages[0].settings), *records[1:]) if gives_tokens else (first.record(own), *records)
        )
        fused, limits = FusedStages(reader, stages), (source.limit, source.max_bad_rows)
        stream = Stream(nodes[-1].name, fused, files, *limits, recipe([]), recipe(formers))
        return FusedSteps(nodes, stages, steps, stream, tuple(formers))

    @property
    def _first_rows(self) -> Path:
        return self.state / "first-rows"

    def _has_messages(self, reader: SourceReader, files: Sequence[InputFile]) -> bool | None:
        if reader.roles.isdisjoint(TURN_ROLES) or not reader.roles.isdisjoint({"text", "messages", "tokens"}):
            return False
        first_rows = FirstRows(self._first_rows, holds_messages)
        self.scope.shortcuts.append(first_rows.keep)
        return first_rows.hold_messages(reader, files)

    def _warn_of_old_masks(self, nodes: Sequence[Node], stages: Sequence[Stage]) -> None:
        """For rows that may reach a chat template unseen. It is said once, where an earlier release has run."""
        for node, stage in zip(nodes, stages, strict=True):
            if "template_variables" in stage.settings and "chat_version" not in stage.settings:
                self.scope.shortcuts.append(FirstRows(self._first_rows, holds_messages).keep)
                if self.state.is_dir() and not self._first_rows.is_dir():
                    self.scope.warn(
                        f"{node.name}: if its prompts or answers are lists of messages, what release 0.2 built of "
                        "them may have wrong masks. Set `as_chat: true` to rebuild it. Strings need nothing."
                    )

    def _warn_of_unread(self, source: Node, roles: frozenset[str]) -> None:
        read = allowed_roles(next(kind for kind in KINDS if roles.issuperset(kind)))
        for key in sorted(roles - read):
            hint = did_you_mean(key, sorted(read - roles)) or f" These rows have the roles {', '.join(sorted(read))}."
            self.scope.warn(f"{source.place.of('columns')}: columns: no step reads {key!r}, so it has no effect.{hint}")

    def _stages(self, nodes: Sequence[Node], traits: Traits, has_messages: bool = False) -> tuple[Stage, ...] | None:
        stages: list[Stage] = []
        attributes = tuple(traits.attributes)
        for node in nodes:
            with self.checking(node):
                stages.append(self._stage(node, traits, has_messages))
                traits = stages[-1].traits
        row_stages = [stage for stage in stages if isinstance(stage, RowStage)]
        for stage in row_stages:
            stage.from_source, stage.is_last = attributes, stage is row_stages[-1]
        return tuple(stages) if len(stages) == len(nodes) else None

    def _stage(self, node: Node, given: Traits, has_messages: bool) -> Stage:
        if isinstance(node.step, Source):
            from shardwright.steps.source.given_tokens import GivenTokens

            return GivenTokens.of(node.step, self.scope, given)
        if has_messages:
            from shardwright.steps.tokenize import Tokenize

            if isinstance(node.step, Tokenize):
                return node.step.make_stage(self.scope, given, has_messages)
        assert isinstance(node.step, StreamStep)
        return node.step.make_stage(self.scope, given)
