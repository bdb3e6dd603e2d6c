"""Small tokenizers of each kind, made offline. Each builder returns the contents of a tokenizer.json, as a dict."""

import json
import os
from functools import cache
from itertools import product
from unittest import mock

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

from shardwright.tokenization.patterns import REGEXES

END = "<|endoftext|>"
ALPHABET = sorted(pre_tokenizers.ByteLevel.alphabet())
TEXTS = (
    "The harbour master wrote the tides in a book, and the book was never wrong. It's there still.",
    "In 1900 there were 12 boats; in 1901, 1,234. They'll say we've counted them twice!! Haven't we?",
    "def tide(hour):\n    if hour > 12:\n        return hour - 12\n\n    return hour  # low water\n",
    "Le café ouvre à l'aube. Привет, гавань! 港口的潮水很高。 foobar foo bar a  b   c\t\td\r\n",
) * 3


def _train(tokenizer, trainer, texts):
    with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):  # later tests fork
        tokenizer.train_from_iterator(texts, trainer)
    return json.loads(tokenizer.to_str())


def byte_level_split(**settings):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True} | settings


def regex_split(regex, behavior="Isolated"):
    return {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": False}


def in_sequence(*splits):
    return {"type": "Sequence", "pretokenizers": list(splits)}


DIGITS = {"type": "Digits", "individual_digits": True}
BYTES_ONLY = byte_level_split(use_regex=False)
BYTE_LEVEL_STYLES = {
    "gpt2": {"pre_tokenizer": byte_level_split()},
    "prefixed": {"pre_tokenizer": byte_level_split(add_prefix_space=True)},
    "pythia": {"pre_tokenizer": byte_level_split(), "normalizer": {"type": "NFC"}},
    "smollm2": {"pre_tokenizer": in_sequence(DIGITS, byte_level_split())},
    **{name: {"pre_tokenizer": in_sequence(regex_split(regex), BYTES_ONLY)} for name, regex in REGEXES.items()},
}
BYTE_LEVEL_STYLES["qwen2"]["normalizer"] = {"type": "NFC"}
SENTENCEPIECE_STYLES = ("llama2", "mistral", "gemma")


def with_token(spec, content, **flags):
    """A copy with one more added token."""
    vocab = spec["model"]["vocab"]
    next_id = max([len(vocab), *(token["id"] + 1 for token in spec["added_tokens"])])
    token = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    token |= {"id": vocab.get(content, next_id), "content": content} | flags
    return spec | {"added_tokens": [*spec["added_tokens"], token]}


def with_model(spec, **settings):
    return spec | {"model": spec["model"] | settings}


def from_merges(merges, style="gpt2", alphabet=ALPHABET):
    """Byte-level BPE with exactly these merges."""
    tokens = dict.fromkeys([*alphabet, *(left + right for left, right in merges)])
    spec = json.loads(Tokenizer(models.BPE({token: id for id, token in enumerate(tokens)}, merges)).to_str())
    return with_token(spec | BYTE_LEVEL_STYLES[style], END, special=True)


def every_pair(style="gpt2"):
    """Any two bytes merge, so a word boundary that moves shows in the IDs. A trained vocabulary hides most."""
    continuing = {*map(chr, [*range(0xA1, 0xC0), *range(0x122, 0x144)])}  # the bytes 0x80 to 0xBF
    # First to merge are the pairs that join a character beyond ASCII to its neighbour.
    pairs = sorted(product(ALPHABET, repeat=2), key=lambda pair: (pair[1] in continuing, "".join(pair).isascii()))
    return from_merges(pairs, style)


@cache
def _merges_across_words():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = [text[start : start + 5] for text in TEXTS[:4] for start in range(len(text))]
    trainer = trainers.BpeTrainer(vocab_size=900, initial_alphabet=ALPHABET, show_progress=False)
    return [tuple(pair) for pair in _train(tokenizer, trainer, pieces)["model"]["merges"]]


def byte_level(style="gpt2"):
    """Trained with no splitting, so that many of its merges would cross a word boundary that was missed."""
    return from_merges(_merges_across_words(), style)


def sentencepiece_style(style="mistral", texts=TEXTS, vocab_size=600, across_words=False):
    """BPE with byte fallback, laid out as Llama 2, Mistral or Gemma is. `<s>` begins a text, `</s>` is ID 2."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=not across_words)
    trainer = trainers.BpeTrainer(vocab_size=vocab_size - 259, limit_alphabet=1000, show_progress=False)
    trained = _train(tokenizer, trainer, texts)["model"]
    specials = ["<unk>", "<s>", "</s>"]
    tokens = dict.fromkeys([*specials, *(f"<0x{byte:02X}>" for byte in range(256)), *trained["vocab"]])
    vocab, merges = {token: id for id, token in enumerate(tokens)}, [tuple(pair) for pair in trained["merges"]]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    if style == "llama2":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    elif style == "gemma":
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
        tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    return json.loads(tokenizer.to_str())


def unigram():
    """As T5's: `</s>` ends a text, and is an ordinary piece too."""
    tokenizer = Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    specials = ["<unk>", "</s>"]
    trainer = trainers.UnigramTrainer(vocab_size=150, special_tokens=specials, unk_token="<unk>", show_progress=False)
    return _train(tokenizer, trainer, TEXTS)


def wordpiece():
    """As BERT's: `[CLS]` (1) begins a text and `[SEP]` (2) ends it."""
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    trainer = trainers.WordPieceTrainer(vocab_size=250, special_tokens=["[UNK]", "[CLS]", "[SEP]"], show_progress=False)
    return _train(tokenizer, trainer, TEXTS)


def of_style(style):
    if style in BYTE_LEVEL_STYLES:
        return byte_level(style)
    if style in SENTENCEPIECE_STYLES:
        return sentencepiece_style(style)
    return {"unigram": unigram, "wordpiece": wordpiece}[style]()


def save(spec, folder, eos=None):
    """Write a tokenizer's folder, naming `eos` as its end marker."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    if eos:
        (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": eos}))
    return folder
