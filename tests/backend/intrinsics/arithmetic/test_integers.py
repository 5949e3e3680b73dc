import operator

import numpy as np
import pytest

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.ir.types import I8, I32, I64
from tests.backend.intrinsics.harness import INTEGER_TYPES, assert_results_equal
from tests.backend.intrinsics.inputs import (
    create_cartesian_product,
    create_integer_edge_cases,
    create_random_bits,
    to_integer_array,
    to_signed,
    to_unsigned,
)


def divide_toward_zero(lhs, rhs):
    return abs(lhs) // abs(rhs) * (1 if (lhs < 0) == (rhs < 0) else -1)


def compute_power(base, exponent, width):
    return pow(base, abs(exponent), 1 << width) if exponent >= 0 or abs(base) == 1 else 0


DIVISIONS = {
    "divsi": (to_signed, divide_toward_zero),
    "divui": (to_unsigned, operator.floordiv),
    "remsi": (to_signed, lambda lhs, rhs: lhs - rhs * divide_toward_zero(lhs, rhs)),
    "remui": (to_unsigned, operator.mod),
    "floordivsi": (to_signed, operator.floordiv),
    "ceildivsi": (to_signed, lambda lhs, rhs: -(-lhs // rhs)),
    "ceildivui": (to_unsigned, lambda lhs, rhs: -(-lhs // rhs)),
}
BINARY = {
    "addi": (to_signed, lambda lhs, rhs, _: lhs + rhs),
    "subi": (to_signed, lambda lhs, rhs, _: lhs - rhs),
    "muli": (to_signed, lambda lhs, rhs, _: lhs * rhs),
    "mulsi_high": (to_signed, lambda lhs, rhs, width: lhs * rhs >> width),
    "mului_high": (to_unsigned, lambda lhs, rhs, width: lhs * rhs >> width),
    "maxsi": (to_signed, lambda lhs, rhs, _: max(lhs, rhs)),
    "maxui": (to_unsigned, lambda lhs, rhs, _: max(lhs, rhs)),
    "minsi": (to_signed, lambda lhs, rhs, _: min(lhs, rhs)),
    "minui": (to_unsigned, lambda lhs, rhs, _: min(lhs, rhs)),
    "andi": (to_signed, lambda lhs, rhs, _: lhs & rhs),
    "ori": (to_signed, lambda lhs, rhs, _: lhs | rhs),
    "xori": (to_signed, lambda lhs, rhs, _: lhs ^ rhs),
    "shli": (to_unsigned, lambda lhs, rhs, width: lhs << min(rhs, width)),
    "shrui": (to_unsigned, lambda lhs, rhs, _: lhs >> rhs),
    "shrsi": (to_signed, lambda lhs, rhs, width: lhs >> (rhs % (1 << width))),
    "ipowi": (to_signed, compute_power),
}
UNARY = {
    "absi": (to_signed, lambda x, _: abs(x)),
    "ctlz": (to_unsigned, lambda x, width: width - x.bit_length()),
    "cttz": (to_unsigned, lambda x, width: (x & -x).bit_length() - 1 if x else width),
    "ctpop": (to_unsigned, lambda x, _: x.bit_count()),
}


@pytest.mark.parametrize("name", BINARY | UNARY)
def test_operation_matches_python(name):
    to_integers, reference = (BINARY | UNARY)[name]
    for type_ in INTEGER_TYPES:
        operands = create_cartesian_product(create_integer_edge_cases(type_), 2 if name in BINARY else 1)
        expected = [reference(*row, type_.width) for row in zip(*map(to_integers, operands))]
        assert_results_equal(PRIMITIVES[name], operands, to_integer_array(expected, type_))


@pytest.mark.parametrize("name", DIVISIONS)
def test_division_replaces_zero_divisor_with_one(name):
    to_integers, reference = DIVISIONS[name]
    for type_ in INTEGER_TYPES:
        lhs, rhs = create_cartesian_product(
            np.arange(256).astype(np.int8)[::3] if type_ == I8 else create_integer_edge_cases(type_), 2
        )
        expected = [reference(x, y or 1) for x, y in zip(to_integers(lhs), to_integers(rhs))]
        assert_results_equal(PRIMITIVES[name], [lhs, rhs], to_integer_array(expected, type_))


@pytest.mark.parametrize("name", DIVISIONS)
@pytest.mark.parametrize(("type_", "divisor"), [(I8, -1), (I32, 7), (I32, -1), (I64, -8)], ids=str)
def test_division_by_constant_matches_python(name, type_, divisor):
    to_integers, reference = DIVISIONS[name]
    lhs = np.concatenate([create_integer_edge_cases(type_), create_random_bits(type_, 200)])
    (rhs,) = to_integers(to_integer_array([divisor], type_))
    expected = to_integer_array([reference(x, rhs) for x in to_integers(lhs)], type_)
    assert_results_equal(lambda lhs: PRIMITIVES[name](lhs, lhs.coerce_operand(divisor)), [lhs], expected)


@pytest.mark.parametrize("predicate", ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"])
def test_comparison_matches_python(predicate):
    to_integers, relation = to_unsigned if predicate[0] == "u" else to_signed, getattr(operator, predicate[-2:])
    for type_ in INTEGER_TYPES:
        operands = create_cartesian_product(create_integer_edge_cases(type_), 2)
        assert_results_equal(
            PRIMITIVES[f"cmpi_{predicate}"], operands, np.array(list(map(relation, *map(to_integers, operands))))
        )
