"""One reader for each file format. Own runs and imported files pass through the same ones."""
