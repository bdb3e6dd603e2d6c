"""The tokens that begin and end a document, found without transformers."""

from dataclasses import dataclass

from shardwright.errors import SettingError, did_you_mean
from shardwright.tokenization.files import TokenizerFiles
from shardwright.tokenization.reference import Reference


@dataclass(frozen=True)
class Markers:
    bos: list[int]
    eos: int | None
    end_marker: int | None  # the tokenizer's EOS, even if it is not appended

    @property
    def after(self) -> list[int]:
        return [] if self.eos is None else [self.eos]

    def __len__(self) -> int:
        return len(self.bos) + len(self.after)


def find_markers(files: TokenizerFiles, reference: Reference, bos: bool | str, eos: bool | str) -> Markers:
    """Resolve the `bos` and `eos` settings."""
    prefix, suffix = reference.template()
    begin: list[int | None] = []
    if bos == "auto" or (bos is True and prefix):
        begin = [_known(reference, "bos", id, "the post-processor") for id in prefix]
    elif bos is not False:
        begin = [_declared(files, reference, "bos") if bos is True else _token_id(reference, "bos", bos)]
    if None in begin:
        raise _unnamed("bos")

    try:
        end = _token_id(reference, "eos", eos) if isinstance(eos, str) else _declared(files, reference, "eos")
    except SettingError as error:
        if eos is not False or error.setting != "eos":
            raise
        end = None  # a wrongly declared marker does no harm where it isn't used
    if end is None and suffix:
        end = _known(reference, "eos", suffix[0], "the post-processor")
    if end is None and eos is True:
        raise _unnamed("eos")
    return Markers([id for id in begin if id is not None], None if eos is False else end, end)


def _unnamed(marker: str) -> SettingError:
    return SettingError(
        marker,
        f"the tokenizer names no {marker.upper()} token in tokenizer_config.json, special_tokens_map.json, "
        f"config.json or its post-processor. Set `{marker}` to the token's text, or to false for none.",
    )


def _declared(files: TokenizerFiles, reference: Reference, marker: str) -> int | None:
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        token = files.settings(name).get(f"{marker}_token")
        token = token.get("content") if isinstance(token, dict) else token
        if token and isinstance(token, str):
            return _token_id(reference, marker, token, f", which {name} names,")
    if reference.maker:  # config.json may count IDs otherwise, as XLM-R's does
        return reference.maker.bos if marker == "bos" else reference.maker.eos
    id = files.settings("config.json").get(f"{marker}_token_id")
    id = id[0] if isinstance(id, list) and id else id
    return _known(reference, marker, id, "config.json") if isinstance(id, int) else None


def _token_id(reference: Reference, marker: str, token: str, source: str = "") -> int:
    id: int | None = reference.backend.token_to_id(token)
    if id is None:
        added = [added.content for added in reference.backend.get_added_tokens_decoder().values()]
        hint = did_you_mean(token, added) or f" Set `{marker}` to the text of one token."
        raise SettingError(marker, f"{token!r}{source} is not a token of this tokenizer.{hint}")
    return id


def _known(reference: Reference, marker: str, id: int, source: str) -> int:
    if not 0 <= id < 2**32 or reference.backend.id_to_token(id) is None:
        problem = f"{source} gives the ID {id}, which this tokenizer lacks. Set `{marker}` to the text of one token."
        raise SettingError(marker, problem)
    return id
