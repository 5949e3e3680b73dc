"""Building blocks of the math functions: polynomial evaluation and magic-number rounding."""

from collections.abc import Sequence

from nestjit.backend.intrinsics.vector_value import FRACTION_BITS, Operand, VectorValue

_MAX_HORNER_TERMS = 10
_LEADING_TERM_COUNT = 4


def evaluate_polynomial(x: VectorValue, coefficients: Sequence[float]) -> VectorValue:
    """Evaluate the polynomial with `coefficients`, constant term first, at `x` by Horner's rule."""
    if len(coefficients) <= _MAX_HORNER_TERMS:
        return _evaluate_horner(x, coefficients)
    # The even and odd terms form two independent dependency chains. They may cancel, so the leading terms are evaluated
    # separately.
    square, tail_coefficients = x * x, coefficients[_LEADING_TERM_COUNT:]
    tail = _evaluate_horner(square, tail_coefficients[1::2]).multiply_add(
        x, _evaluate_horner(square, tail_coefficients[::2])
    )
    return _evaluate_horner(x, [*coefficients[:_LEADING_TERM_COUNT], tail])


def evaluate_odd_series(x: VectorValue, coefficients: Sequence[float]) -> VectorValue:
    """Return `x + x^3 P(x^2)`. The zero constant term is free with FMA, and preserves the sign of a zero `x`."""
    return x.multiply_add(evaluate_polynomial(x * x, (0, *coefficients)), x)


def _evaluate_horner(x: VectorValue, coefficients: Sequence[Operand]) -> VectorValue:
    accumulator = x.coerce_operand(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        accumulator = accumulator.multiply_add(x, coefficient)
    return accumulator


def round_to_integer(x: VectorValue, factor: float, offset: int = 0) -> tuple[VectorValue, VectorValue]:
    """Return the integer n nearest to `x * factor` as a float, and an integer whose low bits are `n + offset`.

    Adding a magic number whose ulp is 1 performs the rounding. A NaN propagates to the first result.
    """
    magic_number = 1.5 * 2 ** FRACTION_BITS[x.type] + offset
    shifted = x + magic_number if factor == 1 else x.multiply_add(factor, magic_number)
    return shifted - magic_number, shifted.bits
