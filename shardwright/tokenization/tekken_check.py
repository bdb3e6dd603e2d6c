"""Whether a tokenizer.json agrees with the tekken.json beside it. Some that Mistral published have a wrong regex."""

from collections.abc import Iterator

import msgspec

from shardwright.errors import SettingError
from shardwright.tokenization.definition import TokenizerDefinition
from shardwright.tokenization.files import MAIN_FILE, TEKKEN_FILE, TokenizerFiles
from shardwright.tokenization.makers import RESPELLED
from shardwright.tokenization.memos import remembered
from shardwright.tokenization.ranks import read_tekken


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


class _File(msgspec.Struct):
    model: _Model


def tekken_warning(files: TokenizerFiles, definition: TokenizerDefinition) -> str | None:
    # Only for what looks like Mistral's is the hub asked, since that is one more request.
    if definition.maker or (files.on_hub and "[INST]" not in {token.content for token in definition.added}):
        return None
    try:
        if (tekken := files.beside(TEKKEN_FILE)) is None:
            return None
    except SettingError:  # offline, and not cached
        return None
    try:
        inputs = ["differences from tekken.json", definition.text, tekken]
        found = remembered(inputs, lambda: "; ".join(_differences(definition, tekken)).encode()).decode()
    except ValueError as error:
        return (
            f"{MAIN_FILE} of {files.name} was not compared with the {TEKKEN_FILE} beside it, which is damaged: {error}."
        )
    if not found:
        return None
    return (
        f"{MAIN_FILE} of {files.name} disagrees with the {TEKKEN_FILE} beside it: {found}. {MAIN_FILE} is followed "
        f"here. For the IDs of mistral-common, set `tokenizer` to the path of {TEKKEN_FILE}."
    )


def _differences(definition: TokenizerDefinition, tekken: bytes) -> Iterator[str]:
    ranks, pattern, specials = read_tekken(tekken)
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    if definition.normalizers or definition.pre_tokenizers != [split, {"type": "ByteLevel"}]:
        yield "it splits text in another way"
    vocab = msgspec.json.decode(definition.text, type=_File).model.vocab
    ids = vocab if isinstance(vocab, dict) else {}
    if other := [id for token, id in ranks.items() if ids.get(token.decode("latin-1").translate(RESPELLED)) != id]:
        yield f"it lacks or renumbers {len(other):,} of the ordinary tokens, from ID {other[0]}"
    if moved := [token for token in definition.added if specials.get(token.content, token.id) != token.id]:
        yield f"{moved[0].content!r} has the ID {moved[0].id}, not {specials[moved[0].content]}"
