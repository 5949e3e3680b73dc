"""Exponential functions. Each reduces its argument to `n log(2) + r`, approximates at r, and scales by 2^n.

All are branch-free. Arguments are clamped so that NaN propagates and the result still overflows or underflows.
"""

import math
from collections.abc import Callable

from nestjit.backend.intrinsics.arithmetic.approximation import (
    evaluate_odd_series,
    evaluate_polynomial,
    round_to_integer,
)
from nestjit.backend.intrinsics.arithmetic.coefficients import (
    ERF,
    ERF_LIMIT,
    ERFC,
    ERFC_RANGE,
    EXP,
    EXP2,
    EXPM1,
    LN2,
    TANH,
)
from nestjit.backend.intrinsics.arithmetic.error_free import compute_residual, multiply_with_error
from nestjit.backend.intrinsics.arithmetic.floats import copy_sign
from nestjit.backend.intrinsics.vector_value import FRACTION_BITS, VectorValue, get_exponent_bias
from nestjit.ir.types import ScalarType

_LN2_VALUE = math.log(2)


def exp(x: VectorValue) -> VectorValue:
    r, scale = _reduce_argument(x)
    return scale(evaluate_polynomial(r, (1, *EXP[x.type])))


def exp2(x: VectorValue) -> VectorValue:
    min_exponent, max_exponent = _get_exponent_range(x.type)
    clamped = x.clamp_min(min_exponent).clamp_max(max_exponent)
    n, biased_exponent = round_to_integer(clamped, 1, 2 * get_exponent_bias(x.type))
    return _scale_by_power_of_two(evaluate_polynomial(clamped - n, (1, *EXP2[x.type])), biased_exponent, x)


def compute_precise_exp(x: VectorValue, correction: VectorValue) -> VectorValue:
    """Return `exp(x + correction)` within 1 ulp, for a `correction` of about 1 ulp of `x`."""
    r, scale = _reduce_argument(x)
    return scale(1 + _compute_reduced_expm1(r + correction))


def expm1(x: VectorValue) -> VectorValue:
    # 2^n may overflow when the result does not, so compute with 2^(n - 1).
    precision, bias = FRACTION_BITS[x.type] + 1, get_exponent_bias(x.type)
    clamped = x.clamp_min(-(precision + 2) * _LN2_VALUE).clamp_max((bias + 1.25) * _LN2_VALUE)
    n, biased_exponent = round_to_integer(clamped, 1 / _LN2_VALUE, bias - 1)
    half_power = _build_power_of_two(biased_exponent, x.type)
    half_result = half_power.multiply_add(_compute_reduced_expm1(_subtract_ln2_multiple(clamped, n)), half_power - 0.5)
    return (abs(x) < 2.0**-precision).select(x, half_result + half_result)


def tanh(x: VectorValue) -> VectorValue:
    """Return tanh(x) by the addition formula on `x = n log(2) / 2 + r`.

    The tanh of the first term is `(2^n - 1) / (2^n + 1)`.
    """
    limit = (FRACTION_BITS[x.type] + 4) * _LN2_VALUE / 2
    x = x.clamp_min(-limit).clamp_max(limit)
    n, biased_exponent = round_to_integer(x, 2 / _LN2_VALUE, get_exponent_bias(x.type))
    r = n.multiply_add(-_LN2_VALUE / 2, x)
    tanh_r = evaluate_odd_series(r, TANH[x.type])
    power = _build_power_of_two(biased_exponent, x.type)
    numerator, denominator = -(1 - power), 1 + power  # Negating gives -0 at n = 0, which keeps the sign of a zero.
    return tanh_r.multiply_add(denominator, numerator) / tanh_r.multiply_add(numerator, denominator)


def sinh(x: VectorValue) -> VectorValue:
    magnitude = abs(x)
    exp_minus_one = expm1(magnitude)
    return copy_sign(
        (magnitude > 20).select(
            _compute_half_exp(magnitude), (exp_minus_one + exp_minus_one / (exp_minus_one + 1)) * 0.5
        ),
        x,
    )


def cosh(x: VectorValue) -> VectorValue:
    half_exp = _compute_half_exp(abs(x))
    return half_exp + 0.25 / half_exp


def erf(x: VectorValue) -> VectorValue:
    """Return erf(x) as `1 - (1 - u / 8)^8`. Unlike erfc, its eighth root fits one low-degree polynomial everywhere."""
    magnitude = abs(x).clamp_max(ERF_LIMIT[x.type][0])
    u = magnitude.multiply_add(evaluate_polynomial(magnitude, ERF[x.type]), magnitude)
    # (1 - u / k)^2 = 1 - v / (k / 2), where v is the new u. This has no cancellation.
    for k in (8, 4, 2):
        u = (u * (-0.5 / k)).multiply_add(u, u)
    return copy_sign(u, x)


def erfc(x: VectorValue) -> VectorValue:
    """Return erfc(x) from a polynomial for `erfc(a) exp(a^2) (1 + 2 a)`, which is near 1 for every `a = |x|`."""
    center, limit = ERFC_RANGE[x.type]
    a = abs(x).clamp_max(limit)
    # `(a - center) / (a + center)`, with less rounding error for small a.
    t = a.multiply_add(2 / (a + center), -1)
    correction, reciprocal = evaluate_polynomial(t, ERFC[x.type]), 1 / (1 + 2 * a)
    estimate = correction.multiply_add(reciprocal, reciprocal)
    quotient = (compute_residual(a.coerce_operand(1), estimate, 2 * a) + (correction - estimate)).multiply_add(
        reciprocal, estimate
    )
    square, error = multiply_with_error(a, a)
    tail = quotient * compute_precise_exp(-square, -error)
    return (x < 0).select(2 - tail, tail)


def _compute_half_exp(x: VectorValue) -> VectorValue:
    r, scale = _reduce_argument(x)
    return scale(0.5 + 0.5 * _compute_reduced_expm1(r))


def _compute_reduced_expm1(r: VectorValue) -> VectorValue:
    return (r * r).multiply_add(evaluate_polynomial(r, EXPM1[r.type]), r)


def _reduce_argument(x: VectorValue) -> tuple[VectorValue, Callable[[VectorValue], VectorValue]]:
    """Return r such that `x = n log(2) + r`, and a function that multiplies by 2^n."""
    min_exponent, max_exponent = _get_exponent_range(x.type)
    clamped = x.clamp_min(min_exponent * _LN2_VALUE).clamp_max(max_exponent * _LN2_VALUE)
    n, biased_exponent = round_to_integer(clamped, 1 / _LN2_VALUE, 2 * get_exponent_bias(x.type))
    return _subtract_ln2_multiple(clamped, n), lambda value: _scale_by_power_of_two(value, biased_exponent, x)


def _subtract_ln2_multiple(x: VectorValue, n: VectorValue) -> VectorValue:
    """Return `x - n log(2)`."""
    high, low = LN2[x.type]
    return n.multiply_add(-low, n.multiply_add(-high, x))


def _get_exponent_range(type_: ScalarType) -> tuple[int, int]:
    """Return the n at which the result underflows to zero, and the n at which even half of it overflows."""
    bias = get_exponent_bias(type_)
    return -bias - FRACTION_BITS[type_] - 2, bias + 3


def _scale_by_power_of_two(value: VectorValue, double_biased_exponent: VectorValue, sign: VectorValue) -> VectorValue:
    """Return `value * 2^n` using two factors, since n exceeds the exponent range. n has the sign of `sign`.

    At the minimum n, one factor is exactly zero, so masked scores such as -inf or -1e9 produce no slow subnormals.
    """
    type_, bias = value.type, get_exponent_bias(value.type)
    min_exponent, max_exponent = _get_exponent_range(type_)
    fixed_factor = (sign.bits < 0).select(
        value.coerce_operand(2.0 ** (min_exponent + bias)), 2.0 ** (max_exponent - bias)
    )
    variable_factor = (_build_power_of_two(double_biased_exponent, type_).bits - fixed_factor.bits).bitcast(type_)
    return value * fixed_factor * variable_factor


def _build_power_of_two(biased_exponent: VectorValue, type_: ScalarType) -> VectorValue:
    return (biased_exponent << FRACTION_BITS[type_]).bitcast(type_)
