"""What tokenizer_config.json changes in a tokenizer when transformers loads it, as it will at inference."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import msgspec

from shardwright.errors import SettingError
from shardwright.storage.checksums import checksum_json
from shardwright.tokenization.converting import file_type
from shardwright.tokenization.encoder import Encoder
from shardwright.tokenization.files import CONVERTING, TokenizerFiles
from shardwright.tokenization.kinds import adds_space
from shardwright.tokenization.makers import maker_of
from shardwright.tokenization.summary import Prepared
from shardwright.tokenization.tekken_check import tekken_warning

_CONFIG = "tokenizer_config.json"
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")
_Token = dict[str, Any]


def amend(
    files: TokenizerFiles, parses: Callable[[str], bool], markers: Collection[str], warn: Callable[[str], None]
) -> tuple[TokenizerFiles, str | None]:
    """The files with the config's added tokens in tokenizer.json, and a checksum of the changes.

    `parses` says whether a special token can become its ID, and `markers` which of "bos" and "eos" come from the
    config. If the changes concern only other special tokens, they change no ID, and are not made.
    """
    try:
        config = files.settings(_CONFIG)
    except SettingError as error:
        warn(f"Any tokens that {_CONFIG} adds are left out. {error}")
        return files, None
    if not (listed := _listed(config)) or file_type(files.text) or maker_of(files.text):
        return files, None
    try:
        file: dict[str, Any] = msgspec.json.decode(files.text, type=dict[str, msgspec.Raw])
        tokens = {token["content"]: token for token in msgspec.json.decode(file.get("added_tokens", b"[]"))}
    except (ValueError, TypeError, KeyError):  # loading it says what is wrong
        return files, None
    flags = _FLAGS if bytes(file.get("normalizer", b"null")) != b"null" else _FLAGS[:-1]
    changes = []
    for token in listed:
        if (own := tokens.get(token["content"])) is None:
            changes.append(token)
        elif any(own.get(flag) != token[flag] for flag in flags):
            changes.append(own | {flag: token[flag] for flag in flags})
    declared = [config.get(f"{marker}_token") for marker in markers]
    declared = [marker.get("content") if isinstance(marker, dict) else marker for marker in declared]
    if not any(
        not token.get("special")
        or parses(content := token["content"])
        or (content in declared and content not in tokens and not _has_piece(file, content))
        for token in changes
    ):
        return files, None
    file["added_tokens"] = list((tokens | {token["content"]: token for token in changes}).values())
    return replace(files, text=msgspec.json.encode(file)), checksum_json(changes)


def disputes(files: TokenizerFiles, prepared: Prepared, takes_bos: bool) -> Iterator[str]:
    """Warnings of what the files beside the tokenizer say otherwise, and is not followed."""
    config: dict[str, Any] = {}
    with suppress(SettingError):
        config = files.settings(_CONFIG)
    definition = prepared.encoder.definition
    if warning := tekken_warning(files, definition):
        yield warning
    disputed = (
        "{} of {} has `{}: {}`, and tokenizer.json says otherwise. Versions of transformers differ on which wins. "
        "tokenizer.json is followed here. {}"
    )
    if definition.maker:
        disputed = "{} of {} has `{}: {}`, which is not followed for this type of tokenizer. {}"
        if lacking := _lacking(_listed(config), prepared.encoder):
            yield (
                f"{_CONFIG} of {files.name} gives {lacking[0]['content']!r} the ID {lacking[0]['id']}, and "
                f"{definition.library} does not. In all, {len(lacking):,} of its added tokens differ. The IDs here are "
                f"those of {definition.library}. For those of transformers, give a tokenizer.json: {CONVERTING}"
            )
    if takes_bos and config.get("add_bos_token") is (not prepared.markers.bos):
        wanted = str(config["add_bos_token"]).lower()
        yield disputed.format(_CONFIG, files.name, "add_bos_token", wanted, "Set `bos` to true or false to choose.")
    has_choice = definition.maker or any(s["type"] in ("ByteLevel", "Metaspace") for s in definition.pre_tokenizers)
    if has_choice and config.get("add_prefix_space") is (not adds_space(definition)):
        wanted = str(config["add_prefix_space"]).lower()
        yield disputed.format(_CONFIG, files.name, "add_prefix_space", wanted, "Make the two files agree.")


def _listed(config: dict[str, Any]) -> list[_Token]:
    """The config's added tokens in the order of their IDs, which is how transformers adds them."""
    listed = config.get("added_tokens_decoder")
    tokens = []
    for id, token in listed.items() if isinstance(listed, dict) else ():
        if id.isdecimal() and isinstance(token, dict) and isinstance(token.get("content"), str) and token["content"]:
            special = bool(token.get("special"))
            flags = {flag: bool(token.get(flag, flag == "normalized" and not special)) for flag in _FLAGS}
            tokens.append({"id": int(id), "content": token["content"], **flags, "special": special})
    return sorted(tokens, key=lambda token: token["id"])


def _lacking(listed: list[_Token], encoder: Encoder) -> list[_Token]:
    added = {token.content: token.id for token in encoder.definition.added}
    others = [token for token in listed if added.get(token["content"]) != token["id"]]  # so as seldom to load it
    return [token for token in others if encoder.reference.backend.token_to_id(token["content"]) != token["id"]]


def _has_piece(file: dict[str, Any], content: str) -> bool:
    return msgspec.json.encode(content) in bytes(file.get("model", b""))
