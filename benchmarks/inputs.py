"""The corpora and tokenizers that the suites share. Each is made when first asked for, outside any timing."""

import io
import json
import os
import random
import string
import subprocess
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib.metadata import distribution
from itertools import islice
from pathlib import Path

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from shardwright.tokenization.converting import as_tokenizer_json

MAKE_CORPUS = Path(__file__).resolve().parents[2] / "shared" / "make-corpus"
CORES = len(os.sched_getaffinity(0))
HUB_TOKENIZERS = {  # name: (repository, end marker)
    "gpt2": ("openai-community/gpt2", "<|endoftext|>"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", "<|endoftext|>"),
    "xlmr": ("FacebookAI/xlm-roberta-base", "</s>"),
}
PUBLISHED = {  # name: (the maker's wheel, the file in it, end marker)
    "llama3": ("llama-models", "llama_models/llama3/tokenizer.model", "<|end_of_text|>"),
    "llama4": ("llama-models", "llama_models/llama4/tokenizer.model", "<|end_of_text|>"),
    "tekken": ("mistral-common", "mistral_common/data/tekken_240911.json", "</s>"),
    "qwen": ("dashscope", "dashscope/resources/qwen.tiktoken", "<|endoftext|>"),
    "mistral-v1": ("mistral-common", "mistral_common/data/tokenizer.model.v1", "</s>"),
    "mistral-v3": ("mistral-common", "mistral_common/data/mistral_instruct_tokenizer_240323.model.v3", "</s>"),
}


def published(name: str) -> Path:
    wheel, file, _ = PUBLISHED[name]
    return Path(str(distribution(wheel).locate_file(file)))


@dataclass(frozen=True)
class TokenizerFile:
    path: Path
    eos: str
    converted: Path | None = None

    @property
    def json(self) -> Path:
        """As a tokenizer.json, for the peers that read nothing else."""
        return self.converted or self.path


@dataclass(frozen=True)
class Inputs:
    corpora: Path
    scratch: Path  # for what is derived from them
    megabytes: float | None = None  # use only the start of each corpus

    def corpus(self, name: str) -> Path:
        """`prose`, `code` or `web`: JSON Lines with `id` and `text`. `web` also has `url`, `score` and `language`."""
        whole = self.corpora / f"{name}.jsonl"
        if not whole.exists():
            if not MAKE_CORPUS.exists():
                raise FileNotFoundError(f"{whole} is missing. Set CORPORA to a folder that has {whole.name}.")
            subprocess.run([sys.executable, MAKE_CORPUS, self.corpora], check=True)
        return whole if self.megabytes is None else self.head(whole, self.megabytes)

    def head(self, corpus: Path, megabytes: float) -> Path:
        def lines() -> list[bytes]:
            with corpus.open("rb") as file:
                return file.readlines(int(megabytes * 1e6))

        return self._derive(f"{_stem(corpus)}-{megabytes:g}mb.jsonl", lines)

    def pieces(self, corpus: Path) -> Path:
        """A folder with the corpus cut into one file for each core, for peers that share out whole files."""
        return self._cut(corpus, "pieces", CORES, ".jsonl", b"".join)

    def zstd(self, corpus: Path) -> Path:
        """A folder with the corpus as 16 files, compressed at zstd's default level."""
        return self._cut(corpus, "zstd", 16, ".jsonl.zst", lambda lines: zstandard.compress(b"".join(lines)))

    def parquet(self, corpus: Path) -> Path:
        """A folder with the corpus as 16 files, with Snappy and row groups of 1,000 rows."""
        return self._cut(corpus, "parquet", 16, ".parquet", _as_parquet)

    def tenfold(self, corpus: Path) -> Path:
        """The corpus and nine copies with their letters swapped. Plain copies would add nothing to a word cache."""
        return self._derive(f"{_stem(corpus)}-tenfold.jsonl", lambda: _with_nine_copies(corpus))

    def tokenizer(self, name: str) -> TokenizerFile:
        """A local file, so that no timed run waits for the hub."""
        if name == "sentencepiece":
            path = self._derive("sentencepiece.json", lambda: [_train_sentencepiece_style(self.corpus("prose"))])
            return TokenizerFile(path, "</s>")
        if name in PUBLISHED:
            converted = self._derive(f"{name}.json", lambda: [as_tokenizer_json(name, published(name).read_bytes())])
            return TokenizerFile(published(name), PUBLISHED[name][2], converted)
        repository, eos = HUB_TOKENIZERS[name]
        return TokenizerFile(Path(hf_hub_download(repository, "tokenizer.json")), eos)

    def _cut(self, corpus: Path, kind: str, count: int, suffix: str, pack: Callable[[list[bytes]], bytes]) -> Path:
        folder = self.scratch / f"{_stem(corpus)}-{kind}"
        if not folder.exists():
            folder.mkdir()
            with corpus.open("rb") as file:
                for number in range(count):
                    lines = file.readlines(corpus.stat().st_size // count + 1)
                    (folder / f"{number:04}{suffix}").write_bytes(pack(lines))
        return folder

    def _derive(self, name: str, content: Callable[[], Iterable[bytes]]) -> Path:
        path, partial = self.scratch / name, self.scratch / f"{name}.partial"
        if not path.exists():
            with partial.open("wb") as file:
                file.writelines(content())
            partial.rename(path)
        return path


def _stem(corpus: Path) -> str:
    """What is derived outlasts a case, and two cases may give their own corpora the same name."""
    return f"{corpus.stem}-{zlib.crc32(bytes(corpus)):08x}"


def _as_parquet(lines: list[bytes]) -> bytes:
    file = io.BytesIO()
    table = pa.Table.from_pylist(list(map(msgspec.json.decode, lines)))
    pq.write_table(table, file, row_group_size=1000, compression="snappy")
    return file.getvalue()


def _with_nine_copies(corpus: Path) -> Iterator[bytes]:
    with corpus.open("rb") as file:
        yield from file
        for copy in range(9):
            file.seek(0)
            letters = "".join(random.Random(copy).sample(string.ascii_lowercase, 26))
            table = bytes.maketrans(string.ascii_letters.encode(), (letters + letters.upper()).encode())
            for row in map(msgspec.json.decode, file):
                text = row["text"].encode().translate(table).decode()
                yield msgspec.json.encode({"id": f"{copy}/{row['id']}", "text": text}) + b"\n"


def _train_sentencepiece_style(corpus: Path) -> bytes:
    """Mistral's kind: BPE with byte fallback over whole documents, in which spaces are written as ▁."""
    specials, fallback = ["<unk>", "<s>", "</s>"], [f"<0x{byte:02X}>" for byte in range(256)]
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    trainer = trainers.BpeTrainer(
        vocab_size=16_000, special_tokens=specials + fallback, limit_alphabet=2000, show_progress=False
    )
    with corpus.open("rb") as file:
        texts = (json.loads(line)["text"] for line in islice(file, 0, None, 20))
        tokenizer.train_from_iterator((line for text in texts for line in text.splitlines()), trainer)

    # Such tokenizers learn from words but encode unsplit text, and their byte tokens are ordinary pieces.
    spec = json.loads(tokenizer.to_str())
    spec["pre_tokenizer"]["split"] = False
    spec["added_tokens"] = [token for token in spec["added_tokens"] if token["content"] in specials]
    return json.dumps(spec).encode()
