"""The guest's `_bz2`, over libbzip2."""
