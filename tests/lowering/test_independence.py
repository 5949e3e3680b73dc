"""A parallel loop uses threads only if its iterations are provably independent, as those of a tiled op are."""

import itertools
import random
import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import nestjit
from nestjit.loop_ir.ast import ParallelFor
from tests.compiling import assert_matches_interpreter, find_loop_nodes

MATMUL = """
func.func @main(%a: T, %b: T, %c: T) -> T {
  %zero = arith.constant 0.0 : f32
  %init = linalg.fill ins(%zero : f32) outs(%c : T) -> T
  %p = linalg.matmul ins(%a, %b : T, T) outs(%init : T) -> T
  %r = linalg.exp ins(%p : T) outs(%c : T) -> T
  return %r : T
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: ANY) {
    %exp = transform.structured.match ops{["linalg.exp"]} in %root : (ANY) -> ANY
    %matmul = transform.structured.match ops{["linalg.matmul"]} in %root : (ANY) -> ANY
    %tile, %loop = transform.structured.tile_using_forall %exp SIZES : (ANY) -> (ANY, ANY)
    %fused, %new = transform.structured.fuse_into_containing_op %matmul into %loop : (ANY, ANY) -> (ANY, ANY)
    transform.yield
  }
}""".replace("ANY", "!transform.any_op")


@pytest.mark.parametrize("shape", ["64x64", "37x37", "?x?"])
@pytest.mark.parametrize(
    "sizes", ["tile_sizes [8, 16]", "tile_sizes [1, 5]", "num_threads [4, 3]", "num_threads [50, 7]"]
)
def test_forall_tiled_by_a_script_is_parallel(shape, sizes):
    compiled = nestjit.jit(MATMUL.replace("SIZES", sizes).replace(" T", f" tensor<{shape}xf32>"))
    [loop] = find_loop_nodes(compiled, ParallelFor)
    assert (len(loop.axes), loop.independence_condition) == (2, None)


def build_forall(variables, upper_bounds, body, type_="memref<?x?xi64>"):
    return f"""
    func.func @main(%m: {type_}, %other: {type_}, %n: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %one = arith.constant 1 : i64
      %rows = memref.dim %m, %c0 : {type_}
      %columns = memref.dim %m, %c1 : {type_}
      %size = arith.muli %rows, %columns : index
      %tripled = affine.apply affine_map<(a) -> (a * 3)>(%size)
      scf.forall ({variables}) in ({upper_bounds}) {{
        {body}
      }}
      return
    }}""".replace("UPDATE", UPDATE).replace("TYPE", type_)


UPDATE = """
%old = memref.load %m[%y, %x] : TYPE
%doubled = arith.addi %old, %old : i64
%iteration = arith.index_cast %i : index to i64
%new = arith.addi %doubled, %iteration : i64
memref.store %new, %m[%y, %x] : TYPE"""


def build_update(row, column, variables="i, j"):
    operands = f"({', '.join(f'%{name}' for name in variables.split(', '))})[%n]"
    maps = (f"affine_map<({variables})[n] -> ({subscript})>{operands}" for subscript in (row, column))
    return "%y = affine.apply {}\n%x = affine.apply {}\nUPDATE".format(*maps)


LOOPS = {
    "identity subscripts": (2, "%i, %j", "%rows, %columns", build_update("i", "j")),
    "negative strides": (2, "%i, %j", "5, 7", build_update("4 - i", "12 - 2 * j")),
    "linearized": (2, "%i, %j", "3, %n", build_update("0", "i * n + j")),
    "skewed": (2, "%i, %j", "5, 7", build_update("i", "i + j")),
    "coalesced": (
        1, "%i", "%size", "%y, %x = affine.delinearize_index %i into (%rows, %columns) : index, index\nUPDATE",
    ),
    "three coalesced loops": (
        1, "%i", "%tripled",
        """%a, %y, %b = affine.delinearize_index %i into (3, %rows, %columns) : index, index, index
        %x = affine.apply affine_map<(a, b)[n] -> (a * n + b)>(%a, %b)[%columns]
        %fits = arith.cmpi slt, %x, %columns : index
        scf.if %fits { UPDATE }""",
    ),
    "coalesced with divui and remui": (
        1, "%i", "%size", "%y = arith.divui %i, %columns : index\n%x = arith.remui %i, %columns : index\nUPDATE",
    ),
    "manual tiling": (
        1, "%i", "3",
        """%from = arith.muli %i, %n : index
        %end = arith.addi %from, %n : index
        %to = arith.minsi %end, %rows : index
        scf.for %y = %from to %to step %c1 { scf.for %x = %c0 to %columns step %c1 { UPDATE } }""",
    ),
    "unused induction variable": (1, "%j, %i", "%rows, 50", build_update("j", "0")),
    "one element": (0, "%i", "100000", build_update("0", "0", "i")),
    "sum of induction variables": (0, "%i, %j", "5, 7", build_update("0", "i + j")),
    "floordiv subscript": (0, "%i", "20", build_update("0", "i floordiv 2", "i")),
    "periodic subscript": (0, "%i", "100000", build_update("0", "i mod 4", "i")),
    "rows that overlap": (0, "%i, %j", "3, 5", build_update("0", "i * 4 + j")),
    "flow dependence of distance 1": (
        0, "%i", "12",
        """%next = arith.addi %i, %c1 : index
        %x = memref.load %m[%c0, %i] : TYPE
        memref.store %x, %m[%c0, %next] : TYPE""",
    ),
    "a scatter": (
        0, "%i", "%columns",
        """%id = memref.load %other[%c0, %i] : TYPE
        %x = arith.index_cast %id : i64 to index
        %y = arith.constant 0 : index
        UPDATE""",
    ),
    "windows that overlap": (
        0, "%i", "9",
        """%part = memref.subview %m[0, %i] [1, 4] [1, 1] : TYPE to memref<4xi64, strided<[1], offset: ?>>
        %value = arith.index_cast %i : index to i64
        linalg.fill ins(%value : i64) outs(%part : memref<4xi64, strided<[1], offset: ?>>)""",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", LOOPS)
def test_only_independent_induction_variables_are_parallel(name):
    expected_axis_count, *loop = LOOPS[name]
    compiled = assert_matches_interpreter(
        build_forall(*loop), [np.ones((9, 13), np.int64), np.arange(13).reshape(1, 13) % 3, 4]
    )
    assert (
        sum(len(parallel_loop.axes) for parallel_loop in find_loop_nodes(compiled, ParallelFor)) == expected_axis_count
    )
    assert ("may write an element that" in compiled.explain()) == (expected_axis_count < loop[0].count("%"))


def generate_subscript(rng):
    def generate_term():
        variable = rng.choice("iiijj")
        digit = f"({variable} {rng.choice(['//', '%'])} {rng.choice([2, 3, 4, 6])})" if rng.random() < 0.4 else variable
        return f"{digit} * {rng.choice([1, 1, 2, 3, 4, 6, 12, -1, -4])}"

    return " + ".join(generate_term() for _ in range(rng.randint(1, 3)))


def test_no_parallel_axis_carries_a_dependence():
    rng, parallel_axis_count = random.Random(0), 0
    for _ in range(40):
        upper_bounds, subscripts = (rng.randint(2, 13), rng.randint(2, 5)), [generate_subscript(rng) for _ in range(2)]
        body = build_update(*(subscript.replace("//", "floordiv").replace("%", "mod") for subscript in subscripts))
        compiled = nestjit.jit(build_forall("%i, %j", "{}, {}".format(*upper_bounds), body), schedule="as-written")
        accessed = {
            (i, j): [eval(subscript, {"i": i, "j": j}) for subscript in subscripts]
            for i, j in itertools.product(*map(range, upper_bounds))
        }
        for axis in (axis for loop in find_loop_nodes(compiled, ParallelFor) for axis in loop.axes):
            position, parallel_axis_count = "ij".index(axis.induction_variable.text[0]), parallel_axis_count + 1
            conflicts = [(lhs, rhs) for lhs in accessed for rhs in accessed if accessed[lhs] == accessed[rhs]]
            assert all(lhs[position] == rhs[position] for lhs, rhs in conflicts), subscripts
    assert parallel_axis_count > 30


SHIFT = """
%x = memref.load %other[%c0, %i] : TYPE
%more = arith.addi %x, %one : i64
memref.store %more, %m[%c0, %i] : TYPE"""


def test_call_with_overlapping_arguments_runs_serially():
    compiled, array = nestjit.jit(build_forall("%i", "%columns", SHIFT)), np.zeros((1, 1_000_001), np.int64)
    assert (
        "runs serially if the run-time alias check fails"
        in nestjit.jit(build_forall("%i", "%columns", SHIFT), schedule="as-written").explain()
    )
    compiled(array[:, 1:], array[:, :-1], 0)
    np.testing.assert_array_equal(array[0], np.arange(array.size))


@pytest.mark.parametrize("run", [nestjit.jit, nestjit.interpret])
@pytest.mark.parametrize("strides", [(0, 0), (8, 8), (0, 8)])
def test_self_overlapping_memref_is_updated_serially(run, strides):
    type_ = "memref<?x?xi64, strided<[?, ?]>>"
    increment = run(f"""
    func.func @main(%m: {type_}) {{
      linalg.generic {{indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}}
          outs(%m : {type_}) {{
      ^bb0(%old: i64):
        %one = arith.constant 1 : i64
        %new = arith.addi %old, %one : i64
        linalg.yield %new : i64
      }}
      return
    }}""")
    array, size = np.zeros(600, np.int64), 300 if run is nestjit.jit else 9
    increment(as_strided(array, (size, size), strides))
    offsets = np.add.outer(*(np.arange(size) * stride // 8 for stride in strides))
    np.testing.assert_array_equal(array, np.bincount(offsets.ravel(), minlength=len(array)))


def test_overlapping_insertions_run_serially():
    compiled = assert_matches_interpreter("""
    func.func @main(%a: tensor<404xi32>) -> tensor<404xi32> {
      %r = scf.forall (%i) in (200) shared_outs(%all = %a) -> tensor<404xi32> {
        %offset = affine.apply affine_map<(i) -> (2 * i)>(%i)
        %old = tensor.extract_slice %all[%offset] [4] [1] : tensor<404xi32> to tensor<4xi32>
        %new = arith.addi %old, %old : tensor<4xi32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %new into %all[%offset] [4] [1] : tensor<4xi32> into tensor<404xi32>
        }
      }
      return %r : tensor<404xi32>
    }""")
    assert re.search(r"scf.forall .*line 3.* tensor.parallel_insert_slice at line 8 may write", compiled.explain())


def test_dependence_test_includes_globals():
    text = """
    memref.global @buffer : memref<64xi64> = dense<0>
    func.func @main() -> i64 {
      %c0 = arith.constant 0 : index
      scf.forall (%i) in (64) {
        %buffer = memref.get_global @buffer : memref<64xi64>
        %x = arith.index_cast %i : index to i64
        memref.store %x, %buffer[SUBSCRIPT] : memref<64xi64>
      }
      %again = memref.get_global @buffer : memref<64xi64>
      %r = memref.load %again[%c0] : memref<64xi64>
      return %r : i64
    }"""
    assert find_loop_nodes(assert_matches_interpreter(text.replace("SUBSCRIPT", "%i")), ParallelFor)
    assert not find_loop_nodes(assert_matches_interpreter(text.replace("SUBSCRIPT", "%c0")), ParallelFor)


def test_elementwise_op_called_in_place_is_parallel():
    text = "func.func @main(%a: M, %b: M) { linalg.add ins(%a, %a : M, M) outs(%b : M)  return }"
    compiled, array = nestjit.jit(text.replace("M", "memref<?xi32>")), np.arange(100_000, dtype=np.int32)
    [loop] = find_loop_nodes(compiled, ParallelFor)
    assert loop.independence_condition is None
    compiled(array, array)
    np.testing.assert_array_equal(array, 2 * np.arange(100_000))
