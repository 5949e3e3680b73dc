"""Branches, function values and unranked types, which are removed before a function runs."""

import pickle

import numpy as np
import pytest

import nestjit
from tests.faults import create_runner

parametrize_modes = pytest.mark.parametrize("mode", ["interpreter", "auto"])

COUNTED_LOOP = """
func.func @main(%values: memref<?xi32>, %start: TYPE, %stop: TYPE) -> RESULT_TYPE {
  %zero = arith.constant 0 : i32
  cf.br ^header(%start, %zero : TYPE, i32)
^header(%i: TYPE, %sum: i32):
  %is_inside = arith.cmpi slt, %i, %stop : TYPE
  cf.cond_br %is_inside, ^body, ^exit
^body:
  %index = arith.index_cast %i : TYPE to index
  %value = memref.load %values[%index] : memref<?xi32>
  %next_sum = arith.addi %sum, %value : i32
  %step = arith.constant STEP : TYPE
  %next = arith.addi %i, %step : TYPE
  cf.br ^header(%next, %next_sum : TYPE, i32)
^exit:
  return RESULT : RESULT_TYPE
}"""


@pytest.mark.parametrize(
    ("step", "result", "loop", "expected"),
    [(1, "%sum", "scf.for", 20), (1, "%i", "scf.while", 7), (3, "%sum", "scf.while", 7)],
    ids=["counted", "final value is used", "increment may wrap"],
)
def test_counted_loop_is_recovered_only_if_that_is_exact(step, result, loop, expected):
    text = COUNTED_LOOP.replace("RESULT_TYPE", "i32").replace("TYPE", "i32")
    function = nestjit.jit(text.replace("RESULT", result).replace("STEP", str(step)), schedule="as-written")
    assert loop in str(function.ir)
    assert function(np.arange(8, dtype=np.int32), 2, 7) == expected


def test_long_chain_of_early_exits_has_bounded_nesting():
    blocks = "".join(
        f"""^b{index}:
          %k{index} = arith.constant {index} : i32
          %c{index} = arith.cmpi eq, %key, %k{index} : i32
          cf.cond_br %c{index}, ^exit(%k{index} : i32), ^b{index + 1}
        """
        for index in range(150)
    )
    text = f"""func.func @main(%key: i32) -> i32 {{ cf.br ^b0 {blocks}
      ^b150: %missing = arith.constant -1 : i32 cf.br ^exit(%missing : i32)
      ^exit(%result: i32): return %result : i32 }}"""
    assert list(map(nestjit.interpret(text), [0, 13, 149, 150])) == [0, 13, 149, -1]


@parametrize_modes
def test_switch_in_an_execute_region_compares_all_bits_of_its_flag(mode):
    text = """
    func.func @main(%flag: i8) -> i8 {
      %result = scf.execute_region -> i8 {
        %one = arith.constant 1 : i8
        %two = arith.constant 2 : i8
        cf.switch %flag : i8, [default: ^other, -1: ^exit(%one : i8), 128: ^exit(%two : i8)]
      ^other:
        scf.yield %flag : i8
      ^exit(%value: i8):
        scf.yield %value : i8
      }
      return %result : i8
    }"""
    assert list(map(create_runner(mode, text), [-1, -128, 127])) == [1, 2, 127]


@parametrize_modes
def test_undefined_memref_with_a_layout_is_never_checked(mode):
    text = """
    func.func @main(%matrix: memref<4x4xi32>, %start: index) -> i32 {
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      cf.br ^header(%start : index)
    ^header(%j: index):
      %is_inside = arith.cmpi slt, %j, %c4 : index
      cf.cond_br %is_inside, ^body, ^missing
    ^body:
      %column = memref.subview %matrix[0, %j] [4, 1] [1, 1] : memref<4x4xi32> to memref<4xi32, strided<[4], offset: ?>>
      %next = arith.addi %j, %c1 : index
      %is_found = arith.cmpi eq, %j, %c1 : index
      cf.cond_br %is_found, ^found, ^header(%next : index)
    ^found:
      %element = affine.load %column[2] : memref<4xi32, strided<[4], offset: ?>>
      return %element : i32
    ^missing:
      %missing = arith.constant -1 : i32
      return %missing : i32
    }"""
    function, matrix = create_runner(mode, text), np.arange(16, dtype=np.int32).reshape(4, 4)
    assert [function(matrix, 0), function(matrix, 2)] == [9, -1]


FUNCTION_VALUES = """
func.func private @double(%x: i32) -> i32 {
  %y = arith.addi %x, %x : i32
  return %y : i32
}
func.func private @square(%x: i32) -> i32 {
  %y = arith.muli %x, %x : i32
  return %y : i32
}
func.func @apply_twice(%f: (i32) -> i32, %x: i32) -> i32 {
  %y = call_indirect %f(%x) : (i32) -> i32
  %z = call_indirect %f(%y) : (i32) -> i32
  return %z : i32
}
func.func @main(%is_square: i1, %x: i32) -> i32 {
  %double = constant @double : (i32) -> i32
  %square = constant @square : (i32) -> i32
  %f = arith.select %is_square, %square, %double : (i32) -> i32
  %y = call @apply_twice(%f, %x) : ((i32) -> i32, i32) -> i32
  %z = call_indirect %double(%y) : (i32) -> i32
  return %z : i32
}"""


@parametrize_modes
def test_indirect_calls_reach_the_selected_function(mode):
    function = create_runner(mode, FUNCTION_VALUES)
    assert [function(True, 3), function(False, 3)] == [162, 24]


def test_function_value_cannot_come_from_python():
    with pytest.raises(nestjit.UnsupportedError, match="takes or returns a function value"):
        nestjit.jit(FUNCTION_VALUES, "apply_twice")


UNRANKED_ARGUMENT = """
memref.global "private" @total : memref<index> = dense<0>
func.func @main(%x: tensor<*xf32>) -> (tensor<*xf32>, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rank = tensor.rank %x : tensor<*xf32>
  %count = scf.for %i = %c0 to %rank step %c1 iter_args(%product = %c1) -> index {
    %size = tensor.dim %x, %i : tensor<*xf32>
    %next = arith.muli %product, %size : index
    scf.yield %next : index
  }
  %total = memref.get_global @total : memref<index>
  %old_total = affine.load %total[] : memref<index>
  %new_total = arith.addi %old_total, %count : index
  affine.store %new_total, %total[] : memref<index>
  %flat_shape = tensor.from_elements %count : tensor<1xindex>
  %flat = tensor.reshape %x(%flat_shape) : (tensor<*xf32>, tensor<1xindex>) -> tensor<?xf32>
  %negated = arith.negf %flat : tensor<?xf32>
  %shape = shape.shape_of %x : tensor<*xf32> -> tensor<?xindex>
  %result = tensor.reshape %negated(%shape) : (tensor<?xf32>, tensor<?xindex>) -> tensor<*xf32>
  return %result, %new_total : tensor<*xf32>, index
}"""


@parametrize_modes
def test_unranked_argument_accepts_every_rank_with_one_set_of_globals(mode):
    function, totals = create_runner(mode, UNRANKED_ARGUMENT), []
    for shape in (2, 3), (), (4, 1):
        argument = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) + 1
        result, total = function(np.asarray(argument))
        np.testing.assert_array_equal(result, -argument, strict=True)
        totals.append(total)
    assert totals == [6, 7, 11]


def test_pickled_function_still_accepts_every_rank():
    function = pickle.loads(pickle.dumps(nestjit.jit(UNRANKED_ARGUMENT)))
    assert function(x=np.ones((1, 2), np.float32))[0].tolist() == [[-1, -1]]


@parametrize_modes
def test_callee_is_specialized_for_each_rank_and_a_wrong_cast_fails_at_run_time(mode):
    text = """
    func.func private @first(%u: memref<*xf32>, %is_matrix: i1) -> f32 {
      %element = scf.if %is_matrix -> f32 {
        %matrix = memref.cast %u : memref<*xf32> to memref<?x?xf32>
        %0 = affine.load %matrix[1, 0] : memref<?x?xf32>
        scf.yield %0 : f32
      } else {
        %row = memref.cast %u : memref<*xf32> to memref<?xf32>
        %0 = affine.load %row[1] : memref<?xf32>
        scf.yield %0 : f32
      }
      return %element : f32
    }
    func.func @main(%a: memref<2x2xf32>, %b: memref<2xf32>, %c: memref<3xf32>, %is_matrix: i1) -> (f32, f32) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %false = arith.constant false
      %ua = memref.cast %a : memref<2x2xf32> to memref<*xf32>
      %ub = memref.cast %b : memref<2xf32> to memref<*xf32>
      %uc = memref.cast %c : memref<3xf32> to memref<*xf32>
      %last = scf.for %i = %c0 to %c1 step %c1 iter_args(%u = %ub) -> memref<*xf32> {
        %selected = arith.select %false, %u, %uc : memref<*xf32>
        scf.yield %selected : memref<*xf32>
      }
      %x = call @first(%ua, %is_matrix) : (memref<*xf32>, i1) -> f32
      %y = call @first(%last, %false) : (memref<*xf32>, i1) -> f32
      return %x, %y : f32, f32
    }"""
    function = create_runner(mode, text)
    arguments = [np.array(values, np.float32) for values in ([[1, 2], [3, 4]], [5, 6], [7, 8, 9])]
    assert function(*arguments, True) == (3, 8)
    with pytest.raises(nestjit.ExecutionError, match=r"holds memref<2x2xf32> to memref<\?xf32>"):
        function(*arguments, False)


def test_rank_that_depends_on_the_path_is_unsupported():
    text = """func.func @main(%a: tensor<2xf32>, %b: tensor<f32>, %condition: i1) -> index {
      %ua = tensor.cast %a : tensor<2xf32> to tensor<*xf32>
      %ub = tensor.cast %b : tensor<f32> to tensor<*xf32>
      %u = arith.select %condition, %ua, %ub : tensor<*xf32>
      %rank = tensor.rank %u : tensor<*xf32>
      return %rank : index
    }"""
    with pytest.raises(nestjit.UnsupportedError, match=r"(?s)4:12: .* arith.select: .* is one of \[0, 1\]"):
        nestjit.jit(text)


def test_passes_leave_unranked_ops_valid():
    module = nestjit.parse(UNRANKED_ARGUMENT).run_passes("canonicalize", "cse", "loop-invariant-code-motion")
    assert "tensor.rank %arg0 : tensor<*xf32>" in str(module)
    assert nestjit.interpret(str(module))(np.ones(2, np.float32))[1] == 2


def test_unranked_values_pass_through_a_lifted_loop_with_two_exits():
    text = """func.func @main(%first: tensor<?xf32>, %limit: index) -> index {
      %c0 = arith.constant 0 : index
      %start = tensor.cast %first : tensor<?xf32> to tensor<*xf32>
      cf.br ^header(%start : tensor<*xf32>)
    ^header(%current: tensor<*xf32>):
      %size = tensor.dim %current, %c0 : tensor<*xf32>
      %is_empty = arith.cmpi eq, %size, %c0 : index
      cf.cond_br %is_empty, ^empty, ^body
    ^body:
      %row = tensor.cast %current : tensor<*xf32> to tensor<?xf32>
      %doubled = tensor.concat dim(0) %row, %row : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
      %next = tensor.cast %doubled : tensor<?xf32> to tensor<*xf32>
      %is_short = arith.cmpi slt, %size, %limit : index
      cf.cond_br %is_short, ^header(%next : tensor<*xf32>), ^done
    ^done:
      %final_size = tensor.dim %next, %c0 : tensor<*xf32>
      return %final_size : index
    ^empty:
      return %c0 : index
    }"""
    for function in nestjit.interpret(text), nestjit.jit(text):
        assert [function(np.ones(size, np.float32), 10) for size in (0, 3)] == [0, 24]


def test_lowered_loop_over_a_reinterpreted_argument_is_raised():
    text = """func.func @main(%matrix: memref<8x8xf32>) -> memref<64xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c64 = arith.constant 64 : index
      %flat = memref.reinterpret_cast %matrix to offset: [0], sizes: [64], strides: [1]
          : memref<8x8xf32> to memref<64xf32>
      %result = memref.alloc() : memref<64xf32>
      cf.br ^header(%c0 : index)
    ^header(%i: index):
      %is_inside = arith.cmpi slt, %i, %c64 : index
      cf.cond_br %is_inside, ^body, ^exit
    ^body:
      %element = memref.load %flat[%i] : memref<64xf32>
      memref.store %element, %result[%i] : memref<64xf32>
      %next = arith.addi %i, %c1 : index
      cf.br ^header(%next : index)
    ^exit:
      return %result : memref<64xf32>
    }"""
    function = nestjit.jit(text)
    assert "to linalg.generic" in function.explain() and "not raised" not in function.explain()
    assert function(np.arange(64, dtype=np.float32).reshape(8, 8)).tolist() == list(range(64))
