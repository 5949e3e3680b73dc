"""The ops of other front ends that legalization replaces: globals, `util` functions and undefined values."""

import numpy as np
import pytest

import nestjit

BACKENDS = pytest.mark.parametrize("backend", [nestjit.interpret, nestjit.jit])
ML_PROGRAM = """
ml_program.global private mutable @total(dense<1.0> : tensor<2xf32>) : tensor<?xf32>
ml_program.global private @step(3 : i32) : i32
ml_program.global private mutable @count : i32
ml_program.global private mutable @elsewhere(#ml_program.extern<tensor<2xf32>>) : tensor<2xf32>
func.func @main(%x: tensor<?xf32>) -> (tensor<?xf32>, i32) {
  %old = ml_program.global_load @total : tensor<?xf32>
  ml_program.global_store @total = %x : tensor<?xf32>
  %step = ml_program.global_load_const @step : i32
  %count = ml_program.global_load @count : i32
  %next = arith.addi %count, %step : i32
  ml_program.global_store @count = %next : i32
  return %old, %next : tensor<?xf32>, i32
}
func.func @load_extern() -> tensor<2xf32> {
  %value = ml_program.global_load @elsewhere : tensor<2xf32>
  return %value : tensor<2xf32>
}"""
UTIL = """
util.global private mutable @largest = -1.0 : f32
util.global private @weights = dense<[2.0, 3.0]> : tensor<2xf32>
util.func private @update(%x: f32) -> f32 {
  %old = util.global.load @largest : f32
  %new = arith.maxf %old, %x : f32
  util.global.store %new, @largest : f32
  util.return %new : f32
}
util.func public @main(%x: f32) -> (f32, tensor<2xf32>) {
  %unused = llvm.mlir.undef : f32
  %largest = util.call @update(%x) : (f32) -> f32
  %weights = util.global.load immutable @weights : tensor<2xf32>
  util.return %largest, %weights : f32, tensor<2xf32>
}"""


@BACKENDS
def test_globals_keep_their_values_between_calls_and_loads_are_copies(backend):
    function = backend(ML_PROGRAM, "main")
    results = [function(np.float32([value, value])) for value in (5, 6, 7)]
    assert [(old.tolist(), count) for old, count in results] == [([1, 1], 3), ([5, 5], 6), ([6, 6], 9)]
    with pytest.raises(nestjit.ArgumentError, match=r"size|shape"):
        function(np.zeros(3, np.float32))


@BACKENDS
def test_external_value_is_an_error_only_if_it_is_accessed(backend):
    with pytest.raises(nestjit.UnsupportedError, match="@elsewhere: its value is stored outside the module"):
        backend(ML_PROGRAM, "load_extern")


@BACKENDS
def test_util_ops_run_as_their_upstream_equivalents(backend):
    assert "util." not in str(nestjit.parse(UTIL))
    function = backend(UTIL, "main")
    np.testing.assert_array_equal([function(value)[0] for value in (-2, 4, 1, np.nan)], [-1, 4, 4, np.nan])
    np.testing.assert_array_equal(function(0)[1], [2, 3])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("@step(3 : i32)", "@step", "requires an initial value"),
        ("global_load @count", "global_load_const @count", "cannot load a mutable global as a constant"),
        ("global_store @count", "global_store @step", "cannot store to an immutable global"),
        ("global_load @count", "global_load @total", "expected the global's type"),
        ("global_load @count", "global_load @main", "expected a reference to a 'ml_program.global'"),
    ],
)
def test_invalid_accesses_are_rejected(old, new, message):
    with pytest.raises(nestjit.VerifyError, match=message):
        nestjit.parse(ML_PROGRAM.replace(old, new))
