"""What `decode` counts, in documents, and the warning for each count."""

from collections.abc import Iterator, Mapping

from shardwright.schemas.explanations import listed
from shardwright.steps.decode.old_tokenizer import OldTokenizer

HAS_UNKNOWN = "decoded with an unknown token"
BROKEN = "decoded with part of a character"
EDGE_MOVED = "decoded with a span's edge inside a character"
JOINED = "decoded from several sequences"
BESIDE_PAIR = "decoded without what lies beside a pair"
HAS_SPECIAL = "decoded with the special token "  # followed by its text

_SHOWN = 5
_EFFECTS = {
    HAS_UNKNOWN: "had the old tokenizer's unknown token. What it stood for is lost, and its name is now in the text.",
    BROKEN: "had only part of a character, as after a cut between two of its tokens. U+FFFD stands in its place.",
    EDGE_MOVED: "had the edge of a span inside a character. That character is now learned whole.",
    JOINED: "had several sequences, which are now one text. If they were cut with `overlap`, that text repeats "
    "itself: decode the dataset that they were cut from.",
    BESIDE_PAIR: "had loss masks, or tokens outside the prompt and the answers. A pair's row has no place for those.",
}


def warnings_of(old: OldTokenizer, noted: Mapping[str, int]) -> Iterator[str]:
    if old.changes:
        yield (
            f"The old tokenizer, {old.name}, {listed(old.changes, 'and')}, so the decoded text may differ from the "
            "source. The tokens do not show where, so those documents can't be counted."
        )
    for note, effect in _EFFECTS.items():
        if count := noted.get(note):
            yield f"{count:,} decoded document(s) {effect}"
    found = sorted((-n, note.removeprefix(HAS_SPECIAL)) for note, n in noted.items() if note.startswith(HAS_SPECIAL))
    if not found:
        return
    shown = ", ".join(f"{token!r} in {-count:,}" for count, token in found[:_SHOWN])
    warning = (
        f"Decoded documents had special tokens beside their markers: {shown}{' and others' if found[_SHOWN:] else ''}. "
        "Each is now text, and tokenize encodes it as ordinary text unless the new tokenizer has the same token and "
        "`special_tokens` says to parse it. A row step can replace it."
    )
    if any(HAS_SPECIAL + old.specials.get(id, "") in noted for id in old.vocabulary.ends):
        warning += " If an end marker parts two documents there, put `resegment` with by: token before decode."
    yield warning
