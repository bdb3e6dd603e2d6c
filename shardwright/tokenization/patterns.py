"""The regexes with which byte-level tokenizers split a text: the well-known ones, and checks of a user's."""

import string

from shardwright.errors import SettingError

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS = [_CONTRACTION, _LEAD + r"\p{L}+"]
_CASED_WORDS = [f"{_LEAD}{_UPPER}*{_LOWER}+", f"{_LEAD}{_UPPER}+{_LOWER}*"]


def _regex(words: list[str], digits: str, after_symbols: str) -> str:
    return "|".join([*words, digits, rf" ?[^\s\p{{L}}\p{{N}}]+{after_symbols}", r"\s*[\r\n]+|\s+(?!\S)|\s+"])


REGEXES = {
    "llama3": _regex(_WORDS, r"\p{N}{1,3}", r"[\r\n]*"),
    "qwen2": _regex(_WORDS, r"\p{N}", r"[\r\n]*"),
    "o200k": _regex([f"{word}{_CONTRACTION}?" for word in _CASED_WORDS], r"\p{N}{1,3}", r"[\r\n/]*"),
    "tekken": _regex(_CASED_WORDS, r"\p{N}", r"[\r\n/]*"),
}

_SAMPLE = f"{string.printable} It's  12,345 é\u0301 Привет 你好。🙂\u00a0\n\n"


def check_pattern(pattern: str) -> None:
    """tiktoken encodes with it, and `tokenizers` must load it to decode."""
    from tiktoken import Encoding
    from tokenizers import Regex, normalizers

    try:
        Encoding("", pat_str=pattern, mergeable_ranks={b"a": 0}, special_tokens={})
    except ValueError as error:
        raise SettingError("split_pattern", f"tiktoken refuses this regex ({error}).") from error
    try:
        regex = Regex(pattern)
    except Exception as error:  # the library raises no narrower kind
        raise SettingError(
            "split_pattern",
            f"`tokenizers`, which decodes, refuses this regex ({error}). Write it without named groups or `(?s)`.",
        ) from error
    # Where only nothing matches, replacing each match with a letter makes the text longer.
    replace = normalizers.Replace(regex, "a").normalize_str
    if any(len(replace(character)) > 1 for character in _SAMPLE):
        raise SettingError(
            "split_pattern", "this regex can match no characters, on which tiktoken fails. Check each `*`."
        )


def skipped_by(pattern: str) -> str:
    """The characters of a sample text that the regex does not match. tiktoken drops such text."""
    from tokenizers import Regex, normalizers

    return "".join(dict.fromkeys(normalizers.Replace(Regex(pattern), "").normalize_str(_SAMPLE)))
