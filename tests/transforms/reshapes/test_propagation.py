import math
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nestjit
from tests.transforms.generics import build_function, format_generic, format_tensor_type
from tests.transforms.rewriting import assert_same_results, create_random_array, find_ops

PASS = "propagate-reshapes"
SHAPES = [(12,), (1, 12), (2, 6), (2, 1, 6), (2, 2, 3), (4, 3, 1), (3, 4), (1, 6, 2, 1)]


def format_reshape(result, source, source_shape, result_shape):
    """Format a reshape through a rank-1 tensor, as exporters emit it."""
    flat = (math.prod(source_shape),)
    collapse = f"tensor.collapse_shape {source} [{list(range(len(source_shape)))}]"
    text = f"{result}_flat = {collapse} : {format_tensor_type(source_shape)} into {format_tensor_type(flat)}\n"
    expansion = (
        f"tensor.expand_shape {result}_flat [{list(range(len(result_shape)))}] output_shape {list(result_shape)}"
    )
    return f"{text}{result} = {expansion} : {format_tensor_type(flat)} into {format_tensor_type(result_shape)}\n"


def build_chain(shapes):
    body, arguments = "", {"%v0": shapes[0]}
    for index, (source_shape, result_shape) in enumerate(pairwise(shapes), 1):
        loops = "ijkl"[: len(result_shape)]
        arguments[f"%row{index}"], arguments[f"%out{index}"] = result_shape[-1:], result_shape
        operands = [(f"%in{index}", result_shape, ", ".join(loops)), (f"%row{index}", result_shape[-1:], loops[-1])]
        body += format_reshape(f"%in{index}", f"%v{index - 1}", source_shape, result_shape)
        body += format_generic(f"%v{index}", loops, [*operands, (f"%out{index}", result_shape, ", ".join(loops))])
    return build_function(arguments, body, {f"%v{len(shapes) - 1}": shapes[-1]}), [
        create_random_array(*shape) for shape in arguments.values()
    ]


def find_reshapes_between_ops(module):
    def skip_reshapes(value):
        while value.producer and value.producer.name.endswith("_shape"):
            value = value.producer.get_operand("source")
        return value

    operands = [value for op in find_ops(module, "linalg.generic") for value in op.operands]
    return [value for value in operands if skip_reshapes(value) is not value and skip_reshapes(value).producer]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.sampled_from(SHAPES), min_size=3, max_size=5))
def test_random_chains_preserve_results(shapes):
    before, arguments = build_chain(shapes)
    for name in (PASS, "linalg-fuse-elementwise-ops", "canonicalize"):
        assert_same_results(before, before.run_passes(name), *arguments)


def test_no_reshape_or_unit_loop_remains_between_ops():
    after = build_chain(SHAPES[:6])[0].run_passes(PASS)
    assert not find_reshapes_between_ops(after)
    assert [op.result.type.shape for op in find_ops(after, "linalg.generic")] == [(2, 2, 3)] * 5


def test_shapes_without_a_common_refinement_keep_their_reshapes():
    assert find_reshapes_between_ops(build_chain([(12,), (4, 3), (3, 4)])[0].run_passes(PASS))


def test_contraction_with_a_dynamic_batch_fuses_adjacent_reshapes():
    before = nestjit.parse("""
    func.func @main(%x: tensor<?x3x4xi64>, %w: tensor<4x6xi64>, %k: i64) -> tensor<?x3x2x3xi64> {
      %c0 = arith.constant 0 : index
      %c3 = arith.constant 3 : index
      %n = tensor.dim %x, %c0 : tensor<?x3x4xi64>
      %square = linalg.mul ins(%x, %x : tensor<?x3x4xi64>, tensor<?x3x4xi64>) outs(%x : tensor<?x3x4xi64>)
        -> tensor<?x3x4xi64>
      %rows = tensor.collapse_shape %square [[0, 1], [2]] : tensor<?x3x4xi64> into tensor<?x4xi64>
      %m = tensor.dim %rows, %c0 : tensor<?x4xi64>
      %empty = tensor.empty(%m) : tensor<?x6xi64>
      %init = linalg.fill ins(%k : i64) outs(%empty : tensor<?x6xi64>) -> tensor<?x6xi64>
      %y = linalg.matmul ins(%rows, %w : tensor<?x4xi64>, tensor<4x6xi64>) outs(%init : tensor<?x6xi64>)
        -> tensor<?x6xi64>
      %batch = arith.divui %m, %c3 : index
      %heads = tensor.expand_shape %y [[0, 1], [2, 3]] output_shape [%batch, 3, 2, 3]
        : tensor<?x6xi64> into tensor<?x3x2x3xi64>
      %r = linalg.add ins(%heads, %heads : tensor<?x3x2x3xi64>, tensor<?x3x2x3xi64>)
        outs(%heads : tensor<?x3x2x3xi64>) -> tensor<?x3x2x3xi64>
      return %r : tensor<?x3x2x3xi64>
    }""")
    after = before.run_passes("linalg-generalize-named-ops", PASS)
    assert not find_reshapes_between_ops(after)
    for batch in (0, 2):
        assert_same_results(before, after, create_random_array(batch, 3, 4), create_random_array(4, 6), 5)


@pytest.mark.parametrize(("length", "loop_count"), [(4, 1), (6, 2)])
def test_unit_window_loop_is_kept_if_the_operand_is_longer_than_the_loop(length, loop_count):
    body = format_generic("%r", "iK", [("%x", (length,), "i + K"), ("%w", (1,), "K"), ("%y", (4,), "i")])
    before = build_function({"%x": (length,), "%w": (1,), "%y": (4,)}, body, {"%r": (4,)})
    after = before.run_passes("linalg-fold-unit-extent-dims")
    assert len(find_ops(after, "linalg.generic")[0].attributes["iterator_types"]) == loop_count
    assert_same_results(before, after, create_random_array(length), create_random_array(1), create_random_array(4))


def test_unit_dimensions_are_dropped_from_slices_pads_and_concatenations():
    before = nestjit.parse("""
    func.func @main(%x: tensor<1x4x1x6xi64>, %k: i64) -> tensor<1x3x1x8xi64> {
      %slice = tensor.extract_slice %x[0, 1, 0, 2] [1, 2, 1, 3] [1, 2, 1, 1]
        : tensor<1x4x1x6xi64> to tensor<1x2x1x3xi64>
      %padded = tensor.pad %slice low[0, 1, 0, 0] high[0, 0, 0, 1] {
      ^bb0(%a: index, %b: index, %c: index, %d: index):
        tensor.yield %k : i64
      } : tensor<1x2x1x3xi64> to tensor<1x3x1x4xi64>
      %r = tensor.concat dim(3) %padded, %padded : (tensor<1x3x1x4xi64>, tensor<1x3x1x4xi64>) -> tensor<1x3x1x8xi64>
      return %r : tensor<1x3x1x8xi64>
    }""")
    after = before.run_passes(PASS)
    assert [len(find_ops(after, f"tensor.{name}_shape")) for name in ("collapse", "expand")] == [1, 1]
    assert_same_results(before, after, create_random_array(1, 4, 1, 6), 5)
