"""Rewrites that replace one structured op with another form of the same computation."""
