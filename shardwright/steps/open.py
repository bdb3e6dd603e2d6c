"""`open`: a corpus that is already on disk."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os.path import basename, dirname, splitext
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator

from shardwright.batches.documents import MASKED
from shardwright.batches.spans import clip
from shardwright.core.dataset import StoredDataset, read_attachments
from shardwright.core.digests import input_file
from shardwright.core.job import PassingStep, StepContext
from shardwright.core.shard_weights import weights_of
from shardwright.core.step import Kind, Scope
from shardwright.core.tokenizers import stated_tokenizer
from shardwright.core.traits import HeldOut, Presence, Traits, common_attributes, common_tokenizer
from shardwright.errors import DataError, Error, SettingError
from shardwright.reading.catalog import Catalog, NotFound, discover
from shardwright.reading.manifests import read_manifest
from shardwright.reading.named_tokenizers import named_tokenizers
from shardwright.reading.refs import MASK, TRAIN, ShardRef
from shardwright.schemas.fields import PositiveCount
from shardwright.schemas.manifest import Manifest, TokenizerRecord
from shardwright.storage.checksums import checksum_json, sample_digests
from shardwright.storage.locations import is_url
from shardwright.storage.remote import Pinned, redact

_DOCUMENTS_LOOKED_AT = 1024


class Open(PassingStep):
    """Read a token corpus of any known format where it lies. Nothing is written there."""

    step_type = "open"
    step_gives = Kind.DATASET

    path: str | Path | list[str | Path] = Field(
        description="A folder, prefix, file, glob, Fast-LLM config or URL, or a list of them."
    )
    index_file: str | Path | list[str | Path] | None = Field(
        default=None, description="The index of each data file, where it does not lie beside it."
    )
    split: str | None = Field(default=None, description="Take only this split. Default: all of them, kept apart.")
    vocab_size: PositiveCount | None = Field(
        default=None, description="The largest ID + 1, for checks and trainer configs."
    )
    tokenizer: str | Path | None = Field(
        default=None,
        description="The tokenizer that made it: a hub name, folder or file. Gives the vocabulary.",
    )
    split_pattern: str | None = Field(default=None, min_length=1, description="For a tiktoken file, as in `tokenize`.")
    special_token_ids: dict[str, StrictInt] | None = Field(
        default=None, description="For a tiktoken file, as in `tokenize`."
    )
    dtype: Literal["uint8", "int8", "uint16", "int16", "uint32", "int32", "int64"] | None = Field(
        default=None, description="How the IDs are stored, for token files that have no index."
    )

    @model_validator(mode="after")
    def _one_vocabulary(self) -> Self:
        if self.vocab_size and self.tokenizer:
            raise ValueError("give `vocab_size` or `tokenizer`, not both: the tokenizer knows its size")
        return self

    def catalog(self, scope: Scope, strict: bool = True) -> Catalog:
        index_file = None if self.index_file is None else anchored(self.index_file, scope.base)
        try:
            catalog = discover(anchored(self.path, scope.base), index_file, self.dtype, strict, skip=scope.output)
        except NotFound as error:
            raise SettingError("path", str(error)) from None
        if self.split is None:
            return catalog
        try:
            return replace(catalog, shards=catalog.select(self.split))
        except DataError as error:
            if catalog.refusals:  # what names the split may be what can't be read
                return replace(catalog, shards=[])
            raise SettingError("split", str(error)) from None

    def given_tokenizer(self, scope: Scope) -> tuple[TokenizerRecord | None, dict[str, bytes]]:
        """What the settings say of the tokenizer, and its files."""
        return stated_tokenizer(self.tokenizer, self.vocab_size, scope, self.split_pattern, self.special_token_ids)

    def prepare(self, name: str, scope: Scope) -> StoredDataset:
        catalog = self.catalog(scope)
        if self.dtype and all(ref.index or ref.format or not ref.dtype for ref in catalog.shards):
            scope.warn(f"{name}: `dtype` has no effect, since each file's index or header says how its IDs are stored.")
        for warning in *catalog.format_warnings(), *catalog.named.warnings(catalog.shards), *_cautions(catalog.shards):
            scope.warn(f"{name}: {warning}")
        if not isinstance(self.path, list) and (mixed := _mixed_formats(catalog.shards)):
            scope.warn(f"{name}: {mixed}")
        manifests = {folder: Manifest.model_validate(described) for folder, described in catalog.manifests.items()}
        ours = [(folder, manifest.tokenizer) for folder, manifest in manifests.items()]
        tokenizer, files = self.given_tokenizer(scope)
        recorded = _agreed("path", ours)
        _agreed("tokenizer" if self.tokenizer else "vocab_size", [*ours, ("this setting", tokenizer)])
        homes = [manifests.get(dirname(ref.index or ref.data)) for ref in catalog.shards]
        assumed = None
        if recorded and not self.tokenizer and not all(home and _covers(home.tokenizer, recorded) for home in homes):
            assumed = recorded.without_markers()
            scope.warn(
                f"{name}: only some of these shards have a manifest that names their tokenizer, so it is recorded "
                "as unknown. If all have the same, name it under `tokenizer`."
            )
        elif recorded and (recorded.identity or not tokenizer):
            tokenizer, files = recorded, read_attachments(next(at for at, own in ours if _covers(own, recorded)))
        if not self.tokenizer and not (tokenizer and tokenizer.identity):
            _report_named_tokenizers(name, catalog.shards, scope)
        limits = [home.max_tokens or 0 if home else 0 for home in homes]
        span_kinds = _span_kinds(catalog.shards, manifests)
        traits = Traits(
            name=name,
            tokenizer=tokenizer,
            assumed=assumed,
            attachments=files,
            span_kinds=span_kinds,
            with_spans=Presence.SOME if span_kinds else Presence.MAYBE,
            unseen_masks=not span_kinds and any(map(_may_be_masked, catalog.shards)),
            held_out=tuple(_held_out(catalog)),
            split_before=tuple(rule for each in manifests.items() for rule in _split_rules(*each)),
            has_train=any(ref.split == TRAIN for ref in catalog.shards),
            max_tokens=max(limits) if limits and all(limits) else None,
            windows=any(home.windows for home in homes if home),
            repeats=any(
                home and home.has_repeats and ref.split == TRAIN
                for home, ref in zip(homes, catalog.shards, strict=True)
            ),
            traced=any(ref.trace for ref in catalog.shards),
            attributes=_attributes(manifests),
            at_url=any(is_url(ref.data) for ref in catalog.shards),
        )
        if not all(homes):  # nothing is known of the markers of a shard that has no manifest
            traits = traits.without_markers()
        whole = Manifest.model_validate(catalog.manifest) if catalog.manifest and self.split is None else None
        return StoredDataset(traits, "", catalog.shards, manifest=whole, catalog=catalog)

    def give(self, context: StepContext) -> StoredDataset:
        """The fingerprint covers indexes whole, and of each data file only its size and its two ends.

        An object's ETag stands for all of it, so that a bucket is not read just to be recognised.
        """
        dataset = context.datasets[0]
        for note in dataset.catalog.named.notes(dataset.shards) if dataset.catalog else ():
            context.reporter.note(f"{context.name}: {note}")
        pinned = [file for ref in dataset.shards for file in ref.files if isinstance(file, Pinned)]
        known = {file for file in pinned if file.info.version}
        data = list(dict.fromkeys(ref.data for ref in dataset.shards if ref.data not in known))
        files = (file for ref in dataset.shards for file in ref.files if file != ref.data and file not in known)
        others = dict.fromkeys(files)
        samples = sample_digests(data)  # before the first task, so that forked workers know them too
        content = [
            [[ref.name, ref.label, ref.split, ref.documents, ref.dtype] for ref in dataset.shards],
            context.digests.of_inputs([input_file(file) for file in others]),
            samples,
            dataset.traits.tokenizer and dataset.traits.tokenizer.model_dump(),
            weights_of(dataset),
            # S3 derives an ETag from the content. Elsewhere two files may have the same.
            *([file.info.stamp, "" if file.startswith("s3") else redact(file)] for file in pinned),
        ]
        return replace(dataset, fingerprint=checksum_json(content), unhashed=tuple(data))


def _report_named_tokenizers(name: str, refs: Sequence[ShardRef], scope: Scope) -> None:
    """A name may be that of a folder on another machine, or a changed hub tokenizer, so it is not loaded."""
    names = named_tokenizers(refs)
    if len(names) > 1:
        listed = ", ".join(f"{each!r:.100}" for each in names[:3])
        scope.warn(f"{name}: these files name different tokenizers: {listed}. Check that their IDs mean the same.")
    elif names:
        scope.warn(
            f"{name}: these files name the tokenizer {names[0]!r:.100}. Give it under `tokenizer`, so that their IDs "
            "can be checked and shown, and later steps know the vocabulary."
        )


def _held_out(catalog: Catalog) -> Iterator[HeldOut]:
    held = [ref for ref in catalog.shards if ref.split != TRAIN]
    for by_name in False, True:
        if splits := dict.fromkeys(ref.split for ref in held if (ref.name in catalog.named.moved) == by_name):
            yield HeldOut(splits, by_name=by_name)


def _cautions(refs: Sequence[ShardRef]) -> list[str]:
    """Those of the formats. A URL is not looked at, so that an up-to-date run fetches nothing."""
    found = []
    for ref in (ref for ref in refs if ref.format or not is_url(ref.data)):
        with suppress(Error):  # damage is left to the step that reads it
            found.append((ref.format or ref.find_format()).caution)
    return list(dict.fromkeys(filter(None, found)))


def _mixed_formats(refs: Sequence[ShardRef]) -> str | None:
    """A corpus and its conversion often share a folder."""
    examples = {splitext(ref.data)[1]: basename(ref.data) for ref in reversed(refs) if ref.index and not ref.format}
    if len(examples) < 2:
        return None
    return (
        f"this path has files of several formats, such as {' and '.join(sorted(examples.values()))}, and all are read. "
        "If one is a copy of another, name one format with a glob. To mean them all, give `path` as a list."
    )


def _agreed(setting: str, named: Sequence[tuple[str, TokenizerRecord | None]]) -> TokenizerRecord | None:
    try:
        return common_tokenizer(named)
    except SettingError as error:
        raise SettingError(setting, error.problem) from None


def _attributes(manifests: Mapping[str, Manifest]) -> dict[str, str]:
    try:
        return common_attributes([(folder, manifest.attributes) for folder, manifest in manifests.items()])
    except SettingError as error:
        raise SettingError("path", error.problem) from None


def _covers(own: TokenizerRecord | None, common: TokenizerRecord) -> bool:
    return own is not None and own.identity == common.identity


def _split_rules(folder: str, manifest: Manifest) -> Iterator[HeldOut]:
    """How a dataset's splits were chosen: by its own step, or by that of an input that still lies beside it."""
    settings = manifest.settings[-1].settings if manifest.settings else {}
    if settings.get("splits"):
        yield HeldOut(settings["splits"], None, settings.get("split_seed"), folder)
    elif not is_url(folder) and any(shard.split != TRAIN for shard in manifest.shards):
        for name, fingerprint in manifest.inputs.items():
            with suppress(Error, OSError):
                described = read_manifest(beside := f"{dirname(folder)}/{name}")
                if described and beside != folder and described.get("fingerprint") == fingerprint:
                    rules = _split_rules(beside, Manifest.model_validate(described))
                    yield from (rule._replace(folder=folder) for rule in rules)


def _span_kinds(refs: Sequence[ShardRef], manifests: Mapping[str, Manifest]) -> tuple[str, ...]:
    """Those that are known without a request to a server."""
    recorded = {
        f"{folder}/{file.path}": shard.spans
        for folder, manifest in manifests.items()
        for shard in manifest.shards
        for file in shard.files
    }
    unrecorded = [ref for ref in refs if (ref.index or ref.data) not in recorded and not is_url(ref.data)]
    kinds = [kind for ref in refs for kind in recorded.get(ref.index or ref.data, ())]
    return tuple(dict.fromkeys([*kinds, *_first_span_kinds(unrecorded)]))


def _first_span_kinds(refs: Sequence[ShardRef]) -> tuple[str, ...]:
    """The kinds of span that the first documents have. Only a step that reads every index learns of the others."""
    with suppress(Error):  # damage is left to that step too
        for shard in (ref.open(check=False) for ref in refs):
            if count := min(shard.num_documents, _DOCUMENTS_LOOKED_AT):
                found = {
                    kind: clip(own.take(np.arange(count)), shard.sizes(0, count)) for kind, own in shard.spans.items()
                }
                return tuple(kind for kind, spans in found.items() if len(spans.values))
    return ()


def _may_be_masked(ref: ShardRef) -> bool:
    """By its side files or its header. A manifest has the answer for our own shards."""
    if ref.format:
        return False
    with suppress(Error):  # damage is left to the step that reads it
        if MASK not in ref.side and not is_url(ref.data) and MASK not in ref.find_format().other_suffixes:
            return MASKED in ref.open(check=False).spans
    return MASK in ref.side


def anchored(paths: str | Path | list[str | Path], base: Path) -> list[str]:
    listed = map(str, paths if isinstance(paths, list) else [paths])
    return [path if is_url(path) else str(base / Path(path).expanduser()) for path in listed]
