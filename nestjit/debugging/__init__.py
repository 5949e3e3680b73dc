"""Tools for inspecting the effect of rewrites."""
