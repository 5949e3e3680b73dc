"""Scalar loops, and passes on index arithmetic and control flow."""
