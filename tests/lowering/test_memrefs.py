"""Lowering ops on memrefs that may alias."""

import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter

ADD = """
func.func @main(%a: memref<?xi32>, %b: memref<?xi32>) {
  linalg.add ins(%a, %a : memref<?xi32>, memref<?xi32>) outs(%b : memref<?xi32>)
  return
}"""
SUBVIEW_TYPE = "memref<40xi32, strided<[1], offset: ?>>"


def test_an_output_may_be_its_input_but_not_overlap_it():
    compiled, array = nestjit.jit(ADD), np.arange(50, dtype=np.int32)
    compiled(array, array)
    np.testing.assert_array_equal(array, np.arange(50) * 2)
    with pytest.raises(nestjit.ArgumentError, match="overlap"):
        compiled(array[:-1], array[1:])


@pytest.mark.parametrize(
    "operation",
    [
        f"linalg.add ins(%from, %from : {SUBVIEW_TYPE}, {SUBVIEW_TYPE}) outs(%to : {SUBVIEW_TYPE})",
        f"memref.copy %from, %to : {SUBVIEW_TYPE} to {SUBVIEW_TYPE}",
    ],
)
@pytest.mark.parametrize("offsets", [(0, 1), (1, 0), (5, 5), (0, 50)])
def test_views_of_one_memref_may_overlap(operation, offsets):
    text = f"""
    func.func @main(%a: memref<100xi32>, %i: index, %j: index) {{
      %from = memref.subview %a[%i] [40] [1] : memref<100xi32> to {SUBVIEW_TYPE}
      %to = memref.subview %a[%j] [40] [1] : memref<100xi32> to {SUBVIEW_TYPE}
      {operation}
      return
    }}"""
    assert_matches_interpreter(text, [np.arange(100, dtype=np.int32), *offsets])


def test_dynamic_strides_are_updated_in_place():
    type_ = "memref<?x?xf32, strided<[?, ?], offset: ?>>"
    compiled = nestjit.jit(
        f"func.func @main(%a: {type_}) {{ linalg.negf ins(%a : {type_}) outs(%a : {type_}) return }}"
    )
    array = np.arange(400, dtype="f").reshape(20, 20)
    expected = array.copy()
    expected[::-2, 1::3] *= -1
    compiled(array[::-2, 1::3].T)
    np.testing.assert_array_equal(array, expected)


def test_a_global_keeps_its_value_between_calls():
    compiled = assert_matches_interpreter("""
    memref.global "private" @count : memref<2xi64> = dense<[10, 20]>
    func.func @main() -> i64 {
      %count = memref.get_global @count : memref<2xi64>
      %old = affine.load %count[1] : memref<2xi64>
      %new = arith.addi %old, %old : i64
      affine.store %new, %count[1] : memref<2xi64>
      return %old : i64
    }""")
    assert compiled() == 80


def test_alloc_in_a_loop_returns_a_new_buffer_per_iteration():
    assert_matches_interpreter("""
    func.func @main(%start: memref<3xi32>) -> memref<3xi32> {
      %r:2 = affine.for %i = 0 to 5 iter_args(%x = %start, %y = %start) -> (memref<3xi32>, memref<3xi32>) {
        %sum = memref.alloc() : memref<3xi32>
        linalg.add ins(%sum, %x : memref<3xi32>, memref<3xi32>) outs(%sum : memref<3xi32>)
        linalg.add ins(%sum, %y : memref<3xi32>, memref<3xi32>) outs(%sum : memref<3xi32>)
        affine.yield %sum, %x : memref<3xi32>, memref<3xi32>
      }
      return %r#0 : memref<3xi32>
    }""")


def test_a_tensor_argument_keeps_its_value_when_a_memref_shares_its_memory():
    array = np.arange(4, dtype="f")
    result = nestjit.jit("""
    func.func @main(%t: tensor<4xf32>, %m: memref<4xf32>) -> tensor<4xf32> {
      linalg.negf ins(%m : memref<4xf32>) outs(%m : memref<4xf32>)
      return %t : tensor<4xf32>
    }""")(array, array)
    np.testing.assert_array_equal(result, -array)


def test_a_later_iteration_may_carry_the_memref_that_an_op_writes():
    type_ = "memref<9x9xi32>"
    assert_matches_interpreter(f"""
    func.func @main(%start: {type_}) -> {type_} {{
      %buffer = memref.alloc() : {type_}
      %r = affine.for %i = 0 to 2 iter_args(%x = %start) -> {type_} {{
        linalg.transpose ins(%x : {type_}) outs(%buffer : {type_}) permutation = [1, 0]
        affine.yield %buffer : {type_}
      }}
      return %r : {type_}
    }}""")


@pytest.mark.parametrize("condition", [False, True])
def test_select_of_memrefs_aliases_the_selected_operand(condition):
    text = """
    func.func @main(%condition: i1, %a: memref<?xi32>, %b: memref<?xi32>, %x: i32) {
      %chosen = arith.select %condition, %a, %b : memref<?xi32>
      linalg.fill ins(%x : i32) outs(%chosen : memref<?xi32>)
      return
    }"""
    lhs, rhs = np.zeros(3, np.int32), np.zeros(5, np.int32)
    assert_matches_interpreter(text, [condition, lhs, rhs, 7])(condition, lhs, rhs, 7)
    assert (lhs.sum(), rhs.sum()) == ((21, 0) if condition else (0, 35))
