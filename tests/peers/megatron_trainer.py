"""Stands in for Megatron-LM's trainer, which needs GPUs: its flags, and how it sizes and starts its datasets."""

import argparse
import json
import shlex
from dataclasses import dataclass, field
from types import SimpleNamespace

from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from megatron.core.datasets.utils import get_blend_from_list
from megatron.core.tokenizers.text.utils.build_tokenizer import build_tokenizer


def arguments(*files, more=""):
    parser = argparse.ArgumentParser()
    for flag in ("per-split-data-args-path", "data-cache-path", "tokenizer-type", "tokenizer-model"):
        parser.add_argument(f"--{flag}")
    for flag in ("seq-length", "seed", "train-samples", "vocab-size", "null-tokenizer-eod-id", "eval-interval"):
        parser.add_argument(f"--{flag}", type=int)
    parser.add_argument("--global-batch-size", type=int)
    parser.add_argument("--exit-interval", type=int)
    parser.add_argument("--phase-transition-iterations", type=lambda text: [*map(int, text.split(","))], default=[])
    parser.add_argument("--eval-iters", type=int, default=100)
    parser.add_argument("--mid-level-dataset-surplus", type=float, default=0.005)
    parser.add_argument("--validation-set-names", nargs="+")
    for flag in ("multiple-validation-sets", "full-validation", "tokenizer-hf-no-include-special-tokens"):
        parser.add_argument(f"--{flag}", action="store_true")
    return parser.parse_args(shlex.split(" ".join([*(file.read_text() for file in files), more])))


def tokenizer(args):
    if args.tokenizer_type in (None, "NullTokenizer"):  # the pinned megatron-core's takes no end marker
        return SimpleNamespace(vocab_size=args.vocab_size, eod=args.null_tokenizer_eod_id, unique_identifiers={})
    unset = dict.fromkeys(["vocab_file", "merge_file", "tokenizer_special_tokens", "tokenizer_metadata"])
    renamed = {
        "tokenizer_hf_use_fast": True,
        "tokenizer_hf_include_special_tokens": not args.tokenizer_hf_no_include_special_tokens,
    }
    return build_tokenizer(SimpleNamespace(**vars(args), **unset, **renamed, trust_remote_code=False))


def build(args, sizes, cached=False):
    with open(args.per_split_data_args_path) as file:
        blends = json.load(file)
    config = GPTDatasetConfig(
        random_seed=args.seed,
        sequence_length=args.seq_length,
        blend_per_split=[get_blend_from_list(blends[split]) for split in ("train", "valid", "test")],
        path_to_cache=args.data_cache_path if cached else None,
        mid_level_dataset_surplus=args.mid_level_dataset_surplus,
        tokenizer=tokenizer(args),
        reset_position_ids=False,
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
        multiple_validation_sets=args.multiple_validation_sets,
        full_validation=args.full_validation,
    )
    return BlendedMegatronDatasetBuilder(GPTDataset, sizes, lambda: True, config).build()


def tokens(dataset, position):
    sample = dataset[position]
    return [*sample["tokens"].tolist(), int(sample["labels"][-1])]


@dataclass
class Checkpoint:
    """Launches follow `get_train_valid_test_num_samples` and `build_train_valid_test_data_loaders` in training.py."""

    step: int = 0
    validated: list = field(default_factory=list)

    def launch(self, *files, more=""):
        """Runs until Megatron would exit, and returns the samples that it trained on."""
        args = arguments(*files, more=more)
        batch, transitions = args.global_batch_size, args.phase_transition_iterations
        steps, evaluated = args.train_samples // batch, args.eval_iters * batch
        edges = [0, *(step * batch for step in transitions), args.train_samples]
        begin = max(edge for edge in edges if edge <= self.step * batch)
        end = min(edge for edge in edges if edge > self.step * batch)
        train, valid, _ = build(args, [end - begin, (steps // args.eval_interval + 1) * evaluated, evaluated])
        trained = []
        while self.step < steps:
            trained += [tokens(train, self.step * batch - begin + n) for n in range(batch)]
            self.step += 1
            if self.step % args.eval_interval == 0:  # the validation sampler does not start again with a phase
                self.validated += [tokens(valid, len(self.validated) + n) for n in range(evaluated)]
            if self.step in transitions or (args.exit_interval and self.step % args.exit_interval == 0):
                break
        return trained
