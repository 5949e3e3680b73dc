"""Calls from a `numba.njit` function."""

import numba
import numpy as np
import pytest

import nestjit
from nestjit.runtime.executable import Executable

SCALE = """
func.func @main(%x: tensor<?x?xi64>, %divisor: i64) -> tensor<?x?xi64> {
  %r = linalg.map ins(%x : tensor<?x?xi64>) outs(%x : tensor<?x?xi64>) (%in: i64, %init: i64) {
    %quotient = arith.divsi %in, %divisor : i64
    linalg.yield %quotient : i64
  }
  return %r : tensor<?x?xi64>
}"""


@pytest.fixture(scope="module")
def divide_twice():
    divide = nestjit.jit(SCALE)

    @numba.njit
    def call_twice(x, divisor, out):
        return divide(divide(x, divisor=divisor), divisor, out=out)

    return call_twice


def test_contiguous_arrays_need_no_python(divide_twice, monkeypatch):
    x = np.arange(600 * 700).reshape(600, 700)
    out = np.zeros_like(x)
    monkeypatch.delattr(Executable, "run")
    np.testing.assert_array_equal(divide_twice(x, 3, out), x // 9)
    np.testing.assert_array_equal(out, x // 9)


def test_errors_are_raised_and_leave_the_function_usable(divide_twice):
    x = np.full((2, 3), 8)
    for _ in range(numba.config.NUMBA_NUM_THREADS + 2):
        with pytest.raises(nestjit.ExecutionError, match="division by zero"):
            divide_twice(x, 0, x)
    with pytest.raises(nestjit.ArgumentError, match=r"out has shape \(3, 3\)"):
        divide_twice(x, 2, np.zeros((3, 3), int))
    assert divide_twice(x, 2, x).tolist() == x.tolist() == [[2] * 3] * 2
