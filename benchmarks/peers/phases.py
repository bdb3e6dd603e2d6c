"""Times the samples of two mixtures in one process, into seconds.json: phases.py FIRST LATER REPLAY ROUNDS"""

import json
import statistics
import sys
import time
from pathlib import Path

import shardwright

SAMPLES = 20_000


def main(first: str, later: str, replay: str, rounds: str) -> None:
    mixtures = [
        shardwright.samples(path, replay="megatron" if replay == "megatron" else None) for path in (first, later)
    ]
    seconds: list[list[float]] = [[], []]
    for _ in range(int(rounds) + 1):
        for samples, runs in zip(mixtures, seconds, strict=True):
            start = time.process_time()
            for number in range(SAMPLES):
                samples[number]
            runs.append(time.process_time() - start)
    Path("seconds.json").write_text(json.dumps([statistics.median(runs[1:]) for runs in seconds]))


if __name__ == "__main__":
    main(*sys.argv[1:])
