"""What every type of section shares."""

from collections.abc import Callable
from typing import IO, Any

Config = dict[str, Any]
# Writes one section at the file's position, and returns its config.
SectionWriter = Callable[[IO[bytes]], Config]
