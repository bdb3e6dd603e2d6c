"""Finds documents by tag or by id, and says what is known of one that is not there."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from shardwright.cli.show.ancestry import stored_sources
from shardwright.cli.show.exhibits import FoundDocument, attribute_lines
from shardwright.cli.text import counted
from shardwright.errors import ConfigError, DataError, did_you_mean
from shardwright.reading.by_id import documents_with_id
from shardwright.reading.manifests import Manifest, shards_of_manifest
from shardwright.reading.refs import ShardRef
from shardwright.reading.windows import RowFinder, sequences_within
from shardwright.storage.files import open_storage
from shardwright.storage.locations import is_file

_TAG = re.compile(r"(.+)/doc-([0-9]{1,18})(?:/seq-([0-9]{1,18}))?", re.DOTALL)


def by_tag(refs: Sequence[ShardRef], tag: str) -> list[FoundDocument]:
    """The documents with this tag. There are several only if a mixture's inputs have shards of the same name."""
    if not (match := _TAG.fullmatch(tag)):
        raise ConfigError(f"{tag!r} is not a tag, which looks like corpus_00000/doc-3. For a row's id, use --id.")
    found, names = [], [ref.label or ref.name for ref in refs]
    problem = f"there is no shard {match[1]!r} here.{did_you_mean(match[1], names)}"
    for ref in (ref for ref, name in zip(refs, names, strict=True) if name == match[1]):
        shard = ref.open()
        document, sequence = int(match[2]) - shard.first_document, int(match[3] or 0)
        if not 0 <= document < shard.num_documents:
            problem = f"the shard has {counted(shard.num_documents, 'documents')}, counted from {shard.first_document}."
        elif (count := int(np.diff(shard.bounds(document, document + 1))[0])) <= sequence and match[3]:
            problem = f"the document has {counted(count, 'sequences')}, counted from 0."
        else:
            found.append(FoundDocument(ref, shard, document, sequence))
    if not found:
        raise DataError(f"{tag}: {problem}")
    return found


def by_id(refs: Sequence[ShardRef], id: str) -> Iterator[FoundDocument]:
    """The documents with this id, and the windows that hold any of such a row."""
    finder = RowFinder(id)
    for ref in refs:
        shard = ref.open(check=False)
        if (row := finder.in_windows(ref)) is None:
            documents = documents_with_id(shard, id)
        else:
            documents = list(dict.fromkeys(map(shard.document_of, sequences_within(shard, row).tolist())))
        for document in documents:
            shard.check()
            yield FoundDocument(ref, shard, document)


def why_absent(manifests: Mapping[str, Manifest], id: str) -> Iterator[str]:
    """Sentences on why no document has this id.

    The search follows each dataset's inputs, as long as they lie beside it and are unchanged.
    """
    for folder, manifest in manifests.items():
        name = os.path.basename(folder)
        drops = ", ".join(f"{count:,} {reason}" for reason, count in manifest["dropped"].items())
        for beside, earlier in stored_sources(folder, manifest):
            if found := next(by_id(shards_of_manifest(beside, earlier), id), None):
                fate = f"left it out ({drops})" if drops else "does not list it"
                if manifest.get("windows") and not any(shard.get("links") for shard in manifest["shards"]):
                    fate = "is a copy, which names each window after its first row"
                yield f"It is {found.tag} in {os.path.basename(beside)}, and {name} {fate}."
                if lines := attribute_lines(found.attributes):
                    yield f"There it has {', '.join(lines)}."
                return
            yield from why_absent({beside: earlier}, id)
        if row := _source_row(folder, id):
            yield row
        elif drops:
            yield f"{name} dropped rows ({drops}), and keeps no list of their ids."


def _source_row(folder: str, id: str) -> str | None:
    from shardwright.schemas.inputs import INPUTS_FILE

    name, _, row = id.rpartition(":")
    if not row.isdecimal() or not is_file(location := f"{folder}/{INPUTS_FILE}"):
        return None
    storage = open_storage(location)
    inputs = json.loads(storage.read(0, storage.size))["inputs"]
    for file in (file for given in inputs for file in given["files"] if file["name"] == name):
        for bad in file["bad_rows"]:
            if bad["row"] == int(row):
                return f"It was dropped as a bad row: {bad['cause']}"
        drops = ", ".join(f"{count:,} {reason}" for reason, count in file["dropped"].items()) or "none"
        return f"{name} gave {file['rows']:,} rows{', up to `limit`' * file['limited']}. Dropped: {drops}."
    return None
