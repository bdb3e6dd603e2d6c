"""Random corpora for any registered format, by what the format states that it holds."""

import os

import numpy as np

from shardwright.formats import registry
from shardwright.formats.shard_writer import ShardWriter
from tests import independent
from tests.formats.batching import append_in_pieces
from tests.independent import KINDS, joined, random_documents

NAMES = [format.name for format in registry.every_format()]
WRITTEN = [format.name for format in registry.writable()]
# A format that is only read needs an independent writer here.
ONLY_READ = {
    "legacy": lambda stem, documents, dtype: independent.write_legacy(stem, documents, dtype),
    "fairseq": lambda stem, documents, dtype: independent.write_fairseq(stem, list(map(joined, documents)), dtype),
    "raw": lambda stem, documents, dtype: independent.write_raw(f"{stem}.bin", stream(documents), dtype),
}


def stream(documents):
    return [token for document in documents for token in joined(document)]


def dtypes_of(format):
    return format.dtypes or ("uint16", "int32")


def corpus_for(format, rng, count, dtype):
    kinds = format.span_kinds[: rng.choice([0, 1, len(KINDS)])]
    largest = min(int(np.iinfo(dtype).max), 2**31 - 1 if dtype == "uint32" else 2**63 - 1)  # Megatron's index is signed
    documents = random_documents(rng, count, largest, format.holds_sequences, kinds)
    return [*documents, {"sequences": [[1]]}] if len(kinds) < 2 and not stream(documents) else documents


def write(format, folder, documents, dtype):
    """As another program's files: with no manifest and no trace. Returns the settings that open them."""
    folder.mkdir()
    if format.dtypes:
        with ShardWriter(folder, "c", format, dtype) as writer:
            append_in_pieces(writer, documents, 3)
            kept = writer.seal().files
        for path in [path for path in folder.rglob("*") if path.is_file()]:
            if path.name not in kept:
                path.unlink()
    else:
        ONLY_READ[format.name](folder / "c", documents, dtype)
    return {"dtype": dtype} if format is registry.named("raw") else {}


def meaning(documents, marked=True):
    """All that a trainer can tell. Spans count by the tokens that they cover, since a mask joins those that touch."""
    if not marked:
        return stream(documents)
    return [
        {"sequences": document["sequences"]}
        | {kind: {at for span in document[kind] for at in range(*span)} for kind in KINDS if document.get(kind)}
        for document in documents
    ]


def damages(path, rng):
    """Changes each byte of the file in turn, then cuts it to each length, and restores it. Yields whether it is cut."""
    content = path.read_bytes()
    with path.open("r+b", buffering=0) as file:
        for position, byte in enumerate(content):
            os.pwrite(file.fileno(), bytes([byte ^ rng.choice([1, 2, 128, 255, rng.randint(1, 255)])]), position)
            yield False
            os.pwrite(file.fileno(), bytes([byte]), position)
        for size in reversed(range(len(content))):
            file.truncate(size)
            yield True
    path.write_bytes(content)
