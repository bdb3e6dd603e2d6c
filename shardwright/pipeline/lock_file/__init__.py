"""The lock file, which proves that a build was reproduced."""
