"""`resegment`: new boundaries over the same tokens."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from shardwright.core.job import Job
from shardwright.core.traits import Presence, Traits
from shardwright.errors import SettingError
from shardwright.reading.refs import ATTRIBUTES
from shardwright.schemas.fields import Length, PositiveLength
from shardwright.schemas.manifest import Manifest, TokenizerRecord
from shardwright.steps.resegment.segmenting import Resegmented, ResegmentShard
from shardwright.writers.views.manifest import IndexStep, describe_view, refuse_url, view_folder


class Resegment(IndexStep):
    """Move sequence or document boundaries, by writing a new index over the unchanged data files."""

    step_type = "resegment"
    step_writes = "resegmented"

    by: Literal["length", "document", "token", "window"] = Field(
        default="length",
        description="`length` cuts each sequence to `max_tokens`. `document` joins each document into one sequence. "
        "`token` starts a new document at each `token`. `window` cuts `max_tokens` pieces across documents.",
    )
    max_tokens: PositiveLength | None = Field(default=None, description="The longest piece, for `length` and `window`.")
    overlap: Length = Field(
        default=0, description="How many tokens each piece repeats from the end of the one before it."
    )
    break_after: list[Length] = Field(
        default=[],
        description="IDs to cut after, where one fits in the piece. Without one, the cut is at `max_tokens`.",
    )
    token: Literal["eos"] | Length = Field(
        default="eos", description="The marker between documents, for `by: token`: `eos` or an ID."
    )
    cut: Literal["after", "before"] = Field(
        default="after",
        description="For `by: token`: `after` if the marker ends a document, or `before` if it begins one, as in "
        "llm.c files.",
    )

    @model_validator(mode="after")
    def _fits_its_mode(self) -> Self:
        if self.by in ("length", "window"):
            if self.max_tokens is None:
                raise ValueError(f"`by: {self.by}` needs `max_tokens`")
            if self.overlap >= self.max_tokens:
                raise ValueError("`overlap` must be less than `max_tokens`, or no piece would get any further")
        elif unused := [name for name in ("max_tokens", "overlap", "break_after") if getattr(self, name)]:
            raise ValueError(f"`by: {self.by}` takes no `{unused[0]}`; cut to length in a second resegment step")
        if self.by != "token" and self.token != "eos":
            raise ValueError("`token` needs `by: token`")
        if self.by != "token" and self.cut != "after":
            raise ValueError("`cut` needs `by: token`")
        return self

    def recorded_settings(self) -> dict[str, Any]:
        settings = super().recorded_settings()
        if self.cut == "after":
            del settings["cut"]
        return settings

    def reads_tokens(self) -> bool:
        return self.by == "token" or bool(self.break_after)

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        [given] = inputs
        refuse_url(given)
        if given.has_pairs and self.by in ("token", "window"):
            cause = f"{given.name!r} holds preference pairs, which `by: {self.by}` would cut apart"
            raise SettingError("by", f"{cause}. Use `by: length`.")
        marker = self._boundary_marker(given.tokenizer)
        joins = self.by == "window" or (self.by == "token" and self._token(given.likely_tokenizer) != marker)
        # Without a trace, `by: token` numbers its documents afresh, so each id names just what it holds.
        windows = (joins or given.windows) and (given.traced or self.by != "token")
        traits = given.without_markers() if joins else given
        with_spans = min(given.with_spans, Presence.SOME) if joins else given.with_spans
        if joins or (self.by == "token" and not given.traced):
            traits = replace(traits, attributes={})
        return replace(traits, name=name, max_tokens=self.max_tokens, windows=windows, with_spans=with_spans)

    def build(self, job: Job) -> Manifest:
        [dataset] = job.datasets
        token = self._token(dataset.traits.likely_tokenizer) if self.by == "token" else 0
        settings = self.by, self.max_tokens or 0, self.overlap, self.break_after, token, self.cut == "before"
        refs = [ref if job.traits.attributes else ref.without_attributes() for ref in dataset.shards]
        if dataset.traits.attributes and not job.traits.attributes:
            job.reporter.warn(
                f"{job.name} has no attributes ({', '.join(dataset.traits.attributes)}), since its pieces may hold "
                "tokens of several documents. To choose by them, put `reindex` before this step."
            )
        elif self.by == "token" and (lost := [ref.name for ref in refs if ATTRIBUTES in ref.side and not ref.trace]):
            job.reporter.warn(f"Shards without ids, such as {lost[0]}, get new documents, whose attributes are null.")
        done = job.run_all("resegmenting", [ResegmentShard(view_folder(job), ref, *settings) for ref in refs])
        shards = [each.record for each in done if each.record]
        if self.by == "token" and shards and all(shard.documents == 1 for shard in shards):
            marker = "end marker" if self.cut == "after" else "marker that begins a document"
            job.reporter.warn(f"Every shard became one document. Is {token} really the ID of the {marker}?")
        else:
            self._report_edges(job, done, token)
        dtypes = {each.dtype for each in done if each.record}
        return describe_view(job, shards, dtypes, rows_read=sum(shard.documents for shard in shards))

    def _report_edges(self, job: Job, done: Sequence[Resegmented], token: int) -> None:
        """A writer that fills each file to one size lets documents straddle files."""
        edges = {each.record.name: each.edges for each in done if each.record and each.edges}
        begun, ended = ([name for name, ids in edges.items() if ids[side] == token] for side in (0, 1))
        whole, other = (begun, ended) if self.cut == "before" else (ended, begun)
        if other and not whole:
            verb, cut = ("ends", "after") if self.cut == "before" else ("begins", "before")
            job.reporter.warn(
                f"{other[0]} {verb} with {token}, so that marker likely {verb} each document. If so, set `cut: {cut}`."
            )
        elif parted := [name for name in edges if name not in whole]:
            job.reporter.note(
                f"Files that {'begin' if self.cut == 'before' else 'end'} inside a document: {len(parted):,} of "
                f"{len(edges):,}, such as {parted[0]}. An index entry can't reach into another file, so a document "
                "that straddles files becomes one in each, and only one of those has the marker. No token is lost."
            )

    def _boundary_marker(self, tokenizer: TokenizerRecord | None) -> int | None:
        """The ID at which a cut gives the input's own documents again."""
        if tokenizer is None or self.cut == "after":
            return tokenizer.eos if tokenizer else None
        return tokenizer.bos[0] if tokenizer.bos and tokenizer.bos[0] != tokenizer.eos else None

    def _token(self, tokenizer: TokenizerRecord | None) -> int:
        known = [self.token] if self.token != "eos" else [tokenizer.eos, tokenizer.end_marker] if tokenizer else []
        for token in known:
            if isinstance(token, int):
                return token
        raise SettingError("token", "the input's end marker is not known. Give its ID, or name its `tokenizer`.")
