"""Evaluating the comparator of a sort or top-k, and converting a recognized key to an integer of the same order."""

from collections.abc import Sequence

from nestjit.analysis.sort_keys import SortKey
from nestjit.dialects.linalg_ext.operands import find_float_ordering
from nestjit.dialects.scalar import get_predicate
from nestjit.ir.core import Op
from nestjit.ir.types import I1, I32, I64, FloatType, IntegerType, ScalarType
from nestjit.loop_ir.ast import Expr
from nestjit.loop_ir.builder import build_apply, build_constant
from nestjit.lowering.buffers.views import get_storage_type
from nestjit.lowering.context import Lowering, as_expr


def build_not(condition: Expr) -> Expr:
    return build_apply("xori", condition, build_constant(I1, 1))


def _run_comparator(lowering: Lowering, op: Op, lhs: Sequence[Expr], rhs: Sequence[Expr]) -> Expr:
    [outcome] = lowering.lower_block(op.body, [element for pair in zip(lhs, rhs) for element in pair])
    if (comparison := find_float_ordering(op)) is None:
        return as_expr(outcome)
    relation, keys = get_predicate(comparison)[1:], list(map(lowering.get_expr, comparison.operands))
    lesser, greater = keys if relation in ("lt", "ge") else reversed(keys)
    is_less = build_apply("andi", build_apply("cmpf_ult", lesser, greater), build_apply("cmpf_ord", lesser, lesser))
    return lowering.materialize_expr(is_less if relation in ("lt", "gt") else build_not(is_less))


def emit_precedes(
    lowering: Lowering, op: Op, lhs: Sequence[Expr], rhs: Sequence[Expr], tie_breaker: Expr | None = None
) -> Expr:
    """Return whether the record `lhs` comes strictly before `rhs`, or `tie_breaker` if they are equivalent."""
    lhs, rhs = ([lowering.materialize_expr(element) for element in record] for record in (lhs, rhs))
    forward, backward = _run_comparator(lowering, op, lhs, rhs), _run_comparator(lowering, op, rhs, lhs)
    if tie_breaker is None:
        return lowering.materialize_expr(build_apply("andi", forward, build_not(backward)))
    return lowering.materialize_expr(
        build_apply("select", build_apply("xori", forward, backward), forward, tie_breaker)
    )


def get_integer_key_type(key: SortKey) -> ScalarType:
    return I32 if get_storage_type(key.value.type).width <= I32.width else I64


def emit_integer_key(lowering: Lowering, op: Op, key: SortKey, record: Sequence[Expr]) -> Expr:
    """Return a signed integer that is smaller for a `record` that comes earlier, and equal for an equivalent one."""
    elements = [lowering.materialize_expr(element) for element in record]
    lowering.lower_block(op.body, [element for element in elements for _ in range(2)])
    value, key_type = lowering.get_expr(key.value), get_integer_key_type(key)
    if isinstance(value.type.element_type, FloatType):
        value = _convert_float_key(lowering, value, key.is_nan_greatest)
    if value.type.element_type != key_type:
        value = build_apply("extui" if key.is_unsigned else "extsi", value, target_type=key_type)
    elif key.is_unsigned:
        value = build_apply("xori", value, build_constant(key_type, -(1 << key_type.width - 1)))
    return build_apply("xori", value, build_constant(key_type, -1)) if key.is_descending else value


def _convert_float_key(lowering: Lowering, value: Expr, is_nan_greatest: bool) -> Expr:
    """Convert sign and magnitude to two's complement, under which -0.0 equals 0.0."""
    type_ = IntegerType(value.type.element_type.width)
    max_integer, zero = (1 << type_.width - 1) - 1, build_constant(type_, 0)
    bits = lowering.materialize_expr(build_apply("bitcast", value, target_type=type_), "bits")
    magnitude = lowering.materialize_expr(build_apply("andi", bits, build_constant(type_, max_integer)), "magnitude")
    signed = build_apply("select", build_apply("cmpi_slt", bits, zero), build_apply("subi", zero, magnitude), magnitude)
    nan_key = build_constant(type_, max_integer if is_nan_greatest else -max_integer)
    return build_apply("select", build_apply("isnan", value), nan_key, signed)
