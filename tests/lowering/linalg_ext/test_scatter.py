import numpy as np
import pytest

import nestjit
from nestjit.analysis.functions import find_function
from nestjit.benchmark.subscripts import compute_subscript_limits
from nestjit.ir.builder import Builder
from nestjit.loop_ir.ast import Allocate, ParallelFor
from nestjit.target.host import get_host_target
from nestjit.transforms.linalg_ext import IndexOperand, create_scatter
from tests.compiling import find_loop_nodes
from tests.lowering.linalg_ext.programs import build_program, format_binary_body, format_type

BACKENDS = pytest.mark.parametrize("backend", [nestjit.interpret, nestjit.jit])
REPLACE = "%a: $, %b: $; %a : $"


def format_header(*dimension_map):
    return f"tm_tensor.scatter {{dimension_map = array<i64: {str(list(dimension_map))[1:-1]}>}} unique_indices(false)"


def build_indexed_sum(dest, indices, updates, axis, index_dimensions):
    """Return a module that adds `updates` to `dest` at `indices` along `axis`, as the front ends build it."""
    types = [format_type(array) for array in (dest, indices, updates)]
    module = nestjit.parse(
        f"func.func @main(%d: {types[0]}, %i: {types[1]}, %u: {types[2]}) -> {types[0]} {{ return %d : {types[0]} }}"
    ).op.clone()
    body = find_function(module, "main").body
    subscripts = [*range(axis), IndexOperand(body.arguments[1], index_dimensions), *range(axis + 1, dest.ndim)]
    builder = Builder.create_before(body.terminator)
    result = create_scatter(builder, body.arguments[0], body.arguments[2], subscripts, "arith.addf")
    body.terminator.set_operands(operands=result)
    return str(nestjit.Module(module))


@pytest.mark.parametrize(
    ("shape", "axis", "index_dimensions"),
    [((50, 64), 0, [0]), ((70, 50), 1, [1]), ((5, 50, 20), 1, [1]), ((50, 130), 0, [0, 1])],
)
def test_float_duplicates_are_added_in_order_on_threads(shape, axis, index_dimensions):
    rng, update_shape = np.random.default_rng(0), (*shape[:axis], 700, *shape[axis + 1 :])
    dest, updates = rng.random(shape, np.float32), rng.random(update_shape, np.float32)
    indices = rng.integers(0, 50, [update_shape[dimension] for dimension in index_dimensions])
    subscripts, expected = list(np.indices(update_shape, sparse=True)), dest.copy()
    subscripts[axis] = indices.reshape(
        [size if dim in index_dimensions else 1 for dim, size in enumerate(update_shape)]
    )
    np.add.at(expected, tuple(subscripts), updates)
    text = build_indexed_sum(dest, indices, updates, axis, index_dimensions)
    compiled = nestjit.jit(text)
    for function in compiled, nestjit.interpret(text):
        np.testing.assert_array_equal(function(dest, indices, updates), expected)
    assert not find_loop_nodes(compiled, Allocate)
    assert find_loop_nodes(compiled, ParallelFor) or get_host_target().core_count == 1
    indices.flat[-1] = 50
    with pytest.raises(nestjit.ExecutionError, match=f"index 50 is out of bounds for dimension {axis} of size 50"):
        compiled(dest, indices, updates)


@BACKENDS
def test_windows_overlap_and_must_be_in_bounds(backend):
    updates, dest = np.arange(1, 7, dtype=np.int32).reshape(2, 3), np.zeros(6, np.int32)
    function = backend(build_program(format_header(0), [updates, np.zeros((2, 1), np.int32)], [dest], REPLACE))
    np.testing.assert_array_equal(function(updates, np.int32([[3], [1]]), dest), [0, 4, 5, 6, 2, 3])
    for start, invalid_index in (4, 6), (-1, -1):
        with pytest.raises(nestjit.ExecutionError, match=f"index {invalid_index} is out of bounds for dimension 0"):
            function(updates, np.int32([[0], [start]]), dest)


@BACKENDS
def test_masked_updates_are_skipped_and_not_checked(backend):
    updates, indices = np.float32([[1, 2], [3, 4]]), np.int32([[2, 99], [0, 2]])
    mask, dest = np.array([[True, False], [True, True]]), np.ones(3, np.float32)
    header = "iree_linalg_ext.scatter dimension_map = [0] unique_indices(false)"
    text = build_program(header, [updates, indices, mask], [dest], format_binary_body("arith.subf"), "memref")
    backend(text)(updates, indices, mask, dest)
    np.testing.assert_array_equal(dest, [3 - 1, 1, 4 - (1 - 1)])


@BACKENDS
def test_indices_are_checked_even_if_the_result_is_unused(backend):
    arguments = [np.float32([1]), np.int64([[2**62, 0]]), np.zeros((2, 2), np.float32)]
    text = build_program(format_header(1, 0), arguments[:2], arguments[2:], REPLACE, epilogue="%p0 : tensor<1xf32>")
    with pytest.raises(nestjit.ExecutionError, match=f"index {2**62} is out of bounds for dimension 1 of size 2"):
        backend(text)(*arguments)


def test_inlined_producer_reads_the_destination_before_it_is_updated():
    text = """
    func.func @main(%x: tensor<4xf32>, %indices: tensor<4x1xi32>) -> tensor<4xf32> {
      %doubled = arith.addf %x, %x : tensor<4xf32>
      %powers = math.exp %doubled : tensor<4xf32>
      %updates = arith.negf %powers : tensor<4xf32>
      %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
          ins(%updates, %indices : tensor<4xf32>, tensor<4x1xi32>) outs(%powers : tensor<4xf32>) {
      ^bb0(%a: f32, %b: f32):
        iree_linalg_ext.yield %a : f32
      } -> tensor<4xf32>
      return %r : tensor<4xf32>
    }"""
    values = np.float32([0, 0.5, 1, 1.5])
    np.testing.assert_allclose(
        nestjit.jit(text)(values, np.int32([[3], [2], [1], [0]])), -np.exp(2 * values)[::-1], 1e-6
    )


def test_generated_indices_are_limited_to_the_indexed_dimension():
    arguments = [np.zeros((9, 50), np.float32), np.zeros(7, np.int64), np.zeros((7, 50), np.float32)]
    function = nestjit.parse(build_indexed_sum(*arguments, 0, [0])).function("main")
    assert compute_subscript_limits(function, [argument.shape for argument in arguments]) == {1: 9}


def test_mask_may_exclude_the_end_of_an_inlined_iota():
    text = """
    func.func @main(%updates: tensor<4xf32>, %mask: tensor<4xi1>, %dest: tensor<3xf32>) -> tensor<3xf32> {
      %empty = tensor.empty() : tensor<4xindex>
      %indices = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
          outs(%empty : tensor<4xindex>) {
      ^bb0(%old: index):
        %i = linalg.index 0 : index
        linalg.yield %i : index
      } -> tensor<4xindex>
      %r = iree_linalg_ext.scatter dimension_map = [0] unique_indices(true)
          ins(%updates, %indices, %mask : tensor<4xf32>, tensor<4xindex>, tensor<4xi1>) outs(%dest : tensor<3xf32>) {
      ^bb0(%a: f32, %b: f32):
        iree_linalg_ext.yield %a : f32
      } -> tensor<3xf32>
      return %r : tensor<3xf32>
    }"""
    compiled, updates, dest = nestjit.jit(text), np.float32([1, 2, 3, 4]), np.zeros(3, np.float32)
    np.testing.assert_array_equal(compiled(updates, updates < 3, dest), [1, 2, 0])
    with pytest.raises(nestjit.ExecutionError, match="index 3 is out of bounds"):
        compiled(updates, updates > 0, dest)
