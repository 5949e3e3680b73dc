"""Arithmetic with a rounding mode. Each element is computed exactly, as a rational number, and then rounded."""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from nestjit.ir.dtypes import Array
from nestjit.semantics.floats import get_float_limits
from nestjit.semantics.integers import DType

_EXACT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "math.fma": lambda lhs, rhs, addend: lhs * rhs + addend,
}


def _round_rational(number: Fraction, dtype: DType, mode: str) -> float:
    limits, magnitude, sign = get_float_limits(dtype), abs(number), 1.0 if number > 0 else -1.0
    exponent = magnitude.numerator.bit_length() - magnitude.denominator.bit_length()
    exponent -= magnitude < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    is_outward = mode == ("upward" if number > 0 else "downward")
    if mode == "to_nearest_away":
        rounded = math.floor(magnitude / unit + Fraction(1, 2)) * unit
    else:
        rounded = (math.ceil if is_outward else math.floor)(magnitude / unit) * unit
    if rounded > float(limits.max):
        return sign * (math.inf if is_outward or mode == "to_nearest_away" else float(limits.max))
    return sign * float(rounded)


def create_rounding_kernel(op_name: str, mode: str, nearest_kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Return the kernel of `op_name` under `mode`. `nearest_kernel` gives the infinities, NaNs and exact zeros."""

    def compute_rounded(*operands: Array) -> Array:
        results = np.array(nearest_kernel(*operands))
        elements = np.broadcast(*(operand.astype(np.float64) for operand in operands))
        for index, numbers in enumerate(elements):
            if not np.isfinite(numbers).all() or (op_name == "arith.divf" and numbers[1] == 0):
                continue
            if exact := _EXACT_FUNCTIONS[op_name](*map(Fraction, numbers)):
                results.flat[index] = _round_rational(exact, results.dtype, mode)
            elif mode == "downward" and op_name not in ("arith.mulf", "arith.divf"):
                # A sum that cancels is -0, unless both terms are +0.
                negated = [-numbers[0], *numbers[1:-1], -numbers[-1]]
                results.flat[index] = -nearest_kernel(*(np.array(number, results.dtype) for number in negated))
        return results

    return compute_rounded
