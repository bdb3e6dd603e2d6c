"""gigatoken's `encode_files`, then megatron-core's builder: engine_megatron.py CORPUS TOKENIZER EOS

That is the job of Megatron's preprocess_data_fast.py. The released builder has no call for a whole batch, so this gives
it the quickest input that it takes: many documents as one array.
"""

import sys

import gigatoken
import numpy as np
from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder

DOCUMENTS_A_CALL = 256  # whose copies stay in the processor's cache


def main(corpus: str, tokenizer: str, eos: str) -> None:
    engine = gigatoken.Tokenizer(tokenizer)
    [end] = engine.encode(eos)
    documents = engine.encode_files(gigatoken.JsonlFileSource([corpus], field="text")).layout
    tokens, offsets = documents.content.data, documents.offsets.data
    builder = IndexedDatasetBuilder("corpus.bin", dtype=DType.optimal_dtype(engine.vocab_size))
    for first in range(0, len(offsets) - 1, DOCUMENTS_A_CALL):
        edges = offsets[first : first + DOCUMENTS_A_CALL + 1]
        marked = np.insert(tokens[edges[0] : edges[-1]], edges[1:] - edges[0], end)
        builder.add_document(marked, (np.diff(edges) + 1).tolist())
    builder.document_indices = list(range(len(offsets)))  # each sequence is a document
    builder.finalize("corpus.idx")


if __name__ == "__main__":
    main(*sys.argv[1:])
