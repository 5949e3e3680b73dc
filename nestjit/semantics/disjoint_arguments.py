"""The no-alias requirements that rewrites record on a function."""

from nestjit.dialects.func import DISJOINT_ATTRIBUTE
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op


def get_disjoint_pairs(function: Op) -> list[tuple[int, int]]:
    """Return the index pairs of the memref arguments of `function` that must not overlap."""
    pairs = function.get_attribute(DISJOINT_ATTRIBUTE, tuple) if DISJOINT_ATTRIBUTE in function.attributes else ()
    return [(first, second) for first, second in map(as_integers, pairs)]
