import math
from fractions import Fraction

import numpy as np
import pytest

from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import BF16, F16, F32, F64, I1, I8, I16, I32, I64
from tests.backend.intrinsics.harness import FLOAT_TYPES, INTEGER_TYPES, assert_results_equal, get_primitive
from tests.backend.intrinsics.inputs import (
    create_float_edge_cases,
    create_integer_edge_cases,
    create_random_bits,
    round_exactly,
    to_float_array,
    to_integer_array,
    to_signed,
    to_unsigned,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

ROUNDING_MODES = {
    "truncf": round,
    "truncf_downward": math.floor,
    "truncf_upward": math.ceil,
    "truncf_toward_zero": math.trunc,
    "truncf_to_nearest_away": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
}
TRUNCATION_TYPES = [(F32, F16), (F32, BF16), (F64, F16), (F64, BF16), (F64, F32)]


def create_near_ties(source, target):
    """Return values of `target`, the midpoints to their successors, and the neighbors of both in `source`."""
    low = np.concatenate([create_float_edge_cases(target), create_random_bits(target, 150)])
    high = (low.view(f"u{low.itemsize}") + 1).view(low.dtype).astype(float)
    low = low.astype(float)
    max_value = low[np.isfinite(low)].max()
    overflow = (max_value + 2.0 ** math.frexp(max_value)[1]) / 2
    points = to_float_array([*low, *(low + high) / 2, overflow, -overflow], source)
    return np.concatenate([points, np.nextafter(points, math.inf), np.nextafter(points, -math.inf)])


@pytest.mark.parametrize("name", ROUNDING_MODES)
@pytest.mark.parametrize(("source", "target"), TRUNCATION_TYPES, ids=str)
def test_truncf_rounds_once(name, source, target):
    x = np.concatenate(
        [create_near_ties(source, target), create_float_edge_cases(source), create_random_bits(source, 300)]
    )
    expected = [round_exactly(value, target, ROUNDING_MODES[name]) for value in x.tolist()]
    assert_results_equal(get_primitive(name, target), [x], to_float_array(expected, target))


@pytest.mark.parametrize("target", [F16, BF16], ids=str)
def test_truncf_preserves_nan_with_only_low_payload_bits(target):
    for x in (np.uint32([0x7F800001, 0xFFFFFFFF]).view("f4"), np.uint64([0x7FF0 << 48 | 1, 2**64 - 1]).view("f8")):
        assert_results_equal(get_primitive("truncf", target), [x], to_float_array([math.nan] * 2, target))


@pytest.mark.parametrize(("target", "source"), TRUNCATION_TYPES, ids=str)
def test_extf_is_exact(target, source):
    x = create_random_bits(source, 5000) if source == F32 else np.arange(2**16, dtype=np.uint16).view(get_dtype(source))
    assert_results_equal(get_primitive("extf", target), [x], x.astype(get_dtype(target)))


@pytest.mark.parametrize(("name", "to_integers"), [("sitofp", to_signed), ("uitofp", to_unsigned)])
@pytest.mark.parametrize("target", FLOAT_TYPES, ids=str)
def test_integer_to_float_rounds_once(name, to_integers, target):
    ties = [(1 << exponent) + (1 << (exponent - bits)) for bits in (8, 11, 24, 53) for exponent in range(bits, 64)]
    numbers = [sign * (tie + offset) for tie in ties for offset in (-1, 0, 1) for sign in (1, -1)]
    for source in INTEGER_TYPES:
        x = np.unique(np.concatenate([create_integer_edge_cases(source), to_integer_array(numbers, source)]))
        assert_results_equal(
            get_primitive(name, target),
            [x],
            to_float_array([round_exactly(value, target) for value in to_integers(x)], target),
        )


@pytest.mark.parametrize("name", ["fptosi", "fptoui"])
@pytest.mark.parametrize("source", FLOAT_TYPES, ids=str)
def test_float_to_integer_saturates(name, source):
    powers = to_float_array([sign * 2.0**n for n in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)], source)
    x = np.concatenate(
        [create_float_edge_cases(source), powers, np.nextafter(powers, 0 * powers), create_random_bits(source, 300)]
    )
    for target in INTEGER_TYPES:
        low = -(1 << (target.width - 1)) if name == "fptosi" else 0
        high = low + (1 << target.width) - 1
        expected = [0 if math.isnan(value) else int(min(max(value, low), high)) for value in x.astype(float).tolist()]
        assert_results_equal(get_primitive(name, target), [x], to_integer_array(expected, target))


@pytest.mark.parametrize(("narrow", "wide"), [(I1, I8), (I8, I32), (I16, I64)], ids=str)
def test_integer_extension_and_truncation_match_python(narrow, wide):
    x, y = create_integer_edge_cases(narrow), create_integer_edge_cases(wide)
    assert_results_equal(get_primitive("extsi", wide), [x], to_integer_array(to_signed(x), wide))
    assert_results_equal(get_primitive("extui", wide), [x], to_integer_array(to_unsigned(x), wide))
    assert_results_equal(get_primitive("trunci", narrow), [y], to_integer_array(to_signed(y), narrow))


@pytest.mark.parametrize(("source", "target"), [(I16, BF16), (F16, I16), (F32, I32), (I64, F64)], ids=str)
def test_bitcast_preserves_bits(source, target):
    x = create_random_bits(source, 100)
    assert_results_equal(get_primitive("bitcast", target), [x], x.view(get_dtype(target)))
