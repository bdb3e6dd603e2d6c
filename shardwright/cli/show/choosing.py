"""Finds the documents or samples that `show` was asked for."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from shardwright.cli.show.decoder import Decoder
from shardwright.cli.show.exhibits import Exhibit, FoundDocument, document_exhibit, folder_of, sample_exhibit
from shardwright.cli.show.explaining import Explainer, Explanation
from shardwright.cli.show.finding import by_id, by_tag, why_absent
from shardwright.cli.show.sightings import order_heading, sightings
from shardwright.cli.show.steps import phase_steps
from shardwright.cli.text import escaped, say
from shardwright.errors import ConfigError, DataError
from shardwright.reading.catalog import Catalog, NotFound, discover
from shardwright.reading.manifests import MANIFEST, Manifest, read_manifest
from shardwright.reading.mixtures.megatron_order import MegatronOrder
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.reading.mixtures.order import OwnOrder
from shardwright.reading.mixtures.phases import mixture_of, replay_of
from shardwright.reading.refs import TRAIN
from shardwright.storage.locations import is_folder, locate


@dataclass(frozen=True)
class Shown:
    exhibits: list[Exhibit]
    heading: str = ""
    facts: dict[str, Any] = field(default_factory=dict)  # the heading, for JSON
    explanations: list[Explanation] = field(default_factory=list)


class Browser:
    def __init__(self, path: str, split: str | None, tokenizer: str | None) -> None:
        self._path, self._split = path, split
        self._given = Decoder.named(tokenizer) if tokenizer else None
        self._decoder = cache(self._load_decoder)
        self._warned = False
        folder = locate(path).removesuffix(f"/{MANIFEST}")
        self._manifest = (read_manifest(folder) if is_folder(folder) else None) or {}
        self._mixture = Mixture.open(folder) if self._manifest.get("mixture") else None

    def _load_decoder(self, folder: str) -> Decoder | None:
        decoder = self._given or Decoder.kept_in([folder])
        if decoder is None and not self._warned:
            self._warned = True
            say("note: this corpus keeps no tokenizer, so these are IDs. Name one with --tokenizer to read its text.")
        return decoder

    def _catalog(self, index_file: Sequence[str], dtype: str | None) -> Catalog:
        if mixture := self._mixture:
            refs = [mixture.ref(member) for source in mixture.sources for member in source.members]
            return Catalog(self._path, refs, manifests={mixture.folder: self._manifest})
        try:
            return discover(self._path, index_file or None, dtype)
        except NotFound as error:
            raise ConfigError(str(error)) from None

    def documents(
        self, tag: str | None, id: str | None, limit: int, index_file: Sequence[str], dtype: str | None
    ) -> Shown:
        catalog = self._catalog(index_file, dtype)
        refs = catalog.select(self._split) if self._split else catalog.shards
        found = by_tag(refs, tag) if tag is not None else list(by_id(refs, str(id)))
        explanations = [] if id is None else self._explain(catalog, id, limit)
        if not found and not any(each.dropped for each in explanations):
            elsewhere = next(by_id([ref for ref in catalog.shards if ref not in refs], str(id)), None)
            known = [f"It is in {elsewhere.ref.split!r}."] if elsewhere else why_absent(catalog.manifests, str(id))
            raise DataError("\n".join([f"no document here has the id {id!r}.", *known]))
        exhibits = []
        for each in found:
            folder = self._mixture.folder if self._mixture else folder_of(each.ref)
            windows = bool(catalog.manifests.get(folder, {}).get("windows"))
            exhibits.append(document_exhibit(each, self._decoder(folder), windows, limit))
        heading = f"{len(found):,} documents match." if found else escaped(f"No document here has the id {id!r}.")
        return Shown(exhibits, heading * (len(found) != 1), explanations=explanations)

    def documents_of_any_phase(self, id: str, limit: int, index_file: Sequence[str], dtype: str | None) -> Shown:
        """The documents with this id here, or else in the latest earlier phase that has them."""
        try:
            return self.documents(None, id, limit, index_file, dtype)
        except DataError:
            if (mixture := self._mixture) is None:
                raise
            for phase in reversed(mixture.phases):
                with suppress(DataError):
                    earlier = Browser(mixture_of(mixture, phase).folder, self._split, None)
                    earlier._given = self._given
                    shown = earlier.documents(None, id, limit, index_file, dtype)
                    return replace(shown, heading=f"This mixture lacks it, but the phase {escaped(phase.name)} has it.")
            raise

    def with_sightings(self, shown: Shown, id: str, batch_size: int | None, replay: str | None) -> Shown:
        """In a mixture, adds the samples that hold the documents."""
        if self._mixture is None and (batch_size or replay):
            raise ConfigError(
                f"{self._path} is not a mixture, so it has no steps and no order. "
                "Give the folder that a `read-dataset` step wrote, or leave out --batch-size and --replay."
            )
        if self._mixture is None or not shown.exhibits:
            return shown
        splits = dict.fromkeys(each.split for each in shown.exhibits if each.split in self._mixture.samples)
        text, facts = sightings(self._mixture, splits, id, batch_size, replay)
        return replace(shown, heading=f"{shown.heading}\n{text}".lstrip(), facts=facts)

    def _explain(self, catalog: Catalog, id: str, limit: int) -> list[Explanation]:
        def exhibit(found: FoundDocument, folder: str, manifest: Manifest) -> Exhibit:
            return document_exhibit(found, self._decoder(folder), bool(manifest.get("windows")), limit)

        return list(Explainer(exhibit).explain(catalog.manifests, id, self._split))

    def samples(self, number: int, batch_size: int | None, replay: str | None) -> Shown:
        """One sample or, with `batch_size`, one step."""
        if not self._manifest or self._manifest.get("export"):
            self._catalog((), None)  # a wrong path is the likelier mistake
        if (mixture := self._mixture) is None:
            raise ConfigError(
                f"{self._path} is not a mixture, so it has no samples. "
                "Give the folder that a `read-dataset` step wrote, or choose a document by TAG or --id."
            )
        mixture.require_split(split := self._split or TRAIN)
        first, stop, facts, notes = number, number + 1, dict[str, Any](), []
        if batch_size:
            own = [each for each in phase_steps(mixture, split, batch_size) if each.first <= number][-1]
            first = (number - own.first) * own.batch_size
            stop = first + own.batch_size
            facts = {"step": number, "batch_size": own.batch_size, "steps_count_from": 0}
            if mixture.phases and split == TRAIN:
                facts |= {"phase": own.name, "first_step": own.first}
                notes.append(
                    f"Steps count over all phases. This one is in {escaped(own.name)}, which begins at {own.first:,}."
                )
            if own.phase:
                replay, stop = replay_of(own.phase), min(stop, own.phase.samples)
                mixture = mixture_of(mixture, own.phase)
        order = MegatronOrder(mixture, split) if replay else OwnOrder(mixture, split)
        if not (numbers := range(first, min(stop, len(order)))):
            past = f"sample {first:,} is past the end: {split!r} has {len(order):,}, counted from 0."
            raise DataError(" ".join([past, *notes]))
        if batch_size:
            notes.append(
                f"Step {number:,} is samples {first:,} to {numbers[-1]:,}. "
                f"Steps count from 0, so a log that counts from 1 calls it {number + 1:,}."
            )
        decoder = self._decoder(mixture.folder)
        exhibits = [sample_exhibit(mixture, split, each, order.cuts(each), decoder) for each in numbers]
        return Shown(exhibits, "\n".join([order_heading(replay), *notes]), {"order": replay or "shardwright"} | facts)
