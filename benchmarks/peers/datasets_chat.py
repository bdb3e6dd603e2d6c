"""`datasets.map` over `apply_chat_template` with assistant masks. Writes the totals to counts.json."""

import json
import sys
from pathlib import Path

import pyarrow.compute as pc
from datasets import load_dataset
from transformers import PreTrainedTokenizerFast

corpus, tokenizer_file, template_file, cores = sys.argv[1:]
tokenizer = PreTrainedTokenizerFast(tokenizer_file=tokenizer_file, chat_template=Path(template_file).read_text())


def encode(batch):
    encoded = tokenizer.apply_chat_template(
        batch["messages"], return_dict=True, return_assistant_tokens_mask=True, return_attention_mask=False
    )
    return {name: encoded[name] for name in ("input_ids", "assistant_masks")}


rows = load_dataset("json", data_files=corpus, split="train", cache_dir="cache")
done = rows.map(encode, batched=True, num_proc=int(cores), remove_columns=rows.column_names)
masks = pc.list_flatten(done.data.column("assistant_masks"))
Path("counts.json").write_text(json.dumps({"tokens": len(masks), "trained": pc.sum(masks).as_py()}))
