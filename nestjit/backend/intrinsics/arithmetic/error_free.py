"""Error-free transformations: sums and products with their rounding errors, for extended precision."""

from nestjit.backend.intrinsics.vector_value import FRACTION_BITS, Operand, VectorValue


def add_with_error(lhs: VectorValue, rhs: VectorValue) -> tuple[VectorValue, VectorValue]:
    """Return the rounded sum of `lhs` and `rhs`, and its rounding error (2Sum)."""
    rounded_sum = lhs + rhs
    rhs_rounded = rounded_sum - lhs
    return rounded_sum, (lhs - (rounded_sum - rhs_rounded)) + (rhs - rhs_rounded)


def add_ordered_with_error(large: VectorValue, small: VectorValue) -> tuple[VectorValue, VectorValue]:
    """Return the rounded sum and its rounding error (Fast2Sum). Requires `large == 0` or `|large| >= |small|`."""
    rounded_sum = large + small
    return rounded_sum, small - (rounded_sum - large)


def multiply_with_error(lhs: VectorValue, rhs: Operand) -> tuple[VectorValue, VectorValue]:
    """Return the rounded product of `lhs` and `rhs`, and its rounding error (2Product)."""
    product = lhs * rhs
    if lhs.has_fma:
        return product, lhs.multiply_add(rhs, -product)
    (lhs_high, lhs_low), (rhs_high, rhs_low) = _split_significand(lhs), _split_significand(lhs.coerce_operand(rhs))
    return product, lhs_high * rhs_high - product + lhs_high * rhs_low + lhs_low * rhs_high + lhs_low * rhs_low


def compute_residual(minuend: VectorValue, lhs: VectorValue, rhs: Operand) -> VectorValue:
    """Return `minuend - lhs * rhs` without rounding the product."""
    if lhs.has_fma:
        return (-lhs).multiply_add(rhs, minuend)
    product, error = multiply_with_error(lhs, rhs)
    return minuend - product - error


def _split_significand(x: VectorValue) -> tuple[VectorValue, VectorValue]:
    """Split `x` into a high and a low part whose pairwise products are exact (Veltkamp splitting)."""
    scaled = x * (2 ** (FRACTION_BITS[x.type] // 2 + 1) + 1)
    high = scaled - (scaled - x)
    return high, x - high
