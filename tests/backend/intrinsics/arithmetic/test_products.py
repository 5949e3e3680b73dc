import numpy as np
import pytest

from nestjit.backend.intrinsics.arithmetic import PRIMITIVES
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import BF16, I32
from nestjit.target.dot_products import DOT_BF16, DOT_I8, DOT_I16, DOT_U8_I8
from tests.backend.intrinsics.harness import BASELINE, FLOAT_TYPES, HOST, assert_results_equal, run_primitive
from tests.backend.intrinsics.inputs import create_random_bits


@pytest.mark.parametrize("cpu", [HOST, BASELINE], ids=["host", "baseline"])
@pytest.mark.parametrize("lane_count", [1, 3, 8, 16, 37])
@pytest.mark.parametrize(
    ("dot_product", "lhs_dtype", "rhs_dtype"), [(DOT_I16, "i2", "i2"), (DOT_I8, "i1", "i1"), (DOT_U8_I8, "u1", "i1")]
)
def test_integer_dot_products_match_numpy(cpu, lane_count, dot_product, lhs_dtype, rhs_dtype):
    lhs, rhs, accumulator = (create_random_bits(I32, 200, seed).copy() for seed in range(3))
    lhs_groups, rhs_groups = lhs.view(lhs_dtype).reshape(200, -1), rhs.view(rhs_dtype).reshape(200, -1)
    lhs_groups[:2] = [[np.iinfo(lhs_dtype).min], [np.iinfo(lhs_dtype).max]]
    rhs_groups[:2] = np.iinfo(rhs_dtype).min
    expected = accumulator + (lhs_groups.astype(np.int32) * rhs_groups).sum(axis=1, dtype=np.int32)
    actual = run_primitive(PRIMITIVES[dot_product.primitive], lhs, rhs, accumulator, cpu=cpu, count=lane_count)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("cpu", [HOST, BASELINE], ids=["host", "baseline"])
def test_the_bf16_dot_product_matches_numpy(cpu):
    lhs, rhs = np.random.default_rng(0).integers(-250, 250, (2, 200, 2)).astype(get_dtype(BF16))
    accumulator = np.arange(200, dtype="f4")
    operands = lhs.view("f4").ravel(), rhs.view("f4").ravel(), accumulator
    actual = run_primitive(PRIMITIVES[DOT_BF16.primitive], *operands, cpu=cpu, count=32)
    np.testing.assert_array_equal(actual, accumulator + (lhs.astype("f4") * rhs.astype("f4")).sum(axis=1))


def test_multiply_add_wraps():
    lhs, rhs, accumulator = (create_random_bits(I32, 100, seed) for seed in range(3))
    assert_results_equal(PRIMITIVES["multiply_add"], [lhs, rhs, accumulator], lhs * rhs + accumulator)


@pytest.mark.parametrize("type_", FLOAT_TYPES, ids=str)
def test_float_multiply_add_matches_numpy(type_):
    # These products are exact in f32, so fusion does not affect them, but f16 and bf16 must round them.
    lhs, rhs, accumulator = np.random.default_rng(0).integers(-250, 250, (3, 500)).astype(get_dtype(type_))
    assert_results_equal(PRIMITIVES["multiply_add"], [lhs, rhs, accumulator], lhs * rhs + accumulator)
