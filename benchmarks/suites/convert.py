"""A verified conversion against a plain copy of the same files: from Megatron's format to each other one, and back."""

import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import SHARDWRIGHT, Bench, Case, Command, Result
from shardwright.formats import registry
from shardwright.formats.megatron.index_writer import IndexWriter

MB = 750
MEAN_TOKENS = 1000


def write_pair(folder: Path, megabytes: int) -> Path:
    """One shard of random uint16 IDs, which is the hard case: a shard is one task."""
    folder.mkdir(parents=True)
    rng, index = np.random.default_rng(0), IndexWriter(folder / "corpus.idx", "uint16")
    with (folder / "corpus.bin").open("wb") as data:
        while data.tell() < megabytes * 10**6:
            lengths = rng.integers(1, 2 * MEAN_TOKENS, 1000)
            index.add_sequences(data.tell() + 2 * (np.cumsum(lengths) - lengths), lengths)
            index.add_documents(np.ones_like(lengths))
            data.write(rng.integers(0, 50_000, lengths.sum(), np.uint16).data)
    index.finish()
    return folder


def write_fairseq(folder: Path, megabytes: int) -> Path:
    """Its index is Megatron's without the documents."""
    index = write_pair(folder, megabytes) / "corpus.idx"
    content = index.read_bytes()
    (sequences,) = struct.unpack_from("<Q", content, 18)
    index.write_bytes(content[:26] + content[34 : 34 + 12 * sequences])
    return folder


def write_converted(bench: Bench, format: str, folder: Path, megabytes: int) -> Path:
    """As another program's files, with no manifest, no trace, and no index that only we add."""
    pair = write_pair(folder.with_name(f"{folder.name}-pair"), megabytes)
    bench.run(making := Command("making the input", [SHARDWRIGHT, "convert", pair, "out", "--format", format]))
    (pair / "corpus.bin").unlink()
    folder.mkdir()
    written = registry.named(format)
    for suffix in written.data_suffix, *([] if written.without_index else written.side_suffixes.values()):
        for file in (bench.folder(making) / "out").glob(f"*{suffix}"):
            file.rename(folder / file.name)
    return folder


def convert(bench: Bench, write: Callable[[Path, int], Path], format: str) -> Iterator[Result]:
    large, small = write(bench.scratch / "large", MB), write(bench.scratch / "small", MB // 10)
    tenth = Command("a tenth", [SHARDWRIGHT, "convert", small, "out", "--format", format])
    bench.run(tenth)
    ours, copy, little = bench.race(
        Command("shardwright", [SHARDWRIGHT, "convert", large, "out", "--format", format]),
        Command("cp and sync", ["sh", "-c", 'cp --reflink=never "$0"/* . && sync ./*', large]),
        tenth,
    )
    yield Result("data a second", MB / ours.seconds, " MB")
    yield Result("time against cp and sync", ours.seconds / copy.seconds, "×", at_most=2.5)
    yield Result("peak memory", ours.peak_mb, " MB")
    yield Result("peak memory against a tenth of the data", ours.peak_mb / little.peak_mb, "×", at_most=1.25)


def from_written(bench: Bench, format: str) -> Iterator[Result]:
    return convert(bench, partial(write_converted, bench, format), "megatron")


OTHERS = [format.name for format in registry.writable() if format.name != "megatron"]
CASES = [
    *(Case(f"to-{name}", partial(convert, write=write_pair, format=name)) for name in OTHERS),
    *(Case(f"from-{name}", partial(from_written, format=name)) for name in OTHERS),
    Case("from-fairseq", partial(convert, write=write_fairseq, format="megatron")),
]
