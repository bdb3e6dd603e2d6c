"""The same job for each contender: one corpus, one tokenizer, an end marker after each document."""

import json
import sys
from pathlib import Path

from benchmarks.harness import SHARDWRIGHT, Bench, Command
from benchmarks.inputs import CORES, TokenizerFile

PEERS = Path(__file__).parent / "peers"


def shardwright(bench: Bench, corpus: Path, tokenizer: TokenizerFile, name: str = "shardwright") -> Command:
    """Writes corpus/corpus_00000.bin and so on. `bos` is off because the peers add none."""
    steps = [
        {"type": "source", "path": str(corpus)},
        {"type": "tokenize", "tokenizer": str(tokenizer.path), "bos": False, "eos": tokenizer.eos},
        {"type": "write-shard"},
    ]
    pipeline = bench.scratch / f"{corpus.stem}.yaml"
    pipeline.write_text(json.dumps({"steps": steps}))
    output = bench.scratch / "runs" / name
    return Command(name, [SHARDWRIGHT, "run", pipeline, "--output", output])


def gigatoken(bench: Bench, corpus: Path, tokenizer: TokenizerFile) -> Command:
    return Command("gigatoken", [sys.executable, PEERS / "bare_engine.py", corpus, tokenizer.json])


def engine_megatron(bench: Bench, corpus: Path, tokenizer: TokenizerFile) -> Command:
    """Writes corpus.bin and corpus.idx."""
    arguments = [corpus, tokenizer.json, tokenizer.eos]
    return Command("gigatoken + Megatron", [sys.executable, PEERS / "engine_megatron.py", *arguments])


def datatrove(bench: Bench, corpus: Path, tokenizer: TokenizerFile) -> Command:
    arguments = [bench.inputs.pieces(corpus), tokenizer.json, tokenizer.eos, str(CORES)]
    return Command("datatrove", [sys.executable, PEERS / "datatrove_megatron.py", *arguments], slow=True)


def datasets_map(bench: Bench, corpus: Path, tokenizer: TokenizerFile) -> Command:
    """Writes corpus.bin and corpus.idx."""
    arguments = [corpus, tokenizer.json, tokenizer.eos, str(CORES)]
    return Command("datasets.map", [sys.executable, PEERS / "datasets_megatron.py", *arguments], slow=True)
