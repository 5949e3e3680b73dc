"""Expansions of the arith ops that LLVM 24 adds into older ops."""

from collections.abc import Callable, Sequence

from nestjit.dialects.scalar import rounds_to_nearest_even
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.types import F32
from nestjit.transforms.expand_rounding import expand_rounding_mode
from nestjit.transforms.expressions import Expression
from nestjit.transforms.rewriter import Rewriter


def _expand_extremum(op: Op, lhs: Expression, rhs: Expression) -> list[Expression]:
    lhs_number, rhs_number = (
        value.replace_where(value.classify("isnan"), other) for value, other in ((lhs, rhs), (rhs, lhs))
    )
    return [lhs_number.apply(op.name.replace("numf", "f"), rhs_number)]


def _expand_convertf(op: Op, value: Expression) -> list[Expression]:
    element = Expression(value.builder, op.result).element
    return [value.convert(F32).apply("arith.truncf", element=element, **op.attributes)]


def _expand_flush_denormals(_: Op, value: Expression) -> list[Expression]:
    flushed = (value - value).copy_sign(value).replace_where(value.classify("isnormal"), value)
    return [value.replace_where(value.classify("isfinite"), flushed)]


EXPANSIONS: dict[str, Callable[..., Sequence[Expression]]] = {
    "arith.maximumnumf": _expand_extremum,
    "arith.minimumnumf": _expand_extremum,
    "arith.convertf": _expand_convertf,
    "arith.flush_denormals": _expand_flush_denormals,
    "arith.subui_extended": lambda _, lhs, rhs: [lhs - rhs, lhs.compare("ult", rhs)],
}
"""These create no constant, so they also apply to tensors of dynamic shape."""


def expand_arith_op(op: Op, rewriter: Rewriter) -> None:
    """Expand `op` if it is in `EXPANSIONS`, or is arithmetic with a rounding mode. Leave any other op unchanged."""
    if op.name in EXPANSIONS:
        builder = Builder.create_before(op)
        results = EXPANSIONS[op.name](op, *(Expression(builder, operand) for operand in op.operands))
        rewriter.replace(op, [result.value for result in results])
    elif op.name != "arith.truncf" and not rounds_to_nearest_even(op):
        expand_rounding_mode(op, rewriter)
