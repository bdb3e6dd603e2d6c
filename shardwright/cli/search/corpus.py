"""The shards to search, and the vocabulary of each."""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from shardwright.errors import ConfigError, DataError
from shardwright.reading.catalog import Catalog, NotFound, discover
from shardwright.reading.manifests import MANIFEST, read_manifest
from shardwright.reading.refs import ShardRef
from shardwright.reading.search import Finders, kept_vocabulary
from shardwright.storage.locations import is_folder, is_url, locate
from shardwright.text.search.finders import Finder
from shardwright.text.vocabulary import Vocabulary

Shards = list[tuple[ShardRef, str]]  # each with the folder that may keep its tokenizer


def open_corpus(path: str, split: str | None, index_file: Sequence[str], dtype: str | None) -> Shards:
    folder = locate(path).removesuffix(f"/{MANIFEST}")
    if mixed := is_folder(folder) and (read_manifest(folder) or {}).get("mixture"):
        from shardwright.reading.mixtures.mixture import Mixture

        mixture = Mixture.open(folder)
        catalog = Catalog(path, [mixture.ref(member) for source in mixture.sources for member in source.members])
    else:
        try:
            catalog = discover(path, index_file or None, dtype)
        except NotFound as error:
            raise ConfigError(str(error)) from None
    try:
        refs = catalog.shards if split is None else catalog.select(split)
    except DataError as error:
        raise ConfigError(str(error)) from None
    return [(ref, folder if mixed else os.path.dirname(ref.index or ref.data)) for ref in refs]


def refuse_windows(shards: Shards) -> None:
    """A takedown by their ids would drop the wrong rows. A mixture's links lead to the datasets that say so."""
    files = (ref.index or ref.data for ref, _ in shards)
    for folder in dict.fromkeys(os.path.dirname(file if is_url(file) else os.path.realpath(file)) for file in files):
        if (read_manifest(folder) or {}).get("windows"):
            raise ConfigError(
                f"{folder} holds windows across documents. Each has only the id of its first row, so --ids would "
                "name the wrong rows. Search the dataset that they were cut from."
            )


def finders_of(shards: Shards, finders: Finders, tokenizer: str | None) -> list[Finder]:
    named = _named_vocabulary(tokenizer) if tokenizer else None

    @cache
    def finder_in(folder: str) -> Finder:
        vocabulary = kept_vocabulary(folder)
        if named:  # only the corpus can know which markers it was given
            vocabulary = Vocabulary(named.tokenizer, vocabulary.record) if vocabulary else named
        if not (finder := finders.of(vocabulary)):
            raise ConfigError(
                f"{folder} keeps no tokenizer, so its text is not known. "
                "Name the one that made it with --tokenizer, or search for IDs with --tokens."
            )
        return finder

    return [finder_in(folder) for _, folder in shards]


def _named_vocabulary(name: str) -> Vocabulary:
    """As `open` makes it, so that the two agree on a document's text."""
    from shardwright.core.tokenizers import record_of
    from shardwright.tokenization.files import find_tokenizer
    from shardwright.tokenization.summary import prepare

    files = find_tokenizer(name, None, Path.cwd())
    prepared = prepare(files, "text", False, False)
    return Vocabulary(prepared.encoder.definition.text, record_of(files, prepared).model_dump())
