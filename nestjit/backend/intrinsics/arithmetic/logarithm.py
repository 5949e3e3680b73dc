"""Logarithms. Each reduces its argument to `2^n (1 + f)`, and computes `log(1 + f)` as `2 atanh(f / (2 + f))`."""

import math
from fractions import Fraction

from nestjit.backend.intrinsics.arithmetic.approximation import evaluate_polynomial
from nestjit.backend.intrinsics.arithmetic.coefficients import LN2, LOG, PRECISE_LOG
from nestjit.backend.intrinsics.arithmetic.error_free import (
    add_ordered_with_error,
    compute_residual,
    multiply_with_error,
)
from nestjit.backend.intrinsics.arithmetic.fallbacks import add_slow_path
from nestjit.backend.intrinsics.arithmetic.floats import copy_sign
from nestjit.backend.intrinsics.vector_value import FRACTION_BITS, VectorValue, encode_float, get_exponent_bias

_TWO_THIRDS_ERROR = float(Fraction(2, 3) - Fraction(2 / 3))


def log(x: VectorValue) -> VectorValue:
    n, f = _decompose_float(x)
    return n.multiply_add(math.log(2), _compute_reduced_log1p(f))


def log2(x: VectorValue) -> VectorValue:
    n, f = _decompose_float(x)
    return _compute_reduced_log1p(f).multiply_add(math.log2(math.e), n)


def log10(x: VectorValue) -> VectorValue:
    n, f = _decompose_float(x)
    return n.multiply_add(math.log10(2), _compute_reduced_log1p(f) * math.log10(math.e))


def log1p(x: VectorValue) -> VectorValue:
    rounded = 1 + x
    correction = (x - (rounded - 1)) / rounded
    # `correction` is NaN where the logarithm is infinite, and any finite replacement gives the same result.
    return copy_sign(log(rounded) + x.coerce_operand(-1).clamp_min(correction), x)


def atanh(x: VectorValue) -> VectorValue:
    magnitude = abs(x)
    return copy_sign(log1p((magnitude + magnitude) / (1 - magnitude)) * 0.5, x)


def asinh(x: VectorValue) -> VectorValue:
    magnitude, square = abs(x), x * x
    return copy_sign(
        _compute_inverse_hyperbolic(magnitude, magnitude + square / (1 + (1 + square).call_intrinsic("sqrt"))), x
    )


def acosh(x: VectorValue) -> VectorValue:
    x_minus_one = (x < 1).select(math.nan, x - 1)
    return _compute_inverse_hyperbolic(
        x, x_minus_one + x_minus_one.multiply_add(x_minus_one, x_minus_one + x_minus_one).call_intrinsic("sqrt")
    )


def compute_precise_log(x: VectorValue) -> tuple[VectorValue, VectorValue]:
    """Return the logarithm of the f64 `x` as a (high, low) pair, accurate to about 64 bits.

    The low part is unspecified if the logarithm is infinite or NaN.
    """
    n, f = _decompose_float(x)
    reciprocal = 1 / (2 + f)
    s = f * reciprocal
    s_error = compute_residual(f - (s + s), s, f) * reciprocal
    square, square_error = multiply_with_error(s, s)
    cube, cube_error = multiply_with_error(square, s)
    cubic, cubic_error = multiply_with_error(cube, 2 / 3)

    ln2_high, ln2_low = LN2[x.type]
    total, first_error = add_ordered_with_error(n * ln2_high, s + s)
    total, second_error = add_ordered_with_error(total, cubic)

    errors = s_error.multiply_add(evaluate_polynomial(square, (2, 2, 2)), first_error + second_error + cubic_error)
    errors = square_error.multiply_add(s, cube_error).multiply_add(2 / 3, n.multiply_add(ln2_low, errors))
    tail = evaluate_polynomial(square, (_TWO_THIRDS_ERROR, *PRECISE_LOG[x.type]))
    high, low = add_ordered_with_error(total, cube.multiply_add(tail, errors))
    return (abs(n) < math.inf).select(high, n), low


def _compute_inverse_hyperbolic(magnitude: VectorValue, exp_minus_one: VectorValue) -> VectorValue:
    """Return `log1p(exp_minus_one)`. For a large `magnitude`, that argument may overflow, so use `2 * magnitude`."""
    is_large = magnitude > 2.0**60
    logarithm = log1p(is_large.select(magnitude, exp_minus_one))
    return is_large.select(logarithm + math.log(2), logarithm)


def _compute_reduced_log1p(f: VectorValue) -> VectorValue:
    s = f / (2 + f)
    square = s * s
    # 2 s = f - s f. Starting from the exact f keeps the division's rounding error out of the leading term.
    return s.multiply_add(square.multiply_add(evaluate_polynomial(square, LOG[f.type]), -f), f)


def _decompose_float(x: VectorValue) -> list[VectorValue]:
    """Return the floats n and f such that `x = 2^n (1 + f)`. n is infinite or NaN where the logarithm is."""
    fraction_bits = FRACTION_BITS[x.type]
    smallest_normal, infinity = 1 << fraction_bits, encode_float(math.inf, x.type)

    def decompose_special() -> list[VectorValue]:
        n, f = _decompose_normal(x * 2.0**fraction_bits)
        nonpositive_result = x.equals(0).select(-math.inf, x.coerce_operand(math.nan))
        return [(x > 0).select(x.equals(math.inf).select(x, n - fraction_bits), nonpositive_result), f]

    is_special = (x.bits - smallest_normal).compare("uge", infinity - smallest_normal)
    return add_slow_path(is_special, decompose_special, _decompose_normal(x))


def _decompose_normal(x: VectorValue) -> list[VectorValue]:
    """Return n and f for a normal `x`. The offset carries into the exponent, so `sqrt(1/2) <= 1 + f < sqrt(2)`."""
    fraction_bits, min_significand_bits = FRACTION_BITS[x.type], encode_float(math.sqrt(0.5), x.type)
    offset = x.bits + (encode_float(1, x.type) - min_significand_bits)
    # AVX2 has no i64-to-float conversion, so OR the integer into this float's low bits.
    magic_number = 2.0**fraction_bits
    shifted = (offset.shift_right_unsigned(fraction_bits) | encode_float(magic_number, x.type)).bitcast(x.type)
    significand = ((offset & ((1 << fraction_bits) - 1)) + min_significand_bits).bitcast(x.type)
    return [shifted - (magic_number + get_exponent_bias(x.type)), significand - 1]
