"""The machinery of `read-dataset`."""
