"""The keys of each range of documents. They are kept from build to build, under the checksums of their shard."""

import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from os.path import realpath
from pathlib import Path

import numpy as np

from shardwright import __version__
from shardwright.batches.chunking import chunks
from shardwright.batches.ragged import Array
from shardwright.core.dataset import StoredDataset
from shardwright.core.digests import Digests, input_file
from shardwright.reading.refs import ShardRef
from shardwright.reading.scan import word_blocks
from shardwright.schemas.manifest import FileRecord, LinkRecord
from shardwright.steps.deduplicate.corpus import ComparedCorpus
from shardwright.steps.deduplicate.minhash import Bands
from shardwright.storage.checksums import checksum_bytes, checksum_json
from shardwright.storage.durable import write_whole
from shardwright.storage.remote import Pinned, redact
from shardwright.text.hashing import ngrams
from shardwright.writers.views.scan import ScanRange

NO_WORDS = 0  # every key of such a document
_AT_ONCE = 1024  # documents: a signature is larger than a tiny one


def identify_shards(dataset: StoredDataset, digests: Digests, settings: object) -> dict[str, str]:
    """By each shard's name, a digest of all that decides its keys. No byte of an opened corpus is taken on trust."""
    known = {}
    if dataset.folder and dataset.manifest:  # the run has checked these
        listed: list[FileRecord | LinkRecord] = [*dataset.manifest.every_file(), *dataset.manifest.every_link()]
        known = {f"{dataset.folder}/{file.path}": file.blake3 for file in listed if file.blake3}
    opened = {realpath(file): file for file in dataset.unhashed}
    unknown = {}
    for file in (file for ref in dataset.shards for file in _files(ref)):
        if isinstance(file, Pinned) and file.info.version:
            known[file] = f"{redact(file)} {file.info.stamp}"
        elif file not in known or realpath(file) in opened:
            unknown[file] = input_file(opened.get(realpath(file), file))
    known.update(zip(unknown, digests.of_inputs(list(unknown.values())), strict=True))
    common = checksum_json([__version__, unicodedata.unidata_version, settings])
    return {
        ref.name: checksum_json([common, [known[file] for file in _files(ref)], ref.dtype, ref.documents])
        for ref in dataset.shards
    }


def _files(ref: ShardRef) -> list[str]:
    return [ref.data, ref.index] if ref.index else [ref.data]


def delete_others(folder: Path, wanted: Iterable[Path]) -> None:
    for path in set(folder.glob("*")).difference(wanted):
        path.unlink()


def keys_of(documents: ScanRange, corpus: ComparedCorpus, bands: Bands, kept: Path) -> Array:
    """A row for each document, from the file `kept` if that is whole."""
    size = 8 * bands.count * len(documents)
    with suppress(FileNotFoundError):
        data = kept.read_bytes()
        if data[size:] == checksum_bytes(data[:size]).encode():
            return np.frombuffer(data, "<u8", size // 8).reshape(-1, bands.count)
    keys = compute_keys(documents, corpus, bands)
    write_whole(kept, (data := keys.tobytes()) + checksum_bytes(data).encode())
    return keys


def compute_keys(documents: ScanRange, corpus: ComparedCorpus, bands: Bands) -> Array:
    vocabulary, shard = corpus.member_of(documents.first).vocabulary, documents.ref.open(check=False)
    keys = np.full((len(documents), bands.count), NO_WORDS, "<u8")
    for first, words in word_blocks(shard, documents.start, documents.stop, vocabulary):
        block, worded = ngrams(words, corpus.ngram, short=True), np.flatnonzero(words.lengths)
        for low, high in chunks(0, len(worded), _AT_ONCE):
            keys[first - documents.start + worded[low:high]] = bands.keys(block.take(worded[low:high]))
    return keys
