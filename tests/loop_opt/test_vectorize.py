import sys

import numpy as np
import pytest

import nestjit
from nestjit.loop_ir.ast import Access, VectorReduce
from nestjit.target.host import get_host_target
from tests.compiling import assert_matches_interpreter, build_generic_program, find_loop_nodes, generate_arguments
from tests.faults import copy_with_guard_pages

ADD = "%r = arith.addf %a, %b : f32; %r"
SUM = "%r = arith.addf %x, %a : f32; %r"
ARGMAX = """%k = linalg.index 1 : index; %index = arith.index_cast %k : index to i64;
    %cmp = arith.cmpf ogt, %a, %x : f32; %best = arith.select %cmp, %a, %x : f32;
    %best_index = arith.select %cmp, %index, %y : i64; %best, %best_index"""
INDEX_ARITHMETIC = """%i = linalg.index 0 : index; %j = linalg.index 1 : index; %c3 = arith.constant 3 : index;
    %s = arith.muli %i, %c3 : index; %t = arith.subi %s, %j : index; %r = arith.index_cast %t : index to i32; %r"""

NESTS = {
    "elementwise": ("i,j i,j -> i,j", ADD, "f32"),
    "broadcast": ("i j -> i,j", ADD, "f32"),
    "transposed": ("i,j j,i -> i,j", ADD, "f32"),
    "transposed update": ("j,i -> i,j", SUM, "f32"),
    "transposed f64": ("j,i -> i,j", "%a", "f64"),
    "transposed i8": ("j,i -> i,j", "%a", "i8"),
    "strided": ("i,j*2 i,j*3+1 -> i,j", ADD, "f32"),
    "large stride": ("i,j*7 -> i,j", "%a", "i16"),
    "f16": ("i,j i,j -> i,j", "%r = arith.mulf %a, %b : f16; %r", "f16"),
    "booleans": ("i,j j -> i,j", "%r = arith.cmpf olt, %a, %b : f32; %r", "f32 f32 i1"),
    "indices": ("-> i,j", INDEX_ARITHMETIC, "i32"),
    "row sums": ("i,j -> i", SUM, "f32"),
    "column sums": ("i,j -> j", SUM, "f32"),
    "full reduction": ("i,j -> _", SUM, "f32"),
    "row maxima": ("i,j -> i", "%r = arith.maxsi %a, %x : i8; %r", "i8"),
    "matvec": ("i,j j -> i", "%p = arith.mulf %a, %b : f32; %r = arith.addf %p, %x : f32; %r", "f32"),
    "argmax": ("i,j -> i i", ARGMAX, "f32 f32 i64"),
    "in order": ("i,j -> i", "%r = arith.subi %a, %x : i32; %r", "i32"),
    "stored and summed": ("i,j -> i,j i", "%s = arith.mulf %a, %a : f32; %r = arith.addf %y, %s : f32; %s, %r", "f32"),
}


def is_vectorized(compiled):
    """Return whether `compiled` has a vector access, or the host has at most 2 lanes, as for f64 on a baseline CPU."""
    vector_types = [access.type for access in find_loop_nodes(compiled, Access)]
    return any(
        vector_type.lane_count > 1 or get_host_target().get_lane_count(vector_type.element_bytes) <= 2
        for vector_type in vector_types
    )


@pytest.mark.parametrize("name", NESTS)
def test_static_sizes_with_remainders_are_vectorized(name):
    spec, body, element_types = NESTS[name]
    text, shapes = build_generic_program(spec, {"i": 37, "j": 141}, body, element_types)
    assert is_vectorized(assert_matches_interpreter(text, generate_arguments(text, shapes)))


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("name", NESTS)
def test_dynamic_sizes_match_interpreter_and_stay_in_bounds(name):
    spec, body, element_types = NESTS[name]
    text, _ = build_generic_program(spec, {"i": 1, "j": 1}, body, element_types, dynamic="ij")
    compiled, interpreted = nestjit.jit(text, schedule="as-written"), nestjit.interpret(text)
    assert is_vectorized(compiled)
    for i, j in [(0, 3), (3, 0), (1, 1), (5, 7), (16, 32), (17, 33), (35, 259)]:
        args = generate_arguments(text, build_generic_program(spec, {"i": i, "j": j}, body, element_types)[1])
        np.testing.assert_equal(compiled(*map(copy_with_guard_pages, args)), interpreted(*args))


def test_the_last_tile_of_a_transpose_overlaps_instead_of_being_masked():
    text, shapes = build_generic_program("j,i -> i,j", {"i": 37, "j": 141}, "%a")
    accesses = find_loop_nodes(assert_matches_interpreter(text, generate_arguments(text, shapes)), Access)
    assert {(access.active_rows, access.active_lanes) for access in accesses} == {(None, None)}


@pytest.mark.parametrize("schedule", ["as-written", "auto"])
def test_a_transposed_sum_into_one_of_its_operands_adds_each_element_once(schedule):
    matrix, transposed = "memref<37x141xf32>", "memref<141x37xf32>"
    function = nestjit.jit(
        f"""func.func @main(%a: {transposed}, %b: {matrix}, %c: {matrix}) {{
          linalg.generic {{indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>,
              affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}}
              ins(%a, %b : {transposed}, {matrix}) outs(%c : {matrix}) {{
          ^bb0(%x: f32, %y: f32, %z: f32):
            %r = arith.addf %x, %y : f32
            linalg.yield %r : f32
          }}
          return
        }}""",
        schedule=schedule,
    )
    sums = np.ones((37, 141), np.float32)
    function(np.ones((141, 37), np.float32), sums, sums)
    np.testing.assert_array_equal(sums, 2)


def test_an_in_place_tensor_update_with_a_transposed_operand_adds_each_element_once():
    matrix, transposed = "tensor<37x141xf32>", "tensor<141x37xf32>"
    text = f"""func.func @main(%a: {transposed}, %b: {matrix}) -> {matrix} {{
      %t = arith.mulf %b, %b : {matrix}
      %s = linalg.generic {{indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>,
          affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}}
          ins(%a, %t : {transposed}, {matrix}) outs(%t : {matrix}) {{
      ^bb0(%x: f32, %y: f32, %z: f32):
        %r = arith.addf %x, %y : f32
        linalg.yield %r : f32
      }} -> {matrix}
      return %s : {matrix}
    }}"""
    assert_matches_interpreter(text)


def test_reversed_operand_is_vectorized():
    text, shapes = build_generic_program("i,j i,44-j -> i,j", {"i": 3, "j": 45}, ADD)
    assert is_vectorized(assert_matches_interpreter(text, generate_arguments(text, shapes)))


def test_indexing_map_with_divisions_matches_interpreter():
    text, _ = build_generic_program("i//3,j i,j%4 -> i,j", {"i": 9, "j": 20}, ADD)
    assert_matches_interpreter(text)


def test_reduction_without_combiner_is_not_reordered():
    text, _ = build_generic_program(
        "i -> _", {"i": 100}, "%h = arith.addf %x, %x : f32; %r = arith.subf %a, %h : f32; %r"
    )
    assert not find_loop_nodes(assert_matches_interpreter(text), VectorReduce)


def test_sum_of_negative_zeros_is_negative_zero():
    text, _ = build_generic_program("i -> _", {"i": 77}, SUM)
    assert np.signbit(nestjit.jit(text, schedule="as-written")(np.full(77, -0.0, "f"), np.array(-0.0, "f")))


def test_masked_lanes_do_not_raise_division_by_zero():
    text, _ = build_generic_program("i i -> i", {"i": 1}, "%r = arith.divsi %a, %b : i32; %r", "i32", dynamic="i")
    divisors = np.arange(1, 46, dtype=np.int32)
    compiled = assert_matches_interpreter(text, [divisors * 7, divisors, divisors])
    with pytest.raises(nestjit.ExecutionError, match="division by zero"):
        compiled(divisors, divisors - 45, divisors)


def test_multiply_and_add_are_not_contracted_outside_a_reduction():
    text, _ = build_generic_program(
        "i i -> i", {"i": 64}, "%p = arith.mulf %a, %b : f32; %r = arith.addf %p, %x : f32; %r"
    )
    assert_matches_interpreter(text, list(np.random.default_rng(0).standard_normal((3, 64), "f")))
