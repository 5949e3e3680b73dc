"""An op writes in place exactly when no later op reads the overwritten value."""

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Allocate, Section
from tests.compiling import EXAMPLES, assert_matches_interpreter, find_loop_nodes, generate_arguments

MATRIX, ROW = "tensor<6x6xi32>", "tensor<1x6xi32>"


def build_function(body, result_count=1):
    text = f"""
    func.func @main(%a: T, %b: T) -> ({", ".join("T" * result_count)}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %c6 = arith.constant 6 : index
      %nine = arith.constant 9 : i32
      %empty = tensor.empty() : T
      %temp = linalg.add ins(%a, %b : T, T) outs(%empty : T) -> T
      {body} : {", ".join("T" * result_count)}
    }}"""
    return text.replace("ROW", ROW).replace("T", MATRIX)


HAZARDS = {
    "an argument as destination": ("%r = linalg.mul ins(%a, %b : T, T) outs(%a : T) -> T  return %r", 1),
    "one value returned twice, and an argument": ("return %temp, %temp, %a", 3),
    "read after the update": ("%r = tensor.insert %nine into %temp[%c1, %c3] : T  return %r, %temp", 2),
    "transposed into itself": (
        "%r = linalg.transpose ins(%temp : T) outs(%temp : T) permutation = [1, 0]  return %r",
        1,
    ),
    "matmul whose lhs is its destination": (
        "%r = linalg.matmul ins(%temp, %b : T, T) outs(%temp : T) -> T  return %r",
        1,
    ),
    "a slice that outlives an update": (
        """%row = tensor.extract_slice %temp[1, 0] [1, 6] [1, 1] : T to ROW
        %full = linalg.fill ins(%nine : i32) outs(%temp : T) -> T
        %r = tensor.insert_slice %row into %full[2, 0] [1, 6] [1, 1] : ROW into T  return %r""",
        1,
    ),
    "a slice shifted onto itself": (
        """%part = tensor.extract_slice %temp[0, 0] [6, 5] [1, 1] : T to tensor<6x5xi32>
        %r = tensor.insert_slice %part into %temp[0, 1] [6, 5] [1, 1] : tensor<6x5xi32> into T  return %r""",
        1,
    ),
    "a slice updated at one offset and inserted at another": (
        """%row = tensor.extract_slice %temp[1, 0] [1, 6] [1, 1] : T to ROW
        %square = linalg.mul ins(%row, %row : ROW, ROW) outs(%row : ROW) -> ROW
        %r = tensor.insert_slice %square into %temp[4, 0] [1, 6] [1, 1] : ROW into T  return %r""",
        1,
    ),
    "two rows swapped": (
        """%top = tensor.extract_slice %temp[0, 0] [1, 6] [1, 1] : T to ROW
        %low = tensor.extract_slice %temp[5, 0] [1, 6] [1, 1] : T to ROW
        %half = tensor.insert_slice %top into %temp[5, 0] [1, 6] [1, 1] : ROW into T
        %r = tensor.insert_slice %low into %half[0, 0] [1, 6] [1, 1] : ROW into T  return %r""",
        1,
    ),
    "loop-carried values swapped": (
        """%r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %temp, %y = %temp) -> (T, T) {
          %sum = linalg.add ins(%x, %y : T, T) outs(%y : T) -> T
          scf.yield %sum, %x : T, T
        }  return %r#0, %r#1""",
        2,
    ),
    "an outer value updated in each iteration": (
        """%r = scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %a) -> T {
          %marked = tensor.insert %nine into %temp[%i, %i] : T
          %sum = linalg.add ins(%x, %marked : T, T) outs(%x : T) -> T
          scf.yield %sum : T
        }  return %r""",
        1,
    ),
    "the initial value read inside its loop": (
        """%r = scf.for %i = %c1 to %c6 step %c1 iter_args(%x = %temp) -> T {
          %before = arith.subi %i, %c1 : index
          %row = tensor.extract_slice %temp[%before, 0] [1, 6] [1, 1] : T to ROW
          %next = tensor.insert_slice %row into %x[%i, 0] [1, 6] [1, 1] : ROW into T
          scf.yield %next : T
        }  return %r""",
        1,
    ),
    "a branch that updates": (
        """%r = scf.for %i = %c0 to %c6 step %c1 iter_args(%x = %temp) -> T {
          %early = arith.cmpi slt, %i, %c3 : index
          %next = scf.if %early -> T {
            %marked = tensor.insert %nine into %x[%i, %c0] : T
            scf.yield %marked : T
          } else {
            %product = linalg.mul ins(%x, %b : T, T) outs(%empty : T) -> T
            scf.yield %product : T
          }
          scf.yield %next : T
        }  return %r, %temp""",
        2,
    ),
    "a loop that writes only a subset of an empty tensor": (
        """%r = scf.forall (%i) = (0) to (6) step (2) shared_outs(%all = %empty) -> T {
          %row = tensor.extract_slice %temp[%i, 0] [1, 6] [1, 1] : T to ROW
          scf.forall.in_parallel { tensor.parallel_insert_slice %row into %all[%i, 0] [1, 6] [1, 1] : ROW into T }
        }  return %r""",
        1,
    ),
    "a shared slice used as scratch and not inserted": (
        """%r:2 = scf.forall (%i) in (6) shared_outs(%kept = %temp, %all = %temp) -> (T, T) {
          %row = tensor.extract_slice %kept[%i, 0] [1, 6] [1, 1] : T to ROW
          %square = linalg.mul ins(%row, %row : ROW, ROW) outs(%row : ROW) -> ROW
          scf.forall.in_parallel { tensor.parallel_insert_slice %square into %all[%i, 0] [1, 6] [1, 1] : ROW into T }
        }  return %r#0, %r#1""",
        2,
    ),
    "an empty tensor as accumulator": (
        "%r = linalg.matmul ins(%temp, %b : T, T) outs(%empty : T) -> T  return %r",
        1,
    ),
}


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
@pytest.mark.parametrize("name", HAZARDS)
def test_in_place_writes_preserve_live_values(name, schedule):
    text = build_function(*HAZARDS[name])
    results = assert_matches_interpreter(text, schedule=schedule)(*(args := generate_arguments(text)))
    arrays = [*args, *(results if isinstance(results, tuple) else [results])]
    assert not any(np.shares_memory(lhs, rhs) for index, lhs in enumerate(arrays) for rhs in arrays[:index])


@pytest.mark.parametrize("loop", ["for", "forall"])
def test_tiles_are_computed_in_place_without_zero_initialization(loop):
    script = f"""module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: !transform.any_op {{transform.readonly}}) {{
        %op = transform.structured.match ops{{["linalg.add"]}} in %root : (!transform.any_op) -> !transform.any_op
        %tiled, %loop = transform.structured.tile_using_{loop} %op tile_sizes [4]
            : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
        transform.yield
    }} }}"""
    compiled = assert_matches_interpreter(build_function("return %temp"), schedule=script)
    assert not find_loop_nodes(compiled, Allocate)
    assert [section.origin.op_name for section in find_loop_nodes(compiled, Section)] == ["linalg.add"]


def test_a_chain_of_temporaries_shares_two_buffers():
    steps = [
        f"%t{index + 1} = linalg.transpose ins(%t{index} : T) outs(%empty : T) permutation = [1, 0]"
        for index in range(9)
    ]
    compiled = assert_matches_interpreter(build_function("\n".join([*steps, "return %t9"]).replace("%t0", "%temp")))
    assert compiled.temporary_bytes == 2 * 6 * 6 * 4


def test_a_loop_carried_tensor_may_change_size():
    assert_matches_interpreter(
        """
    func.func @main(%a: tensor<?xi32>, %n: index) -> tensor<?xi32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> tensor<?xi32> {
        %longer = tensor.concat dim(0) %x, %a, %x : (tensor<?xi32>, tensor<?xi32>, tensor<?xi32>) -> tensor<?xi32>
        scf.yield %longer : tensor<?xi32>
      }
      return %r : tensor<?xi32>
    }""",
        [np.arange(3, dtype=np.int32), 5],
    )


def test_consumer_fusion_reduces_both_matmul_results_to_tile_buffers():
    rng = np.random.default_rng(5)
    lhs, first_rhs, second_rhs = (rng.integers(-9, 10, (2, row_count, 640), np.int8) for row_count in (4096, 640, 640))
    first_product, second_product = (
        (lhs.astype("f") @ weights.astype("f").mT).astype(np.float16) for weights in (first_rhs, second_rhs)
    )
    unfused, fused = (
        nestjit.jit(EXAMPLES / "dual_matmul.mlir", schedule=schedule, threads=2)
        for schedule in ("as-written", "script")
    )
    for compiled in (unfused, fused):
        np.testing.assert_array_equal(
            compiled(lhs, first_rhs, second_rhs), first_product - second_product * np.float16(0.5)
        )
        assert compiled.source.count("numba.prange") == 1
    assert unfused.temporary_bytes > 2 * first_product.size * 4
    assert fused.temporary_bytes < 2 << 20


def test_operands_of_a_padded_concat_are_computed_in_place():
    body = """
      %product = linalg.mul ins(%a, %b : T, T) outs(%empty : T) -> T
      %both = tensor.concat dim(1) %temp, %product : (T, T) -> tensor<6x12xi32>
      %middle = tensor.extract_slice %both[0, 3] [6, 6] [1, 1] : tensor<6x12xi32> to T
      %negated = linalg.sub ins(%b, %middle : T, T) outs(%empty : T) -> T
      %padded = tensor.pad %negated low[1, 0] high[0, 0] {
      ^bb0(%i: index, %j: index):
        tensor.yield %nine : i32
      } : T to tensor<7x6xi32>
      %top = tensor.extract_slice %padded[0, 0] [6, 6] [1, 1] : tensor<7x6xi32> to T
      return %top"""
    names = [
        section.origin.op_name for section in find_loop_nodes(assert_matches_interpreter(build_function(body)), Section)
    ]
    assert names == ["linalg.add", "linalg.mul", "linalg.sub", "tensor.pad", "func.return"]
