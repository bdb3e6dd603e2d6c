"""Between the plain documents of `tests.independent` and shardwright's batches."""

import numpy as np

from shardwright.batches.documents import Documents, Origins
from shardwright.batches.ragged import Ragged
from tests.independent import KINDS, as_documents, joined, running


def batch_of(documents, first=0):
    """Document n comes from row n + 1 of one of three files, and every fifth has an id of its own."""
    documents, numbers = as_documents(documents), np.arange(first, first + len(documents))
    ids = Ragged.from_strings([f"é{n}" if n % 5 == 4 else "" for n in numbers])
    origins = Origins(["c:", "b:", "a:", "unused:"], 2 - numbers % 3, numbers + 1, ids if len(ids.values) else None)
    spans = {
        kind: Ragged(
            np.array([span for document in documents for span in document.get(kind, [])], np.int64).reshape(-1, 2),
            np.array(running(len(document.get(kind, [])) for document in documents)),
        )
        for kind in KINDS
        if any(kind in document for document in documents)
    }
    tokens = np.array([token for document in documents for token in joined(document)], np.int64)
    lengths = np.array([len(sequence) for document in documents for sequence in document["sequences"]], np.int64)
    return Documents(tokens, lengths, np.array(running(len(d["sequences"]) for d in documents)), origins, spans)


def id_of(number):
    return f"é{number}" if number % 5 == 4 else f"{'abc'[number % 3]}:{number + 1}"


def plain(*batches):
    documents = []
    for batch in batches:
        sequences = Ragged.from_lengths(batch.tokens, batch.lengths)
        for d in range(len(batch)):
            spans = {kind: list(map(tuple, spans[d].tolist())) for kind, spans in batch.spans.items() if len(spans[d])}
            documents.append({"sequences": [sequences[s].tolist() for s in range(*batch.bounds[d : d + 2])], **spans})
    return documents


def append_in_pieces(writer, documents, size, start=0):
    for first in range(start, len(documents), size):
        writer.append(batch_of(documents[first : first + size], first))
