"""What a training job imports. NumPy and the standard library only."""
