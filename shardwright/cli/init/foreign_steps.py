"""The steps that give the files of llm.c and fairseq a Megatron index."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from shardwright.cli.init.contents import FolderContents
from shardwright.errors import Error
from shardwright.reading.refs import TRAIN, ShardRef

REINDEX = "\n  - type: reindex  # a Megatron index over the unchanged files, for trainers\n"
_USUAL_MARKERS = (128000, 50256)  # Llama 3's, in whose vocabulary the other is a word, and GPT-2's
_SAMPLE = 1 << 20


def cut_before_marker(contents: FolderContents, files: Sequence[Path]) -> tuple[str, str]:
    """The step, and a note on its marker."""
    marker = _likely_marker(contents.folder / min(files, key=lambda file: "".join(filter(str.isdigit, file.name))))
    text = "\n  - type: resegment  # finds the documents, with no copy\n    by: token\n"
    text += f"    token: {marker}  # a guess: the marker that begins each document\n    cut: before\n"
    return text, f"{marker} looks like the marker that begins each document: check that."


def _likely_marker(first_file: Path) -> int:
    """Only the first file of a series is sure to begin with it."""
    tokens = np.zeros(0, np.int64)
    with suppress(Error):  # the run reports damage
        shard = ShardRef("", TRAIN, str(first_file)).open()
        if count := min(shard.num_tokens, _SAMPLE):
            tokens = shard.tokens(shard.entries(0, 1)[0], np.array([count])).astype(np.int64)
    return next((marker for marker in _USUAL_MARKERS if marker in tokens), int(tokens[0]) if len(tokens) else 0)
