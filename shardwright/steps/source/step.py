"""The `source` step: rows from files, URLs or a Hugging Face dataset."""

from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from shardwright.batches.attributes import ID, TOKENS
from shardwright.core.step import Kind, Scope, Step
from shardwright.errors import SettingError, did_you_mean
from shardwright.schemas.fields import Count, PositiveCount, Settings
from shardwright.sources import conditions
from shardwright.sources.options import (
    CARRIED_ELSEWHERE,
    KINDS,
    NOT_TEXT,
    ROLES,
    Options,
    Templated,
    allowed_roles,
    with_added,
)

if TYPE_CHECKING:
    from shardwright.sources.files import InputFile
    from shardwright.sources.ids import IdFile
    from shardwright.sources.listing import PassedOver
    from shardwright.sources.reader import SourceReader


def _paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_paths(item) for item in value]
    return str(value) if isinstance(value, Path) else value


class ColumnTemplate(Settings):
    template: str = Field(description="Jinja text over the row's fields.")


def _templated(role: str, column: ColumnTemplate) -> Templated:
    from shardwright.sources.templates import TemplateFault, compiled  # Jinja is slow to import

    if role in NOT_TEXT:
        raise SettingError(f"columns.{role}", "a template makes text, which this role does not hold. Name a field.")
    try:
        fields = compiled(column.template).fields
    except TemplateFault as fault:
        raise SettingError(f"columns.{role}", str(fault)) from None
    if not fields and role in ("id", "text"):
        raise SettingError(
            f"columns.{role}", "this template names no field, so all rows would be alike. Write {{ name }}."
        )
    return Templated(column.template, fields)


class Source(Step):
    """Read rows from files, URLs or a Hugging Face dataset."""

    step_type = "source"
    step_gives = Kind.ROWS
    step_resumes_despite = ("max_bad_rows",)  # a run that allows a bad row keeps the work that came before it

    path: Annotated[str | list[str] | None, BeforeValidator(_paths)] = Field(
        default=None, description="A file, folder, glob or URL, or a list of them, read in that order."
    )
    dataset: Annotated[str | None, BeforeValidator(_paths)] = Field(
        default=None,
        description="Instead of `path`: a Hugging Face dataset's name, its folder, or a `save_to_disk` folder.",
    )
    config: str | None = Field(default=None, description="The dataset's configuration, if it has several.")
    split: str | None = Field(default=None, description="The dataset's split, if it has several.")
    revision: str | None = Field(default=None, description="The dataset's branch, tag or commit on the hub.")
    format: Literal["auto", "jsonl", "json", "parquet", "arrow", "csv", "tsv", "text"] = Field(
        default="auto", description="The files' format. `auto` goes by each file's content and name."
    )
    document_per: Literal["file", "paragraph", "line"] = Field(
        default="file", description="What one row is in plain text."
    )
    quoted: bool | None = Field(
        default=None,
        description="Whether a CSV or TSV cell that starts with a quote is a quoted cell. Default: it is, with a "
        "warning where a TSV file suggests otherwise.",
    )
    columns: dict[str, str | ColumnTemplate] = Field(
        default={"text": "text"},
        description="The field that holds each role, such as `text` or `id`; dotted if nested. "
        "Or a `template` that makes its text.",
    )
    span_end: Literal["inclusive", "exclusive"] | None = Field(
        default=None,
        description="Whether a span includes its end. Spans in characters need it; those in tokens default to "
        "exclusive.",
    )
    tokenizer: Annotated[str | None, BeforeValidator(_paths)] = Field(
        default=None, description="For rows of `tokens`: the tokenizer that made them, which gives the vocabulary."
    )
    vocab_size: PositiveCount | None = Field(
        default=None, description="For rows of `tokens`, instead of `tokenizer`: the largest ID + 1."
    )
    where: dict[str, Annotated[Any, AfterValidator(conditions.checked)]] = Field(
        default={},
        description="Keep rows whose fields meet a condition: a value, a list of values, `min` and `max`, `contains`, "
        "`matches` or `not`.",
    )
    attributes: list[str] | dict[str, str] = Field(
        default=[],
        description="Fields to keep beside each document's tokens, as in [score, language] or {score: meta.score}. "
        "Changing them tokenizes nothing.",
    )
    exclude_ids: Path | None = Field(default=None, description="A file of ids to leave out, one to a line.")
    limit: PositiveCount | None = Field(default=None, description="Stop after giving this many rows.")
    max_bad_rows: Count = Field(default=0, description="How many unreadable rows may be dropped, counted and listed.")
    invalid_text: Literal["fail", "replace"] = Field(
        default="fail",
        description="Whether invalid UTF-8 or a lone surrogate makes a bad row, or is replaced by U+FFFD.",
    )

    def output_kind(self) -> Kind:
        return Kind.DOCUMENTS if "tokens" in self.columns else Kind.ROWS

    def recorded_settings(self) -> dict[str, Any]:
        """Without `path`, since the files are recorded apart, and with no more of an absolute path than its name."""
        settings = super().recorded_settings()
        del settings["path"], settings["tokenizer"], settings["vocab_size"]  # `GivenTokens` records these two
        if not self.attributes:
            del settings["attributes"]
        else:  # a list, since the order decides that of the columns
            fields = self.attribute_fields()
            settings["attributes"] = [name if name == field else {name: field} for name, field in fields.items()]
        if self.quoted is not False:  # true reads the same rows as the default
            del settings["quoted"]
        for key in ("dataset", "exclude_ids"):
            if settings[key] and settings[key].startswith(("/", "~")):
                settings[key] = Path(settings[key]).name
        return settings

    def attribute_fields(self) -> dict[str, str]:
        """By name."""
        return dict(self.attributes) if isinstance(self.attributes, dict) else {name: name for name in self.attributes}

    def open_files(
        self, scope: Scope, added: Sequence[Sequence[str]] = (), ids_are_seen: bool = False
    ) -> "tuple[SourceReader, list[InputFile]]":
        """Check the settings and list the files, reading none of them. `added` has the roles of each custom step."""
        from shardwright.sources.layout import declared_format
        from shardwright.sources.listing import PassedOver
        from shardwright.sources.reader import SourceReader

        where = {name: test if isinstance(test, dict | list) else [test] for name, test in self.where.items()}
        columns, excluded = self._checked_columns(added), self._excluded(scope)
        optional = frozenset(role for own in added for role in own)
        options = Options(
            format=self.format,
            document_per=self.document_per,
            columns={role: name for role, name in columns.items() if isinstance(name, str)},
            templates={role: _templated(role, own) for role, own in columns.items() if not isinstance(own, str)},
            where=where,
            exclude_ids=excluded,
            invalid_text=self.invalid_text,
            optional=optional,
            ids_are_seen=ids_are_seen,
            quoted=self.quoted,
            attributes=self.checked_attributes(),
        )
        if "text" in options.templates and "loss_masking_spans" in columns:
            scope.warn("`loss_masking_spans` count the characters of the text that the template makes, not of a field.")
        files = self._files(scope, passed := PassedOver())
        if warning := passed.warning():
            scope.warn(warning)
        if self.quoted is not None and not any(declared_format(file.name, options) in ("csv", "tsv") for file in files):
            scope.warn("quoted: this has no effect, since no file is CSV or TSV.")
        if self.document_per != "file" and all(declared_format(f.name, options) not in (None, "text") for f in files):
            scope.warn("document_per: this has no effect, since no file is plain text.")
        if self.span_end and not any("span" in role for roles in (columns, *added) for role in roles):
            scope.warn("span_end: this has no effect, since `columns` names no spans.")
        return SourceReader(options, passed.note()), files

    def _checked_columns(self, added: Sequence[Sequence[str]]) -> dict[str, str | ColumnTemplate]:
        columns = dict(self.columns)
        if not any(role in own for own in (columns, *added) for kind in KINDS for role in kind):
            columns = {"text": "text", **columns}
        final = reduce(with_added, added, frozenset(columns))
        roles = (final & ROLES) - {"id"} - CARRIED_ELSEWHERE
        if not any(set(kind) <= roles <= allowed_roles(kind) for kind in KINDS):
            raise SettingError(
                "columns",
                f"no kind of row has the roles {', '.join(sorted(roles))}. Use text (with loss_masking_spans), "
                "prompt and completion, chosen and rejected (with prompt), messages (with tools), or tokens.",
            )
        for role in sorted(columns.keys() - ROLES):
            # Carried under a wrong name, spans would be ignored and their text trained on.
            if "loss_masking_spans" not in roles and (hint := did_you_mean(role, ["loss_masking_spans"])):
                raise SettingError("columns", f"{role!r} is not a role.{hint} If not, give it another name.")
        for key in ("tokenizer", "vocab_size"):
            if getattr(self, key) and "tokens" not in roles:
                raise SettingError(key, "this describes rows of `tokens`. Text gets its IDs from a tokenize step.")
        if {"text", "loss_masking_spans"} <= roles and self.span_end is None:
            raise SettingError(
                "span_end",
                "spans need `span_end: inclusive` if [0, 4] covers five characters, or `exclusive` if it covers four.",
            )
        return columns

    def checked_attributes(self) -> dict[str, str]:
        fields = self.attribute_fields()
        for name, field in fields.items():
            if not (name and field):
                raise SettingError("attributes", "an attribute needs a name and a field, as in {score: meta.score}.")
            if name in (ID, TOKENS):
                remedy = f"To keep the field too, give it another name, as in {{source_{name}: {field}}}."
                raise SettingError("attributes", f"every document has `{name}` already. {remedy}")
        return fields

    def _excluded(self, scope: Scope) -> "IdFile | None":
        if not self.exclude_ids:
            return None
        file = scope.id_file(self.exclude_ids)
        if not file.digest():
            scope.warn(f"exclude_ids: {self.exclude_ids} holds no id, so no row is left out.")
        return file if file.digest() else None

    def _files(self, scope: Scope, passed: "PassedOver") -> "list[InputFile]":
        from shardwright.sources.listing import list_files

        if self.dataset:
            if self.path is not None:
                raise SettingError("dataset", "give either `path` or `dataset`, not both.")
            from shardwright.sources.hub import dataset_files

            return dataset_files(
                self.dataset, self.config, self.split, self.revision, scope.base, scope.output, scope.warn, scope.hub
            )
        for key in ("config", "split", "revision"):
            if getattr(self, key) is not None:
                raise SettingError(key, "this belongs with `dataset`. With `path`, name the files themselves.")
        patterns = [self.path] if isinstance(self.path, str) else self.path
        if not patterns or not all(patterns):
            raise SettingError("path", "name a file, folder, glob or URL here, or a Hugging Face `dataset`.")
        return list_files(patterns, scope.base, scope.output, passed)
