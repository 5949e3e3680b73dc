"""Tile sizes that keep the threads busy and the register tiles unmasked."""

import re

import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter, build_generic_program, generate_arguments

MULTIPLY_ADD = "%p = arith.mulf %a, %b : f32; %r = arith.addf %x, %p : f32; %r"


def get_tile_sizes(text):
    explanation = nestjit.jit(text).explain()
    return [list(map(int, sizes.split(","))) for sizes in re.findall(r"tile_sizes=\[(.*)\]", explanation)]


def test_a_dynamic_batch_of_images_is_tiled_by_single_images():
    sizes = {"n": 1, "c": 64, "h": 56, "w": 56}
    text, _ = build_generic_program("n,c,h,w -> n,c,h,w", sizes, "%r = math.exp %a : f32; %r", dynamic="n")
    [[batch_size, channel_count, *_]] = get_tile_sizes(text)
    assert batch_size == 1 and 0 < channel_count < 64


@pytest.mark.parametrize("row_count", [49, 64, 128])
def test_few_static_rows_are_divided_evenly(row_count):
    text, _ = build_generic_program("m,k k,n -> m,n", {"m": row_count, "n": 384, "k": 1536}, MULTIPLY_ADD)
    [[tile_rows, tile_columns]] = get_tile_sizes(text)
    assert row_count % (tile_rows or row_count) == 0 and 384 % tile_columns == 0


def test_a_group_that_can_only_be_tiled_by_heads_is_parallel():
    maps = ", ".join(f"affine_map<(h, i, j, k) -> ({subscripts})>" for subscripts in ("i, k", "h, j, k", "h, i, j"))
    text = f"""func.func @main(%x: tensor<64x384xf32>, %w: tensor<12x32x384xf32>, %zeros: tensor<12x64x32xf32>,
        %init: tensor<12x64x64xf32>) -> tensor<12x64x64xf32> {{
      %q = linalg.contract indexing_maps = [{maps}] ins(%x, %w : tensor<64x384xf32>, tensor<12x32x384xf32>)
          outs(%zeros : tensor<12x64x32xf32>) -> tensor<12x64x32xf32>
      %scores = linalg.batch_matmul_transpose_b ins(%q, %q : tensor<12x64x32xf32>, tensor<12x64x32xf32>)
          outs(%init : tensor<12x64x64xf32>) -> tensor<12x64x64xf32>
      return %scores : tensor<12x64x64xf32>
    }}"""
    assert all(head_count < 12 for head_count, *_ in get_tile_sizes(text)) and get_tile_sizes(text)


def test_a_chain_of_ops_on_channel_parameters_does_not_restrict_the_tiles():
    def normalize(x, weights, variance, mean):
        scale = 1 / np.sqrt(variance)
        return (x @ weights) * scale - np.exp(mean * scale)

    shapes = (4000, 48), (48, 24), (24,), (24,)
    module = nestjit.trace(normalize, *(np.ones(shape, "f") for shape in shapes))
    [[tile_rows, tile_columns]] = get_tile_sizes(module)
    assert tile_rows > 0 and tile_columns == 0


@pytest.mark.parametrize(
    ("spec", "body"),
    [
        ("i,j j -> i,j", "%r = arith.mulf %a, %b : f32; %r"),
        ("i,j i,j -> i", MULTIPLY_ADD),
        ("i,j i,j -> j", MULTIPLY_ADD),
    ],
)
def test_dynamic_rows_of_few_columns_are_parallel(spec, body):
    text, _ = build_generic_program(spec, {"i": 1, "j": 3}, body, dynamic="i")
    for row_count in (0, 5, 20_011):
        _, shapes = build_generic_program(spec, {"i": row_count, "j": 3}, body)
        compiled = assert_matches_interpreter(text, generate_arguments(text, shapes), "auto")
    assert "parallel, trip counts" in compiled.explain()


def test_a_projection_of_long_attention_does_not_absorb_all_heads():
    def project_heads(scores, values, weights):
        output = np.einsum("hid,hdn->in", scores @ values, weights)
        return output / output.sum(1, keepdims=True)

    shapes = (8, 3000, 3000), (8, 3000, 64), (8, 64, 96)
    module = nestjit.trace(project_heads, *(np.empty(shape, "f") for shape in shapes))
    assert "each tile would pack the rhs of every batch" in nestjit.jit(module).explain()


@pytest.mark.parametrize("empty_loop", "nk")
@pytest.mark.parametrize("spec", ["m,k k,n -> m,n", "m,n,k m,n,k -> k,n,m"])
def test_an_empty_op_with_a_dynamic_size_compiles(spec, empty_loop):
    sizes = {"m": 9, "n": 20, "k": 5, empty_loop: 777}
    text, shapes = build_generic_program(spec, sizes, MULTIPLY_ADD, dynamic="m")
    text, shapes = text.replace("777x", "0x"), [[size % 777 for size in shape] for shape in shapes]
    assert_matches_interpreter(text, generate_arguments(text, shapes), "auto")
