"""Tests of the math functions against mpmath, and against NumPy for special values."""

import math

import ml_dtypes
import mpmath
import numpy as np
import pytest

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import F32, F64, I8, I64
from tests.backend.intrinsics.harness import CONFIGURATIONS, FLOAT_TYPES, is_bitwise_equal, run_primitive
from tests.backend.intrinsics.inputs import (
    create_cartesian_product,
    create_float_edge_cases,
    create_integer_edge_cases,
    create_random_bits,
    to_float_array,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MAX_ERROR_ULPS = 4

COMMON_FUNCTION_NAMES = "exp expm1 sinh cosh tanh log log10 log1p asinh acosh atanh sin cos tan asin acos atan"
FUNCTIONS = {
    **{name: (getattr(np, name), getattr(mpmath, name)) for name in COMMON_FUNCTION_NAMES.split()},
    "exp2": (np.exp2, lambda x: 2**x),
    "log2": (np.log2, lambda x: mpmath.log(x, 2)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x)),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x))),
    "erf": (np.vectorize(math.erf), mpmath.erf),
    "erfc": (np.vectorize(math.erfc), lambda x: mpmath.erfc(max(x, -30))),
}
"""The f64 reference and the arbitrary-precision reference of each function."""


def assert_accurate(name, operands, compute_f64, compute_precise):
    dtype = operands[0].dtype
    info = ml_dtypes.finfo(dtype)
    reference = compute_f64(*(operand.astype(float) for operand in operands))
    rounded = reference.astype(dtype)
    spacing = np.ldexp(1.0, np.maximum(np.frexp(reference)[1] - 1, info.minexp) - info.nmant)
    is_special = (reference == 0) | ~np.isfinite(rounded)
    reference_error = np.zeros_like(reference)  # in ulps
    if dtype == np.float64:
        with mpmath.workprec(100):
            for i in np.flatnonzero(~is_special & np.isfinite(operands).all(axis=0) & np.all(operands, axis=0)):
                exact = compute_precise(*(mpmath.mpf(operand[i].item()) for operand in operands))
                reference_error[i] = (exact - reference[i]) / spacing[i]

    results = {}
    for cpu, lane_count in CONFIGURATIONS:
        actual = run_primitive(PRIMITIVES[name], *operands, cpu=cpu, count=lane_count)
        error = abs((actual.astype(float) - reference) / spacing - reference_error)
        mismatches = np.flatnonzero(~np.where(is_special, is_bitwise_equal(actual, rounded), error <= MAX_ERROR_ULPS))[
            :5
        ]
        assert not mismatches.size, (
            f"expected {reference[mismatches]}, got {actual[mismatches]} "
            f"for operands {[operand[mismatches] for operand in operands]}"
        )
        assert is_bitwise_equal(results.setdefault(cpu, actual), actual).all(), (
            "a result depends on the number of lanes"
        )


def create_inputs(type_, seed=0):
    """Return random bits, moderate values, the limits of exp's domain, and values near 1 and multiples of pi / 2."""
    if type_.width == 16:
        return np.arange(2**16, dtype=np.uint16).view(get_dtype(type_))
    rng, size = np.random.default_rng(seed), 20_000 if type_ == F32 else 120
    info = np.finfo(get_dtype(type_))
    numbers = [
        rng.normal(size=size) * 10 ** rng.uniform(-3, 2, size),
        rng.uniform(-6, 6, size),
        rng.uniform(math.log(info.smallest_subnormal) + 1, math.log(info.max) + 1, size),
        rng.choice([math.log(info.smallest_normal), math.log(info.max)], size) + rng.normal(size=size),
        1 + rng.normal(size=size) * 10 ** rng.uniform(-16, 0, size),
        np.round(10 ** rng.uniform(0, 14, size)) * math.pi / 2,
        rng.uniform(0, 4 * float(info.smallest_normal), size),
    ]
    return np.concatenate(
        [create_float_edge_cases(type_), create_random_bits(type_, size, seed), to_float_array(numbers, type_).ravel()]
    )


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_unary_function_is_accurate(name, type_):
    assert_accurate(name, [create_inputs(type_)], *FUNCTIONS[name])


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_atan2_is_accurate(type_):
    random_operands = [create_inputs(type_), np.random.default_rng(1).permutation(create_inputs(type_, 1))]
    operands = [
        np.concatenate(arrays)
        for arrays in zip(create_cartesian_product(create_float_edge_cases(type_), 2), random_operands)
    ]
    assert_accurate("atan2", operands, np.arctan2, mpmath.atan2)


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_powf_is_accurate(type_):
    x = create_inputs(type_)
    max_log = math.log(ml_dtypes.finfo(x.dtype).max)
    y = np.random.default_rng(1).uniform(-max_log, max_log, len(x)) / np.log(abs(x.astype(float)))
    random_operands = [x, to_float_array(np.where(x < 0, np.round(y), y), type_)]
    operands = [
        np.concatenate(arrays)
        for arrays in zip(create_cartesian_product(create_float_edge_cases(type_), 2), random_operands)
    ]
    assert_accurate("powf", operands, np.float_power, mpmath.power)


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("exponent_type", [I8, I64], ids=str)
def test_fpowi_is_accurate(type_, exponent_type):
    def compute_f64(x, _):
        return np.float_power(abs(x), n.astype(float)) * np.where(np.signbit(x) & (n % 2 == 1), -1, 1)

    x, n = (
        grid.ravel() for grid in np.meshgrid(create_float_edge_cases(type_), create_integer_edge_cases(exponent_type))
    )
    assert_accurate("fpowi", [x, n], compute_f64, mpmath.power)


@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_exactly_representable_results_are_exact(type_):
    for name, x, expected in [
        ("exp", [0, -1e9], [1, 0]),
        ("cos", [0], [1]),
        ("tanh", [25, -1e9], [1, -1]),
        ("erf", [7, -1e9], [1, -1]),
        ("exp2", range(-149, 128), [2.0**n for n in range(-149, 128)]),
        ("log2", [2.0**n for n in range(-149, 128)], range(-149, 128)),
    ]:
        for cpu, lane_count in CONFIGURATIONS:
            assert list(run_primitive(PRIMITIVES[name], to_float_array(x, type_), cpu=cpu, count=lane_count)) == list(
                expected
            ), name
