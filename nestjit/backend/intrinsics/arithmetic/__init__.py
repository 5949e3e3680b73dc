"""The LLVM IR of every elementwise primitive. None of them traps or yields poison, for any input."""

from nestjit.backend.intrinsics.arithmetic import complex_parts, conversions, floats, functions, integers, products
from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive
from nestjit.backend.intrinsics.arithmetic.half_precision import extend_half
from nestjit.backend.intrinsics.vector_value import VectorValue
from nestjit.loop_ir.primitives import PREDICATES

__all__ = ["PRIMITIVES"]


def _define_comparison(predicate: str) -> Primitive:
    return lambda lhs, rhs: extend_half(lhs).compare(predicate, extend_half(rhs))


PRIMITIVES: dict[str, Primitive] = {
    "select": VectorValue.select,
    **{name: _define_comparison(name.partition("_")[2]) for name in PREDICATES if name.startswith("cmp")},
    **complex_parts.PRIMITIVES,
    **conversions.PRIMITIVES,
    **integers.PRIMITIVES,
    **floats.PRIMITIVES,
    **products.PRIMITIVES,
    **functions.PRIMITIVES,
}
"""The primitives by MLIR op name. The operands have equal lane counts, and a conversion also takes its result type."""
