"""Vocabularies of ranked bytes, as tiktoken takes them: tiktoken files and tekken.json."""

import binascii
from collections.abc import Mapping, Sequence
from itertools import pairwise

import msgspec

from shardwright.tokenization.describing import converted, merges_of
from shardwright.tokenization.makers import RESPELLED, Maker

# What a tekken.json up to version 7 leaves unsaid.
_TEKKEN_SPECIALS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


class RankedBytes(msgspec.Struct, gc=False):
    rank: int
    token_bytes: bytes


class _Special(msgspec.Struct):
    rank: int
    token_str: str


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: int
    default_num_special_tokens: int
    version: str = ""


class _Tekken(msgspec.Struct):
    config: _Config
    vocab: list[RankedBytes]
    special_tokens: list[_Special] | None = None


def from_ranks(
    ranks: Mapping[bytes, int],
    pattern: str,
    specials: Mapping[str, int],
    bos: str | None = None,
    eos: str | None = None,
    nfc: bool = False,
) -> bytes:
    """The tokenizer.json that gives tiktoken's IDs. A rank is also the token's ID. Raises ValueError."""
    if missing := [byte for byte in range(256) if bytes([byte]) not in ranks]:
        raise ValueError(f"it has no token for the byte 0x{missing[0]:02X}")
    vocab = {token.decode("latin-1").translate(RESPELLED): id for token, id in ranks.items()}
    ids = sorted([*vocab.values(), *specials.values()])
    if shared := [id for id, after in pairwise(ids) if id == after]:
        raise ValueError(f"two tokens have the ID {shared[0]}")
    if not 0 <= ids[0] <= ids[-1] < 2**31:
        raise ValueError(f"its IDs run from {ids[0]} to {ids[-1]}")
    if both := [token for token in specials if token in vocab or not token]:
        raise ValueError(f"the special token {both[0]!r} is empty, or an ordinary token too")
    merges = merges_of(vocab)
    if sorted(specials.values()) != list(range(len(vocab), len(ids))):  # else `tokenizers` would renumber them
        vocab |= specials
    # The library normalizes before it looks for special tokens. NFC makes these three from other characters, and joins
    # many a mark to a last letter.
    composable = nfc and any(not token.isascii() or {*token} & {*"K;`"} or token[-1].isalpha() for token in specials)
    maker = Maker(
        "tiktoken",
        specials.get(bos or ""),
        specials.get(eos or ""),
        inexact="normalizing can make or undo one of its special tokens" if composable else None,
        pattern=pattern,
        nfc=nfc,
    )
    as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return converted(
        maker,
        {
            "type": "BPE",
            "ignore_merges": True,
            "vocab": dict(sorted(vocab.items(), key=lambda item: item[1])),
            "merges": merges,
        },
        specials,
        normalizer={"type": "NFC"} if nfc else None,
        pre_tokenizer={"type": "Sequence", "pretokenizers": [split, as_bytes]},
        decoder=as_bytes,
    )


def read_tiktoken(text: bytes) -> dict[bytes, int]:
    """The ranks of a tiktoken file. Raises ValueError."""
    ranks: dict[bytes, int] = {}
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        try:
            spelled, rank = line.split()
            token, id = binascii.a2b_base64(spelled, strict_mode=True), int(rank)
        except ValueError:
            raise ValueError(f"line {number} is not a token in base64 and its rank") from None
        if ranks.setdefault(token, id) != id:
            raise ValueError(f"line {number} repeats a token")
    return ranks


def read_tekken(text: bytes) -> tuple[dict[bytes, int], str, dict[str, int]]:
    """The IDs of a tekken.json's tokens, its pattern, and the IDs of its special tokens. Raises ValueError."""
    file = msgspec.json.decode(text, type=_Tekken)
    reserved, size = file.config.default_num_special_tokens, file.config.default_vocab_size
    if file.special_tokens is not None:
        named = {token.rank: token.token_str for token in file.special_tokens}
    elif file.config.version in ("v1", "v2", "v3", "v7"):
        named = dict(enumerate(_TEKKEN_SPECIALS.split()))
    else:
        raise ValueError(f"it lists no special_tokens, which version {file.config.version!r} needs")
    specials = {named.get(id, f"<SPECIAL_{id}>"): id for id in range(min(reserved, size))}
    if len(specials) != reserved or not named.keys() <= {*specials.values()}:
        raise ValueError(f"its special tokens repeat, or are more than the {reserved} that its config allows")
    return leading_ranks(file.vocab, reserved, size), file.config.pattern, specials


def leading_ranks(vocab: Sequence[RankedBytes], reserved: int, size: int) -> dict[bytes, int]:
    """The IDs of the first tokens, which run from `reserved` to `size`. Raises ValueError."""
    ranks = {entry.token_bytes: entry.rank + reserved for entry in vocab[: size - reserved]}
    if len(ranks) != size - reserved or list(ranks.values()) != list(range(reserved, size)):
        raise ValueError(
            f"its vocab does not begin with {size - reserved} different tokens in the order of their ranks"
        )
    return ranks


def from_tekken(text: bytes) -> bytes:
    return from_ranks(*read_tekken(text), bos="<s>", eos="</s>")
