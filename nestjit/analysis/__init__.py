"""Analyses of the IR that rewrites and lowering share."""
