"""The files that the manual's examples name, made from the demo data."""

import itertools
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from tokenizers import Tokenizer

import shardwright
from tests.independent import write_legacy, write_llm_c, write_megatron, write_raw
from tests.project import encoded, json_lines
from tests.tokenization.maker_files import ranks, tiktoken_file

ROOT = Path(__file__).parents[2]
DATASET_CARD = "---\nconfigs:\n- config_name: sample-10BT\n  data_files: [{split: train, path: '*.jsonl'}]\n---\n"
PREPARE = "dataset: {path: json, data_files: data/sample.jsonl}\ntokenizer: {path: data/tokenizer}\nadd_bos: false\n"


def fill(folder):
    """A clone in which the demo has run, with a user's own files beside it. `bucket/` stands for `s3://`."""
    shutil.copytree(ROOT / "data", folder / "data")
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("build"))
    shutil.copy(ROOT / "pipeline.yaml", folder)
    shardwright.Pipeline.load(folder / "pipeline.yaml").run()

    texts = [json.loads(line)["text"] for line in (ROOT / "data/sample.jsonl").read_bytes().splitlines()]
    # Enough documents that a split of one in a thousand is not empty.
    many = [f"{first[:100]}\n{second[:100]}" for first, second in itertools.permutations(texts, 2)]
    for name, content in _text_files(texts, many).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    _token_files(folder, texts, many[::4])


def _text_files(texts, many):
    crawl = [
        {"text": text, "content": text, "meta": {"url": f"page-{n}"}, "score": n % 5, "language": "en"}
        for n, text in enumerate(many)
    ]
    packed = zstandard.compress(json_lines(crawl))
    return {
        "data.jsonl": json_lines(texts),
        "data/pages.jsonl.zst": packed,
        "data/web/pages.jsonl.zst": packed,
        "data/code/files.jsonl": json_lines(many[::4]),
        "data/answers.jsonl": json_lines({"question": text[:30], "answer": text[30:]} for text in texts),
        "bucket/crawl/2026/pages.jsonl.zst": zstandard.compress(json_lines(crawl[:100])),
        "HuggingFaceFW/fineweb/README.md": DATASET_CARD.encode(),  # a local folder wins over the hub
        "HuggingFaceFW/fineweb/pages.jsonl": json_lines(texts),
        "ours.tiktoken": tiktoken_file(ranks()),
        "prepare.yaml": PREPARE.encode(),
        "takedown.txt": b"web_0/doc-3\n",
    }


def _token_files(folder, texts, many):
    documents = encoded(many)
    write_megatron(folder / "corpora/web/web_0", documents[:1000])
    write_megatron(folder / "corpora/web/web_1", documents[1000:1200])
    write_megatron(folder / "corpora/code/code_0", documents[1200:])
    write_legacy(folder / "corpora/legacy/shard_0", documents[:50])
    shutil.copytree(folder / "build/corpus", folder / "bucket/corpora/web")

    gpt2 = Tokenizer.from_pretrained("openai-community/gpt2")
    ids = [[*found.ids, gpt2.token_to_id("<|endoftext|>")] for found in gpt2.encode_batch(texts)]
    write_raw(folder / "train.bin", list(itertools.chain(*ids)))
    stream = [token for each in ids for token in (each[-1], *each[:-1])]
    write_llm_c(folder / "fineweb10B/fineweb_val_000000.bin", stream[:3000])
    write_llm_c(folder / "fineweb10B/fineweb_train_000001.bin", stream[3000:])
    pq.write_table(pa.table({"input_ids": ids, "spans": [[[0, 2]]] * len(ids)}), folder / "data/ids.parquet")
