"""The elementwise operations of the loop-nest AST. `nestjit.backend.intrinsics.arithmetic` implements them."""

from nestjit.ir.types import I1, IntegerType, ScalarType

_FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
_INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge"

CONVERSIONS = frozenset(
    ["extsi", "extui", "trunci", "extf", "truncf", "sitofp", "uitofp", "fptosi", "fptoui", "bitcast"]
    + ["complex_re", "complex_im"]
    + [f"truncf_{mode}" for mode in ("downward", "upward", "toward_zero", "to_nearest_away")]
)
"""The primitives that take an explicit result element type."""

PREDICATES = frozenset(
    [f"cmpf_{predicate}" for predicate in _FLOAT_PREDICATES.split()]
    + [f"cmpi_{predicate}" for predicate in _INTEGER_PREDICATES.split()]
    + ["isnan", "isinf", "isfinite", "isnormal"]
)


def infer_result_type(primitive: str, operand_types: list[ScalarType]) -> ScalarType:
    """Return the result element type of `primitive`, which must not be a conversion."""
    if primitive == "complex_create":
        return IntegerType(2 * operand_types[0].width)
    return I1 if primitive in PREDICATES else operand_types[primitive == "select"]
