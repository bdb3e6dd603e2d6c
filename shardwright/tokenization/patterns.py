"""The regexes with which well-known byte-level tokenizers split a text."""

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
