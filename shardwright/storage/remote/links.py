"""A bucket has no links, so a folder that was copied there lists them in one file."""

import json
import posixpath
from collections.abc import Mapping
from typing import NamedTuple

from shardwright.storage.faults import FaultError, damaged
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
    """By URL. Another program's file of that name has none."""
    if _KEY.encode() not in text:
        return {}
    scheme, _, bucket, *path = folder.split("/")
    try:
        listed = json.loads(text)[_KEY].items()
        links = {
            name: (posixpath.normpath(posixpath.join(*path, each["target"])), each["blake3"]) for name, each in listed
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise _refused(folder, "it is malformed") from None
    for name, (key, _) in links.items():
        if {"", ".."} & {*name.split("/"), *key.split("/")}:
            raise _refused(folder, f"the link {name!r} lies outside its folder, or leads out of the bucket")
    return {f"{folder}/{name}": Link(f"{scheme}//{bucket}/{key}", checksum) for name, (key, checksum) in links.items()}


def _refused(folder: str, cause: str) -> FaultError:
    return damaged(redact(f"{folder}/{LINKS}"), "", cause, "Delete it, and repeat the copy.")
