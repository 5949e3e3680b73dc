"""The implementation of `tune`: search spaces, candidate evaluation, the search and its result."""
