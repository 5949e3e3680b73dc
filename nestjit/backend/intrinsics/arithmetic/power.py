"""Powers of floats, with the special cases of C's `pow`."""

import math

from nestjit.backend.intrinsics.arithmetic.error_free import add_ordered_with_error, multiply_with_error
from nestjit.backend.intrinsics.arithmetic.exponential import compute_precise_exp, exp, exp2
from nestjit.backend.intrinsics.arithmetic.floats import copy_sign
from nestjit.backend.intrinsics.arithmetic.logarithm import compute_precise_log, log, log2
from nestjit.backend.intrinsics.vector_value import VectorValue
from nestjit.ir.types import F32, F64, I64

_MAX_EXPONENT = 2.0**64
"""An exponent at which every magnitude other than 1 overflows or underflows."""

_MAX_CORRECTION = 2.0**-30


def powf(x: VectorValue, y: VectorValue) -> VectorValue:
    is_fraction = y.call_intrinsic("trunc").compare("one", y)
    half_y = y * 0.5
    is_odd = half_y.call_intrinsic("trunc").compare("one", half_y) & ~is_fraction
    is_domain_error = is_fraction & (x < 0) & (x > -math.inf)
    exponent = y.clamp_min(-_MAX_EXPONENT).clamp_max(_MAX_EXPONENT).cast("fpext", F64)
    return is_domain_error.select(
        math.nan, _apply_special_cases(_compute_abs_power(x, exponent, exponent.coerce_operand(0)), x, y, is_odd)
    )


def fpowi(x: VectorValue, n: VectorValue) -> VectorValue:
    n = n.cast("sext", I64)
    low_bits = n & 0x7FF  # Without its low 11 bits, every i64 is exact in f64.
    y, y_error = add_ordered_with_error((n - low_bits).cast("sitofp", F64), low_bits.cast("sitofp", F64))
    return _apply_special_cases(_compute_abs_power(x, y, y_error), x, y, (n & 1).compare("ne", 0))


def cbrt(x: VectorValue) -> VectorValue:
    """Return the cube root of `x`. One Newton iteration corrects the rounding error of the logarithm."""
    magnitude = abs(x)
    estimate = exp2(log2(magnitude) * (1 / 3))
    root = (magnitude / estimate / estimate - estimate).multiply_add(1 / 3, estimate)
    return (x.equals(0) | magnitude.equals(math.inf)).select(x, copy_sign(root, x))


def _compute_abs_power(x: VectorValue, y: VectorValue, y_error: VectorValue) -> VectorValue:
    """Return `|x| ** (y + y_error)`, where `y` and `y_error` are f64."""
    if x.type == F32:
        return exp(y * log(abs(x).cast("fpext", F64))).cast("fptrunc", F32)
    high, low = compute_precise_log(abs(x))
    product, error = multiply_with_error(y, high)
    correction = y.multiply_add(low, y_error.multiply_add(high, error))
    # If the result overflows or underflows, the correction may be large or NaN, so clamp it.
    return compute_precise_exp(
        product, x.coerce_operand(-_MAX_CORRECTION).clamp_min(correction).clamp_max(_MAX_CORRECTION)
    )


def _apply_special_cases(magnitude: VectorValue, x: VectorValue, y: VectorValue, is_odd: VectorValue) -> VectorValue:
    general_result = (y.equals(0) | x.equals(1)).select(1, is_odd.select(copy_sign(magnitude, x), magnitude))
    # Constant exponents of 2 and 3 are common in models. LLVM then folds everything except the multiplications.
    return y.equals(2).select(x * x, y.equals(3).select(x * x * x, general_result))
