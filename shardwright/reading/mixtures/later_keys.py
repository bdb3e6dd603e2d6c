"""Keys that a later release added to a manifest's `mixture` part. At its default, such a key is not written.

Otherwise it would change the fingerprint of every older mixture, and rebuild all that is made from them.
"""

from dataclasses import fields, is_dataclass
from typing import Any

_DECIDES_SAMPLES = "decides_samples"


def later(*, decides_samples: bool) -> dict[str, bool]:
    """The `metadata` of a dataclass field with a `default`. If it decides samples, it counts in `stream_digest`."""
    return {_DECIDES_SAMPLES: decides_samples}


def without_defaults(record: Any, dumped: Any) -> Any:
    """`dumped`, the serialised `record`, without the later keys that have their defaults, at any depth."""
    if is_dataclass(record):
        return {
            each.name: without_defaults(value, dumped[each.name])
            for each in fields(record)
            for value in [getattr(record, each.name)]
            if each.name in dumped and (_DECIDES_SAMPLES not in each.metadata or value != each.default)
        }
    if isinstance(record, dict):
        return {key: without_defaults(value, dumped[key]) for key, value in zip(dumped, record.values(), strict=True)}
    if isinstance(record, list | tuple):
        return [without_defaults(*pair) for pair in zip(record, dumped, strict=True)]
    return dumped


def deciding(record: Any) -> dict[str, Any]:
    """The record's own later keys that decide samples and are not at their defaults."""
    own = (each for each in fields(record) if each.metadata.get(_DECIDES_SAMPLES))
    return {each.name: value for each in own if (value := getattr(record, each.name)) != each.default}
