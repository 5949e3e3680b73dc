"""Lowering structured ops whose body loads from a memref, or whose output has the type `index`."""

import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Let, Nest
from nestjit.loop_ir.walk import collect_definitions, find_nodes, iter_names
from nestjit.lowering.program import lower_program
from tests.compiling import assert_matches_interpreter

SCHEDULES = ["as-written", "auto"]


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_reduction_of_loads_from_a_captured_memref_accumulates_in_f32(schedule):
    text = """
    func.func @main(%table: memref<8xbf16>, %indices: memref<4000xindex>, %sum: memref<bf16>) {
      linalg.generic {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"]}
          ins(%indices : memref<4000xindex>) outs(%sum : memref<bf16>) {
      ^bb0(%index: index, %accumulator: bf16):
        %term = memref.load %table[%index] : memref<8xbf16>
        %new = arith.addf %accumulator, %term : bf16
        linalg.yield %new : bf16
      }
      return
    }"""
    total = np.zeros((), ml_dtypes.bfloat16)
    nestjit.jit(text, schedule=schedule)(np.ones(8, total.dtype), np.zeros(4000, np.int64), total)
    assert total == 4000  # a bf16 accumulator stops at 256


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("source", ["%output", "%alias"])
def test_body_that_loads_from_the_output_memref_runs_serially(source, schedule):
    text = f"""
    func.func @main(%output: memref<?xi32>, %alias: memref<?xi32>) {{
      %one = arith.constant 1 : i32
      linalg.generic {{indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}}
          outs(%output : memref<?xi32>) {{
      ^bb0(%unused: i32):
        %i = linalg.index 0 : index
        %previous = affine.max affine_map<(i) -> (i - 1, 0)>(%i)
        %loaded = memref.load {source}[%previous] : memref<?xi32>
        %new = arith.addi %loaded, %one : i32
        linalg.yield %new : i32
      }}
      return
    }}"""
    array = np.zeros(200_000, np.int32)
    nestjit.jit(text, schedule=schedule)(array, array)
    np.testing.assert_array_equal(array, np.arange(array.size) + 1)


@pytest.mark.parametrize(
    "expression", ["addi %a, %a", "addi %x, %a", "maxsi %x, %a", "maxui %x, %a", "xori %a, %x", "subi %a, %x"]
)
def test_nest_with_an_index_output_has_no_dead_or_undefined_names(expression):
    text = f"""
    func.func @main(%input: tensor<9xindex>, %init: tensor<index>) -> tensor<index> {{
      %r = linalg.reduce ins(%input : tensor<9xindex>) outs(%init : tensor<index>) dimensions = [0]
        (%a: index, %x: index) {{
          %new = arith.{expression} : index
          linalg.yield %new : index
        }}
      return %r : tensor<index>
    }}"""
    program, _ = lower_program(nestjit.parse(text).function(), has_externs=False)
    [function] = program.functions
    nest = find_nodes(function.body, Nest)[-1]
    names = list(iter_names(nest))
    assert set(names) <= collect_definitions(function.body) | set(function.parameters)
    assert all(names.count(statement.target) > 1 for statement in find_nodes(nest, Let))
    assert_matches_interpreter(text)
