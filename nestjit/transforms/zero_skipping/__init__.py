"""Decomposition of a convolution into smaller ones that skip the inserted zeros or the padding of its input."""
