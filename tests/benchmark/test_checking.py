import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.benchmark.checking import compare_outputs
from nestjit.benchmark.oracle import Oracle


@pytest.mark.parametrize(
    ("actual", "expected", "bit_exact", "matches"),
    [
        ([1.0, np.nan, np.inf], [1.0, -np.nan, np.inf], True, True),
        (0.0, -0.0, False, True),
        ([1.0, 1e-5], [1.0005, 0.0], False, True),
        ([1.0, 2.0], [1.0, 2.1], False, False),
        ([np.nan], [1.0], False, False),
        ([1.0], [np.inf], False, False),
        ([2**60], [2**60 + 1], False, False),
        ([1], [1.0], False, False),
        ([[1.0]], [1.0], False, False),
        ([], [], True, True),
        ([1e30, 1.0, 2.2], [1e30, 1.0, 2.0], False, False),
        ([-1e9] * 9 + [1.0, 2.2], [-1e9] * 9 + [1.0, 2.0], False, False),
        ([1.7e308, 1.0], [1.7e308, 1.7e308], False, False),
        ([np.inf, 1.0], [-np.inf, 1.0], False, False),
    ],
)
def test_outputs_are_classified_as_exact_matching_or_mismatching(actual, expected, bit_exact, matches):
    result = compare_outputs([np.array(actual)], [np.array(expected)], 1e-3)
    assert (result.bit_exact, result.difference is None) == (bit_exact, matches)


def test_mismatch_reports_index_and_values():
    result = compare_outputs([np.ones(1), np.array([[1.0, 5.0]])], [np.ones(1), np.array([[1.0, 2.0]])], 1e-3)
    assert result.max_error == 3
    assert result.difference == "output 1 differs in 1 of 2 elements; at index [0, 1], expected 2.0, got 5.0"


def test_uniform_error_above_tolerance_is_a_mismatch():
    expected = np.linspace(1, 2, 50).astype(ml_dtypes.bfloat16)
    assert compare_outputs([(expected * 1.11).astype(expected.dtype)], [expected], 0.088).difference
    assert not compare_outputs([(expected * 1.05).astype(expected.dtype)], [expected], 0.088).difference


def test_each_output_has_its_own_tolerance():
    result = compare_outputs([np.array([1.01])] * 2, [np.ones(1)] * 2, [0.1, 0.001])
    assert result.difference.startswith("output 1 differs")


MATMUL = """func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %product = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>) outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %product : tensor<?x?xf32>
}"""


def test_rounding_noise_matches_where_most_elements_cancel():
    orthogonal = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40))).Q.astype(np.float32)
    oracle = Oracle(nestjit.parse(MATMUL).function())
    case = oracle.create_case([orthogonal, orthogonal.T, np.zeros_like(orthogonal)], None)
    assert not oracle.check_outputs(case, [orthogonal @ orthogonal.T]).difference
    assert oracle.check_outputs(case, [orthogonal @ orthogonal.T + np.float32(1e-4)]).difference


def test_additive_mask_hides_no_error():
    lhs, rhs = np.random.default_rng(0).normal(size=(2, 40, 40)).astype(np.float32)
    mask = np.triu(np.full_like(lhs, -1e12), -10)
    oracle = Oracle(nestjit.parse(MATMUL).function())
    case = oracle.create_case([lhs, rhs, mask], None)
    assert not oracle.check_outputs(case, [lhs @ rhs + mask]).difference
    assert oracle.check_outputs(case, [1.1 * (lhs @ rhs) + mask]).difference
