"""Builds that are too large to run: the real main process, with imaginary workers."""
