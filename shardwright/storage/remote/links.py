"""A bucket has no links, so a folder that was copied there lists them in one file."""

import json
import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from shardwright.storage.faults import damaged
from shardwright.storage.remote.urls import redact

LINKS = "links.json"
_KEY = "shardwright_links"


class Link(NamedTuple):
    target: str  # a URL
    blake3: str | None


def link_table(links: Mapping[str, tuple[str, str | None]]) -> bytes:
    """The file for these targets and checksums. Names and targets start at its folder."""
    listed = {name: {"target": target, "blake3": checksum} for name, (target, checksum) in sorted(links.items())}
    return json.dumps({_KEY: listed}, indent=1).encode() + b"\n"


def parse_links(folder: str, text: bytes) -> dict[str, Link]:
    """By URL. Another program's file of that name has none. No link leaves its bucket."""
    if _KEY.encode() not in text:
        return {}
    scheme, _, bucket, *path = folder.split("/")
    try:
        return {
            f"{folder}/{name}": Link(
                f"{scheme}//{bucket}{posixpath.normpath('/'.join(['', *path, link['target']]))}", link["blake3"]
            )
            for name, link in json.loads(text)[_KEY].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise damaged(redact(f"{folder}/{LINKS}"), "", "it is malformed", "Delete it, and repeat the copy.") from None
