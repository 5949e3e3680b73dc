"""Integer arithmetic that NumPy lacks. MLIR's integers are signless: each op reads the bits as signed or unsigned."""

from typing import Any

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.ir.errors import ExecutionError

DType = np.dtype[Any]


def get_bit_width(dtype: DType) -> int:
    return 1 if dtype.kind == "b" else 8 * dtype.itemsize


def as_signed(bits: Array) -> Array:
    """Interpret `bits` as a signed integer. A true i1 is -1."""
    return -bits.astype(np.int8) if bits.dtype.kind == "b" else bits


def as_unsigned(bits: Array) -> Array:
    return bits.astype(np.uint8) if bits.dtype.kind == "b" else bits.view(f"u{bits.dtype.itemsize}")


def wrap_integer(number: Array, dtype: DType) -> Array:
    """Convert `number` to `dtype`, keeping its low bits."""
    if number.dtype == dtype:
        return number
    return (number & 1 if dtype.kind == "b" else number).astype(dtype)


def _check_divisor(divisor: Array) -> None:
    if np.any(divisor == 0):
        raise ExecutionError("integer division by zero")


def _compute_floor_quotient(lhs: Array, rhs: Array, width: int) -> tuple[Array, Array]:
    """Return the floor of `lhs / rhs`, and whether the division is inexact."""
    _check_divisor(rhs)
    if lhs.dtype.kind == "i" and np.any((lhs == -(1 << width - 1)) & (rhs == -1)):
        raise ExecutionError(f"integer division overflows: the minimum i{width} divided by -1")
    quotient, modulus = np.divmod(lhs, rhs)
    return quotient, modulus != 0


def floordiv(lhs: Array, rhs: Array, width: int) -> Array:
    return _compute_floor_quotient(lhs, rhs, width)[0]


def ceildiv(lhs: Array, rhs: Array, width: int) -> Array:
    quotient, is_inexact = _compute_floor_quotient(lhs, rhs, width)
    return np.asarray(quotient + is_inexact)


def truncdiv(lhs: Array, rhs: Array, width: int) -> Array:
    quotient, is_inexact = _compute_floor_quotient(lhs, rhs, width)
    return np.asarray(quotient + (is_inexact & (quotient < 0)))


def remainder(lhs: Array, rhs: Array) -> Array:
    """Return the remainder of the truncating division, which has the sign of `lhs`."""
    _check_divisor(rhs)
    return np.asarray(np.fmod(lhs, np.where(rhs == -1, 1, rhs)))


def power(base: Array, exponent: Array) -> Array:
    """Return `base ** exponent`. For a negative exponent, that is the reciprocal rounded toward zero."""
    _check_divisor(np.where(exponent < 0, base, 1))
    product = np.power(as_unsigned(base), as_unsigned(exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, product)


def count_leading_zeros(bits: Array, width: int) -> Array:
    for log_shift in range((width - 1).bit_length()):
        bits = bits | bits >> (1 << log_shift)
    return np.asarray(width - np.bitwise_count(bits))


def count_trailing_zeros(bits: Array, width: int) -> Array:
    return np.asarray(np.minimum(np.bitwise_count(~bits & (bits - 1)), width))


def add_with_carry(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    total = wrap_integer(as_unsigned(lhs) + as_unsigned(rhs), lhs.dtype)
    return total, as_unsigned(total) < as_unsigned(lhs)


def multiply_unsigned(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    """Return the low and the high half of the double-width product."""
    dtype, width = lhs.dtype, get_bit_width(lhs.dtype)
    x, y = as_unsigned(lhs).astype(np.uint64), as_unsigned(rhs).astype(np.uint64)
    if width < 64:
        return wrap_integer(x * y, dtype), wrap_integer(x * y >> width, dtype)
    mask = 0xFFFF_FFFF
    middle = (x >> 32) * (y & mask) + ((x & mask) * (y & mask) >> 32)
    carry = (x & mask) * (y >> 32) + (middle & mask) >> 32
    return wrap_integer(x * y, dtype), wrap_integer((x >> 32) * (y >> 32) + (middle >> 32) + carry, dtype)


def multiply_signed(lhs: Array, rhs: Array) -> tuple[Array, Array]:
    low, high = multiply_unsigned(lhs, rhs)
    x, y = as_signed(lhs), as_signed(rhs)
    # Read as unsigned, a negative factor is too large by 2**width, which adds the other factor to the high half.
    return low, wrap_integer(as_signed(high) - np.where(x < 0, y, 0) - np.where(y < 0, x, 0), lhs.dtype)
