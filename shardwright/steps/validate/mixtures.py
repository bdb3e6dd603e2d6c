"""What is to be checked of a mixture: its own files, the shards behind its links, and the paths in its configs."""

import ast
import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import yaml

from shardwright.core.step import Scope
from shardwright.errors import DataError, Error, SettingError
from shardwright.reading.manifests import MANIFEST, UNFINISHED, file_faults, read_manifest, refuse_unfinished
from shardwright.reading.mixtures.mixture import Mixture
from shardwright.steps.open import Open, anchored
from shardwright.steps.validate.corpus import Corpus, Subject
from shardwright.steps.validate.findings import Finding
from shardwright.storage import remote
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file, is_folder, is_url, listing, locate, real_location
from shardwright.trainers.megatron import BLENDS, prefixes_in

_RELOCATE = "Run `shardwright relocate` on the build"


def corpus_with_mixtures(opening: Open, scope: Scope) -> tuple[Corpus, list[Mixture]]:
    """All that the paths name, and the mixtures among it, which `opening` itself would refuse or pass over."""
    corpus, split = Corpus(), opening.split
    places = list(map(locate, anchored(opening.path, scope.base)))
    with remote.listings(places):
        found = {place: _mixture_at(place.removesuffix(f"/{MANIFEST}")) for place in places}
        named, others = [*filter(None, found.values())], [place for place in places if not found[place]]
        inside = [mixture for place in others for mixture in _mixtures_in(place)]
    if others:
        try:
            corpus.add_catalog(opening.model_copy(update={"path": others}).catalog(scope, strict=False))
        except SettingError as error:
            if error.setting != "path" or len(others) > 1 or not inside:
                raise
            named, inside = [*named, *inside], []  # the output holds only mixtures
    elif opening.dtype or opening.index_file:
        raise SettingError("dtype" if opening.dtype else "index_file", "a mixture records its own. Leave this out.")
    with remote.listings():
        owned = {real_location(subject.ref.data) for subject in corpus.subjects} if inside else set()
        for mixture in inside:
            members = (m for source in mixture.sources for m in source.members if split in (None, m.split))
            is_covered = all(real_location(mixture.unchecked_ref(member).data) in owned for member in members)
            _add_mixture(corpus, mixture, not is_covered, split)
        for mixture in named:
            _add_mixture(corpus, mixture, True, split)
    return corpus, [*named, *inside]


def _mixture_at(folder: str) -> Mixture | None:
    """None also where the manifest is damaged, which the search for datasets reports."""
    with suppress(DataError, KeyError, TypeError, AttributeError):
        if (is_folder(folder) or remote.is_web(folder)) and (manifest := read_manifest(folder)):
            return Mixture.of(folder, manifest) if manifest.get("mixture") else None
    return None


def _mixtures_in(output: str) -> list[Mixture]:
    if not is_folder(output) or is_file(f"{output}/{MANIFEST}"):
        return []
    found: list[Mixture] = []
    for name in (name for name, is_inner in listing(output).items() if is_inner):
        with suppress(Error):  # the search for datasets reports a folder that can't be read
            found += filter(None, [_mixture_at(f"{output}/{name}")])
    return found


def _add_mixture(corpus: Corpus, mixture: Mixture, with_shards: bool, split: str | None) -> None:
    """Without `with_shards`, the files that it links to are left to the datasets that own them."""
    folder = mixture.folder
    try:
        refuse_unfinished(folder)
    except DataError as error:
        corpus.findings.append(replace(Finding.of_error("", folder, error), check="unfinished"))
    if with_shards and split is not None and split not in mixture.samples:
        raise SettingError("split", f"{folder} has no split {split!r}, only {', '.join(map(repr, mixture.samples))}.")
    members = [member for source in mixture.sources for member in source.members]
    chosen = [member for member in members if with_shards and split in (None, member.split)]
    unread = {name for member in {*members} - {*chosen} for name in member.files.values()}
    corpus.checksums |= {
        f"{folder}/{name}": file["blake3"]
        for name, file in mixture.listed.items()
        if file.get("blake3") and name not in unread and (with_shards or "sample" not in file)
    }
    for member in chosen:
        ref = replace(mixture.unchecked_ref(member), name=member.stem, label=member.name).pinned()
        corpus.subjects.append(Subject(ref, mixture.vocab_size, is_view=True, has_repeats=True))
    corpus.add([], {}, file_faults(folder, mixture.listed.values()))
    if not is_file(f"{folder}/{UNFINISHED}"):
        corpus.findings += config_findings(folder, (read_manifest(folder) or {}).get("located", []))


def config_findings(folder: str, configs: Sequence[str]) -> Iterator[Finding]:
    """A path outside the output is only a warning, since `root` may say that the trainer sees it there."""
    here = remote.redact(folder) if is_url(folder) else folder
    output, real_output = os.path.dirname(here), os.path.realpath(os.path.dirname(here))
    for name in configs:
        file = f"{folder}/{name}"
        if name.startswith("fast_llm_config") and is_file(file):
            continue  # it names only links beside it
        if not is_file(file):
            if name == BLENDS or not is_url(folder):  # a bucket has only Megatron's
                yield Finding("config-paths", "", file, "", "this config is missing", f"{_RELOCATE}.")
            continue
        try:
            paths = _named_files(name, (storage := open_storage(file)).read(0, storage.size))
        except (ValueError, SyntaxError, TypeError, AttributeError, yaml.YAMLError):
            yield Finding("config", "", file, "", "this config can't be parsed", f"{_RELOCATE}.")
            continue
        inside = [path for path in paths if path.startswith(f"{output}/")]
        if gone := [path for path in inside if not _exists(os.path.dirname(folder) + path[len(output) :])]:
            remedy = f"Restore it, or run the pipeline again. If the mixture was renamed: {_RELOCATE.lower()}."
            yield Finding("config", "", file, "", f"it names {gone[0]}, which is gone", remedy, len(gone))
        outside = [path for path in paths if not path.startswith(f"{output}/")]
        if elsewhere := [path for path in outside if not _reaches(path, real_output)]:
            state = "is gone" if not is_url(elsewhere[0]) and not os.path.exists(elsewhere[0]) else "is in another copy"
            remedy = f"{_RELOCATE}, unless the trainer will see it there."
            cause = f"it names {elsewhere[0]}, which {state}"
            yield Finding("config-paths", "", file, "", cause, remedy, len(elsewhere))


def _exists(location: str) -> bool:
    return is_file(location) or is_folder(location)


def _reaches(path: str, real_output: str) -> bool:
    """Whether it is only another way into the output."""
    parts = path.split("/")
    above = ("/".join(parts[:end]) for end in range(2, len(parts)))
    return os.path.exists(path) and any(os.path.realpath(folder) == real_output for folder in above)


def _named_files(name: str, text: bytes) -> list[str]:
    """The absolute paths and URLs in a config, but for those of caches."""
    named: list[object] = []
    if name == BLENDS:
        named = [prefix + suffix for prefix in prefixes_in(text) for suffix in (".bin", ".idx")]
    elif name.endswith(".args"):
        named = [word for word in shlex.split(os.fsdecode(text)) if word.endswith(f"/{BLENDS}")]
    elif name.endswith(".py"):
        named = [node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant)]
    elif name.endswith((".yaml", ".json")):
        named = [token.value for token in yaml.scan(text) if isinstance(token, yaml.ScalarToken)]
    return [path for path in dict.fromkeys(map(str, named)) if path.startswith("/") or is_url(path)]
