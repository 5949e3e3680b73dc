"""Lowering the vector dialect to the 2-D vectors of the loop IR."""
