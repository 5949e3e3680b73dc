"""A rewrite keeps nsw, nuw, nnan and ninf only on ops whose operand values are unchanged."""

import pytest

from nestjit.transforms.interchange import interchange_generic_op
from nestjit.transforms.padding import pad_operands
from nestjit.transforms.tiling import TilingOptions, fuse_consumer, split_op, tile_op, tile_reduction
from tests.transforms.payloads import assert_rewrite_fails, build_function, find_last_op
from tests.transforms.rewriting import apply_rewrite

INTEGER_SUM = ("i8", "arith.muli %x, %x overflow<nuw>", "arith.addi %term, %accumulator overflow<nsw>")
FLOAT_SUM = ("f32", "arith.negf %x", "arith.addf %term, %accumulator fastmath<fast>")
FLOAT_MAXIMUM = ("f32", "arith.negf %x", "arith.maxnumf %term, %accumulator fastmath<nnan,ninf>")


def build_reduction(element, term, combiner):
    """Return a program that copies a 6x6 tensor and reduces both of its dimensions."""
    source, dest = f"tensor<6x6x{element}>", f"tensor<{element}>"
    body = f"""%copy = linalg.copy ins(%a : {source}) outs(%a : {source}) -> {source}
      %r = linalg.generic {{
        indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>],
        iterator_types = ["reduction", "reduction"]
      }} ins(%copy : {source}) outs(%b : {dest}) {{
      ^bb0(%x: {element}, %accumulator: {element}):
        %term = {term} : {element}
        %combined = {combiner} : {element}
        linalg.yield %combined : {element}
      }} -> {dest}"""
    return build_function(f"%a: {source}, %b: {dest}", body, dest)


def rewrite_to_text(reduction, rewrite):
    return str(
        apply_rewrite(
            build_reduction(*reduction),
            lambda module, rewriter: rewrite(find_last_op(module, "linalg.generic"), rewriter),
        )
    )


def fuse_into_tiles(op, tile_sizes, rewriter):
    loops = tile_op(op.get_operand("inputs").producer, TilingOptions(tile_sizes), rewriter).loops
    fuse_consumer(op, loops[0], rewriter)


ORDER_PRESERVING = {
    "tile_outer": lambda op, rewriter: tile_op(op, TilingOptions([2]), rewriter),
    "tile_rows": lambda op, rewriter: tile_op(op, TilingOptions([1, 2]), rewriter),
    "split_outer": lambda op, rewriter: split_op(op, 0, 2, rewriter),
    "identity_interchange": lambda op, rewriter: interchange_generic_op(op, [0, 1]),
    "fuse_outer": lambda op, rewriter: fuse_into_tiles(op, [2], rewriter),
    "pad_nothing": lambda op, rewriter: pad_operands(op, {0: 2}, [0, 0], rewriter),
}
REORDERING = {
    "tile_inner": lambda op, rewriter: tile_op(op, TilingOptions([0, 2]), rewriter),
    "tile_both": lambda op, rewriter: tile_op(op, TilingOptions([2, 2]), rewriter),
    "tile_interchanged": lambda op, rewriter: tile_op(op, TilingOptions([1, 1], interchange=[1, 0]), rewriter),
    "split_inner": lambda op, rewriter: split_op(op, 1, 2, rewriter),
    "interchange": lambda op, rewriter: interchange_generic_op(op, [1, 0]),
    "fuse_both": lambda op, rewriter: fuse_into_tiles(op, [2, 2], rewriter),
}
PARTIAL_REDUCTIONS = {
    "for": lambda op, rewriter: tile_reduction(op, TilingOptions([2]), rewriter),
    "forall": lambda op, rewriter: tile_reduction(op, TilingOptions([2], parallel=True), rewriter),
}


@pytest.mark.parametrize("name", ORDER_PRESERVING)
def test_same_order_keeps_flags(name):
    assert "overflow<nsw>" in rewrite_to_text(INTEGER_SUM, ORDER_PRESERVING[name])


@pytest.mark.parametrize("name", REORDERING | PARTIAL_REDUCTIONS)
def test_reassociation_drops_only_the_poison_flags_of_the_combiner(name):
    rewrite = (REORDERING | PARTIAL_REDUCTIONS)[name]
    text = rewrite_to_text(INTEGER_SUM, rewrite)
    assert "nsw" not in text and "overflow<nuw>" in text
    text = rewrite_to_text(FLOAT_SUM, rewrite)
    assert text.count("fastmath<reassoc,nsz,arcp,contract,afn>") == text.count("arith.addf")


@pytest.mark.parametrize("name", REORDERING)
def test_reordered_maximum_keeps_flags(name):
    assert "fastmath<nnan,ninf>" in rewrite_to_text(FLOAT_MAXIMUM, REORDERING[name])


@pytest.mark.parametrize("name", PARTIAL_REDUCTIONS)
def test_infinite_identity_drops_ninf(name):
    text = rewrite_to_text(FLOAT_MAXIMUM, PARTIAL_REDUCTIONS[name])
    assert "0xFF800000" in text and "ninf" not in text


def test_padding_drops_the_flags_of_every_op_in_the_body():
    reduction = ("f32", "arith.negf %x fastmath<ninf>", "arith.maximumf %term, %accumulator fastmath<ninf>")
    text = rewrite_to_text(reduction, lambda op, rewriter: pad_operands(op, {1: 4}, [float("inf"), 0], rewriter))
    assert "tensor<6x8xf32>" in text and "ninf" not in text


def test_failed_rewrite_keeps_flags():
    module = build_reduction("i8", "arith.muli %x, %x", "arith.subi %term, %accumulator overflow<nsw>")
    assert_rewrite_fails(
        module,
        lambda clone, _: interchange_generic_op(find_last_op(clone, "linalg.generic"), [1, 0]),
        "cannot be reordered",
    )


def test_discardable_attribute_named_like_a_flag_is_kept():
    reduction = ("i8", "arith.xori %x, %x {isExact}", "arith.addi %term, %accumulator overflow<nsw>")
    text = rewrite_to_text(reduction, lambda op, rewriter: pad_operands(op, {1: 4}, [0, 0], rewriter))
    assert "isExact" in text and "nsw" not in text
