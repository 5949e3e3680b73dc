"""A structured op whose input overlaps its output runs in iteration order, which a rewrite must preserve."""

import pytest

from nestjit.transforms.interchange import interchange_generic_op
from nestjit.transforms.tiling import TilingOptions, split_op, tile_op
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    find_last_op,
    format_generic,
    rewrite_and_compare,
)

BUFFER = "memref<8x4xi64>"
REWRITES = {
    "for": lambda op, rewriter: tile_op(op, TilingOptions([2, 2]), rewriter),
    "forall": lambda op, rewriter: tile_op(op, TilingOptions([2], parallel=True), rewriter),
    "twice": lambda op, rewriter: tile_op(
        tile_op(op, TilingOptions([3]), rewriter).op, TilingOptions([2, 2]), rewriter
    ),
    "split": lambda op, rewriter: split_op(op, 1, 2, rewriter),
    "interchange": lambda op, _: interchange_generic_op(op, [1, 0]),
}
parametrize_rewrites = pytest.mark.parametrize("name", REWRITES)


def build_row_addition(first_row, subscripts):
    """Return a program that adds the four rows of a matrix from `first_row` to its first four rows."""
    source, dest = (f"memref<4x4xi64, strided<[4, 1], offset: {4 * row}>>" for row in (first_row, 0))
    body = "%y = arith.addi %x0, %x1 : i64\nlinalg.yield %y : i64"
    return build_function(
        f"%m: {BUFFER}",
        f"""%source = memref.subview %m[{first_row}, 0] [4, 4] [1, 1] : {BUFFER} to {source}
        %dest = memref.subview %m[0, 0] [4, 4] [1, 1] : {BUFFER} to {dest}
        {format_generic("i j", [("%source", source, subscripts)], [("%dest", dest, "i, j")], body)}""",
        [],
    )


def create_rewrite(name):
    return lambda module, rewriter: REWRITES[name](find_last_op(module, "linalg.generic"), rewriter)


@parametrize_rewrites
@pytest.mark.parametrize(
    "module", [build_row_addition(0, "j, i"), build_row_addition(1, "i, j")], ids=["transposed", "shifted"]
)
def test_rewrite_fails_on_overlapping_views(name, module):
    assert_rewrite_fails(module, create_rewrite(name), "may overlap another operand")


@parametrize_rewrites
@pytest.mark.parametrize(
    "module", [build_row_addition(0, "i, j"), build_row_addition(4, "j, i")], ids=["in place", "disjoint"]
)
def test_rewrite_applies_to_identical_or_disjoint_views(name, module):
    assert str(rewrite_and_compare(module, create_rewrite(name))) != str(module)
