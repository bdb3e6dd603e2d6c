"""One config writer for each trainer."""
