"""`datasets.map` with `tokenizers`, then megatron-core's builder: datasets_megatron.py CORPUS TOKENIZER EOS CORES

It shares no code with shardwright, so the `exact` suite takes its output as the right answer.
"""

import os
import sys
from functools import cache

import datasets
import numpy as np
from megatron.core.datasets.indexed_dataset import DType, IndexedDatasetBuilder
from tokenizers import Tokenizer


@cache
def load(path: str) -> Tokenizer:
    tokenizer = Tokenizer.from_file(path)
    tokenizer.encode_special_tokens = True  # a quoted marker stays text, as it does in shardwright by default
    return tokenizer


def encode(texts: list[str], path: str, eos: str) -> dict[str, list[np.ndarray]]:
    tokenizer = load(path)
    end = tokenizer.token_to_id(eos)
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return {"ids": [np.array([*encoding.ids, end], np.int32) for encoding in encodings]}


def main(corpus: str, tokenizer: str, eos: str, cores: str) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # the processes already fill the cores
    rows = datasets.Dataset.from_json(corpus, cache_dir="cache")
    documents = rows.map(
        encode,
        fn_kwargs={"path": tokenizer, "eos": eos},
        input_columns="text",
        remove_columns=rows.column_names,
        batched=True,
        batch_size=100,
        num_proc=int(cores),
    )
    builder = IndexedDatasetBuilder("corpus.bin", dtype=DType.optimal_dtype(load(tokenizer).get_vocab_size()))
    for batch in documents.with_format("arrow").iter(1000):
        for document in batch["ids"]:
            builder.add_document(document.values.to_numpy(), [len(document)])
    builder.finalize("corpus.idx")


if __name__ == "__main__":
    main(*sys.argv[1:])
