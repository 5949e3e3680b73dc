"""Seeded random tilings and fusions of linalg.pack and linalg.unpack, compared with the original program."""

import random
from dataclasses import dataclass

import pytest

import nestjit
from nestjit.transforms.tiling import (
    TilingOptions,
    fuse_consumer,
    fuse_producers_into,
    split_op,
    tile_and_fuse,
    tile_op,
)
from tests.transforms.payloads import build_function, find_last_op, is_in_loop
from tests.transforms.rewriting import apply_rewrite, assert_same_results, create_random_array, find_ops

CASES_PER_TEST = 25
MODES = ["tile", "split", "tile_and_fuse", "fuse_into", "fuse_consumer"]


@dataclass
class Case:
    module: nestjit.Module
    arguments: list
    source_rank: int
    result_rank: int


def format_type(shape):
    return f"tensor<{'x'.join(map(str, shape))}xi64>"


def draw_case(generator, name):
    """Return `linalg.add`, then the op `name`, then `linalg.mul`. Dynamic dimensions may have surplus blocks."""
    rank = generator.randint(1, 2)
    outer_order = generator.sample(range(rank), rank)
    blocks = {axis: generator.choice([1, 2, 4]) for axis in generator.sample(range(rank), generator.randint(1, rank))}
    has_padding = name == "linalg.unpack" or generator.random() < 0.8
    unpacked, unpacked_types, outer, outer_types = [], [], [], []
    for axis in range(rank):
        block = blocks.get(axis, 1)
        size = generator.choice([0, 3, 8, 8, 10] if has_padding else [4, 8])
        is_unpacked_dynamic, is_outer_dynamic = not size or generator.random() < 0.4, generator.random() < 0.6
        surplus = generator.choice([0, 1, 3]) if has_padding and (is_unpacked_dynamic or is_outer_dynamic) else 0
        unpacked.append(size)
        outer.append(-(-size // block) + surplus)
        unpacked_types.append("?" if is_unpacked_dynamic else size)
        outer_types.append("?" if is_outer_dynamic or not outer[-1] else outer[-1])
    has_dynamic_block = generator.random() < 0.15
    inner_types = ["?" if has_dynamic_block and not index else block for index, block in enumerate(blocks.values())]
    packed = [outer[axis] for axis in outer_order] + list(blocks.values())
    packed_types = [outer_types[axis] for axis in outer_order] + inner_types
    shapes, types = [unpacked, packed], [format_type(unpacked_types), format_type(packed_types)]
    if name == "linalg.unpack":
        shapes, types = shapes[::-1], types[::-1]
    source, dest = types
    # A cast lets the index analysis see a static size that the op's types do not have.
    parameter = format_type(shapes[1]) if generator.random() < 0.3 and all(shapes[1]) else dest
    padding = "padding_value(%padding : i64)" if has_padding and name == "linalg.pack" else ""
    inner_tiles = ", ".join(map(str, inner_types)).replace("?", "%block")
    body = f"""%padding = arith.constant 77 : i64
      %dest = tensor.cast %b : {parameter} to {dest}
      %sum = linalg.add ins(%a, %a : {source}, {source}) outs(%a : {source}) -> {source}
      %p = {name} %sum {padding} outer_dims_perm = {outer_order} inner_dims_pos = {list(blocks)}
        inner_tiles = [{inner_tiles}] into %dest : {source} -> {dest}
      %r = linalg.mul ins(%p, %p : {dest}, {dest}) outs(%dest : {dest}) -> {dest}"""
    module = build_function(f"%a: {source}, %b: {parameter}, %block: index", body, dest)
    return Case(
        module,
        [create_random_array(*shapes[0]), create_random_array(*shapes[1]), next(iter(blocks.values()))],
        *map(len, shapes),
    )


def draw_tiling(generator, rank):
    sizes = [generator.choice([1, 2, 3, 4, 4, 8])] + [generator.choice([0, 0, 2, 4]) for _ in range(rank - 1)]
    generator.shuffle(sizes)
    is_parallel = generator.random() < 0.5
    return TilingOptions(sizes, is_parallel, by_count=is_parallel and generator.random() < 0.4)


def draw_rewrite(generator, case, name, mode):
    unpacked_rank = min(case.source_rank, case.result_rank)

    def rewrite(module, rewriter):
        op = find_last_op(module, name)
        if mode == "tile":
            tile_op(op, draw_tiling(generator, unpacked_rank), rewriter)
        elif mode == "split":
            split_op(op, generator.randrange(unpacked_rank), generator.randint(1, 4), rewriter)
        elif mode == "tile_and_fuse":
            tile_and_fuse(find_last_op(module, "linalg.mul"), draw_tiling(generator, unpacked_rank), rewriter)
        elif mode == "fuse_into":
            loops = tile_op(
                find_last_op(module, "linalg.mul"), draw_tiling(generator, case.result_rank), rewriter
            ).loops
            fuse_producers_into([op], loops[0], rewriter)
        else:
            loops = tile_op(find_last_op(module, "linalg.add"), draw_tiling(generator, unpacked_rank), rewriter).loops
            fuse_consumer(op, loops[0], rewriter)

    return rewrite


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["linalg.pack", "linalg.unpack"])
def test_rewrite_preserves_result_or_fails(name, mode):
    applied_count = 0
    for seed in range(CASES_PER_TEST):
        generator = random.Random(f"{name} {mode} {seed}")
        case = draw_case(generator, name)
        try:
            after = apply_rewrite(case.module, draw_rewrite(generator, case, name, mode))
        except nestjit.TransformError:
            continue
        assert_same_results(case.module, after, *case.arguments)
        applied_count += any(map(is_in_loop, find_ops(after, name))) or len(find_ops(after, name)) > 1
    assert applied_count >= CASES_PER_TEST // 4


@pytest.mark.parametrize(("block_count", "fill_count"), [(3, 0), ("?", 1)])
def test_fused_pack_fills_only_surplus_blocks(block_count, fill_count):
    source, dest = "tensor<10xi64>", f"tensor<{block_count}x4xi64>"
    body = f"""%padding = arith.constant 77 : i64
      %sum = linalg.add ins(%a, %a : {source}, {source}) outs(%a : {source}) -> {source}
      %r = linalg.pack %sum padding_value(%padding : i64) inner_dims_pos = [0] inner_tiles = [4]
        into %b : {source} -> {dest}"""
    module = build_function(f"%a: {source}, %b: {dest}", body, dest)

    def fuse_pack(module, rewriter):
        [loop] = tile_op(find_last_op(module, "linalg.add"), TilingOptions([4], parallel=True), rewriter).loops
        fuse_consumer(find_last_op(module, "linalg.pack"), loop, rewriter)

    after = apply_rewrite(module, fuse_pack)
    assert len(find_ops(after, "linalg.fill")) == fill_count
    assert_same_results(module, after, create_random_array(10), create_random_array(3 + 3 * fill_count, 4))
