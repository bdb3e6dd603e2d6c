"""`decode`: a dataset to rows."""

from shardwright.steps.decode.step import Decode

__all__ = ["Decode"]
