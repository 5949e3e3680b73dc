"""Vectorization of loop nests that are not contractions."""
