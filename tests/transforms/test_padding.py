import pytest

from nestjit.transforms.padding import pad_operands
from nestjit.transforms.tiling import TilingOptions, tile_op
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    build_matmul,
    find_last_op,
    rewrite_and_compare,
)


def create_padding(multiples, values=(0, 0, 0), name="linalg.matmul", **options):
    return lambda module, rewriter: pad_operands(find_last_op(module, name), multiples, values, rewriter, **options)


@pytest.mark.parametrize("copy_back", ["none", "linalg.copy", "bufferization.materialize_in_destination"])
def test_remainder_tiles_become_static(copy_back):
    module = rewrite_and_compare(
        build_matmul("?", "?", "?"),
        lambda clone, rewriter: tile_op(find_last_op(clone, "linalg.matmul"), TilingOptions([3, 2, 4]), rewriter),
    )
    after = rewrite_and_compare(module, create_padding({0: 2, 1: 1, 2: 1}, copy_back=copy_back))
    assert [value.type.shape for value in find_last_op(after, "linalg.matmul").operands] == [(4, 4), (4, 2), (4, 2)]


def test_unbounded_size_requires_a_multiple():
    rewrite_and_compare(build_matmul("?", "?", "?"), create_padding({2: 4}), dynamic_sizes=(0, 4, 7))
    assert_rewrite_fails(build_matmul("?", "?", "?"), create_padding({2: 1}), "no upper bound")


def test_empty_slice_keeps_an_offset_that_mlir_accepts():
    after = rewrite_and_compare(build_matmul(0, 5, 6), create_padding({1: 4})).run_passes("canonicalize")
    assert not isinstance(find_last_op(after, "tensor.extract_slice").get_mixed_values("offsets")[0], int)


def test_reduction_padding_must_be_the_identity():
    rewrite_and_compare(build_matmul(), create_padding({0: 4}, (1, 1, 1)))
    rewrite_and_compare(build_matmul(), create_padding({2: 4}, (0, 1, 1)))
    assert_rewrite_fails(build_matmul(), create_padding({2: 4}, (1, 1, 0)), "arith.addi of loop 2")


def test_padding_a_non_speculatable_body_fails():
    type_ = "tensor<5xi64>"
    module = build_function(
        f"%a: {type_}", f"%r = linalg.div ins(%a, %a : {type_}, {type_}) outs(%a : {type_}) -> {type_}", type_
    )
    assert_rewrite_fails(module, create_padding({0: 4}, name="linalg.div"), "not speculatable")
