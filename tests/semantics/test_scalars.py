"""Scalar semantics that LLVM cannot verify: results that MLIR leaves undefined, and exact rounding."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.semantics import floats
from nestjit.semantics.scalars import evaluate_op, get_kernel
from tests.scalar_cases import DTYPES, GROUPS, find_mismatches


def interpret_op(text, operand_types, result_type, *operands):
    parameters = ", ".join(f"%{name}: {type_}" for name, type_ in zip("abc", operand_types.split()))
    program = f"func.func @f({parameters}) -> {result_type} {{\n%r = {text}\nreturn %r : {result_type}\n}}"
    return nestjit.interpret(program)(*operands)


@pytest.mark.parametrize("name", ["divsi", "divui", "ceildivsi", "ceildivui", "floordivsi", "remsi", "remui"])
def test_division_by_zero_faults_at_the_op(name):
    with pytest.raises(nestjit.ExecutionError, match="division by zero") as exception_info:
        interpret_op(f"arith.{name} %a, %b : i32", "i32 i32", "i32", 1, 0)
    assert exception_info.value.location.line == 2


@pytest.mark.parametrize("name", ["divsi", "ceildivsi", "floordivsi"])
def test_division_that_overflows_faults(name):
    with pytest.raises(nestjit.ExecutionError, match="overflows"):
        interpret_op(f"arith.{name} %a, %b : i8", "i8 i8", "i8", -128, -1)


def test_zero_to_a_negative_power_faults():
    with pytest.raises(nestjit.ExecutionError, match="division by zero"):
        interpret_op("math.ipowi %a, %b : i32", "i32 i32", "i32", 0, -1)


@pytest.mark.parametrize(
    ("name", "lhs", "rhs", "expected"),
    [
        ("remsi", -(2**31), -1, 0),
        ("shli", 1, 32, 0),
        ("shli", 1, -1, 0),
        ("shrui", -1, 32, 0),
        ("shrsi", -5, 40, -1),
        ("shrsi", 5, -1, 0),
    ],
)
def test_integer_results_that_mlir_leaves_undefined(name, lhs, rhs, expected):
    assert interpret_op(f"arith.{name} %a, %b : i32", "i32 i32", "i32", lhs, rhs) == expected


@pytest.mark.parametrize(
    ("name", "result_type", "number", "expected"),
    [
        ("fptosi", "i8", 300.0, 127),
        ("fptosi", "i8", -math.inf, -128),
        ("fptosi", "i64", 2.0**63, 2**63 - 1),
        ("fptosi", "i32", math.nan, 0),
        ("fptoui", "i8", -3.0, 0),
        ("fptoui", "i64", 1e30, -1),
        ("fptoui", "i1", 7.0, True),
    ],
)
def test_conversion_to_integers_saturates(name, result_type, number, expected):
    assert interpret_op(f"arith.{name} %a : f64 to {result_type}", "f64", result_type, number) == expected


@pytest.mark.parametrize(("type_", "subnormal"), [("f16", 1e-5), ("bf16", 1e-39), ("f32", 1e-39), ("f64", 1e-310)])
def test_float_classification(type_, subnormal):
    numbers = [0, subnormal, -1, -math.inf, math.nan]
    for name, expected in [("isinf", -math.inf), ("isnormal", -1)]:
        assert [x for x in numbers if interpret_op(f"math.{name} %a : {type_}", type_, "i1", x)] == [expected]


def test_clampf():
    numbers = [-5, 0.5, 5]
    assert [interpret_op("math.clampf %a to [%b, %c] : f32", "f32 f32 f32", "f32", x, -1, 2) for x in numbers] == [
        -1,
        0.5,
        2,
    ]


@pytest.mark.parametrize("name", ["expm1", "log1p"])
def test_functions_that_are_exact_near_zero(name):
    assert interpret_op(f"math.{name} %a : f64", "f64", "f64", 1e-300) == 1e-300


def test_fpowi_sign_uses_exact_exponent_parity():
    assert interpret_op("math.fpowi %a, %b : f32, i64", "f32 i64", "f32", -1, 2**63 - 1) == -1


def test_discardable_attributes_do_not_affect_results():
    assert interpret_op("arith.sitofp %a {roundingmode = 2 : i32} : i32 to f32", "i32", "f32", 2**24 + 1) == 2**24
    assert interpret_op('"index.sizeof"() {value = 3 : index} : () -> index', "", "index") == 64


def test_poison_is_zero():
    assert interpret_op("ub.poison : f32", "", "f32") == 0


@pytest.mark.parametrize(
    ("mode", "ulp_counts"),
    [
        ("to_nearest_even", [0, 0, 1, 0]),
        ("downward", [0, 0, 0, 1]),
        ("upward", [1, 1, 1, 0]),
        ("toward_zero", [0, 0, 0, 0]),
        ("to_nearest_away", [0, 1, 1, 1]),
    ],
)
def test_rounding_modes(mode, ulp_counts):
    ulp, numbers = 2.0**-10, [1 + 2.0**-12, 1 + 2.0**-11, 1 + 3 * 2.0**-12, -1 - 2.0**-11]
    actual = [interpret_op(f"arith.truncf %a {mode} : f32 to f16", "f32", "f16", number) for number in numbers]
    assert actual == [math.copysign(1 + ulp_count * ulp, number) for ulp_count, number in zip(ulp_counts, numbers)]


def test_conversions_to_bf16_round_once():
    assert interpret_op("arith.truncf %a : f64 to bf16", "f64", "bf16", 1 + 2.0**-8 + 2.0**-40) == 1 + 2.0**-7
    assert interpret_op("arith.sitofp %a : i64 to bf16", "i64", "bf16", 2**62 + 2**54 + 1) == 2.0**62 + 2.0**55


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_fma_rounds_once(dtype):
    rng = np.random.default_rng(0)
    lhs, rhs = rng.uniform(-2, 2, (2, 500)).astype(dtype)
    addend = (-(lhs * rhs).astype(float) * rng.choice([1, 1.001, 3, 1e-3], 500)).astype(dtype)
    actual = floats.fused_multiply_add(lhs, rhs, addend)
    neighbors = [np.nextafter(actual, dtype(direction)) for direction in (-np.inf, np.inf)]
    for x, y, z, result, *adjacent_values in np.array([lhs, rhs, addend, actual, *neighbors], float).T:
        exact = Fraction(x) * Fraction(y) + Fraction(z)
        assert all(abs(exact - Fraction(result)) <= abs(exact - Fraction(neighbor)) for neighbor in adjacent_values)


@pytest.mark.parametrize("group", GROUPS, ids=str)
def test_scalar_and_vectorized_kernels_agree(group):
    [generic] = (op for op in nestjit.parse(group.build_program()).op.walk() if op.name == "linalg.generic")
    inputs = [column[:: len(column) // 7 + 1] for column in group.generate_inputs()]
    columns = dict(zip(generic.body.arguments, inputs))
    for case, op in zip(group.cases, generic.body):
        operands = [columns[operand] for operand in op.operands]
        with np.errstate(all="ignore"):
            scalar_results = [get_kernel(op)(*numbers) for numbers in zip(*operands)]
        values_by_result = zip(*scalar_results) if len(case.results) > 1 else [scalar_results]
        for type_, numbers, lanes in zip(case.results, values_by_result, evaluate_op(op, operands), strict=True):
            assert {number.dtype for number in numbers} == {np.dtype(DTYPES[type_])}, case.text
            assert not find_mismatches(case, np.array([number[()] for number in numbers]), lanes).any(), case.text
