"""Describing a maker's tokenizer as a tokenizer.json."""

from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from shardwright.tokenization.makers import Maker


def converted(
    maker: Maker, model: dict[str, Any], added: Mapping[str, int], ordinary: Collection[str] = (), **parts: Any
) -> bytes:
    """A tokenizer.json with these `parts`. The `added` tokens are special, but for the `ordinary` ones."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokens = sorted(added, key=added.__getitem__)
    listed = [{"id": added[token], "content": token, **flags, "special": token not in ordinary} for token in tokens]
    file = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": listed, **parts}
    file["post_processor"] = next((_beginning_with(t, added[t]) for t in tokens if added[t] == maker.bos), None)
    return msgspec.json.encode(file | {"model": {"maker": maker} | model})


def merges_of(ranks: Mapping[str, int]) -> list[tuple[str, str]]:
    """Every split of a token into two tokens, by the token's rank and then by those of its parts.

    Both libraries merge any two neighbours that make a token. Only one split of a token can ever come up, so the order
    among its splits changes no ID. It is that of transformers, so that both conversions have one identity.
    """
    merges = []
    for token in sorted(ranks, key=ranks.__getitem__):
        splits = [
            (token[:at], token[at:]) for at in range(1, len(token)) if token[:at] in ranks and token[at:] in ranks
        ]
        merges += sorted(splits, key=lambda pair: ranks[pair[0]]) if len(splits) > 1 else splits
    return merges


def _beginning_with(token: str, id: int) -> dict[str, Any]:
    first, second = (
        [{"SpecialToken": {"id": token, "type_id": number}}, {"Sequence": {"id": name, "type_id": number}}]
        for number, name in enumerate("AB")
    )
    named = {token: {"id": token, "ids": [id], "tokens": [token]}}
    return {"type": "TemplateProcessing", "single": first, "pair": first + second, "special_tokens": named}
