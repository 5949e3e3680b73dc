import numpy as np
import pytest

import nestjit
from nestjit.transforms.loops import peel_first_iteration, peel_last_iteration, unroll_and_jam, unroll_loop
from tests.transforms.rewriting import apply_rewrite, assert_same_results, create_random_array, find_ops, trace_visits

SCF = """
func.func @main(%lower: TYPE, %upper: TYPE, %init: i64) -> (i64, i64) {
  %step = arith.constant 3 : TYPE
  %r:2 = scf.for %i = %lower to %upper step %step iter_args(%a = %init, %b = %init) -> (i64, i64) : TYPE {
    %v = "test.visit"(%i, %a, %b) : (TYPE, i64, i64) -> i64
    scf.yield %v, %a : i64, i64
  }
  return %r#0, %r#1 : i64, i64
}"""
AFFINE = """
func.func @main(%lower: index, %upper: index, %init: i64) -> i64 {
  %r = affine.for %i = %lower to %upper step 3 iter_args(%a = %init) -> i64 {
    %v = "test.visit"(%i, %a) : (index, i64) -> i64
    affine.yield %v : i64
  }
  return %r : i64
}"""
REWRITES = {
    "unroll": lambda loop, rewriter: unroll_loop(loop, 4, rewriter),
    "jam": lambda loop, rewriter: unroll_and_jam(loop, 2, rewriter),
    "peel last": peel_last_iteration,
    "peel first": peel_first_iteration,
}


def find_first_loop(module):
    return next(op for op in module.op.walk() if op.name.endswith(".for"))


def parse_and_rewrite(text, rewrite):
    before = nestjit.parse(text, allow_unregistered=True)
    return before, apply_rewrite(before, lambda module, rewriter: rewrite(find_first_loop(module), rewriter))


@pytest.mark.parametrize("rewrite", REWRITES)
@pytest.mark.parametrize("text", [SCF.replace("TYPE", "index"), SCF.replace("TYPE", "i8"), AFFINE])
def test_rewrite_preserves_iterations_for_dynamic_trip_counts(text, rewrite):
    before, after = parse_and_rewrite(text, REWRITES[rewrite])
    assert len(find_ops(after, find_first_loop(before).name)) == 2
    for lower, upper in [(-120, -128), *((2, upper) for upper in range(-14, 30))]:
        assert trace_visits(after, lower, upper, 7) == trace_visits(before, lower, upper, 7)


@pytest.mark.parametrize(("upper", "loop_count"), [(0, 0), (6, 1), (12, 0), (15, 0), (24, 1), (27, 1), (30, 2)])
def test_static_unrolling_removes_loops_with_at_most_one_iteration(upper, loop_count):
    before, after = parse_and_rewrite(AFFINE.replace("%lower to %upper", f"0 to {upper}"), REWRITES["unroll"])
    assert len(find_ops(after, "affine.for")) == loop_count
    assert trace_visits(after, 0, 0, 7) == trace_visits(before, 0, 0, 7)


def test_peeling_folds_tile_size_minimums():
    before, after = parse_and_rewrite(
        """
        func.func @main(%n: index) {
          %c0 = arith.constant 0 : index
          %c4 = arith.constant 4 : index
          scf.for %i = %c0 to %n step %c4 {
            %size = affine.min affine_map<(d)[s] -> (4, s - d)>(%i)[%n]
            %v = "test.visit"(%i, %size) : (index, index) -> i64
          }
          return
        }""",
        peel_last_iteration,
    )
    assert not find_ops(after, "affine.min")
    assert all(trace_visits(after, size) == trace_visits(before, size) for size in range(-5, 10))


def format_stencil(row_offset, column_offset):
    return f"""
    func.func @main(%grid: memref<16x16xi64>, %other: memref<16x16xi64>) {{
      affine.for %i = 4 to 11 {{
        affine.for %j = 2 to 12 {{
          %x = affine.load %grid[%i + {row_offset}, %j + {column_offset}] : memref<16x16xi64>
          %y = affine.load %other[%i, %j] : memref<16x16xi64>
          %sum = arith.addi %x, %y : i64
          affine.store %sum, %grid[%i, %j] : memref<16x16xi64>
        }}
      }}
      return
    }}"""


@pytest.mark.parametrize("column_offset", [-1, 0, 1])
@pytest.mark.parametrize("row_offset", [-3, -2, -1, 0, 1, 2, 3])
def test_jamming_fails_exactly_when_it_reverses_a_dependence(row_offset, column_offset):
    def jam_by_three(loop, rewriter):
        unroll_and_jam(loop, 3, rewriter)

    if abs(row_offset) < 3 and row_offset * column_offset < 0:
        with pytest.raises(nestjit.TransformError, match="jamming would run affine"):
            parse_and_rewrite(format_stencil(row_offset, column_offset), jam_by_three)
    else:
        assert_same_results(
            *parse_and_rewrite(format_stencil(row_offset, column_offset), jam_by_three),
            create_random_array(16, 16),
            create_random_array(16, 16).T.copy(),
        )


def test_arguments_assumed_disjoint_must_not_overlap():
    before, after = parse_and_rewrite(format_stencil(0, 0), REWRITES["jam"])
    assert "nestjit.disjoint = [[0, 1]]" in str(after)
    grid = create_random_array(16, 16)
    nestjit.interpret(before, "main")(grid, grid)
    with pytest.raises(nestjit.ArgumentError, match="overlap"):
        nestjit.interpret(after, "main")(grid, grid)


PRODUCT_OF_ROW_SUMS = """
func.func @main(%table: tensor<5x3xf32>, %init: f32) -> f32 {
  %r = affine.for %i = 0 to 5 iter_args(%product = %init) -> f32 {
    %sum = affine.for %j = 0 to 3 iter_args(%partial = FROM) -> f32 {
      %x = tensor.extract %table[%i, %j] : tensor<5x3xf32>
      %next = arith.addf %partial, %x : f32
      affine.yield %next : f32
    }
    %next = arith.mulf %product, %sum : f32
    affine.yield %next : f32
  }
  return %r : f32
}"""


def test_jamming_preserves_the_order_of_a_loop_carried_product():
    before, after = parse_and_rewrite(PRODUCT_OF_ROW_SUMS.replace("FROM", "%init"), REWRITES["jam"])
    assert len(find_ops(after, "affine.for")[1].results) == 2
    assert_same_results(before, after, create_random_array(5, 3, dtype=np.float32) / 7, 1.1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (PRODUCT_OF_ROW_SUMS.replace("FROM", "%product"), "loop-carried value"),
        (format_stencil(0, 0).replace("2 to 12", "2 to affine_map<(d) -> (d)>(%i)"), "bounds vary"),
        (format_stencil(0, 0).replace("%sum =", '"test.visit"() : () -> ()\n%sum ='), "test.visit"),
        (SCF.replace("TYPE", "i8").replace("constant 3", "constant 70"), "may not fit in i8"),
    ],
)
def test_illegal_jamming_fails(text, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        parse_and_rewrite(text, REWRITES["jam"])
