"""Compare the programs in `ir/loops/` with the same loops in C."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import nestjit
from nestjit.ir.types import get_shape

PROGRAM_DIRECTORY = Path(__file__).parent.parent / "ir" / "loops"
SIZES = {"gemm": 500, "jacobi_2d": 700, "atax": 1500, "syrk": 500}
C_SOURCE = """
void gemm(long n, double alpha, double beta, double C[restrict n][n], double A[restrict n][n],
          double B[restrict n][n]) {
  for (long i = 0; i < n; i++) {
    for (long j = 0; j < n; j++) C[i][j] *= beta;
    for (long k = 0; k < n; k++)
      for (long j = 0; j < n; j++) C[i][j] += alpha * A[i][k] * B[k][j];
  }
}
static void sweep(long n, double A[restrict n][n], double B[restrict n][n]) {
  for (long i = 1; i < n - 1; i++)
    for (long j = 1; j < n - 1; j++) B[i][j] = (A[i][j] + A[i][j - 1] + A[i][j + 1] + A[i + 1][j] + A[i - 1][j]) * 0.2;
}
void jacobi_2d(long n, double A[restrict n][n], double B[restrict n][n]) {
  for (int round = 0; round < 10; round++) sweep(n, A, B), sweep(n, B, A);
}
void atax(long n, double A[restrict n][n], double *restrict x, double *restrict y, double *restrict t) {
  for (long i = 0; i < n; i++) {
    t[i] = 0;
    for (long j = 0; j < n; j++) t[i] += A[i][j] * x[j];
    for (long j = 0; j < n; j++) y[j] += A[i][j] * t[i];
  }
}
void syrk(long n, double C[restrict n][n], double A[restrict n][n]) {
  for (long i = 0; i < n; i++)
    for (long k = 0; k < n; k++)
      for (long j = 0; j <= i; j++) C[i][j] += A[i][k] * A[j][k];
}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    path = tmp_path_factory.mktemp("gcc") / "loops.so"
    command = ["gcc", "-O3", "-march=native", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=C_SOURCE, text=True, check=True)
    return ctypes.CDLL(str(path))


def wrap_c_function(library, name):
    def call_function(*args):
        c_arguments = (ctypes.c_void_p(arg.ctypes.data) if arg.ndim else ctypes.c_double(arg) for arg in args)
        library[name](ctypes.c_long(SIZES[name]), *c_arguments)

    return call_function


@pytest.mark.parametrize("compiler", ["gcc", "as-written", "auto on one thread", "auto"])
@pytest.mark.parametrize("name", SIZES)
def test_plain_loops(benchmark, library, name, compiler):
    module, rng = nestjit.load(PROGRAM_DIRECTORY / f"{name}.mlir"), np.random.default_rng(0)
    ranks = [len(get_shape(argument.type)) for argument in module.function(None).body.arguments]
    actual_arrays = [rng.random([SIZES[name]] * rank) for rank in ranks]
    expected_arrays = [array.copy() for array in actual_arrays]
    function = reference = wrap_c_function(library, name)
    if compiler != "gcc":
        function = nestjit.jit(module, schedule=compiler.split()[0], threads=1 if "one thread" in compiler else None)
    function(*actual_arrays)
    reference(*expected_arrays)
    for actual, expected in zip(actual_arrays, expected_arrays):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)  # gcc contracts to FMA
    benchmark.group = name
    benchmark(function, *actual_arrays)
