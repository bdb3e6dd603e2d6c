"""The bytes around the sections."""

import json
from collections.abc import Mapping
from typing import IO

from shardwright.formats.fast_llm import tokens
from shardwright.formats.fast_llm.section import SectionWriter

SUFFIX = ".fast_llm_dataset"
MAGIC = b"fast_llm_prepared_dataset"
OPENING, CLOSING = b"lm begin", b"lm end"
ROOT_BEGIN = len(MAGIC) + 8
TOKENS_BEGIN = ROOT_BEGIN + len(OPENING)
# All that comes before the first ID. Until `finish_file` fills in the config's offset, no reader accepts the file.
HEADER = MAGIC + bytes(8) + OPENING + tokens.OPENING


def finish_file(file: IO[bytes], sections: Mapping[str, SectionWriter]) -> None:
    """Write the sections, the token section's end first, and the config that describes them."""
    configs = {key: write(file) for key, write in sections.items()}
    file.write(CLOSING)
    end = file.tell()
    config = json.dumps({"type": "language_model", "begin": ROOT_BEGIN, "end": end, **configs}).encode()
    file.write(len(config).to_bytes(4, "big") + config)
    file.seek(len(MAGIC))
    file.write(end.to_bytes(8, "big"))
