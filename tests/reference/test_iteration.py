"""Vectorized and sequential execution of scf and affine loops give the same results."""

import numpy as np
import pytest

import nestjit
from nestjit.reference import iteration

MATRIX = "memref<9x9xi32, strided<[?, ?]>>"
NESTS = {
    "matmul": """affine.for %i = 0 to 9 { affine.for %k = 0 to 9 { affine.for %j = 1 to 9 step 2 {
        %x = affine.load %a[%i, %k] : M
        %y = affine.load %a[%k, %j] : M
        %z = affine.load %b[%i, %j] : M
        %p = arith.muli %x, %y : i32
        %s = arith.subi %p, %z : i32
        affine.store %s, %b[%i, %j] : M
      } } }""",
    "prefix sums along rows": """affine.for %i = 0 to 9 { affine.for %j = 1 to 9 {
        %x = affine.load %b[%i, %j - 1] : M
        %y = affine.load %a[%i, %j] : M
        %s = arith.addi %x, %y : i32
        affine.store %s, %b[%i, %j] : M
      } }""",
    "transpose in place": """affine.parallel (%i, %j) = (0, 0) to (9, 9) {
        %x = affine.load %b[%j, %i] : M
        affine.store %x, %b[%i, %j] : M
      }""",
    "triangular bounds": """affine.for %i = 0 to 9 { affine.for %j = 0 to affine_map<(i) -> (i)>(%i) {
        %x = affine.load %a[%j, %i] : M
        affine.store %x, %b[%i, %j] : M
      } }""",
    "guarded loop": """affine.for %i = 0 to 9 { affine.if affine_set<(i) : (i - 3 >= 0)>(%i) {
        scf.forall (%j) in (%n) {
          %seed = memref.load %b[%i, %j] : M
          %sum = affine.for %k = 0 to 9 iter_args(%t = %seed) -> i32 {
            %x = affine.load %a[%i - 3, %k] : M
            %s = arith.addi %x, %t : i32
            affine.yield %s : i32
          }
          memref.store %sum, %b[%i, %j] : M
        }
      } }""",
}
VIEWS = {
    "disjoint": lambda x: (x[0], x[1]),
    "overlapping": lambda x: (x[0].T, x[0]),
    "self-overlapping": lambda x: (x[0], np.lib.stride_tricks.as_strided(x[1], strides=(4, 4))),
}


def run_loop_nest(nest, create_views):
    memory = np.random.default_rng(0).integers(-9, 9, (2, 9, 9), np.int32)
    nestjit.interpret(f"func.func @f(%a: M, %b: M, %n: index) {{ {nest} \nreturn }}".replace("M", MATRIX))(
        *create_views(memory), 7
    )
    return memory.tolist()


@pytest.mark.parametrize("views", VIEWS)
@pytest.mark.parametrize("nest", NESTS)
def test_result_is_independent_of_lane_count(nest, views, monkeypatch):
    results = []
    for max_lanes in (1, 5, 40, 1000):
        monkeypatch.setattr(iteration, "MAX_LANES", max_lanes)
        results.append(run_loop_nest(NESTS[nest], VIEWS[views]))
    assert results == results[:1] * 4


def test_independent_iterations_are_vectorized(monkeypatch):
    monkeypatch.setattr(iteration, "_wrap_index", lambda number: scalar_indices.append(number) or np.int64(number))
    scalar_indices = []
    run_loop_nest(NESTS["matmul"], VIEWS["disjoint"])
    assert scalar_indices == list(range(9))
