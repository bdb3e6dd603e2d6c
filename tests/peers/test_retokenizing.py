"""From GPT-2 to SmolLM2 on real workers, against a build from the source and against `tokenizers`."""

import sysconfig
from pathlib import Path

from tokenizers import Tokenizer

from shardwright import tuning
from tests.project import documents
from tests.words import PROSE, awkward_texts

NEW = {"type": "tokenize", "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"}


def test_the_shards_are_those_of_a_build_from_the_source(project, monkeypatch):
    monkeypatch.setattr(tuning, "DECODED_TOKENS", 50_000)
    code = [file.read_text("utf-8") for file in sorted(Path(sysconfig.get_path("stdlib"), "email").glob("*.py"))]
    texts = [text for text in (*PROSE, *code, *awkward_texts(300), "quotes <|endoftext|>") if text]
    project.write("data/a.jsonl", texts)
    project.pipeline(tokenize=NEW).run(output=project.root / "direct")
    project.pipeline(tokenize={"tokenizer": "openai-community/gpt2"}).run(output=project.root / "old")
    project.steps({"type": "open", "path": "old/corpus"}, {"type": "decode"}, NEW, {"type": "write-shard"})
    [warning] = project.warnings()
    assert warning.startswith("1 document quotes a special token")
    for name in "corpus_00000.bin", "corpus_00000.idx", "trace/corpus_00000.trace":
        assert (project.corpus / name).read_bytes() == (project.root / "direct/corpus" / name).read_bytes()
    new = Tokenizer.from_file(str(project.corpus / "trace/tokenizer.json"))
    new.encode_special_tokens = True
    assert documents(project.corpus) == [[*found.ids, 2] for found in new.encode_batch(texts)]
