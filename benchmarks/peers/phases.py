"""Times the samples of two mixtures in one process, into seconds.json: phases.py FIRST LATER REPLAY ROUNDS"""

import json
import sys
import time
from pathlib import Path

import shardwright

SAMPLES = 20_000
BLOCK = 500  # the two take turns this often, so that a change in the machine's speed meets both


def main(first: str, later: str, replay: str, rounds: str) -> None:
    mixtures = [
        shardwright.samples(path, replay="megatron" if replay == "megatron" else None) for path in (first, later)
    ]
    seconds = [0.0, 0.0]
    for turn in range(int(rounds) + 1):  # the first one opens the shards
        for first_sample in range(0, SAMPLES, BLOCK):
            for which, samples in enumerate(mixtures):
                start = time.process_time()
                for number in range(first_sample, first_sample + BLOCK):
                    samples[number]
                seconds[which] += (time.process_time() - start) * bool(turn)
    Path("seconds.json").write_text(json.dumps(seconds))


if __name__ == "__main__":
    main(*sys.argv[1:])
