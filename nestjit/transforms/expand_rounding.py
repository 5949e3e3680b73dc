"""Expansion of arithmetic with a rounding mode into ops that round to nearest, so that it is vectorized like any other.

Each op is computed in f64, along with the sign of its rounding error. An f64 result then moves to its neighbor where
the mode requires it. For a narrower type it is rounded to odd, which `arith.truncf` then rounds correctly in any mode.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from nestjit.dialects.scalar import ROUNDING_MODES, get_rounding_mode, rounds_to_nearest_even
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.errors import UnsupportedError
from nestjit.ir.types import F64, I32
from nestjit.transforms.expressions import Expression, add_with_error
from nestjit.transforms.rewriter import Rewriter

_UNDERFLOW_THRESHOLD = 2.0**-900
"""Below this, the error of a product may underflow, so the operands are scaled up."""


@dataclass(frozen=True)
class _RoundedResult:
    nearest: Expression
    error: Expression
    """It has the sign of the exact result minus `nearest`, and is zero or NaN if they are equal."""
    is_tie: Callable[[Expression], Expression]
    """Given the signed distance to the neighbor on the side of the exact result, whether that is their midpoint."""


def _add(lhs: Expression, rhs: Expression) -> _RoundedResult:
    total, error = add_with_error(lhs, rhs)
    return _RoundedResult(total, error, lambda gap: (error + error).equals(gap))


def _multiply(lhs: Expression, rhs: Expression) -> _RoundedResult:
    product = lhs * rhs
    scale = lhs.materialize(1).replace_where(abs(product) < _UNDERFLOW_THRESHOLD, 2.0**600)
    lhs, rhs, scaled = lhs * scale, rhs * scale, product * scale * scale

    def is_tie(gap: Expression) -> Expression:
        high = lhs * rhs
        return (high - scaled - gap * scale * scale * 0.5).equals(-lhs.multiply_add(rhs, -high))

    return _RoundedResult(product, lhs.multiply_add(rhs, -scaled), is_tie)


def _divide(lhs: Expression, rhs: Expression) -> _RoundedResult:
    quotient = lhs / rhs
    scale = lhs.materialize(1).replace_where(abs(lhs) < _UNDERFLOW_THRESHOLD, 2.0**200)
    remainder = (quotient * -scale).multiply_add(rhs, lhs * scale)
    return _RoundedResult(
        quotient,
        remainder.replace_where(rhs < 0, -remainder),
        lambda gap: (gap * scale).multiply_add(rhs, remainder * -2).equals(0),
    )


def _compute_nearest(op: Op, operands: list[Expression], is_negated: bool) -> _RoundedResult:
    """Compute `op` on the f64 `operands`, or its negation."""
    lhs, rhs, *addend = operands
    lhs = -lhs if is_negated else lhs
    match op.name:
        case "arith.mulf":
            return _multiply(lhs, rhs)
        case "arith.divf":
            return _divide(lhs, rhs)
        case "math.fma":  # The product of two narrower floats is exact.
            return _add(lhs * rhs, -addend[0] if is_negated else addend[0])
    return _add(lhs, -rhs if is_negated != (op.name == "arith.subf") else rhs)


def _round_result(result: _RoundedResult, mode: str) -> Expression:
    nearest, error = result.nearest, result.error
    bits = nearest.bitcast()
    outward_error = error.replace_where(bits < 0, -error)
    neighbor = (bits + 1).replace_where(outward_error < 0, bits - 1).bitcast(F64)
    match mode:
        case "upward":
            is_moved = error > 0
        case "toward_zero":
            is_moved = outward_error < 0
        case "to_nearest_away":
            is_moved = (outward_error > 0) & result.is_tie(neighbor - nearest)
        case _:
            is_moved = error.compare("one", 0) & (bits & 1).equals(0)
    return nearest.replace_where(is_moved, neighbor)


def has_rounding_expansion(op: Op) -> bool:
    """Return whether `op` is arithmetic with a rounding mode that `expand_rounding_mode` supports."""
    if rounds_to_nearest_even(op) or op.name == "arith.truncf":
        return False
    return op.name != "math.fma" or Expression(Builder.create_before(op), op.result).element != F64


def expand_rounding_mode(op: Op, rewriter: Rewriter) -> None:
    """Replace the addition, subtraction, multiplication, division or FMA `op`, on scalars or vectors."""
    builder, mode = Builder.create_before(op), get_rounding_mode(op)
    element = Expression(builder, op.result).element
    if not has_rounding_expansion(op):
        raise UnsupportedError(f"cannot compile math.fma of f64 with the rounding mode {mode}", op.location)
    # Rounding the negation upward also gives a sum that cancels its negative zero.
    is_negated = mode == "downward"
    mode = "upward" if is_negated else mode
    operands = [Expression(builder, operand).convert(F64) for operand in op.operands]
    result = _compute_nearest(op, operands, is_negated)
    if element == F64:
        has_overflowed = abs(result.nearest).equals(math.inf) & operands[1].compare("one", 0)
        for operand in operands:
            has_overflowed &= operand.classify("isfinite")
        error = result.error.replace_where(has_overflowed, -result.nearest)
        rounded = _round_result(_RoundedResult(result.nearest, error, result.is_tie), mode)
    else:
        rounding_mode = IntegerAttr(ROUNDING_MODES.index(mode), I32)
        rounded = _round_result(result, "to_odd").apply("arith.truncf", element=element, roundingmode=rounding_mode)
    rewriter.replace(op, [(-rounded if is_negated else rounded).value])
