"""Test inputs for the primitives, and exact rounding for their expected results."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np

from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import I1


def to_integer_array(numbers, type_):
    """Return an array of the Python integers `numbers`, wrapped to `type_`."""
    return np.array([number % (1 << type_.width) for number in numbers], np.uint64).astype(get_dtype(type_))


def to_unsigned(array):
    return [int(element) for element in array.view(f"u{array.itemsize}")]


def to_signed(array):
    return [-int(element) if array.dtype == bool else int(element) for element in array]


def create_random_bits(type_, size, seed=0):
    dtype = get_dtype(type_)
    bits = np.frombuffer(np.random.default_rng(seed).bytes(size * dtype.itemsize), np.uint8)
    return (bits & 1 if type_ == I1 else bits).view(dtype)


def create_integer_edge_cases(type_):
    sign_bit = 1 << (type_.width - 1)
    numbers = [0, 1, -1, 2, -2, 3, 7, -7, 100, type_.width - 1, type_.width, sign_bit - 1, sign_bit, sign_bit + 1]
    return np.unique(np.concatenate([to_integer_array(numbers, type_), create_random_bits(type_, 12)]))


def to_float_array(numbers, type_):
    with np.errstate(over="ignore", invalid="ignore"):
        return np.array(numbers, np.float64).astype(get_dtype(type_))


def create_float_edge_cases(type_):
    info = ml_dtypes.finfo(get_dtype(type_))
    limits = [info.smallest_subnormal, info.smallest_normal, info.eps, 0.5 - info.eps / 4, 1 + info.eps, info.max]
    magnitudes = [0, 0.5, 1, 1.5, 2, 2.5, 3, 4, 5, 100, 1 / info.eps + 1, *map(float, limits), math.inf, math.nan]
    return to_float_array([sign * float(element) for element in magnitudes for sign in (1, -1)], type_)


def create_cartesian_product(values, arity):
    return [np.array(column, values.dtype) for column in zip(*itertools.product(values, repeat=arity))]


def round_exactly(value, type_, to_integer=round):
    """Round the float, integer or fraction `value` to `type_`. `to_integer` selects the rounding mode."""
    if value == 0 or (isinstance(value, float) and not math.isfinite(value)):
        return float(value)
    info = ml_dtypes.finfo(get_dtype(type_))
    exact, max_value = Fraction(value), Fraction(float(info.max))
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    spacing = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    magnitude, sign = abs(to_integer(exact / spacing) * spacing), 1 if exact > 0 else -1
    if magnitude > max_value:
        magnitude = math.inf if to_integer(Fraction(3 * sign, 4)) else max_value
    return math.copysign(magnitude, sign)
