import random
from itertools import product

import pytest
from tokenizers import models

from shardwright.tokenization.merges import needed


def test_a_token_keeps_the_split_that_its_characters_arrive_at():
    merges = [("b", "c"), ("a", "b"), ("ab", "c"), ("a", "bc"), ("c", "d")]
    assert needed(merges) == [("b", "c"), ("a", "b"), ("a", "bc"), ("c", "d")]


@pytest.mark.parametrize("seed", range(20))
def test_the_needed_merges_give_the_same_tokens_whatever_their_order(seed):
    rng = random.Random(seed)
    words = ["".join(letters) for size in range(1, 10) for letters in product("ab", repeat=size)]
    tokens = [word for word in words if len(word) == 1 or (len(word) < 7 and rng.random() < 0.8)]
    vocab = {token: id for id, token in enumerate(tokens)}
    merges = [(t[:at], t[at:]) for t in tokens for at in range(1, len(t)) if t[:at] in vocab and t[at:] in vocab]
    rng.shuffle(merges)
    fewer = needed(merges)
    assert len(fewer) < len(tokens) < len(merges)
    whole, pruned = models.BPE(vocab, merges), models.BPE(vocab, fewer)
    assert [[t.id for t in pruned.tokenize(w)] for w in words] == [[t.id for t in whole.tokenize(w)] for w in words]


def test_a_merge_of_parts_that_are_never_made_is_not_needed():
    assert needed([]) == []
    assert needed([("ab", "c"), ("c", "ab"), ("", "c"), ("c", "d")]) == [("c", "d")]
