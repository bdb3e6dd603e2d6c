import json

import pytest

from shardwright.text.decoding import BatchDecoder
from shardwright.text.vocabulary import Vocabulary
from tests.words import KINDS, MORE_KINDS, awkward_texts, ragged, small_tokenizer, small_vocabulary


@pytest.mark.parametrize("kind", [*KINDS, *MORE_KINDS, "unknown decoder"])
def test_texts_and_ranges_are_those_of_the_library(kind):
    if kind == "unknown decoder":
        described = json.loads(small_tokenizer("metaspace").to_str())
        described["decoder"] = {"type": "Replace", "pattern": {"Regex": "▁"}, "content": " "}
        vocabulary = Vocabulary(json.dumps(described).encode(), small_vocabulary("metaspace").record)
        assert not vocabulary.spelling
    else:
        vocabulary = small_vocabulary(kind)

    def library(ids):
        return vocabulary.backend.decode(ids, skip_special_tokens=False)

    encoded = [vocabulary.backend.encode(text, add_special_tokens=False).ids for text in awkward_texts(60)]
    decoded = BatchDecoder(vocabulary)(ragged(encoded))
    texts, broken = decoded.texts()
    assert (texts, broken) == (list(map(library, encoded)), [])
    for number, (ids, text) in enumerate(zip(encoded, texts, strict=True)):
        for cut in range(len(ids)):
            [(begin, end)], cuts = decoded.ranges(number, [(cut, len(ids))])
            assert end == len(text)
            if "\ufffd" not in text:
                before = library(ids[:cut])
                assert cuts == ("\ufffd" in before)
                assert cuts or text[:begin] == before
