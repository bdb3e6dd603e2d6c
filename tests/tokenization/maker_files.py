"""Small tekken.json files, tiktoken files and SentencePiece models, and what their libraries give."""

import io
import json
import pickle
import re
from base64 import b64encode
from functools import cache

from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tiktoken import Encoding

from shardwright.tokenization.patterns import REGEXES
from tests.tokenization import builders as b
from tests.tokenization.helpers import Log, make_stage

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF = dict(zip(b.ALPHABET, _PRINTABLE + [byte for byte in range(256) if byte not in _PRINTABLE], strict=True))
RESERVED = 24
CONTROLS = ["[INST]", "[/INST]"]
# As in cl100k_base. The fast engine would cut 1900 wrongly.
POSSESSIVE = r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"  # noqa: E501
_AS_LLAMA = {"model_type": "bpe", "byte_fallback": True, "vocab_size": 400, "normalization_rule_name": "identity"}
_AS_LLAMA |= {"remove_extra_whitespaces": False}
MODELS = {
    "bpe": _AS_LLAMA,
    "user-defined": _AS_LLAMA | {"user_defined_symbols": ["<tool>", "foo"]},
    "no space": _AS_LLAMA | {"add_dummy_prefix": False},
    "unigram": {},
}
TYPES = ["tekken", "tiktoken", "possessive", *MODELS]


def ranks_of(spec):
    return {bytes(map(_BYTE_OF.get, token)): id for token, id in spec["model"]["vocab"].items()}


@cache
def ranks():
    return ranks_of(b.byte_level())


def tiktoken_file(ranks):
    return b"".join(b"%s %d\n" % (b64encode(token), rank) for token, rank in ranks.items())


def tekken_file(unused=0, **config):
    vocab = [{"rank": rank, "token_bytes": b64encode(token).decode()} for token, rank in ranks().items()]
    sizes = {"default_vocab_size": len(vocab) + RESERVED - unused, "default_num_special_tokens": RESERVED}
    return json.dumps({"config": {"pattern": REGEXES["tekken"], "version": "v3", **sizes, **config}, "vocab": vocab})


@cache
def sentencepiece_model(name):
    options = {"vocab_size": 120, "hard_vocab_limit": False, "control_symbols": CONTROLS, **MODELS[name]}
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(b.TEXTS), model_writer=model, num_threads=1, minloglevel=3, **options
    )
    return model.getvalue()


def made(name):
    """The file, the settings that it needs, its library's way to encode, and its special tokens."""
    if name in MODELS:
        library = SentencePieceProcessor(model_proto=sentencepiece_model(name))
        specials = {token: library.piece_to_id(token) for token in ["<s>", "</s>", *CONTROLS]}
        return sentencepiece_model(name), {}, library.encode, specials
    if name == "tekken":
        kept = {token: rank + RESERVED for token, rank in list(ranks().items())[:-9]}
        library = Encoding("", pat_str=REGEXES["tekken"], mergeable_ranks=kept, special_tokens={})
        return tekken_file(9).encode(), {}, library.encode, {"<s>": 1, "</s>": 2, "[INST]": 3, "[/INST]": 4}
    pattern = POSSESSIVE if name == "possessive" else REGEXES["llama3"]
    specials = {token: len(ranks()) + 1 + 2 * n for n, token in enumerate(["<s>", "</s>", *CONTROLS])}  # with gaps
    settings = {"split_pattern": pattern, "special_token_ids": specials, "bos": "<s>", "eos": "</s>"}
    library = Encoding("", pat_str=pattern, mergeable_ranks=ranks(), special_tokens={})
    return tiktoken_file(ranks()), settings, library.encode, specials


def parsing(encode, specials):
    """`encode` for each stretch between special tokens."""
    cut = re.compile(f"({'|'.join(map(re.escape, specials))})").split
    return lambda text: [id for part in cut(text) for id in ([specials[part]] if part in specials else encode(part))]


def saved(folder, name, file="tokenizer.model"):
    text, *rest = made(name)
    folder.mkdir(exist_ok=True)
    (folder / file).write_bytes(text)
    return rest


def started(tokenizer, **settings):
    stage = make_stage(tokenizer, **settings)
    stage.start(Log())
    return pickle.loads(pickle.dumps(stage))
