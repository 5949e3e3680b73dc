"""Rewrites of `scf` and `affine` loops."""

from nestjit.transforms.loops.coalesce import coalesce_all_loops, coalesce_loops
from nestjit.transforms.loops.forall import (
    convert_all_foralls_to_for,
    convert_all_foralls_to_parallel,
    convert_forall_to_for,
    convert_forall_to_parallel,
)
from nestjit.transforms.loops.invariants import hoist_all_invariants, hoist_invariants
from nestjit.transforms.loops.peel import peel_first_iteration, peel_last_iteration
from nestjit.transforms.loops.siblings import fuse_sibling
from nestjit.transforms.loops.unroll import unroll_and_jam, unroll_loop

__all__ = [
    "coalesce_all_loops",
    "coalesce_loops",
    "convert_all_foralls_to_for",
    "convert_all_foralls_to_parallel",
    "convert_forall_to_for",
    "convert_forall_to_parallel",
    "fuse_sibling",
    "hoist_all_invariants",
    "hoist_invariants",
    "peel_first_iteration",
    "peel_last_iteration",
    "unroll_and_jam",
    "unroll_loop",
]  # fmt: skip
