"""Floating-point operations that NumPy lacks, rounds twice, or leaves unspecified for NaN and signed zero."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import ml_dtypes
import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.semantics.integers import DType, get_bit_width, wrap_integer

get_float_limits: Callable[[DType], Any] = ml_dtypes.finfo
"""`np.finfo`, with support for bf16."""


def _round_to_odd(nearest: Array, error: Array) -> Array:
    """Round to odd, given the rounded-to-nearest value and its `error`. A later narrowing then rounds correctly."""
    is_even = nearest.view(f"u{nearest.dtype.itemsize}") & 1 == 0
    neighbor = np.nextafter(nearest, np.copysign(np.inf, error).astype(nearest.dtype))
    return np.where(is_even & (np.abs(error) > 0) & np.isfinite(nearest), neighbor, nearest)


def round_to_nearest(number: Array, dtype: DType) -> Array:
    """Round the integer or float `number` to the nearest `dtype`. A plain cast to bf16 would round to f32 first."""
    if dtype != ml_dtypes.bfloat16 or number.dtype.itemsize <= 2:
        return number.astype(dtype)
    if number.dtype.kind in "iu":
        low = number & 0xFFFF
        number = _round_to_odd(*_add_with_error((number - low).astype(np.float64), low.astype(np.float64)))
    nearest_f32 = number.astype(np.float32)
    return _round_to_odd(nearest_f32, number - nearest_f32).astype(dtype)


def round_directed(number: Array, dtype: DType, mode: str) -> Array:
    """Narrow the float `number` to `dtype` with the `arith.truncf` rounding mode `mode`."""
    exact, nearest = number.astype(np.float64), round_to_nearest(number, dtype)
    infinity = np.array(np.inf, dtype)
    rounded_down = np.where(nearest.astype(np.float64) > exact, np.nextafter(nearest, -infinity), nearest)
    rounded_up = np.where(nearest.astype(np.float64) < exact, np.nextafter(nearest, infinity), nearest)
    is_tie = exact - rounded_down.astype(np.float64) == rounded_up.astype(np.float64) - exact
    return {
        "to_nearest_even": nearest,
        "downward": rounded_down,
        "upward": rounded_up,
        "toward_zero": np.where(exact < 0, rounded_up, rounded_down),
        "to_nearest_away": np.where(is_tie, np.where(exact < 0, rounded_down, rounded_up), nearest),
    }[mode]


def to_integer(number: Array, dtype: DType, is_signed: bool) -> Array:
    """Convert `number` to the integer `dtype`, rounding toward zero and saturating. NaN converts to 0."""
    width = get_bit_width(dtype)
    min_value, exclusive_max = (-(1 << width - 1), 1 << width - 1) if is_signed else (0, 1 << width)
    wide_dtype = np.int64 if is_signed else np.uint64
    exact = np.maximum(np.where(np.isnan(number), 0, number.astype(np.float64)), float(min_value))
    return wrap_integer(
        np.where(exact >= float(exclusive_max), wide_dtype(exclusive_max - 1), exact.astype(wide_dtype)), dtype
    )


def create_widened_kernel(function: Callable[..., Array]) -> Callable[..., Array]:
    """Return a kernel that computes `function` in a wider type than its first operand's, and rounds once."""

    def compute_widened(*operands: Array) -> Array:
        dtype = operands[0].dtype
        wide_dtype = np.longdouble if dtype == np.float64 else np.float64
        return round_to_nearest(function(*(operand.astype(wide_dtype) for operand in operands)), dtype)

    return compute_widened


def create_math_kernel(function: Callable[[float], float]) -> Callable[[Array], Array]:
    """Return a kernel that applies `function`, from Python's `math` module, to each element."""
    vectorized = np.vectorize(function, otypes=[np.float64])
    return lambda number: round_to_nearest(vectorized(number.astype(np.float64)), number.dtype)


def maximum(lhs: Array, rhs: Array) -> Array:
    """Return IEEE 754's maximum: NaN if either operand is NaN, and +0 is greater than -0."""
    return np.where((lhs > rhs) | np.isnan(lhs) | ((lhs == rhs) & np.signbit(rhs)), lhs, rhs)


def minimum(lhs: Array, rhs: Array) -> Array:
    return np.where((lhs < rhs) | np.isnan(lhs) | ((lhs == rhs) & np.signbit(lhs)), lhs, rhs)


def create_nan_ignoring_kernel(extremum: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """Return a variant of `extremum` that returns the non-NaN operand if exactly one operand is NaN."""
    return lambda lhs, rhs: np.where(np.isnan(lhs), rhs, np.where(np.isnan(rhs), lhs, extremum(lhs, rhs)))


def round_half_away(number: Array) -> Array:
    truncated = np.trunc(number)
    return np.asarray(truncated + np.copysign((np.abs(number - truncated) >= 0.5).astype(number.dtype), number))


def is_normal(number: Array) -> Array:
    return np.asarray(np.isfinite(number) & (np.abs(number) >= get_float_limits(number.dtype).smallest_normal))


def power(base: Array, exponent: Array) -> Array:
    # glibc's x87 powl returns +inf for powl(-inf, -2**63), so an infinite base is not widened.
    return np.where(np.isinf(base), np.power(base, exponent), create_widened_kernel(np.power)(base, exponent))


def fpowi(base: Array, exponent: Array) -> Array:
    # The sign is computed from the integer exponent, because conversion to a float may change its parity.
    magnitude = create_widened_kernel(np.power)(np.abs(base), exponent)
    return np.where(exponent & 1 == 1, np.copysign(magnitude, base), magnitude)


def fused_multiply_add(lhs: Array, rhs: Array, addend: Array) -> Array:
    """Return `lhs * rhs + addend`, rounded once."""
    x, y, z = np.broadcast_arrays(*(operand.astype(np.float64) for operand in (lhs, rhs, addend)))
    if lhs.dtype != np.float64:
        return round_to_nearest(_round_to_odd(*_add_with_error(x * y, z)), lhs.dtype)
    # Boldo and Melquiond's method, which is exact so long as nothing overflows or underflows.
    product, product_error = _multiply_with_error(x, y)
    total, total_error = _add_with_error(z, product)
    result = np.array(total + _round_to_odd(*_add_with_error(total_error, product_error)))
    has_exact_product = ~np.isfinite(x) | ~np.isfinite(y) | (x == 0) | (y == 0)
    has_extreme_exponent = ~has_exact_product & (np.abs(np.frexp([x, y, z])[1]).max(axis=0) > 300) & np.isfinite(z)
    result[has_extreme_exponent] = list(
        map(_compute_rational_fma, x[has_extreme_exponent], y[has_extreme_exponent], z[has_extreme_exponent])
    )
    return np.where(has_exact_product, product + z, np.where(np.isfinite(z), result, z))


def _compute_rational_fma(lhs: float, rhs: float, addend: float) -> float:
    exact = Fraction(lhs) * Fraction(rhs) + Fraction(addend)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _add_with_error(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """Return the rounded sum and its rounding error (Knuth's TwoSum)."""
    total = lhs + rhs
    rhs_rounded = total - lhs
    return total, (lhs - (total - rhs_rounded)) + (rhs - rhs_rounded)


def _multiply_with_error(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """Return the rounded product of two f64 values and its rounding error (Dekker's TwoProduct)."""
    product = lhs * rhs
    (lhs_high, lhs_low), (rhs_high, rhs_low) = _split_significand(lhs), _split_significand(rhs)
    error = lhs_high * rhs_high - product + lhs_high * rhs_low + lhs_low * rhs_high
    return product, error + lhs_low * rhs_low


def _split_significand(number: Array) -> tuple[Array, Array]:
    """Return the high and the low half of the significand of `number` (Veltkamp's splitting)."""
    scaled = number * (2.0**27 + 1)
    high = scaled - (scaled - number)
    return high, number - high
