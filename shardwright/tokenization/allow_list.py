"""Whether gigatoken can take a tokenizer, and the copy of its file that gigatoken is given.

gigatoken loads many files for which it then gives wrong IDs, so whatever is not known to agree is refused. In the
copy, a token that it might get wrong has a *flag ID*, above the real vocabulary: a text that gives one is encoded
again by the reference engine.
"""

import re
import string
from collections.abc import Callable, Iterable
from itertools import count
from typing import Any

import msgspec

from shardwright.tokenization.definition import SPACE_MARK, AddedToken, TokenizerDefinition
from shardwright.tokenization.kinds import BYTE_LEVEL, NFC, PREFIXED_BYTE_LEVEL, TokenizerKind, kind_of
from shardwright.tokenization.merges import Merge, needed

# The `tokenizers` versions for which the tables in guard.py hold; the end is exclusive.
SWEPT_VERSIONS = ((0, 22, 1), (0, 24))

_HARMLESS_OPTIONS = {"unk_token", "fuse_unk", "byte_fallback", "ignore_merges"}
_BRACKETED = re.compile(r"[A-Za-z].*[>\]]")  # no regex of the allow-list leaves this in one word


def refusal(definition: TokenizerDefinition) -> str | None:
    """Why the tokenizer needs the reference, if it does."""
    from tokenizers import __version__

    kind, options = kind_of(definition), definition.options
    if definition.maker and definition.maker.inexact:
        return definition.maker.inexact
    if definition.model != "BPE":
        return f"the fast engine has no {definition.model} model"
    if unknown := sorted(options.keys() - _HARMLESS_OPTIONS):
        return f"the fast engine ignores the model's {unknown[0]}"
    if kind is None:
        steps = " + ".join(part["type"] for part in definition.normalizers + definition.pre_tokenizers) or "none"
        return f"the fast engine is not known to agree on this way of splitting text ({steps})"
    if definition.vocabulary.repeats:
        return "the model lists a merge or an ID twice"
    if kind is TokenizerKind.BYTE_FALLBACK and options.get("ignore_merges"):
        return "the fast engine ignores ignore_merges beside byte fallback"
    for token in definition.added:
        if token.normalized and _normalizing_can_make(token.content, definition):
            return f"the added token {token.content!r} is matched after normalizing"
    if not SWEPT_VERSIONS[0] <= tuple(map(int, re.findall(r"\d+", __version__)[:3])) < SWEPT_VERSIONS[1]:
        return f"the fast engine has not been compared with tokenizers {__version__}"
    return None


def flagged_tokens(definition: TokenizerDefinition, parse: frozenset[str]) -> set[str]:
    """The added tokens that get flag IDs. Any text that holds an unparsed special token encodes to one of them."""
    quotable = definition.specials - parse
    hides_quotable = _overlaps(quotable)
    hides_plain = _overlaps(token.content for token in definition.added if not token.normalized)

    def is_flagged(token: AddedToken) -> bool:
        if token.single_word or token.lstrip or token.rstrip or hides_quotable(token.content):
            return True
        if definition.maker and not token.special:  # sentencepiece adds no space after a user-defined piece
            return True
        if _can_become_a_word(token.content, definition):
            return True
        if not token.normalized:
            return False
        # The reference matches normalized tokens last, in normalized text; gigatoken matches all tokens at once.
        return hides_plain(token.content) or bool(definition.normalizers and token.content.strip(" "))

    return {token.content for token in definition.added if is_flagged(token)}


def separator(definition: TokenizerDefinition) -> str | None:
    """What parts the texts of one call, as an added token. None for byte fallback, which treats a text's start apart.

    A byte-level text is cut at added tokens before all else, so each text gets the IDs that it has alone. No other
    added token can run into the separator: none holds its rare character, or ends in what comes before that.
    """
    if kind_of(definition) is TokenizerKind.BYTE_FALLBACK:
        return None
    contents, end = [token.content for token in definition.added], "~0"
    taken = {"<", *end, *"".join(contents)}
    rare = next(character for character in map(chr, count(1)) if character not in taken)
    # The search for added tokens skips to their first characters, and a further one would slow encoding by a fifth.
    return ("" if any(content.endswith("<") for content in contents) else "<") + rare + end


def fast_copy(definition: TokenizerDefinition, parse: frozenset[str]) -> bytes:
    """The tokenizer.json for gigatoken. Its flag IDs start at the vocabulary's size, with the separator's."""
    file: dict[str, Any] = msgspec.json.decode(definition.text, type=dict[str, msgspec.Raw])
    flag_ids = count(definition.vocab_size + 1)
    flagged, kind = flagged_tokens(definition, parse), kind_of(definition)
    added = {token.content: next(flag_ids) if token.content in flagged else token.id for token in definition.added}
    if parting := separator(definition):
        added[parting] = definition.vocab_size
    if kind is not TokenizerKind.BYTE_FALLBACK:
        model: dict[str, Any] = msgspec.json.decode(file["model"], type=dict[str, msgspec.Raw])
        # The reference drops a byte that has no token before it merges, which joins the byte's neighbours.
        vocab = msgspec.json.decode(model["vocab"]) | {
            byte: next(flag_ids) for byte in definition.vocabulary.missing_bytes
        }
        listed = msgspec.json.decode(model["merges"], type=list[str | Merge])
        merges = needed([merge.partition(" ")[::2] if isinstance(merge, str) else merge for merge in listed])
        ignore_merges = "ignore_merges" in definition.options and _has_unmade_token(definition, vocab, merges)
        file["model"] = model | {"vocab": vocab, "merges": merges, "ignore_merges": ignore_merges}
        if kind is TokenizerKind.DIGITS:  # an added token splits the text just as Digits does
            added = {digit: vocab[digit] for digit in string.digits} | added
            file["pre_tokenizer"] = BYTE_LEVEL | {"add_prefix_space": False, "trim_offsets": True}
    plain = dict.fromkeys(["special", "normalized", "single_word", "lstrip", "rstrip"], False)
    file["added_tokens"] = [{"id": id, "content": content} | plain for content, id in added.items()]
    return msgspec.json.encode(file | dict.fromkeys(["post_processor", "truncation", "padding"]))


def _has_unmade_token(definition: TokenizerDefinition, vocab: Iterable[str], merges: Iterable[Merge]) -> bool:
    """If not, `ignore_merges` changes no ID, and only costs a tenth of the encoding time."""
    cut_out = {token.content for token in definition.added if token.content.isascii() and not definition.normalizers}
    return any(len(token) > 1 for token in {*vocab} - {*map("".join, merges)} - cut_out)


def _can_become_a_word(content: str, definition: TokenizerDefinition) -> bool:
    """gigatoken also gives an added token's ID to a word that equals it only after NFC, or with the prefix space."""
    if PREFIXED_BYTE_LEVEL in definition.pre_tokenizers and content.startswith(" "):
        return True
    return (
        NFC in definition.normalizers and _normalizing_can_make(content, definition) and not _BRACKETED.search(content)
    )


def _normalizing_can_make(content: str, definition: TokenizerDefinition) -> bool:
    """Whether the reference could find the token in a text that doesn't hold it."""
    if definition.normalizers == [NFC]:
        return not content.isascii() or any(made in content for made in "K;`")  # from U+212A, U+037E and U+1FEF
    return bool(definition.normalizers) and (" " in content or SPACE_MARK in content)


def _overlaps(tokens: Iterable[str]) -> Callable[[str], bool]:
    """A test of whether one of `tokens` can begin inside a given string."""
    whole = set(tokens)
    prefixes = {token[:stop] for token in whole for stop in range(1, len(token) + 1)}

    def test(text: str) -> bool:
        tails = (text[start:] for start in range(len(text)) if text[start] in prefixes)
        return any(tail in prefixes or any(tail[:stop] in whole for stop in range(len(tail))) for tail in tails)

    return test
