"""What the makers of well-known tiktoken files keep in their code: the pattern and the special tokens."""

from collections.abc import Mapping
from dataclasses import dataclass

import msgspec
from blake3 import blake3

from shardwright.tokenization.patterns import REGEXES


@dataclass(frozen=True)
class Conventions:
    pattern: str
    specials: Mapping[str, int]
    bos: str | None = None
    eos: str | None = "<|endoftext|>"
    nfc: bool = False


def conventions_of(ranks: Mapping[bytes, int]) -> Conventions | None:
    """Those of Llama 3, Llama 4 or Qwen, if these are all of its ranks and no others."""
    digest = blake3(msgspec.json.encode(sorted((rank, token) for token, rank in ranks.items()))).hexdigest(16)
    make = {
        "5b772079c4b522e04621afc9f81c2495": _llama3,
        "fdf82b6ceff4b1a267132902a6be6de8": _llama4,
        "93fd951c908a8766cb320798c51b70b1": _qwen,
    }.get(digest)
    return make() if make else None


def _llama3() -> Conventions:
    names = ["begin_of_text", "end_of_text", *_reserved("", 0, 2), "finetune_right_pad_id", "step_id"]
    names += ["start_header_id", "end_header_id", "eom_id", "eot_id", "python_tag", "image", *_reserved("", 2, 246)]
    return Conventions(REGEXES["llama3"], _numbered(names, 128_000), "<|begin_of_text|>", "<|end_of_text|>")


def _llama4() -> Conventions:
    names = ["begin_of_text", "end_of_text", "fim_prefix", "fim_middle", "fim_suffix"]
    names += ["header_start", "header_end", "eom", "eot", "step", *_reserved("text_post_train_", 0, 6)]
    names += ["python_start", "python_end", "finetune_right_pad", *_reserved("text_post_train_", 8, 69)]
    names += ["image_start", "image_end", *_reserved("vision_", 0, 2), "tile_x_separator", "tile_y_separator"]
    names += [*_reserved("vision_", 2, 6), "image", *_reserved("vision_", 6, 7), "patch"]
    names += [*_reserved("vision_", 7, 1048), *_reserved("reasoning_", 0, 8)]
    names += ["reasoning_thinking_start", "reasoning_thinking_end", *_reserved("", 0, 904)]
    return Conventions(REGEXES["o200k"], _numbered(names, 200_000), "<|begin_of_text|>", "<|end_of_text|>")


def _qwen() -> Conventions:
    names = ["endoftext", "im_start", "im_end", *(f"extra_{number}" for number in range(205))]
    return Conventions(REGEXES["qwen2"], _numbered(names, 151_643), nfc=True)


def _reserved(group: str, first: int, stop: int) -> list[str]:
    return [f"{group}reserved_special_token_{number}" for number in range(first, stop)]


def _numbered(names: list[str], first: int) -> dict[str, int]:
    return {f"<|{name}|>": id for id, name in enumerate(names, first)}
