"""Raising and parallelization of `scf.for` and `affine.for` loops on memrefs. Every rewrite is bit-exact."""

from nestjit.planner.loop_raising.steps import raise_loops

__all__ = ["raise_loops"]
