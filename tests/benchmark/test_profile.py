import numpy as np
import pytest

import nestjit
from tests.compiling import EXAMPLES, build_generic_program, generate_arguments

MULTIPLY_ADD = "%p = arith.mulf %a, %b : f32; %s = arith.addf %x, %p : f32; %s"
TRIANGLE = """func.func @main(%a: memref<?x?xf64>, %step: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f64
  %n = memref.dim %a, %c0 : memref<?x?xf64>
  scf.for %i = %c0 to %n step %step {
    scf.for %j = %c0 to %i step %c1 {
      %x = memref.load %a[%i, %j] : memref<?x?xf64>
      %is_positive = arith.cmpf ogt, %x, %zero : f64
      scf.if %is_positive {
        %y = arith.addf %x, %x : f64
        memref.store %y, %a[%i, %j] : memref<?x?xf64>
      }
    }
  }
  return
}"""


@pytest.mark.parametrize("schedule", ["as-written", "unfused", "auto"])
def test_flops_depend_on_dynamic_sizes_under_every_schedule(schedule):
    path = EXAMPLES / "linear_relu.mlir"
    compiled, lines = nestjit.jit(path, schedule=schedule), path.read_text().splitlines()
    for batch_size in (333, 7, 0):
        profile = compiled.profile(np.ones((batch_size, 300), "f"), np.ones((500, 300), "f"), np.ones(500, "f"))
        assert sum(row.flops for row in profile) == batch_size * 500 * (2 * 300 + 2)
        max_flops_row = max(profile, key=lambda row: row.flops)
        assert not batch_size or ("linalg.matmul" in lines[max_flops_row.line - 1] and max_flops_row.seconds > 0)


@pytest.mark.parametrize(
    ("spec", "sizes", "element_count"),
    [
        ("i,k k,j -> i,j", {"i": 5, "j": 6, "k": 7}, 5 * 7 + 7 * 6 + 2 * 5 * 6),
        ("i+k k -> i", {"i": 20, "k": 3}, 22 + 3 + 2 * 20),
    ],
)
def test_bytes_count_each_element_once(spec, sizes, element_count):
    text, shapes = build_generic_program(spec, sizes, MULTIPLY_ADD)
    profile = nestjit.jit(text, schedule="as-written").profile(*generate_arguments(text, shapes))
    (row,) = (row for row in profile if row.flops)
    assert (row.flops, row.bytes) == (2 * np.prod(list(sizes.values())), 4 * element_count)


@pytest.mark.parametrize("step", [1, 3])
def test_explicit_loops_count_executed_ops_and_preserve_arguments(step):
    matrix = np.random.default_rng(0).normal(size=(20, 20))
    original, is_visited = matrix.copy(), np.tril(np.ones((20, 20), bool), -1)[::step]
    doubled_count = np.count_nonzero(matrix[::step][is_visited] > 0)
    (row,) = nestjit.jit(TRIANGLE, schedule="as-written").profile(matrix, step)
    assert (row.op, row.line, row.flops, row.bytes) == (
        "scf.for",
        6,
        doubled_count,
        8 * (is_visited.sum() + doubled_count),
    )
    np.testing.assert_array_equal(matrix, original)


def test_failed_profile_does_not_affect_later_profiles():
    compiled, matrix = nestjit.jit(TRIANGLE, schedule="as-written"), np.ones((4, 4))
    with pytest.raises(nestjit.ArgumentError):
        compiled.profile(matrix)
    with pytest.raises(nestjit.ExecutionError, match="out of bounds"):
        compiled.profile(np.ones((4, 1)), 1)
    assert compiled.profile(matrix, 1).rows[0].flops == 6


def test_profiling_does_not_instrument_the_original_function():
    compiled = nestjit.jit(TRIANGLE, schedule="as-written")
    table = str(compiled.profile(np.ones((4, 4)), 1))
    assert "scf.for" in table and "96 bytes" in table
    assert "clock" not in compiled.source + compiled.llvm
