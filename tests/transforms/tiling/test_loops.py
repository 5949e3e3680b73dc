import pytest

from nestjit.transforms.tiling import TilingOptions, split_op, tile_op
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    build_matmul,
    find_last_op,
    format_generic,
    rewrite_and_compare,
)
from tests.transforms.rewriting import find_ops

DIFFERENCE = "%y = arith.subi %x0, %x1 : i64\nlinalg.yield %y : i64"


def create_tiling(name, *sizes, **options):
    return lambda module, rewriter: tile_op(find_last_op(module, name), TilingOptions(sizes, **options), rewriter)


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("shape", [(7, 5, 6), ("?", "?", "?"), (0, 5, 6), (7, 5, 0)])
def test_tiling_creates_one_loop_per_nonzero_tile_size(kind, shape):
    after = rewrite_and_compare(
        build_matmul(*shape, kind),
        create_tiling("linalg.matmul", 3, 0, 4, interchange=[2, 1, 0]),
        dynamic_sizes=(0, 1, 7),
    )
    assert len(find_ops(after, "scf.for")) == 2


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("by_count", [False, True])
def test_parallel_tiling_creates_one_forall_with_more_tiles_than_rows(kind, by_count):
    rewrite = create_tiling("linalg.matmul", 5, 2, parallel=True, by_count=by_count)
    assert (
        len(
            find_ops(
                rewrite_and_compare(build_matmul("?", "?", "?", kind), rewrite, dynamic_sizes=(0, 1, 6, 7)),
                "scf.forall",
            )
        )
        == 1
    )


def test_tile_sizes_that_divide_the_extents_give_static_tiles():
    after = rewrite_and_compare(build_matmul(6, 4, 5), create_tiling("linalg.matmul", 3, 2))
    assert str(find_last_op(after, "linalg.matmul").result.type) == "tensor<3x2xi64>"


def test_dynamic_tile_size_may_be_zero():
    module = build_function(
        "%n: index, %a: tensor<5xi64>",
        "%r = linalg.add ins(%a, %a : tensor<5xi64>, tensor<5xi64>) outs(%a : tensor<5xi64>) -> tensor<5xi64>",
        "tensor<5xi64>",
    )

    def tile_by_argument(module, rewriter):
        tile_op(find_last_op(module, "linalg.add"), TilingOptions(module.function("main").body.arguments[:1]), rewriter)

    rewrite_and_compare(module, tile_by_argument, dynamic_sizes=(0, 2, 9))


@pytest.mark.parametrize("kind", ["tensor", "memref"])
@pytest.mark.parametrize("size", [4, 5, 6])
@pytest.mark.parametrize(
    "subscript",
    ["11 - i", "i + 3", "2 * i + 1", "i floordiv 3", "i mod 3", "(23 - i) floordiv 2", "i + j", "i - j + 1"],
)
def test_tiling_supports_non_permutation_indexing_maps(kind, subscript, size):
    source, dest = f"{kind}<24xi64>", f"{kind}<12x2xi64>"
    op = format_generic("i j", [("%a", source, subscript)], [("%b", dest, "i, j")], DIFFERENCE)
    module = build_function(f"%a: {source}, %b: {dest}", *((f"%r = {op}", dest) if kind == "tensor" else (op, [])))
    rewrite_and_compare(module, create_tiling("linalg.generic", size))
    rewrite_and_compare(module, create_tiling("linalg.generic", size, 1, parallel=True))


def test_linalg_index_includes_the_tile_offset():
    body = "%i = linalg.index 0 : index\n%y = arith.index_cast %i : index to i64\nlinalg.yield %y : i64"
    operand = [("%a", "tensor<7xi64>", "i")]
    rewrite_and_compare(
        build_function("%a: tensor<7xi64>", f"%r = {format_generic('i', operand, operand, body)}", "tensor<7xi64>"),
        create_tiling("linalg.generic", 3),
    )


def test_parallel_tiling_of_a_reduction_loop_fails():
    assert_rewrite_fails(
        build_matmul(), create_tiling("linalg.matmul", 0, 0, 2, parallel=True), "loop 2 write the same elements"
    )


def test_unrecognized_reduction_is_not_reordered():
    op = format_generic(
        "i:reduction j:reduction", [("%a", "tensor<4x5xi64>", "i, j")], [("%b", "tensor<i64>", "")], DIFFERENCE
    )
    module = build_function("%a: tensor<4x5xi64>, %b: tensor<i64>", f"%r = {op}", "tensor<i64>")
    rewrite_and_compare(module, create_tiling("linalg.generic", 3))
    rewrite_and_compare(module, create_tiling("linalg.generic", 1, 2))
    assert_rewrite_fails(module, create_tiling("linalg.generic", 2, 2), "cannot be reordered")
    assert_rewrite_fails(
        module,
        lambda clone, rewriter: split_op(find_last_op(clone, "linalg.generic"), 1, 2, rewriter),
        "cannot be reordered",
    )


def test_softmax_is_not_tiled_along_its_reduction_dimension():
    type_ = "tensor<5x6xf64>"
    module = build_function(
        f"%a: {type_}", f"%r = linalg.softmax dimension(1) ins(%a : {type_}) outs(%a : {type_}) -> {type_}", type_
    )
    rewrite_and_compare(module, create_tiling("linalg.softmax", 2))
    assert_rewrite_fails(module, create_tiling("linalg.softmax", 2, 3), "cannot tile dimension 1")


def test_pad_tile_may_contain_only_padding():
    body = """%r = tensor.pad %a low[5] high[%n] {
      ^bb0(%i: index):
        %y = arith.index_cast %i : index to i64
        tensor.yield %y : i64
    } : tensor<?xi64> to tensor<?xi64>"""
    rewrite_and_compare(
        build_function("%a: tensor<?xi64>, %n: index", body, "tensor<?xi64>"),
        create_tiling("tensor.pad", 2),
        dynamic_sizes=(0, 1, 7),
    )


@pytest.mark.parametrize("sizes", [(1, 2), (3, 4), (4, 3)])
@pytest.mark.parametrize("name", ["linalg.pack", "linalg.unpack"])
def test_pack_and_unpack_tile_with_partial_blocks(name, sizes):
    layout = "outer_dims_perm = [1, 0] inner_dims_pos = [1, 0] inner_tiles = [3, 4]"
    unpacked, packed = "tensor<10x8xi64>", "tensor<3x3x3x4xi64>"
    body = f"""%one = arith.constant 1 : i64
      %r0 = linalg.pack %a padding_value(%one : i64) {layout} into %b : {unpacked} -> {packed}
      %r1 = linalg.unpack %b {layout} into %a : {packed} -> {unpacked}"""
    rewrite_and_compare(
        build_function(f"%a: {unpacked}, %b: {packed}", body, [packed, unpacked]), create_tiling(name, *sizes)
    )


@pytest.mark.parametrize(("loop", "point", "op_count"), [(0, 3, 2), (2, 4, 2), (1, 5, 1)])
def test_split_creates_one_op_per_nonempty_range(loop, point, op_count):
    after = rewrite_and_compare(
        build_matmul(), lambda module, rewriter: split_op(find_last_op(module, "linalg.matmul"), loop, point, rewriter)
    )
    assert len(find_ops(after, "linalg.matmul")) == op_count


@pytest.mark.parametrize(
    ("rewrite", "reason"),
    [
        (create_tiling("linalg.matmul", -1), "expected a non-negative tile size"),
        (create_tiling("linalg.matmul", 2, 2, interchange=[0, 0]), "not a permutation"),
        (create_tiling("func.return", 2), "not a structured linalg op"),
    ],
)
def test_invalid_tiling_options_fail(rewrite, reason):
    assert_rewrite_fails(build_matmul(), rewrite, reason)
