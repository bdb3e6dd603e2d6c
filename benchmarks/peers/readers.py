"""Times readers in one process, without their imports, into seconds.json: readers.py (reads | opening) PREFIX ROUNDS"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import shardwright

VOCAB_SIZE = 50_257  # below 2^16, or uint16 IDs would need no check
READS = 20_000

Contenders = dict[str, Callable[[], int]]


def files(prefix: str) -> dict[str, Any]:
    return {"data_file": f"{prefix}.bin", "index_file": f"{prefix}.idx", "vocab_size": VOCAB_SIZE}


def digest(sequences: Iterable[Any]) -> int:
    return sum(len(tokens) + tokens.item(-1) for tokens in sequences)


def reads(prefix: str) -> Contenders:
    from megatron.core.datasets.indexed_dataset import IndexedDataset
    from returnn.datasets.megatron import MegatronDataset

    data, core = shardwright.open(prefix), IndexedDataset(prefix)
    reader = shardwright.MegatronDataset(**files(prefix), seq_ordering="random")
    peer = MegatronDataset(**files(prefix), seq_ordering="random")
    numbers = [reader.find(seq.tag) for seq in reader.epoch(1)[:READS]]

    def returnn() -> Iterable[Any]:
        peer.init_seq_order(1)
        for position in range(READS):
            peer.load_seqs(position, position + 1)
            yield peer.get_data(position, "data")

    def checked(stored: Any) -> Any:
        """What MegatronDataset does besides finding the tokens."""
        if stored.max() >= VOCAB_SIZE:
            sys.exit("An ID is outside the vocabulary.")
        return stored.astype("int32")

    return {
        "open": lambda: digest(data[number] for number in numbers),
        "MegatronDataset": lambda: digest(reader[number] for number in numbers),
        "epoch": lambda: digest(seq.data for seq in reader.epoch(1)[:READS]),
        "megatron-core": lambda: digest(core[number] for number in numbers),
        "megatron-core, copied and checked": lambda: digest(checked(core[number]) for number in numbers),
        "RETURNN": lambda: digest(returnn()),
    }


def opening(prefix: str) -> Contenders:
    from returnn.datasets.megatron import MegatronDataset

    return {
        "open": lambda: len(shardwright.open(prefix)),
        "MegatronDataset": lambda: len(shardwright.MegatronDataset(**files(prefix))),
        "RETURNN": lambda: int(MegatronDataset(**files(prefix)).get_total_num_seqs()),
    }


def main(job: str, prefix: str, rounds: str) -> None:
    contenders = {"reads": reads, "opening": opening}[job](prefix)
    answers = {name: run() for name, run in contenders.items()}  # also the warm-up
    if len(set(answers.values())) != 1:
        sys.exit(f"The readers disagree: {answers}")
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(int(rounds)):
        for name, run in contenders.items():
            start = time.process_time()
            run()
            seconds[name].append(time.process_time() - start)
    Path("seconds.json").write_text(json.dumps({name: statistics.median(runs) for name, runs in seconds.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
