"""The machinery of `resegment` and `reindex`, which write new indexes over unchanged data files."""
