"""`reindex`: a choice of whole documents over the same tokens."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from shardwright.core.job import Job
from shardwright.core.splits import Splitter, check_splits, in_split_order
from shardwright.core.step import Scope
from shardwright.core.traits import Traits
from shardwright.errors import DataError, SettingError, did_you_mean
from shardwright.reading.refs import TRAIN
from shardwright.schemas.fields import Count, Name, PositiveCount, Seed, Settings, Share
from shardwright.schemas.manifest import Manifest
from shardwright.sources.ids import read_ids
from shardwright.steps.reindex import duplicates
from shardwright.steps.reindex.cutoff import NO_LIMIT, CutOff
from shardwright.steps.reindex.hits import misses
from shardwright.steps.reindex.matching import Where, check_where, parse_where, tails_of
from shardwright.steps.reindex.repeating import Conditions, Repeat, settle_repeats
from shardwright.steps.reindex.scanning import Filtered, FilterRange, Filters
from shardwright.steps.reindex.selection import SplitOrder, SubsetOrder, Verdict
from shardwright.steps.reindex.tails import cut_tails
from shardwright.steps.reindex.takedowns import report_takedown
from shardwright.writers.views.choice import write_choice
from shardwright.writers.views.manifest import IndexStep, refuse_url
from shardwright.writers.views.scan import ScanRange, scan_ranges

# Recorded only where they differ from these defaults, so that views from before them keep their fingerprints.
_LATER_SETTINGS: dict[str, Any] = {"split": None, "where": {}, "repeat": [], "apply_to": "all"}


class HeldOutTokens(Settings):
    tokens: PositiveCount = Field(description="The most tokens that the split holds.")


class Reindex(IndexStep):
    """Choose whole documents and renumber them, by writing a new index over the unchanged data files."""

    step_type = "reindex"
    step_writes = "reindexed"

    split: str | None = Field(default=None, description="Take only this split of the input, which becomes `train`.")
    where: Conditions = Field(
        default={},
        description="Keep documents whose attributes meet all these conditions, as in {score: {min: 3}} or "
        "{score: {top: 20%, within: language}}.",
    )
    drop_shorter_than: Count = Field(default=0, description="Drop documents with fewer tokens than this.")
    drop_longer_than: PositiveCount | None = Field(
        default=None, description="Drop documents with more tokens than this."
    )
    exclude_ids: Path | None = Field(default=None, description="A file of the ids of documents to drop, one to a line.")
    deduplicate: bool = Field(
        default=False,
        description="Of documents with equal tokens, in any shard, keep a held-out one, or else the first.",
    )
    fraction: Share | None = Field(default=None, description="Keep this share of the documents, chosen at random.")
    token_budget: PositiveCount | None = Field(
        default=None, description="Keep documents chosen at random, up to this many tokens."
    )
    seed: Seed = Field(
        default=0,
        description="Seeds `fraction`, `token_budget`, the ties of `top` and `bottom`, and fractions of `repeat`.",
    )
    splits: dict[Name, Share | HeldOutTokens] = Field(
        default={},
        description="What to hold out, as in {validation: 1%} or {validation: {tokens: 50M}}. `train` is the rest.",
    )
    split_seed: Seed = Field(default=0, description="Seeds the hash of its tokens that picks a document's split.")
    repeat: Annotated[list[Repeat], Field(max_length=1000)] = Field(
        default=[],
        description="Index documents of `train` several times, as in [{where: {tokens: {min: 32768}}, times: 2.5}]. "
        "The first rule that matches counts.",
    )
    apply_to: Literal["all", "train"] = Field(
        default="all", description="With `train`, the input's held-out splits pass untouched."
    )

    @field_validator("splits", mode="before")
    @classmethod
    def _counts_need_a_unit(cls, splits: Any) -> Any:
        for name, size in splits.items() if isinstance(splits, dict) else ():
            if re.fullmatch(r"[\d_.]+ ?[kKMBT]|[1-9][\d_]+|[2-9]", str(size)):
                raise ValueError(f"write a share, such as 1%, or a number of tokens as {{{name}: {{tokens: {size}}}}}")
        return splits

    @model_validator(mode="after")
    def _can_keep_something(self) -> Self:
        if self.fraction and self.token_budget:
            raise ValueError("give `fraction` or `token_budget`, not both")
        if self.drop_longer_than is not None and self.drop_shorter_than > self.drop_longer_than:
            raise ValueError("`drop_shorter_than` is above `drop_longer_than`, so every document would be dropped")
        check_splits(self.splits)
        return self

    @property
    def _wheres(self) -> list[Where]:
        return [self.where, *(rule.where for rule in self.repeat)]

    def recorded_settings(self) -> dict[str, Any]:
        settings = super().recorded_settings()
        return {name: value for name, value in settings.items() if (name, value) not in _LATER_SETTINGS.items()}

    def settings_in(self, scope: Scope) -> dict[str, Any]:
        ids = self.exclude_ids and scope.id_file(self.exclude_ids).json_digest()
        return self.recorded_settings() | {"exclude_ids": ids}

    def idle_settings(self, inputs: Sequence[Traits]) -> dict[str, str | None]:
        draws = self.fraction or self.token_budget or tails_of(self._wheres) or any(r.times % 1 for r in self.repeat)
        held_out = self.split is None and any(given.held_out for given in inputs)
        return {
            "seed": None if draws else "without `fraction`, `token_budget`, `top`, `bottom` or a fractional `times`",
            "apply_to": None if held_out else "unless documents that it takes are already held out",
            "split_seed": None if self.splits else "without `splits`",
        }

    def reads_tokens(self) -> bool:
        return self.deduplicate or bool(self.splits)

    def derive_traits(self, name: str, inputs: Sequence[Traits]) -> Traits:
        [given] = inputs
        refuse_url(given)
        if self.exclude_ids and given.windows:
            raise SettingError(
                "exclude_ids",
                "the input is windows across documents, so an id would match only the windows that start in "
                "that document, and leave the rest of it. Put this step before the resegment step.",
            )
        for number, where in enumerate(self._wheres):
            check_where("repeat" if number else "where", where, given)
        traits = given.selected() if self.split is None else _only_split(given.selected(), self.split)
        if self.repeat and not traits.has_train:
            cause = f"only `train` is repeated, and {given.name!r} has none"
            raise SettingError("repeat", f"{cause}. To train on another split, name it under `split`.")
        traits = replace(traits, repeats=traits.repeats and (traits.windows or not self.deduplicate))
        traits = traits.split_by(name, self.splits, self.split_seed)
        return replace(traits, name=name, repeats=traits.repeats or any(rule.times > 1 for rule in self.repeat))

    def build(self, job: Job) -> Manifest:
        if self.split is not None:
            [given] = job.datasets
            job.inputs = [
                replace(given, shards=[replace(r, split=TRAIN) for r in given.shards if r.split == self.split])
            ]
        excluded = read_ids(self.exclude_ids) if self.exclude_ids else frozenset()
        shards, only_train = scan_ranges(job), self.apply_to == "train"
        applied = [ranges for ranges in shards if ranges[0].ref.split == TRAIN or not only_train]
        scans = self._scan(job, shards, applied, excluded)
        for warning in misses([*map(parse_where, self._wheres)], job.traits.attributes, [scan.hits for scan in scans]):
            job.reporter.warn(warning)
        losers = duplicates.find_losers(job, [scan.digests for scan in scans if scan.digests])
        verdict, cut_off = Verdict(self.seed, only_train, losers), CutOff(job.work, applied)
        verdict = replace(verdict, key_limit=self._key_limit(job, cut_off, verdict))
        verdict = replace(verdict, split_ends=self._split_ends(cut_off, verdict))
        verdict = replace(verdict, repeats=settle_repeats(job, shards, verdict, self.repeat))
        manifest = write_choice(job, shards, verdict)
        unmatched = report_takedown(job, excluded, scans, " of train" if len(applied) < len(shards) else "")
        return manifest.model_copy(update={"files": [*manifest.files, *unmatched]})

    def _scan(
        self, job: Job, shards: list[list[ScanRange]], applied: list[list[ScanRange]], excluded: frozenset[str]
    ) -> list[Filtered]:
        filters = Filters(
            where=self.where,
            shortest=self.drop_shorter_than,
            longest=self.drop_longer_than,
            excluded=job.work.share(excluded) if excluded else None,
            rules=[rule.where for rule in self.repeat],
            types=job.traits.attributes,
            cuts=cut_tails(job, applied, tails_of(self._wheres), self.seed),
        )
        dtypes = {ranges[0].dtype for ranges in shards}
        scan = partial(
            FilterRange,
            digest_dtype=_common_dtype(dtypes) if self.deduplicate and dtypes else None,
            split_seed=self.split_seed if self.splits else None,
        )
        tasks = [scan(documents, filters) for documents in chain(*applied)]
        if self.deduplicate and self.apply_to == "train":  # a held-out document stays, and its copy in train goes
            tasks += [scan(documents, Filters()) for documents in chain(*shards) if documents.ref.split != TRAIN]
        return job.run_all("scanning", tasks, "parts")

    def _key_limit(self, job: Job, cut_off: CutOff, verdict: Verdict) -> int:
        if fraction := self.fraction:
            return cut_off.limit(SubsetOrder(verdict, by_tokens=False), lambda documents: round(documents * fraction))
        if not self.token_budget:
            return NO_LIMIT
        limit = cut_off.limit(SubsetOrder(verdict, by_tokens=True), partial(min, self.token_budget))
        if limit == NO_LIMIT:
            job.reporter.warn(f"Everything fits in the token_budget of {self.token_budget:,}, so it drops nothing.")
        return limit

    def _split_ends(self, cut_off: CutOff, verdict: Verdict) -> list[tuple[str, int]]:
        """Shares come first, so that they make the same choice as in `write-shard`."""
        shares = {name: share for name, share in self.splits.items() if isinstance(share, float)}
        ends = Splitter(shares, self.split_seed).ends
        for name in in_split_order(self.splits):
            if isinstance(size := self.splits[name], HeldOutTokens):
                end = cut_off.limit(SplitOrder(verdict, ends[-1][1] if ends else 0), partial(min, size.tokens))
                if end == NO_LIMIT:
                    raise DataError(
                        f"The split {name!r} would leave nothing for train, as all that is left fits in its "
                        f"{size.tokens:,} tokens. Hold out less."
                    )
                ends.append((name, end))
        return ends


def _common_dtype(dtypes: set[str]) -> str:
    common = np.result_type(*dtypes)
    return common.name if common.kind in "iu" else "int64"


def _only_split(given: Traits, split: str) -> Traits:
    names = [*[TRAIN] * given.has_train, *given.held_out_splits]
    if split not in names:
        hint = f"{did_you_mean(split, names)} It has: {', '.join(dict.fromkeys(names))}."
        raise SettingError("split", f"{given.name!r} has no split {split!r}.{hint}")
    before, repeats = (*given.split_before, *given.held_out), given.repeats and split == TRAIN
    return replace(given, held_out=(), split_before=before, has_train=True, repeats=repeats)
