"""Utilities that know nothing of the IR: atomic writes, the cache directory, progress bars and diffs."""
