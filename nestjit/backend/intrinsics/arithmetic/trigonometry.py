"""Trigonometric functions, which reduce their argument to `n pi / 2 + r`, and their inverses, which use atan2."""

import math

from nestjit.backend.intrinsics.arithmetic.approximation import (
    evaluate_odd_series,
    evaluate_polynomial,
    round_to_integer,
)
from nestjit.backend.intrinsics.arithmetic.coefficients import ATAN, COS, HALF_PI, SIN
from nestjit.backend.intrinsics.arithmetic.error_free import compute_residual
from nestjit.backend.intrinsics.arithmetic.fallbacks import add_slow_path, wrap_libm_function
from nestjit.backend.intrinsics.arithmetic.floats import copy_sign
from nestjit.backend.intrinsics.vector_value import VectorValue
from nestjit.ir.types import F32, F64, ScalarType

_MAX_REDUCIBLE_ARGUMENT: dict[ScalarType, float] = {F32: 2.0**17, F64: 2.0**40}
"""Above this magnitude, the three terms of `HALF_PI` are not precise enough, and libm is called."""


def sin(x: VectorValue) -> VectorValue:
    return _add_libm_fallback("sin", x, _compute_shifted_sine(x, 0))


def cos(x: VectorValue) -> VectorValue:
    return _add_libm_fallback("cos", x, _compute_shifted_sine(x, 1))


def tan(x: VectorValue) -> VectorValue:
    quadrant, sine, cosine = _reduce_argument(x)
    is_odd = _is_odd(quadrant)
    return _add_libm_fallback("tan", x, is_odd.select(-cosine, sine) / is_odd.select(sine, cosine))


def atan2(y: VectorValue, x: VectorValue) -> VectorValue:
    abs_y, abs_x = abs(y), abs(x)
    is_swapped = abs_y > abs_x
    ratio = is_swapped.select(abs_x, abs_y) / is_swapped.select(abs_y, abs_x)
    # 0 / 0 and inf / inf would yield NaN.
    ratio = abs_y.equals(abs_x).select((abs_y > 0).select(x.coerce_operand(1), 0), ratio)
    angle = evaluate_odd_series(ratio, ATAN[x.type])
    angle = is_swapped.select(math.pi / 2 - angle, angle)
    return copy_sign((x.bits < 0).select(math.pi - angle, angle), y)


def atan(x: VectorValue) -> VectorValue:
    return atan2(x, x.coerce_operand(1))


def asin(x: VectorValue) -> VectorValue:
    return atan2(x, _compute_complement(x))


def acos(x: VectorValue) -> VectorValue:
    return atan2(_compute_complement(x), x)


def _compute_complement(x: VectorValue) -> VectorValue:
    """Return `sqrt(1 - x^2)`, with a single rounding of the radicand."""
    return compute_residual(x.coerce_operand(1), x, x).call_intrinsic("sqrt")


def _compute_shifted_sine(x: VectorValue, quadrant_offset: int) -> VectorValue:
    quadrant, sine, cosine = _reduce_argument(x)
    quadrant += quadrant_offset
    sign = (quadrant & 2) << (x.type.width - 2)
    return (_is_odd(quadrant).select(cosine, sine).bits ^ sign).bitcast(x.type)


def _is_odd(quadrant: VectorValue) -> VectorValue:
    return (quadrant << (quadrant.type.width - 1)) < 0  # x86 blends by the sign bit.


def _reduce_argument(x: VectorValue) -> tuple[VectorValue, VectorValue, VectorValue]:
    """Return an integer with n in its low bits, sin(r) and cos(r), where `x = n pi / 2 + r`."""
    n, quadrant = round_to_integer(x, 2 / math.pi)
    r = x
    for term in HALF_PI[x.type]:
        r = compute_residual(r, n, term)
    return quadrant, evaluate_odd_series(r, SIN[x.type]), evaluate_polynomial(r * r, (1, *COS[x.type]))


def _add_libm_fallback(name: str, x: VectorValue, fast_result: VectorValue) -> VectorValue:
    return add_slow_path(
        abs(x) > _MAX_REDUCIBLE_ARGUMENT[x.type], lambda: [wrap_libm_function(name)(x)], [fast_result]
    )[0]
