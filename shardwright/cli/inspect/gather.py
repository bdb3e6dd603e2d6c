"""Puts the facts together, for one corpus or for a folder of them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from shardwright.cli.inspect.breakdowns import attribute_types
from shardwright.cli.inspect.facts import EndMarker, Facts, Mix, MixtureSource, MixtureSplit, Trainer
from shardwright.cli.inspect.indexes import IndexSummary, summarize_indexes
from shardwright.cli.inspect.leftovers import leftovers
from shardwright.cli.inspect.lengths import summarize
from shardwright.cli.inspect.lineage import Lineage
from shardwright.cli.inspect.overlaps import read_summary
from shardwright.cli.inspect.places import FoundCorpus, manifest_at, shown
from shardwright.cli.phases import exposures, timeline
from shardwright.cli.show.decoder import Decoder
from shardwright.core.work import Work
from shardwright.errors import Error
from shardwright.reading.mixtures.mixture import Blend
from shardwright.reading.refs import TRAIN
from shardwright.schemas.contamination import CONTAMINATION_FILE, Contamination
from shardwright.schemas.duplicates import DUPLICATES_FILE, Duplicates
from shardwright.schemas.manifest import TokenizerRecord
from shardwright.steps.export.advice import trainer_settings
from shardwright.steps.validate.corpus import Corpus
from shardwright.steps.validate.examine import examine
from shardwright.steps.validate.findings import WARNINGS, Report
from shardwright.steps.validate.mixtures import config_findings
from shardwright.trainers.compatibility import OWN_FORMATS, TRAINERS, other_format
from shardwright.trainers.configs import refusal

_STEADY = 0.9  # a token that ends this share of documents is a likely end marker; a full stop seldom ends so many
_KNOWN_MARKERS = {50256: "GPT-2", 100257: "cl100k_base", 128001: "Llama 3", 151643: "Qwen2", 199999: "o200k_base"}
_RECORDED = {"format", "dtype", "rows_read", "dropped", "repeated", "noted", "fingerprint"}
_COUNTS = ("documents", "sequences", "tokens")


@dataclass
class Inspector:
    work: Work
    depth: Literal["structure", "index", "full"]
    stated: tuple[TokenizerRecord, Decoder] | None = None  # from --tokenizer, for a corpus that records no tokenizer
    _decoders: dict[str, Decoder | None] = field(default_factory=dict)

    def inspect(self, root: str, found: Sequence[FoundCorpus]) -> Facts:
        if [each.place for each in found] == [root]:
            return replace(self._dataset(found[0])[0], steps=list(Lineage(found).steps.values()))
        left = leftovers(found)
        if len(left) == len(found):  # there is no build that they could be left over from
            left = {}
        found = [each for each in found if each.name not in left]
        lineage = Lineage(found)
        order = {id: number for number, id in enumerate(lineage.steps)}
        found = sorted(found, key=lambda each: order.get(each.name, len(order)))
        names, whole, datasets, counted = {each.name for each in found}, IndexSummary(), [], []
        for each in found:
            facts, summary = self._dataset(each)
            datasets.append(facts := replace(facts, steps=lineage.upstream(each.name)))
            if not facts.export and not any(step.id in names for step in facts.steps[:-1]):
                counted.append(facts)
                whole.merge(summary)
        facts = _build(root, datasets, counted, whole)
        warnings = [*left.values(), *facts.warnings]
        return replace(facts, steps=list(lineage.steps.values()), warnings=warnings, left_over=list(left))

    def tokenizer(self, found: FoundCorpus) -> tuple[TokenizerRecord | None, Decoder | None]:
        manifest = found.manifest or (manifest_at(found.folder) if found.folder else None)
        record = manifest.tokenizer if manifest else None
        if not (record and record.identity and found.folder):
            return self.stated or (record, None)
        if not self._decoders.get(record.identity):
            try:
                self._decoders[record.identity] = Decoder.kept_in([found.folder])
            except Error:  # validation reports the damaged file; tokens are shown as IDs
                return record, None
        return record, self._decoders[record.identity]

    def _dataset(self, found: FoundCorpus) -> tuple[Facts, IndexSummary]:
        manifest, (tokenizer, decoder) = found.manifest, self.tokenizer(found)
        blend = manifest.mixture if manifest else None
        summary = summarize_indexes(found.catalog.shards, self.depth == "full", self.work)
        report = self._check(found, summary, tokenizer)
        # A mixture's inputs report their own warnings.
        findings = [*config_findings(found.place, manifest.located)] if manifest and blend and not report.errors else []
        findings += [] if blend else report.warnings
        facts = replace(
            _measured(found.name, shown(found.place), summary),
            tokenizer=tokenizer.model_dump() if tokenizer else None,
            end_marker=_end_marker(summary, tokenizer, decoder),
            largest_id=report.largest_id,
            attributes=attribute_types([each.get("attributes", {}) for each in found.catalog.manifests.values()]),
            duplicates=read_summary(found, DUPLICATES_FILE, Duplicates),
            contamination=read_summary(found, CONTAMINATION_FILE, Contamination),
            trainers=_trainers(summary, blend, damaged=bool(report.errors)),
            checked=self.depth,
            not_checked=report.skipped,
            errors=[*report.errors, *(each for each in findings if each.check not in WARNINGS)],
            warnings=[each for each in findings if each.check in WARNINGS],
        )
        if manifest:
            kind = "mixture" if blend else "view" if any(shard.links for shard in manifest.shards) else "dataset"
            recorded = manifest.model_dump(include=_RECORDED)
            files = {shard.name: shard.model_dump() for shard in manifest.shards}
            shards = [files.get(shard["name"], {}) | shard for shard in facts.shards]
            facts = replace(
                facts, **recorded, kind=kind, shards=shards, mixture=_mix(facts.name, blend) if blend else None
            )
        if manifest and manifest.export:  # it has no index to measure
            counts = manifest.model_dump(include={*_COUNTS, "masked_tokens", "trained_tokens"})
            settings = dict(trainer_settings(manifest.export, facts.path))
            export = manifest.export.model_dump() | {"settings": settings}
            facts = replace(facts, **counts, kind="export", export=export)
        if blend:
            read = {shard["name"] for shard in facts.shards}
            stems = [member.stem for source in blend.sources for member in source.members]
            facts = replace(facts, unreadable_shards=[stem for stem in stems if stem not in read])
        return facts, summary

    def _check(self, found: FoundCorpus, summary: IndexSummary, tokenizer: TokenizerRecord | None) -> Report:
        corpus = Corpus()
        corpus.add_catalog(found.catalog)
        if self.depth == "structure":
            named = {finding.file for finding in corpus.findings}
            errors = [*corpus.findings, *(finding for finding in summary.unreadable if finding.file not in named)]
            return Report(errors, [], 0, 0, None, ["all but file sizes and the indexes' structure"])
        size, marker = (tokenizer.vocab_size, tokenizer.end_marker) if tokenizer else (None, None)
        subjects = [
            replace(
                each,
                vocab_size=each.vocab_size or size,
                end_marker=marker if each.end_marker is None else each.end_marker,
            )
            for each in corpus.subjects
        ]
        return examine(replace(corpus, subjects=subjects), self.depth == "full", self.work)


def _one(values: Iterable[str]) -> str:
    distinct = set(values)
    return "mixed" if len(distinct) > 1 else next(iter(distinct), "unknown")


def _added(counts: Iterable[Mapping[str, int]]) -> dict[str, int]:
    return dict(sum(map(Counter, counts), Counter[str]()))


def _measured(name: str, path: str, summary: IndexSummary) -> Facts:
    """The facts that come from the indexes alone. The other fields are placeholders."""
    shards = summary.shards
    documents, sequences, tokens, masked = (sum(shard[key] for shard in shards) for key in (*_COUNTS, "masked_tokens"))
    splits: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for shard in sorted(shards, key=lambda shard: (shard["split"] != TRAIN, shard["split"])):
        splits[shard["split"]].append(shard)
    return Facts(
        name=name,
        path=path,
        kind="corpus",
        format=_one(shard["format"] for shard in shards),
        generation="; ".join(dict.fromkeys(shard["generation"] for shard in shards)),
        dtype=_one(shard["dtype"] for shard in shards),
        documents=documents,
        sequences=sequences,
        tokens=tokens,
        masked_tokens=masked,
        trained_tokens=tokens - masked,
        spans=_added(shard["spans"] for shard in shards),
        rows_read=documents,
        dropped={},
        noted={},
        tokenizer=None,
        fingerprint=None,
        splits={
            split: {key: sum(shard[key] for shard in own) for key in _COUNTS} | {"shards": len(own)}
            for split, own in splits.items()
        },
        shards=shards,
        unreadable_shards=[finding.shard for finding in summary.unreadable],
        document_lengths=summarize(summary.documents),
        sequence_lengths=summarize(summary.sequences),
        end_marker=None,
        largest_id=None,
        trainers={},
        checked="structure",
        not_checked=[],
        errors=[],
        warnings=[],
    )


def _build(root: str, datasets: list[Facts], counted: Sequence[Facts], summary: IndexSummary) -> Facts:
    records = [each.tokenizer for each in counted]
    agreed = len({record and record["identity"] for record in records}) == 1
    return replace(
        _measured(shown(root).rpartition("/")[2], shown(root), summary),
        kind="build",
        unreadable_shards=[f"{each.name}/{shard}" for each in counted for shard in each.unreadable_shards],
        rows_read=sum(each.rows_read for each in counted),
        dropped=_added(each.dropped for each in counted),
        repeated=sum(each.repeated for each in counted),
        noted=_added(each.noted for each in counted),
        tokenizer=records[0] if agreed else None,
        largest_id=max((each.largest_id for each in datasets if each.largest_id is not None), default=None),
        checked=datasets[0].checked,
        not_checked=list(dict.fromkeys(skipped for each in datasets for skipped in each.not_checked)),
        errors=[finding for each in datasets for finding in each.errors],
        warnings=[finding for each in datasets for finding in each.warnings],
        attributes=attribute_types([each.attributes for each in datasets]),
        datasets=datasets,
        counted=[each.name for each in counted],
    )


def _end_marker(summary: IndexSummary, tokenizer: TokenizerRecord | None, decoder: Decoder | None) -> EndMarker | None:
    ends = summary.ends
    if not (examined := int(ends.counts.sum())):
        return None
    promised = tokenizer.eos if tokenizer else None
    id = int(ends.values[ends.counts.argmax()]) if promised is None else promised
    ending = int(ends.counts[ends.values == id].sum())
    verdict = "recorded" if promised is not None else "likely" if ending >= max(2, _STEADY * examined) else "none"
    data = decoder.bytes_of(id) if decoder else None
    text = None if data is None else data.decode(errors="replace")
    hint = None if tokenizer and tokenizer.identity else _KNOWN_MARKERS.get(id)
    return EndMarker(id, text, verdict, ending, examined, summary.sampled, hint)


def _trainers(summary: IndexSummary, blend: Blend | None, damaged: bool) -> dict[str, Trainer]:
    if damaged or not summary.shards:
        return {}
    names = *TRAINERS, *OWN_FORMATS
    if blend:
        reasons = {name: refusal(blend, name) for name in names}
        return {name: Trainer("no", [reason]) if reason else Trainer("yes", []) for name, reason in reasons.items()}
    trainers, formats = {}, {shard["format"] for shard in summary.shards}
    obstacles = [*(other_format(name) for name, own in OWN_FORMATS.items() if formats != {own}), *summary.obstacles]
    for name in names:
        own = sorted((each for each in obstacles if name in each.trainers), key=lambda each: not each.refused)
        verdict = "yes" if not own else "no" if own[0].refused else "differently"
        trainers[name] = Trainer(verdict, [f"{each.cause}. {each.remedy}" for each in own[:3]])
    return trainers


def _mix(name: str, blend: Blend) -> Mix:
    draws, epochs, sources, splits = blend.draws(), blend.epochs(), [], {}
    for source in blend.sources_of(TRAIN):
        tokens = source.portions[TRAIN].tokens + source.portions[TRAIN].remainder
        sources.append(MixtureSource(source.name, tokens, source.share, draws[source.name], epochs[source.name]))
    for split, samples in blend.samples.items():
        portions = [source.portions[split] for source in blend.sources if split in source.portions]
        room = 0 if blend.preference else blend.sequence_length * sum(portion.samples for portion in portions)
        used, remainder = sum(portion.tokens for portion in portions), sum(portion.remainder for portion in portions)
        splits[split] = MixtureSplit(samples, used / room if room else None, room and room - used, remainder)
    settings = blend.sequence_length, blend.packing, blend.order, blend.seed
    return Mix(*settings, sources, splits, timeline(name, blend), exposures(blend))
