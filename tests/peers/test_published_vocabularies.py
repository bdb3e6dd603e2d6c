"""The makers' own files, against the makers' own code.

With CORPUS set to a JSON Lines file, the builds take all of that file and every code point, instead of a slice.
"""

import json
import os
import shutil
import unicodedata
from functools import cache
from itertools import islice
from pathlib import Path

import pytest
from dashscope.tokenizers.qwen_tokenizer import QwenTokenizer
from llama_models.llama3.tokenizer import Tokenizer as Llama3
from llama_models.llama4.tokenizer import Tokenizer as Llama4
from mistral_common.tokens.tokenizers.tekken import Tekkenizer
from sentencepiece import SentencePieceProcessor

import shardwright
from benchmarks.inputs import PUBLISHED, published
from tests.project import Heard, json_lines
from tests.tokenization.builders import TEXTS
from tests.tokenization.helpers import fuzz, in_contexts

QUOTED = ["<|endoftext|>", "<|end_of_text|>", "<|eot_id|>", "</s>", "<unk>", "[INST]", "[REFERENCE_DOC_1]", "<0x41>"]


@cache
def maker(name):
    """Its way to encode a document with its markers, its vocabulary's size, and its special tokens."""
    if name.startswith("llama"):
        made = (Llama3 if name == "llama3" else Llama4)(published(name))
        # Not `made.encode`, which cuts a text every 400,000 characters.
        encode = made.model.encode_ordinary
        return lambda text: [made.bos_id, *encode(text), made.eos_id], made.n_words, made.special_tokens
    if name == "qwen":
        made = QwenTokenizer(published(name))
        encode = made._tokenizer.encode_ordinary  # likewise, every 100,000
        size = made._tokenizer.n_vocab
        return lambda text: [*encode(unicodedata.normalize("NFC", text)), made.eod_id], size, made._special_tokens
    if name == "tekken":
        made = Tekkenizer.from_file(published(name))
        specials = {made.id_to_piece(id): id for id in range(made.num_special_tokens)}
        return lambda text: made.encode(text, bos=True, eos=True), made.n_words, specials
    made = SentencePieceProcessor(model_file=str(published(name)))
    specials = {made.id_to_piece(id): id for id in range(len(made)) if made.is_control(id) or made.is_unknown(id)}
    return lambda text: made.encode(text, add_bos=True, add_eos=True), len(made), specials


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    whole = os.environ.get("CORPUS")
    codes = range(0x110000) if whole else [*range(0x400), *range(0x400, 0x34000, 61)]
    texts = [in_contexts(code) for code in codes if not 0xD800 <= code < 0xE000]
    texts += [*filter(None, TEXTS), *fuzz(2000, QUOTED), "".join(fuzz(2000, QUOTED, seed=1))]
    root = Path(__file__).parents[2]
    texts += [file.read_text() for file in sorted([*root.glob("docs/*.md"), *root.glob("shardwright/text/*.py")])]
    (file := tmp_path_factory.mktemp("rows") / "awkward.jsonl").write_bytes(json_lines(texts))
    return [file, *([Path(whole).resolve()] if whole else [])]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_build_has_the_makers_ids(name, files, project):
    encode, size, specials = maker(name)
    for file in files:
        project.steps(
            {"type": "source", "path": str(file)},
            {"type": "tokenize", "tokenizer": str(published(name))},
            {"type": "write-shard"},
        ).run(reporter=(heard := Heard()))
        assert any(note.startswith("Engine: gigatoken") for note in heard.notes)
        assert not any("after all" in warning for warning in heard.warnings)
        built = shardwright.open(project.corpus)
        with file.open("rb") as lines:
            expected = (encode(text) for line in lines if (text := json.loads(line)["text"]))
            pairs = zip(range(built.num_documents), expected, strict=True)
            assert list(islice((n for n, ids in pairs if built.document(n).tokens.tolist() != ids), 5)) == []
        print(f"{name}, {file.name}: {built.num_tokens:,} equal IDs in {built.num_documents:,} documents")
        added = json.loads((project.corpus / "trace/tokenizer.json").read_bytes())["added_tokens"]
        assert {token["content"]: token["id"] for token in added if token["special"]} == specials
        assert project.manifest()["tokenizer"]["vocab_size"] == size
        shutil.rmtree(project.build)
