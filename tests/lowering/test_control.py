"""Lowering loops, branches, recursion and extern calls."""

import re

import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter

COUNT_ITERATIONS = """
func.func @main(%counts: memref<12x12xi32>, %lower: index, %upper: index, %step: index) {
  %one = arith.constant 1 : i32
  scf.forall (%i, %j) = (%lower, 2) to (%upper, %upper) step (%step, 3) {
    %old = memref.load %counts[%i, %j] : memref<12x12xi32>
    %new = arith.addi %old, %one : i32
    memref.store %new, %counts[%i, %j] : memref<12x12xi32>
  }
  return
}"""


@pytest.mark.parametrize("bounds", [(0, 12, 1), (3, 11, 5), (5, 5, 1), (9, -7, 2), (1, 3, 100)])
def test_forall_executes_each_iteration_once(bounds):
    compiled = assert_matches_interpreter(COUNT_ITERATIONS, [np.zeros((12, 12), np.int32), *bounds])
    assert "numba.prange" in compiled.source


@pytest.mark.parametrize(
    ("bounds", "message"), [((0, 13, 1), "index 12 is out of bounds"), ((0, 4, 0), "step must be")]
)
def test_error_on_a_worker_thread_is_raised_and_the_next_call_succeeds(bounds, message):
    compiled, counts = nestjit.jit(COUNT_ITERATIONS), np.zeros((12, 12), np.int32)
    with pytest.raises(nestjit.ExecutionError, match=message) as raised:
        compiled(counts, *bounds)
    assert raised.value.location.line in (4, 5)
    counts[:] = 0
    compiled(counts, 0, 12, 1)
    assert counts.sum() == 12 * 4


def test_loop_carried_scalars_use_parallel_assignment():
    fibonacci = """
    func.func @main(%limit: i64) -> (i64, index) {
      %one = arith.constant 1 : i64
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r:3 = scf.while (%a = %one, %b = %one, %n = %c0) : (i64, i64, index) -> (i64, i64, index) {
        %more = arith.cmpi slt, %b, %limit : i64
        scf.condition(%more) %b, %a, %n : i64, i64, index
      } do {
      ^bb0(%b: i64, %a: i64, %n: index):
        %sum = arith.addi %a, %b : i64
        %next = arith.addi %n, %c1 : index
        scf.yield %b, %sum, %next : i64, i64, index
      }
      return %r#0, %r#2 : i64, index
    }"""
    assert assert_matches_interpreter(fibonacci, [100])(100) == (144, 10)


@pytest.mark.parametrize("case", [2, 5, 7])
def test_index_switch_yields_the_selected_memref(case):
    text = """
    func.func @main(%case: index, %a: memref<4xf32>, %b: memref<4xf32>) -> f32 {
      %c1 = arith.constant 1 : index
      %half = arith.constant 0.5 : f32
      %chosen = scf.index_switch %case -> memref<4xf32>
      case 2 { scf.yield %a : memref<4xf32> }
      case 5 { scf.yield %b : memref<4xf32> }
      default {
        %new = memref.alloc() : memref<4xf32>
        scf.yield %new : memref<4xf32>
      }
      %old = memref.load %chosen[%c1] : memref<4xf32>
      memref.store %half, %chosen[%c1] : memref<4xf32>
      return %old : f32
    }"""
    assert_matches_interpreter(text, [case, np.arange(4, dtype="f"), np.arange(4, 8, dtype="f")])


def test_parallel_reduction_is_deterministic():
    text = """
    func.func @main(%a: memref<?xf32>, %n: index) -> f32 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %zero = arith.constant 0.0 : f32
      %total = scf.parallel (%i) = (%c0) to (%n) step (%c1) init (%zero) -> f32 {
        %x = memref.load %a[%i] : memref<?xf32>
        scf.reduce(%x : f32) {
        ^bb0(%left: f32, %right: f32):
          %sum = arith.addf %left, %right : f32
          scf.reduce.return %sum : f32
        }
      }
      return %total : f32
    }"""
    assert_matches_interpreter(text, [np.random.default_rng(0).random(999, "f"), 999])


RECURSIVE = """
func.func @main(%x: tensor<?xi32>, %n: i32) -> tensor<?xi32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %done = arith.cmpi eq, %n, %zero : i32
  %r = scf.if %done -> tensor<?xi32> {
    scf.yield %x : tensor<?xi32>
  } else {
    %twice = arith.addi %x, %x : tensor<?xi32>
    %fewer = arith.subi %n, %one : i32
    %inner = func.call @helper(%twice, %fewer) : (tensor<?xi32>, i32) -> tensor<?xi32>
    %sum = arith.addi %inner, %twice : tensor<?xi32>
    scf.yield %sum : tensor<?xi32>
  }
  return %r : tensor<?xi32>
}
func.func private @helper(%x: tensor<?xi32>, %n: i32) -> tensor<?xi32> {
  %r = func.call @main(%x, %n) : (tensor<?xi32>, i32) -> tensor<?xi32>
  return %r : tensor<?xi32>
}"""


def test_recursion_has_buffers_per_frame_and_a_depth_limit():
    array = np.arange(5, dtype=np.int32)
    compiled = assert_matches_interpreter(RECURSIVE, [array, 6])
    with pytest.raises(nestjit.ExecutionError, match="nested more than"):
        compiled(array, -1)
    np.testing.assert_array_equal(compiled(array, 1), 4 * array)


LOGGING = """
func.func private @log(index, tensor<2xf32>) -> tensor<?xf32>
func.func @main(%a: tensor<2xf32>) {
  scf.forall (%i) in (50) {
    %r = func.call @log(%i, %a) : (index, tensor<2xf32>) -> tensor<?xf32>
    "user.record"(%r) : (tensor<?xf32>) -> ()
  }
  return
}"""


def test_externs_run_in_program_order():
    recorded = []
    externs = {
        "log": lambda index, array: np.tile(array, index % 3),
        "user.record": lambda result: recorded.append(result.tolist()),
    }
    compiled = nestjit.jit(LOGGING, externs=externs)
    compiled(np.array([1, 2], "f"))
    assert recorded == [[1, 2] * (index % 3) for index in range(50)]
    assert re.search(r"scf.forall .*line 4.* the loop may call an extern", compiled.explain())


def test_extern_exception_propagates_to_the_caller():
    with pytest.raises(ZeroDivisionError):
        nestjit.jit(LOGGING, externs={"log": lambda index, array: 1 // 0, "user.record": print})(np.zeros(2, "f"))


def test_missing_extern_error_contains_its_name():
    with pytest.raises(nestjit.UnsupportedError, match="'log'"):
        nestjit.jit(LOGGING, externs={"user.record": print})


@pytest.mark.parametrize(
    "bounds",
    [(2**63 - 1, -(2**63), 1), (2**63 - 10, 2**63 - 1, 7), (-(2**63), 2**63 - 1, 2**62), (5, 5, 0), (1, 0, -1)],
)
def test_trip_count_is_correct_at_the_limits_of_the_index_range(bounds):
    count_iterations = nestjit.jit("""
    func.func @main(%lower: index, %upper: index, %step: index) -> index {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %trips = scf.for %i = %lower to %upper step %step iter_args(%count = %c0) -> index {
        %next = arith.addi %count, %c1 : index
        scf.yield %next : index
      }
      return %trips : index
    }""")
    assert count_iterations(*bounds) == len(range(bounds[0], bounds[1], max(bounds[2], 1)))
