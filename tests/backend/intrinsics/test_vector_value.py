import math

import numpy as np
import pytest

from nestjit.backend.intrinsics.arithmetic.fallbacks import apply_in_chunks
from nestjit.backend.intrinsics.vector_value import encode_float
from nestjit.ir.types import BF16, F16, I8, I32
from tests.backend.intrinsics.harness import FLOAT_TYPES, assert_results_equal, run_primitive
from tests.backend.intrinsics.inputs import round_exactly, to_float_array, to_unsigned

NUMBERS = [0.0, -0.0, 1, -0.1, 65519.99, 65520, 1e-7, 1e-40, 5e-324, 1e39, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_float_constants_round_to_nearest(type_):
    expected = to_float_array([round_exactly(number, type_) for number in NUMBERS], type_)
    assert [encode_float(number, type_) for number in NUMBERS] == to_unsigned(expected)
    for number, value in zip(NUMBERS[1::3], expected[1::3]):
        assert_results_equal(
            lambda x, number=number: x.coerce_operand(number), [expected], np.full_like(expected, value)
        )


def test_half_constants_round_once():
    assert encode_float(1 + 2**-11 + 2**-40, F16) == 0x3C01
    assert encode_float(1 + 2**-8 + 2**-40, BF16) == 0x3F81


def test_integer_constants_wrap():
    x = np.zeros(4, np.int8)
    assert_results_equal(lambda x: x.coerce_operand(200), [x], np.full(4, -56, np.int8))
    assert_results_equal(lambda x: x.bitcast(I8).coerce_operand(-1), [x], np.full(4, -1, np.int8))


def test_operators_accept_a_scalar_lhs_or_rhs():
    x = np.array([1, 2, 4], np.float32)
    assert_results_equal(lambda x: (1 - x) * 3 + 8 / x - x / 2, [x], (1 - x) * 3 + 8 / x - x / 2)


def test_shuffle_accepts_different_lane_counts():
    x = np.arange(4, dtype=np.int32)
    assert list(run_primitive(lambda x: x.shuffle(None, [3]).shuffle(x + 10, [4, 0, 1, 0]), x, count=4)) == [
        13,
        3,
        10,
        3,
    ]
    assert list(run_primitive(lambda x: x.shuffle(None, [2]).splat(4), x, count=4)) == [2, 2, 2, 2]


def test_chunked_operation_preserves_lane_order():
    x = np.arange(11, dtype=np.int32)
    assert list(
        run_primitive(lambda x: apply_in_chunks(2, lambda chunk: chunk * chunk.lane_count, x), x, count=11)
    ) == list(2 * x)


def test_mask_has_no_python_truth_value():
    with pytest.raises(TypeError, match="select"):
        run_primitive(lambda x: x if x.bitcast(I32) > 0 else -x, np.ones(1, np.float32))
