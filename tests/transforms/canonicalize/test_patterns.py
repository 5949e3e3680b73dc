"""Each case lists its result type, the ops that canonicalization must remove, those that must remain, and its body."""

import numpy as np
import pytest

import nestjit
from tests.transforms.rewriting import assert_same_results, create_random_array, find_ops

STATIC_TYPE, DYNAMIC_TYPE = "tensor<4x6xi64>", "tensor<?x?xi64>"
PRELUDE = f"""
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c6 = arith.constant 6 : index
  %true = arith.constant true
  %dynamic = tensor.cast %x : {STATIC_TYPE} to {DYNAMIC_TYPE}
  %empty = tensor.empty() : {STATIC_TYPE}
  %filled = linalg.fill ins(%k : i64) outs(%empty : {STATIC_TYPE}) -> {STATIC_TYPE}
"""

CASES = {
    "sizes become static": (STATIC_TYPE, "tensor.cast tensor.dim", "linalg.add", f"""
        %rows = tensor.dim %dynamic, %c0 : {DYNAMIC_TYPE}
        %out = tensor.empty(%rows, %c6) : {DYNAMIC_TYPE}
        %sum = linalg.add ins(%dynamic, %dynamic : {DYNAMIC_TYPE}, {DYNAMIC_TYPE})
          outs(%out : {DYNAMIC_TYPE}) -> {DYNAMIC_TYPE}
        %r = tensor.cast %sum : {DYNAMIC_TYPE} to {STATIC_TYPE}"""),
    "insert_slice of extract_slice at the same offsets": (
        STATIC_TYPE, "tensor.extract_slice tensor.insert_slice", "", f"""
        %slice = tensor.extract_slice %x[%c1, 0] [%c2, 6] [1, 1] : {STATIC_TYPE} to tensor<?x6xi64>
        %r = tensor.insert_slice %slice into %x[1, %c0] [%c2, 6] [1, %c1] : tensor<?x6xi64> into {STATIC_TYPE}"""),
    "insert_slice of extract_slice at other offsets": (STATIC_TYPE, "tensor.cast", "tensor.insert_slice", f"""
        %slice = tensor.extract_slice %dynamic[%c1, 0] [1, %c2] [1, 2] : {DYNAMIC_TYPE} to tensor<?xi64>
        %r = tensor.insert_slice %slice into %x[1, 0] [1, %c2] [1, 1] : tensor<?xi64> into {STATIC_TYPE}"""),
    "reshapes cancel": (STATIC_TYPE, "tensor.expand_shape tensor.collapse_shape", "", f"""
        %a = tensor.expand_shape %x [[0, 1], [2]] output_shape [2, 2, 6] : {STATIC_TYPE} into tensor<2x2x6xi64>
        %b = tensor.expand_shape %a [[0], [1], [2, 3]] output_shape [2, 2, 3, 2]
          : tensor<2x2x6xi64> into tensor<2x2x3x2xi64>
        %r = tensor.collapse_shape %b [[0, 1], [2, 3]] : tensor<2x2x3x2xi64> into {STATIC_TYPE}"""),
    "dynamic reshapes do not cancel": (DYNAMIC_TYPE, "", "tensor.expand_shape", f"""
        %a = tensor.extract_slice %x[0, 0] [%n, %n] [1, 1] : {STATIC_TYPE} to {DYNAMIC_TYPE}
        %b = tensor.collapse_shape %a [[0, 1]] : {DYNAMIC_TYPE} into tensor<?xi64>
        %all = arith.muli %n, %n : index
        %one = arith.divui %n, %n : index
        %r = tensor.expand_shape %b [[0, 1]] output_shape [%all, %one] : tensor<?xi64> into {DYNAMIC_TYPE}"""),
    "transposes cancel": (STATIC_TYPE, "linalg.transpose", "", f"""
        %other = tensor.empty() : tensor<6x4xi64>
        %a = linalg.transpose ins(%x : {STATIC_TYPE}) outs(%other : tensor<6x4xi64>) permutation = [1, 0]
        %r = linalg.transpose ins(%a : tensor<6x4xi64>) outs(%empty : {STATIC_TYPE}) permutation = [1, 0]"""),
    "transposes merge": ("tensor<2x4x3xi64>", "", "linalg.transpose", f"""
        %a = tensor.expand_shape %x [[0], [1, 2]] output_shape [4, 2, 3] : {STATIC_TYPE} into tensor<4x2x3xi64>
        %e = tensor.empty() : tensor<3x4x2xi64>
        %f = tensor.empty() : tensor<2x4x3xi64>
        %b = linalg.transpose ins(%a : tensor<4x2x3xi64>) outs(%e : tensor<3x4x2xi64>) permutation = [2, 0, 1]
        %r = linalg.transpose ins(%b : tensor<3x4x2xi64>) outs(%f : tensor<2x4x3xi64>) permutation = [2, 1, 0]"""),
    "broadcasts merge": ("tensor<3x4x2x6xi64>", "", "linalg.broadcast", f"""
        %e = tensor.empty() : tensor<4x2x6xi64>
        %f = tensor.empty() : tensor<3x4x2x6xi64>
        %a = linalg.broadcast ins(%x : {STATIC_TYPE}) outs(%e : tensor<4x2x6xi64>) dimensions = [1]
        %r = linalg.broadcast ins(%a : tensor<4x2x6xi64>) outs(%f : tensor<3x4x2x6xi64>) dimensions = [0]"""),
    "pad of fill": ("tensor<?x7xi64>", "tensor.pad", "linalg.fill", f"""
        %r = tensor.pad %filled low[%n, 0] high[1, 1] {{
        ^bb0(%i: index, %j: index):
          tensor.yield %k : i64
        }} : {STATIC_TYPE} to tensor<?x7xi64>"""),
    "unpack of pack": (STATIC_TYPE, "linalg.pack linalg.unpack", "", f"""
        %e = tensor.empty() : tensor<4x2x4xi64>
        %a = linalg.pack %x padding_value(%k : i64) inner_dims_pos = [1] inner_tiles = [4] into %e
          : {STATIC_TYPE} -> tensor<4x2x4xi64>
        %r = linalg.unpack %a inner_dims_pos = [1] inner_tiles = [4] into %empty
          : tensor<4x2x4xi64> -> {STATIC_TYPE}"""),
    "extract of known elements": ("i64", "tensor.extract", "", f"""
        %a = tensor.extract %filled[%c1, %c2] : {STATIC_TYPE}
        %list = tensor.from_elements %k, %a : tensor<1x2xi64>
        %b = tensor.extract %list[%c0, %c1] : tensor<1x2xi64>
        %table = arith.constant dense<[[1, 2], [3, 4]]> : tensor<2x2xi64>
        %c = tensor.extract %table[%c1, %c0] : tensor<2x2xi64>
        %r = arith.subi %b, %c : i64"""),
    "single-iteration and zero-trip loops": ("i64", "scf.for", "", """
        %a = scf.for %i = %c1 to %c2 step %c4 iter_args(%v = %k) -> i64 {
          %w = arith.muli %v, %v : i64
          scf.yield %w : i64
        }
        %r = scf.for %i = %c4 to %c2 step %c1 iter_args(%v = %a) -> i64 {
          %w = arith.muli %v, %v : i64
          scf.yield %w : i64
        }"""),
    "redundant iter_args": ("i64", "arith.muli", "scf.for", """
        %five = arith.constant 5 : i64
        %all:4 = scf.for %i = %c0 to %n step %c1
          iter_args(%a = %k, %b = %five, %same = %k, %unused = %k) -> (i64, i64, i64, i64) {
          %sum = arith.addi %a, %same : i64
          %square = arith.muli %unused, %a : i64
          scf.yield %b, %sum, %same, %square : i64, i64, i64, i64
        }
        %r = arith.subi %all#0, %all#2 : i64"""),
    "single-iteration forall": (STATIC_TYPE, "scf.forall", "tensor.insert_slice", f"""
        %r = scf.forall (%i, %j) = (%c1, 2) to (2, %c4) step (1, 2) shared_outs(%out = %x) -> {STATIC_TYPE} {{
          %slice = tensor.extract_slice %x[0, 0] [2, 2] [1, 1] : {STATIC_TYPE} to tensor<2x2xi64>
          scf.forall.in_parallel {{
            tensor.parallel_insert_slice %slice into %out[%i, %j] [2, 2] [1, 1] : tensor<2x2xi64> into {STATIC_TYPE}
          }}
        }}"""),
    "branches": ("i64", "scf.if scf.index_switch", "arith.select", """
        %small = arith.cmpi slt, %n, %c2 : index
        %large = arith.xori %small, %true : i1
        %a = scf.index_switch %c2 -> i64
        case 2 {
          %square = arith.muli %k, %k : i64
          scf.yield %square : i64
        }
        default { scf.yield %k : i64 }
        %r = scf.if %large -> i64 { scf.yield %a : i64 } else { scf.yield %k : i64 }"""),
    "views": ("i64", "memref.cast memref.alloc", "memref.subview", """
        %view = memref.subview %m[%c1] [%c2] [%c2] : memref<8xi64> to memref<?xi64, strided<[?], offset: ?>>
        %unread = memref.alloc(%c4) : memref<?xi64>
        memref.store %k, %unread[%c0] : memref<?xi64>
        memref.store %k, %view[%c0] : memref<?xi64, strided<[?], offset: ?>>
        %r = memref.load %view[%c1] : memref<?xi64, strided<[?], offset: ?>>"""),
}  # fmt: skip


def build_module(type_, body):
    arguments = f"%x: {STATIC_TYPE}, %m: memref<8xi64>, %k: i64, %n: index"
    return nestjit.parse(f"func.func @main({arguments}) -> {type_} {{{PRELUDE}{body}\nreturn %r : {type_}\n}}")


@pytest.mark.parametrize("name", CASES)
def test_pattern_simplifies_and_preserves_results(name):
    type_, removed_ops, remaining_ops, body = CASES[name]
    before = build_module(type_, body)
    after = before.run_passes("canonicalize")
    assert [op for op in removed_ops.split() if find_ops(after, op)] == []
    assert [len(find_ops(after, op)) for op in remaining_ops.split()] == [1] * len(remaining_ops.split())
    assert str(after.run_passes("canonicalize")) == str(after)
    for n in (1, 3):
        assert_same_results(before, after, create_random_array(4, 6), np.arange(8), 7, n)


@pytest.mark.parametrize(
    ("type_", "body"),
    [
        ("i64", f"%r = tensor.extract %filled[%c4, %c0] : {STATIC_TYPE}"),
        (
            DYNAMIC_TYPE,
            f"%r = tensor.extract_slice %dynamic[%c2, 0] [%c4, %c1] [1, 1] : {DYNAMIC_TYPE} to {DYNAMIC_TYPE}",
        ),
        ("tensor<5x6xi64>", f"%r = tensor.cast %dynamic : {DYNAMIC_TYPE} to tensor<5x6xi64>"),
    ],
)
def test_canonicalization_preserves_run_time_errors(type_, body):
    after = nestjit.parse(str(build_module(type_, body).run_passes("canonicalize")))
    with pytest.raises((nestjit.ExecutionError, nestjit.ArgumentError)):
        nestjit.interpret(after)(create_random_array(4, 6), np.arange(8), 7, 1)
