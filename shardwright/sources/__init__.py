"""Input files: finding them, cutting them into units, and reading their rows."""
