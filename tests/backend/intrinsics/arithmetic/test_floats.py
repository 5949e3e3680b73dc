import operator
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.ir.types import BF16, F16, F32, F64
from tests.backend.intrinsics.harness import CONFIGURATIONS, FLOAT_TYPES, assert_results_equal, run_primitive
from tests.backend.intrinsics.inputs import (
    create_cartesian_product,
    create_float_edge_cases,
    create_random_bits,
    round_exactly,
    to_float_array,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def maximum(lhs, rhs):
    return np.where(lhs == rhs, np.where(np.signbit(lhs), rhs, lhs), np.maximum(lhs, rhs))


def minimum(lhs, rhs):
    return -maximum(-lhs, -rhs)


def round_away(x):
    integral = np.trunc(x)
    return np.where(abs(x - integral) >= 0.5, integral + np.sign(x), integral)


OPERATIONS = {
    "addf": (2, np.add),
    "subf": (2, np.subtract),
    "mulf": (2, np.multiply),
    "divf": (2, np.divide),
    "remf": (2, np.fmod),
    "maximumf": (2, maximum),
    "minimumf": (2, minimum),
    "copysign": (2, np.copysign),
    "clampf": (3, lambda x, low, high: maximum(minimum(x, high), low)),
    "negf": (1, np.negative),
    "absf": (1, np.abs),
    "sqrt": (1, np.sqrt),
    "ceil": (1, np.ceil),
    "floor": (1, np.floor),
    "trunc": (1, np.trunc),
    "round": (1, round_away),
    "roundeven": (1, np.rint),
}


def create_operands(type_, arity, size=3000):
    edges = create_cartesian_product(create_float_edge_cases(type_), arity)
    return [np.concatenate([column, create_random_bits(type_, size, seed)]) for seed, column in enumerate(edges)]


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_matches_numpy(name):
    arity, reference = OPERATIONS[name]
    for type_ in FLOAT_TYPES:
        operands = create_operands(type_, arity)
        expected = reference(*(operand.astype(np.float64) for operand in operands))
        assert_results_equal(PRIMITIVES[name], operands, to_float_array(expected, type_))


@pytest.mark.parametrize(("name", "reference"), [("maxnumf", np.fmax), ("minnumf", np.fmin)])
def test_maxnumf_and_minnumf_ignore_nan(name, reference):
    for type_ in FLOAT_TYPES:
        lhs, rhs = create_cartesian_product(create_float_edge_cases(type_), 2)
        for cpu, lane_count in CONFIGURATIONS:
            actual = run_primitive(PRIMITIVES[name], lhs, rhs, cpu=cpu, count=lane_count)
            np.testing.assert_array_equal(actual.astype(float), reference(lhs.astype(float), rhs.astype(float)))


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_maximum_with_constant_zero_matches_numpy(type_):
    x = create_float_edge_cases(type_)
    assert_results_equal(
        lambda x: PRIMITIVES["maximumf"](x, x.coerce_operand(0)),
        [x],
        to_float_array(maximum(x.astype(float), 0.0), type_),
    )


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_fma_rounds_once(type_):
    def fma(lhs, rhs, addend):
        if not np.isfinite([lhs, rhs]).all():
            return lhs * rhs + addend
        if not np.isfinite(addend):
            return addend
        exact = Fraction(lhs) * Fraction(rhs) + Fraction(addend)
        return round_exactly(exact, type_) if exact else lhs * rhs + addend

    operands = [column[::13] for column in create_operands(type_, 3, size=13000)]
    expected = list(map(fma, *(operand.astype(float).tolist() for operand in operands)))
    assert_results_equal(PRIMITIVES["fma"], operands, to_float_array(expected, type_))


def test_tiny_addend_breaks_fma_rounding_tie():
    lhs, rhs, addend = (to_float_array(numbers, BF16) for numbers in ([17, 17], [17, 19], [1e-30, -1e-30]))
    assert_results_equal(PRIMITIVES["fma"], [lhs, rhs, addend], to_float_array([290, 322], BF16))


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_classification_matches_numpy(type_):
    (x,) = create_operands(type_, 1)
    assert_results_equal(PRIMITIVES["isnan"], [x], np.isnan(x))
    assert_results_equal(PRIMITIVES["isinf"], [x], np.isinf(x))
    assert_results_equal(PRIMITIVES["isfinite"], [x], np.isfinite(x))
    assert_results_equal(
        PRIMITIVES["isnormal"], [x], np.isfinite(x) & (abs(x) >= ml_dtypes.finfo(x.dtype).smallest_normal)
    )


@pytest.mark.parametrize("relation", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_ordered_and_unordered_comparisons_match_numpy(relation):
    for type_ in FLOAT_TYPES:
        lhs, rhs = create_cartesian_product(create_float_edge_cases(type_), 2)
        expected, unordered = getattr(operator, relation)(lhs, rhs), np.isnan(lhs) | np.isnan(rhs)
        assert_results_equal(PRIMITIVES[f"cmpf_o{relation}"], [lhs, rhs], expected & ~unordered)
        assert_results_equal(PRIMITIVES[f"cmpf_u{relation}"], [lhs, rhs], expected | unordered)


def test_nan_and_constant_predicates_match_numpy():
    lhs, rhs = create_cartesian_product(create_float_edge_cases(F16), 2)
    unordered = np.isnan(lhs) | np.isnan(rhs)
    all_true = np.ones_like(unordered)
    for predicate, expected in {"uno": unordered, "ord": ~unordered, "true": all_true, "false": ~all_true}.items():
        assert_results_equal(PRIMITIVES[f"cmpf_{predicate}"], [lhs, rhs], expected)


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_select_matches_numpy(type_):
    lhs, rhs = create_cartesian_product(create_float_edge_cases(type_), 2)
    condition = np.arange(len(lhs)) % 3 == 0
    assert_results_equal(PRIMITIVES["select"], [condition, lhs, rhs], np.where(condition, lhs, rhs))


@pytest.mark.parametrize("type_", [F32, F64], ids=str)
def test_remainder_of_near_multiple_is_exact(type_):
    """Near a multiple of the divisor, the rounded quotient is often too large by 1."""
    rng = np.random.default_rng(0)
    divisors = to_float_array(rng.normal(size=4000), type_)
    dividends = to_float_array(divisors * np.round(10 ** rng.uniform(0, 17, 4000)), type_)
    for cpu, lane_count in CONFIGURATIONS:
        actual = run_primitive(PRIMITIVES["remf"], dividends, divisors, cpu=cpu, count=lane_count)
        assert actual.tobytes() == np.fmod(dividends, divisors).tobytes()
