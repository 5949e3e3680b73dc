import pytest

from nestjit.transforms.tiling import TilingOptions, fuse_producers_into, tile_and_fuse, tile_op
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    find_last_op,
    format_generic,
    is_in_loop,
    rewrite_and_compare,
)
from tests.transforms.rewriting import find_ops

TYPE = "tensor<?x?xi64>"
LAYER = f"""%two = arith.constant 2 : i64
  %init = linalg.fill ins(%two : i64) outs(%c : {TYPE}) -> {TYPE}
  %r1 = linalg.matmul ins(%a, %b : {TYPE}, {TYPE}) outs(%init : {TYPE}) -> {TYPE}
  %r0 = linalg.sub ins(%r1, %a : {TYPE}, {TYPE}) outs(%b : {TYPE}) -> {TYPE}"""


def build_layer(result_count=1):
    return build_function(f"%a: {TYPE}, %b: {TYPE}, %c: {TYPE}", LAYER, [TYPE] * result_count)


def create_tile_and_fuse(name, *sizes, parallel=False, **options):
    return lambda module, rewriter: tile_and_fuse(
        find_last_op(module, name), TilingOptions(sizes, parallel), rewriter, **options
    )


def get_in_loop_flags(module, name):
    """Return, for each op called `name`, whether it is nested in a loop."""
    return [is_in_loop(op) for op in find_ops(module, name)]


@pytest.mark.parametrize("parallel", [False, True])
def test_producers_are_fused_into_the_loops(parallel):
    after = rewrite_and_compare(
        build_layer(), create_tile_and_fuse("linalg.sub", 3, 2, parallel=parallel), dynamic_sizes=(0, 7)
    )
    assert get_in_loop_flags(after, "linalg.matmul") == get_in_loop_flags(after, "linalg.fill") == [True]


def test_producer_with_other_users_is_kept_or_yielded():
    assert get_in_loop_flags(
        rewrite_and_compare(build_layer(2), create_tile_and_fuse("linalg.sub", 3, 2)), "linalg.matmul"
    ) == [
        False,
        True,
    ]
    assert get_in_loop_flags(
        rewrite_and_compare(build_layer(2), create_tile_and_fuse("linalg.sub", 3, 2, yield_producers=True)),
        "linalg.matmul",
    ) == [True]


def test_init_producer_is_not_fused_into_a_reduction_loop():
    assert get_in_loop_flags(
        rewrite_and_compare(build_layer(), create_tile_and_fuse("linalg.matmul", 3, 2)), "linalg.fill"
    ) == [True]
    assert get_in_loop_flags(
        rewrite_and_compare(build_layer(), create_tile_and_fuse("linalg.matmul", 3, 2, 4)), "linalg.fill"
    ) == [False]


def test_should_fuse_filters_producers_and_failures_are_reported():
    def rewrite(module, rewriter):
        result = create_tile_and_fuse("linalg.matmul", 3, 2, 4)(module, rewriter)
        [(op, reason)] = result.failures
        assert op.name == "linalg.fill" and "exactly once" in reason.message

    rewrite_and_compare(build_layer(), rewrite)
    after = rewrite_and_compare(
        build_layer(),
        create_tile_and_fuse("linalg.sub", 3, should_fuse=lambda producer, _: producer.name != "linalg.fill"),
    )
    assert (get_in_loop_flags(after, "linalg.matmul"), get_in_loop_flags(after, "linalg.fill")) == ([True], [False])


def test_producer_with_two_uses_is_computed_once():
    steps = [
        f"%v{index + 1} = linalg.sub ins(%v{index}, %v{max(index - 1, 0)} : {TYPE}, {TYPE})"
        f" outs(%v0 : {TYPE}) -> {TYPE}"
        for index in range(30)
    ]
    module = build_function(f"%v0: {TYPE}", "\n".join(steps).replace("%v30", "%r"), TYPE)
    assert (
        get_in_loop_flags(rewrite_and_compare(module, create_tile_and_fuse("linalg.sub", 3, 2)), "linalg.sub")
        == [True] * 30
    )

    def fuse_into_root_loop(module, rewriter):
        *producers, root = find_ops(module, "linalg.sub")
        fuse_producers_into(producers, tile_op(root, TilingOptions([3]), rewriter).loops[0], rewriter)

    assert get_in_loop_flags(rewrite_and_compare(module, fuse_into_root_loop), "linalg.sub") == [True] * 30


def test_prefix_sum_is_not_fused_along_its_reduction_loop():
    row, matrix = ("%s", "tensor<4xi64>", "i"), ("%a", "tensor<4x6xi64>", "i, j")
    scan = format_generic(
        "i j:reduction", [matrix], [row, matrix], "%y = arith.addi %x0, %x1 : i64\nlinalg.yield %y, %y : i64, i64"
    )
    body = f"%t:2 = {scan}\n%r = linalg.copy ins(%t#1 : {matrix[1]}) outs(%a : {matrix[1]}) -> {matrix[1]}"
    module = build_function(f"%a: {matrix[1]}, %s: {row[1]}", body, matrix[1])
    assert get_in_loop_flags(rewrite_and_compare(module, create_tile_and_fuse("linalg.copy", 2)), "linalg.generic") == [
        True
    ]
    assert get_in_loop_flags(
        rewrite_and_compare(module, create_tile_and_fuse("linalg.copy", 2, 3)), "linalg.generic"
    ) == [False]


@pytest.mark.parametrize(("sizes", "is_fused"), [((1, 2), True), ((2, 0), True), ((2, 2), False)])
def test_contiguous_tile_fuses_through_reshapes(sizes, is_fused):
    collapsed, expanded = "tensor<24xi64>", "tensor<4x6xi64>"
    body = f"""%p = linalg.mul ins(%a, %a : {collapsed}, {collapsed}) outs(%a : {collapsed}) -> {collapsed}
      %e = tensor.expand_shape %p [[0, 1]] output_shape [4, 6] : {collapsed} into {expanded}
      %r = linalg.copy ins(%e : {expanded}) outs(%b : {expanded}) -> {expanded}"""
    after = rewrite_and_compare(
        build_function(f"%a: {collapsed}, %b: {expanded}", body, expanded),
        create_tile_and_fuse("linalg.copy", *sizes, through_views=True),
    )
    assert get_in_loop_flags(after, "linalg.mul") == [is_fused]


def create_fuse_into(*names):
    return lambda module, rewriter: fuse_producers_into(
        [find_last_op(module, name) for name in names], find_last_op(module, "scf.forall"), rewriter
    )


def test_fuse_into_accepts_producers_in_any_order():
    module = rewrite_and_compare(
        build_layer(),
        lambda clone, rewriter: tile_op(
            find_last_op(clone, "linalg.sub"), TilingOptions([3, 2], parallel=True), rewriter
        ),
    )
    after = rewrite_and_compare(module, create_fuse_into("linalg.fill", "linalg.matmul"))
    assert get_in_loop_flags(after, "linalg.matmul") == get_in_loop_flags(after, "linalg.fill") == [True]
    assert_rewrite_fails(module, create_fuse_into("linalg.fill"), "does not use it")


def build_row_copy_loop(trip_count, slice_):
    body = f"""%p = linalg.mul ins(%a, %a : $, $) outs(%a : $) -> $
      %r = scf.forall (%i) in ({trip_count}) shared_outs(%o = %p) -> $ {{
        %s = tensor.extract_slice {slice_} : $ to tensor<3xi64>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %s into %o[%i, 0] [1, 3] [1, 1] : tensor<3xi64> into $
        }}
      }}"""
    return build_function(*(text.replace("$", "tensor<4x9xi64>") for text in ("%a: $", body, "$")))


def test_producer_fuses_through_a_strided_rank_reducing_slice():
    assert get_in_loop_flags(
        rewrite_and_compare(build_row_copy_loop(4, "%p[%i, 1] [1, 3] [1, 3]"), create_fuse_into("linalg.mul")),
        "linalg.mul",
    ) == [False, True]


def test_init_producer_is_not_fused_if_the_loop_does_not_cover_it():
    assert_rewrite_fails(
        build_row_copy_loop(4, "%o[%i, 0] [1, 3] [1, 1]"), create_fuse_into("linalg.mul"), "exactly once"
    )
