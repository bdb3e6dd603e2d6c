"""The columnar values that pass between readers, steps and writers."""
