"""One module for each suite. Its `CASES` list is all that the harness needs."""
