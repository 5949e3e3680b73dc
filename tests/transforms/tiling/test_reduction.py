import ml_dtypes
import numpy as np
import pytest

import nestjit
from nestjit.dialects import Trait
from nestjit.transforms.tiling import TilingOptions, tile_reduction
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    build_matmul,
    find_last_op,
    rewrite_and_compare,
)
from tests.transforms.rewriting import apply_rewrite, assert_same_results, find_ops

TILINGS = [
    TilingOptions([0, 0, 4]),
    TilingOptions([2, 0, 3]),
    TilingOptions([0, 3, 4], parallel=True),
    TilingOptions([0, 0, 5], True, by_count=True),
]


def create_reduction_tiling(name, tiling):
    return lambda module, rewriter: tile_reduction(find_last_op(module, name), tiling, rewriter)


def build_row_reduction(combiner, element):
    source, dest = f"tensor<2x5x{element}>", f"tensor<2x{element}>"
    body = f"%r = linalg.reduce {{ {combiner} }} ins(%a : {source}) outs(%b : {dest}) dimensions = [1]"
    return build_function(f"%a: {source}, %b: {dest}", body, dest)


@pytest.mark.parametrize("tiling", TILINGS)
def test_partial_results_are_merged_after_the_loop(tiling):
    after = rewrite_and_compare(
        build_matmul("?", "?", "?"), create_reduction_tiling("linalg.matmul", tiling), dynamic_sizes=(0, 1, 7)
    )
    assert len(find_ops(after, "linalg.reduce")) == len(find_ops(after, "linalg.fill")) == 1


@pytest.mark.parametrize("tiling", TILINGS)
def test_partial_dimension_can_be_outermost(tiling):
    after = rewrite_and_compare(
        build_matmul(),
        lambda clone, rewriter: tile_reduction(
            find_last_op(clone, "linalg.matmul"), tiling, rewriter, partials_first=True
        ),
    )
    assert find_last_op(after, "linalg.fill").result.type.shape[1:] == (7, 5)


@pytest.mark.parametrize("combiner", sorted(Trait.REDUCTION_COMBINER.op_names - {"complex.add"}))
def test_unused_partial_results_hold_the_identity(combiner):
    is_float = combiner.endswith("f")
    module = build_row_reduction(combiner, "f32" if is_float else "i8")
    after = apply_rewrite(module, create_reduction_tiling("linalg.reduce", TilingOptions([0, 8])))
    for value in [-0.0, np.inf, -np.inf, np.nan, 2] if is_float else [-128, -1, 0, 127]:
        dtype = np.float32 if is_float else np.int8
        assert_same_results(module, after, np.full((2, 5), value, dtype), np.full(2, value, dtype))


def test_illegal_reduction_tiling_fails():
    assert_rewrite_fails(
        build_row_reduction("arith.subi", "i64"),
        create_reduction_tiling("linalg.reduce", TilingOptions([0, 2])),
        "no recognized combiner",
    )
    assert_rewrite_fails(
        build_matmul(), create_reduction_tiling("linalg.matmul", TilingOptions([2])), "none of its reduction loops"
    )
    assert_rewrite_fails(
        build_matmul(kind="memref"), create_reduction_tiling("linalg.matmul", TILINGS[0]), "requires tensor outputs"
    )


def test_only_the_listed_loops_get_partial_results():
    source, dest = "tensor<4x6x7xi64>", "tensor<4xi64>"
    body = f"%r = linalg.reduce {{ arith.addi }} ins(%a : {source}) outs(%b : {dest}) dimensions = [1, 2]"
    module = build_function(f"%a: {source}, %b: {dest}", body, dest)

    def create_tiling_of_loops(loops, parallel=False):
        tiling = TilingOptions([0, 2, 3], parallel)
        return lambda module, rewriter: tile_reduction(
            find_last_op(module, "linalg.reduce"), tiling, rewriter, reduction_dims=loops
        )

    assert find_last_op(rewrite_and_compare(module, create_tiling_of_loops([2])), "linalg.fill").result.type.shape == (
        4,
        3,
    )
    assert_rewrite_fails(module, create_tiling_of_loops([2], parallel=True), "loop 1 write the same elements")
    assert_rewrite_fails(module, create_tiling_of_loops([0]), "got loop 0")


NARROW_FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("create_callable", [nestjit.interpret, nestjit.jit])
@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("element", NARROW_FLOATS)
def test_narrow_sum_is_rounded_once(element, parallel, create_callable):
    """Every partial result of 4096 + 1 or -4096 + 1 would lose the 1 in the element type."""
    after = apply_rewrite(
        build_row_reduction("arith.addf", element),
        create_reduction_tiling("linalg.reduce", TilingOptions([0, 2], parallel)),
    )
    terms = np.array([[4096, 1, 1, -4096, 0], [1, 4096, 0, 1, 0]], NARROW_FLOATS[element])
    initial = np.array([1, -4096], NARROW_FLOATS[element])
    assert create_callable(after)(terms, initial).tolist() == [3, 2]


@pytest.mark.parametrize("tiling", TILINGS)
@pytest.mark.parametrize(("input_element", "forall_op_name"), [("bf16", "linalg.matmul"), ("f32", "linalg.generic")])
def test_narrow_contraction_has_f32_partial_results(input_element, forall_op_name, tiling):
    source, dest = f"tensor<?x?x{input_element}>", "tensor<?x?xbf16>"
    body = f"%r = linalg.matmul ins(%a, %b : {source}, {source}) outs(%c : {dest}) -> {dest}"
    module = build_function(f"%a: {source}, %b: {source}, %c: {dest}", body, dest)

    def tile_and_check_handles(module, rewriter):
        tiled = tile_reduction(find_last_op(module, "linalg.matmul"), tiling, rewriter)
        assert tiled.op.name == (forall_op_name if tiling.parallel else "linalg.generic")
        assert [str(op.result.type.element) for op in [*tiled.fills, tiled.op, *tiled.merges]] == ["f32"] * 3

    after = apply_rewrite(module, tile_and_check_handles)
    # These products and their sums are exact in f32, but not in bf16.
    lhs, rhs, initial = np.random.default_rng(0).integers(-200, 200, (3, 9, 9))
    input_dtype = NARROW_FLOATS.get(input_element, np.float32)
    arguments = lhs.astype(input_dtype), rhs.astype(input_dtype), initial.astype(ml_dtypes.bfloat16)
    expected = (lhs @ rhs + initial).astype(np.float32).astype(ml_dtypes.bfloat16)
    assert nestjit.interpret(after)(*arguments).tolist() == expected.tolist()


def test_narrow_maximum_is_not_widened():
    after = apply_rewrite(
        build_row_reduction("arith.maximumf", "f16"), create_reduction_tiling("linalg.reduce", TilingOptions([0, 2]))
    )
    assert "f32" not in str(after)
