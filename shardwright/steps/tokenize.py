"""`tokenize`: rows to documents."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike, fspath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field, JsonValue, StrictBool, StrictInt

from shardwright.batches.documents import CHOSEN, MASKED, REJECTED, Documents
from shardwright.batches.rows import MASKED_MARKERS, Rows, Tally
from shardwright.core.reporter import Reporter
from shardwright.core.step import Kind, Scope, Stage, StreamStep
from shardwright.core.tokenizers import record_of
from shardwright.core.traits import Presence, Traits
from shardwright.errors import SettingError
from shardwright.schemas.fields import PositiveLength
from shardwright.schemas.manifest import TokenizerRecord
from shardwright.tokenization.allow_list import refusal
from shardwright.tokenization.amending import amend, disputes
from shardwright.tokenization.chat.notes import warnings_of
from shardwright.tokenization.converting import with_stated
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.files import MAIN_FILE, TokenizerFiles, find_templates, find_tokenizer, template_variables
from shardwright.tokenization.finishing import QUOTED, Finisher
from shardwright.tokenization.kinds import adds_space, kind_of
from shardwright.tokenization.markers import Markers
from shardwright.tokenization.patterns import skipped_by
from shardwright.tokenization.summary import Prepared, prepare
from shardwright.tokenization.text_rows import ByForm, CompletionRows, Convert, MaskedTextRows, PairRows, TextRows

if TYPE_CHECKING:
    from shardwright.tokenization.chat.planning import Chat

_FOR_CHAT = ("chat_template", "chat_template_kwargs", "as_chat", "train_on")
_PathOrName = Annotated[str, BeforeValidator(lambda value: fspath(value) if isinstance(value, PathLike) else value)]


class Tokenize(StreamStep):
    """Turn text into token IDs: exactly those that the tokenizer's own library gives."""

    step_type = "tokenize"
    step_gives = Kind.DOCUMENTS

    tokenizer: _PathOrName = Field(
        min_length=1,
        description="A hub name, a folder or a file: a tokenizer.json, a tekken.json, a tiktoken file or a "
        "SentencePiece model.",
    )
    revision: str | None = Field(default=None, description="The branch, tag or commit of a hub tokenizer.")
    split_pattern: str | None = Field(
        default=None,
        min_length=1,
        description="For a tiktoken file that is not a known one: the regex that splits text.",
    )
    special_token_ids: dict[str, StrictInt] | None = Field(
        default=None, description="For a tiktoken file that is not a known one: each special token and its ID."
    )
    bos: StrictBool | str = Field(
        default="auto",
        description="What begins a document: `auto` (what the tokenizer's post-processor adds, if anything), "
        "true (the tokenizer's own marker), false, or a token.",
    )
    eos: StrictBool | str = Field(
        default=True, description="What ends a document: true (the tokenizer's own marker), false, or a token."
    )
    special_tokens: Literal["text", "parse"] | list[str] = Field(
        default="text",
        description="What a special token in the text becomes: `text`, `parse` (its ID), or a list to parse.",
    )
    max_tokens: PositiveLength | None = Field(
        default=None, description="The most tokens in a document, markers included."
    )
    overlong: Literal["fail", "drop", "truncate"] = Field(
        default="fail", description="What to do with a document over `max_tokens`. Truncating keeps the end marker."
    )
    chat_template: _PathOrName | None = Field(
        default=None, description="The Jinja template for messages, or its file. Default: the tokenizer's own."
    )
    chat_template_kwargs: dict[str, JsonValue] = Field(
        default={},
        description="Variables for the chat template, such as `enable_thinking`. A row's own win.",
    )
    as_chat: StrictBool = Field(
        default=False,
        description="Make turns of strings in `prompt`, `completion`, `chosen` and `rejected`, for the chat template.",
    )
    train_on: Literal["assistant", "last", "all"] = Field(
        default="assistant",
        description="What is learned of a conversation: every `assistant` turn, the `last` one, or `all` its tokens.",
    )
    encode: Literal["pieces", "whole"] = Field(
        default="pieces",
        description="How strings with spans are encoded: in `pieces` cut at each span's edge, as Fast-LLM does, or "
        "`whole`, as conversations are.",
    )
    engine: Literal["auto", "reference"] = Field(
        default="auto",
        description="`auto` uses gigatoken wherever it gives the reference's IDs. This never changes an ID.",
    )

    def make_stage(self, scope: Scope, given: Traits, has_messages: bool = False) -> Stage:
        """`has_messages` says that the prompts or answers of the source's first rows are messages."""
        span_kinds = self._span_kinds(given.roles)
        is_chat = "text" not in given.roles and ("messages" in given.roles or self.as_chat)
        has_messages &= "text" not in given.roles
        files, prepared, record, amended = self._load(scope, is_chat or has_messages, "tools" in given.roles)
        definition, parse, markers = prepared.encoder.definition, prepared.encoder.parse, prepared.markers
        finish = self._finisher(markers)
        settings: dict[str, Any] = {
            "tokenizer": record.identity,
            "bos": markers.bos,
            "eos": markers.eos,
            "special_tokens": "text" if not parse else "parse" if parse == definition.specials else sorted(parse),
            "max_tokens": self.max_tokens,
            "overlong": self.overlong,
        }
        if definition.maker:  # a tokenizer.json of the same identity may split the newest characters otherwise
            settings["library"] = definition.library
        if amended:
            settings["added_tokens"] = amended
        if self.as_chat and "messages" not in given.roles:
            settings["as_chat"] = True
        if self.encode == "whole" and not is_chat and span_kinds:
            settings["encode"] = self.encode
        for warning in self._without_effect(given.roles, is_chat):
            scope.warn(warning)
        if MASKED_MARKERS in given.roles and "encode" not in self.model_fields_set and adds_space(definition):
            scope.warn(
                "This tokenizer puts a space before each piece, so a decoded text gains one at every edge of a mask. "
                "Set `encode: whole` to avoid that, or `encode: pieces` to keep it."
            )
        chat = None
        if "text" not in given.roles:
            from shardwright.tokenization.chat.planning import ChatWishes, plan_chat  # Jinja is slow to import

            wishes = ChatWishes(self.chat_template, self.chat_template_kwargs, self.train_on, self.as_chat)
            chat = plan_chat(files, prepared, finish, given.roles, wishes, scope.base, has_messages)
            settings |= chat.settings
            if chat.settings:  # a row may go through the template, which writes its own markers
                record = record.without_markers()
        attachments = {**given.attachments, MAIN_FILE: definition.text}
        # A conversation and a pair always have spans, but a prompt or a column of spans may be empty.
        with_spans = (
            Presence.EVERY
            if span_kinds and (is_chat or ("chosen" in given.roles and "text" not in given.roles))
            else Presence.MAYBE
        )
        traits = replace(given, tokenizer=record, span_kinds=span_kinds, with_spans=with_spans, attachments=attachments)
        convert = chat if chat and is_chat else self._converter(given, prepared, finish, chat)
        return _TokenizeStage(settings, traits, convert, prepared.encoder, markers, self.engine, prepared.spelled, chat)

    def _load(
        self, scope: Scope, is_chat: bool, has_tools: bool
    ) -> tuple[TokenizerFiles, Prepared, TokenizerRecord, str | None]:
        """The tokenizer, and a checksum of what tokenizer_config.json changes in it, if that can change an ID here."""
        found = find_tokenizer(self.tokenizer, self.revision, scope.base, scope.hub)
        found = replace(found, text=with_stated(found.text, self.split_pattern, self.special_token_ids))
        named = [self.bos, self.eos, *([] if isinstance(self.special_tokens, str) else self.special_tokens)]
        written: list[str | None] = []  # all that a chat template can write
        if is_chat:
            source = "".join(find_templates(found, self.chat_template, scope.base, has_tools).values())
            written = [source, *(text for name, text in template_variables(found).items() if name in source)]

        def parses(token: str) -> bool:
            return self.special_tokens == "parse" or token in named or any(token in (text or "") for text in written)

        files, amended = amend(found, parses, [key for key in ("bos", "eos") if getattr(self, key) is True], scope.warn)
        prepared = prepare(files, self.special_tokens, self.bos, self.eos)
        record = record_of(files, prepared)
        for warning in disputes(files, prepared, self.bos == "auto" and not is_chat):
            scope.warn(warning)
        if self.split_pattern and (skipped := skipped_by(self.split_pattern)):
            scope.warn(f"`split_pattern` does not match {skipped[:20]!r}. As in tiktoken, such text gives no tokens.")
        if amended:  # the identity stays that of tokenizer.json, so that all datasets of one tokenizer can be mixed
            bare = prepare(found, "text", False, False)
            record = record.model_copy(update={"identity": bare.encoder.definition.identity})
        return files, prepared, record, amended

    def _without_effect(self, roles: frozenset[str], is_chat: bool) -> Iterator[str]:
        if "encode" in self.model_fields_set and is_chat and self.encode == "pieces":
            yield "`encode: pieces` has no effect: conversations are always encoded whole."
        if self.encode == "whole" and "text" in roles and MASKED not in roles:
            yield "`encode: whole` has no effect: a text without spans is always encoded whole."
        if self.as_chat and "messages" in roles:
            yield "`as_chat` has no effect: `messages` always go through the chat template."

    def _converter(self, given: Traits, prepared: Prepared, finish: Finisher, chat: Convert | None) -> Convert:
        """The roles decide the kind of row. `chat` takes every row that holds messages."""
        masked, completions, pairs = MaskedTextRows, CompletionRows, PairRows
        if self.encode == "whole":
            from shardwright.tokenization import whole_rows as whole

            masked, completions, pairs = whole.WholeMaskedText, whole.WholeCompletions, whole.WholePairs
        parts = prepared.encoder, prepared.markers, finish
        if chat:
            strings = pairs(*parts) if "chosen" in given.roles else completions(*parts)
            return ByForm(strings.roles, strings, chat, list(self._for_strings(given.roles, prepared)))
        return masked(*parts, inclusive=given.span_end == "inclusive") if MASKED in given.roles else TextRows(*parts)

    def _for_strings(self, roles: frozenset[str], prepared: Prepared) -> Iterator[str]:
        """The warnings for prompts and answers that turn out to be strings."""
        unused = [f"`{key}`" for key in _FOR_CHAT if getattr(self, key) != type(self).model_fields[key].default]
        unused += [f"the `{role}` column" for role in ("system", "tools", "chat_template_kwargs") if role in roles]
        if unused:
            yield (
                f"Rows of strings do not go through a chat template, so tokenize makes no use of {' or '.join(unused)} "
                "for them. Set `as_chat: true` to make them turns."
            )
        if "encode" not in self.model_fields_set and adds_space(prepared.encoder.definition):
            yield (
                "This tokenizer puts a space before each piece, so every answer gains one that is not in the data. "
                "Set `encode: whole` to avoid that, or `encode: pieces` to keep it."
            )

    def _span_kinds(self, roles: frozenset[str]) -> tuple[str, ...]:
        if "text" in roles:
            for key in _FOR_CHAT:
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise SettingError(key, "this is for conversations, and these rows are `text`. Check `columns`.")
            return (MASKED,) if MASKED in roles else ()
        if "chosen" in roles:
            return CHOSEN, REJECTED
        return () if ("messages" in roles or self.as_chat) and self.train_on == "all" else (MASKED,)

    def _finisher(self, markers: Markers) -> Finisher:
        if self.max_tokens is None and self.overlong != "fail":
            raise SettingError("overlong", f"`{self.overlong}` needs `max_tokens`, to say what is too long.")
        if self.max_tokens is not None and self.max_tokens <= len(markers):
            raise SettingError("max_tokens", f"this leaves no room for text, as the markers take {len(markers)}.")
        return Finisher(self.max_tokens, self.overlong)


@dataclass
class _TokenizeStage(Stage):
    settings: dict[str, Any]
    traits: Traits
    convert: Convert
    encoder: Encoder
    markers: Markers
    engine: str
    spelled: dict[int, str]
    chat: "Chat | None"
    unprobed: bool = False

    def __call__(self, rows: Rows, tally: Tally) -> Documents:
        # Each worker loads and probes the fast engine itself. An inherited one is 15% slower, because copy-on-write
        # breaks up its huge pages, and a cluster's processors may differ from the parent's.
        if self.unprobed:
            self.unprobed = False
            if reason := self.encoder.choose_fast():
                tally.warnings.add(f"Using the slower reference engine after all, because {reason}.")
        return self.convert(rows, tally)

    def start(self, reporter: Reporter) -> None:
        encoder, markers = self.encoder, self.markers
        reason = "`engine` is reference" if self.engine == "reference" else refusal(encoder.definition)
        self.unprobed = reason is None and self.convert is not self.chat
        if self.chat:  # it has an encoder of its own, which parses the template's control tokens
            self.chat.unprobed = reason is None
        if reason is None:
            reporter.note(f"Engine: gigatoken, which gives the reference's IDs for {kind_of(encoder.definition)}.")
        else:
            reporter.note(f"Engine: the reference ({encoder.definition.library}), because {reason}.")
            self.traits = replace(self.traits, slow=True)
        if self.convert is self.chat or "chat_version" in self.settings:
            reporter.note("Each conversation has the markers that its chat template writes, and no others.")
        else:
            begin = f"begins with {self._spell(markers.bos)} and " if markers.bos else ""
            reporter.note(f"Each document {begin}ends with {self._spell(markers.after) or 'no marker'}.")
        if encoder.definition.had_dropout:
            reporter.warn("The tokenizer's BPE dropout is turned off, because it would give other IDs in every run.")

    def conclude(self, dropped: Mapping[str, int], noted: Mapping[str, int], reporter: Reporter) -> None:
        if CHOSEN in self.traits.span_kinds:
            from shardwright.trainers.fast_llm_mixture import PAIRS_WARNING

            reporter.warn(PAIRS_WARNING)
        for warning in warnings_of(noted):
            reporter.warn(warning)
        if not (count := noted.get(QUOTED)):
            return
        encoder = self.encoder
        quotable = [token for token in encoder.definition.added if token.special and token.content not in encoder.parse]
        encoded = encoder.reference_ids([token.content for token in quotable])
        pieces = [token.id for token, ids in zip(quotable, encoded, strict=True) if token.id in ids]
        warning = (
            f"{count:,} {'document quotes' if count == 1 else 'documents quote'} a special token, which was encoded "
            "as ordinary text. Set `special_tokens: parse`, or list the tokens, if they are meant as control tokens."
        )
        if pieces:
            warning += f" This tokenizer gives {self._spell(pieces[:4])} for ordinary text too."
        reporter.warn(warning)

    def _spell(self, ids: list[int]) -> str:
        return ", ".join(f"{self.spelled[id]!r} (ID {id})" for id in ids)
