"""Times random samples in one process, without imports, into seconds.json: samplers.py MIXTURE PREFIX ROUNDS"""

import json
import statistics
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig

import shardwright

SAMPLES = 10_000
VOCAB_SIZE = 50_257


def gpt_dataset(prefix: str, length: int) -> GPTDataset:
    """At its quickest: no attention mask, and positions and a loss mask that it makes once and keeps."""
    config = GPTDatasetConfig(
        random_seed=1234,
        sequence_length=length,
        blend=([prefix], None),
        split="1,0,0",
        path_to_cache="cache",
        tokenizer=SimpleNamespace(vocab_size=VOCAB_SIZE, eod=VOCAB_SIZE - 1, unique_identifiers={}),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, [SAMPLES, 0, 0], lambda: True, config).build()[0]


def main(mixture: str, prefix: str, rounds: str) -> None:
    ours = shardwright.samples(mixture)
    length = len(ours[0]["input_ids"])
    contenders = {"shardwright": ours, "GPTDataset": gpt_dataset(prefix, length)}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(int(rounds) + 1):
        for name, samples in contenders.items():
            start = time.process_time()
            for number in range(SAMPLES):
                sample = samples[number]
            seconds[name].append((time.process_time() - start) / SAMPLES)
            if len(sample["labels"]) != length:
                sys.exit(f"{name} gave a sample of another length.")
    warm = {name: statistics.median(runs[1:]) for name, runs in seconds.items()}
    Path("seconds.json").write_text(json.dumps(warm))


if __name__ == "__main__":
    main(*sys.argv[1:])
