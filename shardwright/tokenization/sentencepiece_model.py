"""SentencePiece models. The field numbers are those of sentencepiece_model.proto."""

import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
from blake3 import blake3

from shardwright.tokenization.describing import converted, merges_of
from shardwright.tokenization.makers import Maker

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED, _UNUSED, _BYTE = range(1, 7)
_UNIGRAM, _BPE = 1, 2
_MARK = "▁"


@dataclass(frozen=True)
class _Model:
    """All that decides a text's IDs."""

    pieces: list[tuple[str, float, int]]  # each one's text, score and type
    algorithm: int
    byte_fallback: bool
    space_is_suffix: bool
    character_map: bytes
    adds_space: bool
    squeezes_spaces: bool
    marks_spaces: bool

    def scores(self, *types: int) -> dict[str, float]:
        return {piece: score for piece, score, type in self.pieces if type in types}


def from_sentencepiece(file: bytes) -> bytes:
    """The tokenizer.json that gives sentencepiece's IDs. Raises ValueError.

    Control pieces and the unknown piece are its special tokens. User-defined pieces are ordinary added tokens.
    """
    from sentencepiece import SentencePieceProcessor

    try:
        processor = SentencePieceProcessor(model_proto=file)
    except RuntimeError as error:
        raise ValueError("sentencepiece can't load it") from error
    model = _read(file)
    ids = {piece: id for id, (piece, _, _) in enumerate(model.pieces)}
    bos, eos = (id if id >= 0 else None for id in (processor.bos_id(), processor.eos_id()))
    digest = blake3(msgspec.json.encode(model)).hexdigest(16)
    described: dict[str, Any]
    if model.algorithm == _BPE:
        unknown = model.pieces[processor.unk_id()][0]
        described = {"type": "BPE", "unk_token": unknown, "fuse_unk": True, "vocab": ids, "merges": _merges(model)}
    else:
        described = {"type": "Unigram", "unk_id": processor.unk_id(), "vocab": [piece[:2] for piece in model.pieces]}
    return converted(
        Maker("sentencepiece", bos, eos, _inexact(model), digest, model=file),
        described | {"byte_fallback": model.byte_fallback},
        {piece: ids[piece] for piece in model.scores(_UNKNOWN, _CONTROL, _USER_DEFINED) if _MARK not in piece},
        model.scores(_USER_DEFINED),
        normalizer={"type": "Sequence", "normalizers": list(_normalizers(model))},
        pre_tokenizer=None,
        decoder={"type": "Sequence", "decoders": list(_decoders(model))},
    )


def _inexact(model: _Model) -> str | None:
    """Why merging by a list, as other engines do, may give other IDs."""
    if model.algorithm != _BPE:
        return "the model is not BPE"
    if model.character_map or model.squeezes_spaces or model.space_is_suffix or not model.marks_spaces:
        return "the model normalizes text"
    if not model.adds_space or not model.byte_fallback:
        return "the model adds no space before a text, or has no byte fallback"
    scores = model.scores(_NORMAL)
    if model.scores(_UNUSED) or not scores.keys() >= {*"".join(scores), _MARK}:
        return "the model merges pieces that it never gives"
    if any(len(piece) == 1 or {*piece} & {_MARK, " "} for piece in model.scores(_UNKNOWN, _CONTROL, _USER_DEFINED)):
        return "a control or user-defined piece holds a space, or is one character"
    counts = Counter(score for piece, score in scores.items() if len(piece) > 1)
    tied = {piece for piece, score in scores.items() if len(piece) > 1 and counts[score] > 1}
    if tied and (tied != {piece for piece in scores if _MARK * 2 in piece} or {*"".join(tied)} != {_MARK}):
        return "some pieces have the same score"
    return "runs of spaces have several scores" if len({scores[piece] for piece in tied}) > 1 else None


def _merges(model: _Model) -> list[tuple[str, str]]:
    """By score. Of equals the leftmost merges first, which in a run of spaces has the longest left part."""
    scores = model.scores(_NORMAL)
    merges = merges_of({piece: number for number, piece in enumerate(scores)})
    return sorted(merges, key=lambda pair: (-scores["".join(pair)], -len(pair[0])))


def _normalizers(model: _Model) -> Iterator[dict[str, Any]]:
    if model.character_map:
        yield {"type": "Precompiled", "precompiled_charsmap": model.character_map}
    if model.squeezes_spaces:
        yield {"type": "Replace", "pattern": {"Regex": r"\A +| +\z| +(?= )"}, "content": ""}
    if model.adds_space and not model.space_is_suffix:
        yield {"type": "Prepend", "prepend": _MARK}
    if model.marks_spaces:
        yield {"type": "Replace", "pattern": {"String": " "}, "content": _MARK}


def _decoders(model: _Model) -> Iterator[dict[str, Any]]:
    yield {"type": "Replace", "pattern": {"String": _MARK}, "content": " "}
    if model.byte_fallback:
        yield {"type": "ByteFallback"}
    yield {"type": "Fuse"}
    if model.adds_space and not model.space_is_suffix:
        yield {"type": "Strip", "content": " ", "start": 1, "stop": 0}


def _read(file: bytes) -> _Model:
    parts = list(_fields(file))
    if not {2, 3} <= {number for number, _ in parts}:  # they come last, and sentencepiece would take defaults
        raise ValueError("it ends before its settings")
    trainer, normalizer = (dict(_fields(b"".join(part for n, part in parts if n == number))) for number in (2, 3))
    pieces = (dict(_fields(part)) for number, part in parts if number == 1)
    return _Model(
        [(p[1].decode(), struct.unpack("<f", p.get(2, bytes(4)))[0], p.get(3, _NORMAL)) for p in pieces],
        algorithm=trainer.get(3, _UNIGRAM),
        byte_fallback=bool(trainer.get(35)),
        space_is_suffix=bool(trainer.get(24)),
        character_map=normalizer.get(2, b""),
        adds_space=bool(normalizer.get(3, True)),
        squeezes_spaces=bool(normalizer.get(4, True)),
        marks_spaces=bool(normalizer.get(5, True)),
    )


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The number and the value of each field of a protocol buffer, which sentencepiece has found well-formed."""
    at = 0

    def integer() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = message[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while at < len(message):
        number, wire_type = divmod(integer(), 8)
        if wire_type == 0:
            yield number, integer()
        else:
            size = integer() if wire_type == 2 else 8 if wire_type == 1 else 4
            yield number, message[at : at + size]
            at += size
