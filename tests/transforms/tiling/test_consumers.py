import pytest

from nestjit.transforms.tiling import TilingOptions, fuse_consumer, tile_op
from tests.transforms.payloads import (
    assert_rewrite_fails,
    build_function,
    find_last_op,
    format_generic,
    is_in_loop,
    rewrite_and_compare,
)

TILINGS = [
    TilingOptions([3, 2]),
    TilingOptions([3, 2], parallel=True),
    TilingOptions([5, 2], True, by_count=True),
    TilingOptions([3, 2, 4]),
]
DIFFERENCE = "%y = arith.subi %x0, %x1 : i64\nlinalg.yield %y : i64"


def build_tiled_products(consumer, tiling, size=7):
    """Return a tiled generic with results `%p#0` and `%p#1`, followed by `consumer`, in which `$` is their type."""
    type_ = f"tensor<{size}x{size}xi64>"
    body = """%u = arith.muli %x0, %x1 : i64
      %s = arith.addi %x2, %u : i64
      %t = arith.addi %x3, %x0 : i64
      linalg.yield %s, %t : i64, i64"""
    products = format_generic(
        "i j k:reduction", [("%a", "$", "i, k"), ("%b", "$", "k, j")], [("%c", "$", "i, j")] * 2, body
    )
    module = build_function(
        f"%a: {type_}, %b: {type_}, %c: {type_}, %d: {type_}",
        f"%p:2 = {products}\n{consumer}".replace("$", type_),
        type_,
    )
    return rewrite_and_compare(
        module,
        lambda clone, rewriter: tile_op(
            next(op for op in clone.op.walk() if op.name == "linalg.generic"), tiling, rewriter
        ),
    )


def create_consumer_fusion(*names):
    def rewrite(module, rewriter):
        for name in names:
            loop = next(op for op in module.op.walk() if op.name in ("scf.for", "scf.forall"))
            assert is_in_loop(fuse_consumer(find_last_op(module, name), loop, rewriter))

    return rewrite


@pytest.mark.parametrize("size", [7, "?"])
@pytest.mark.parametrize("tiling", TILINGS)
def test_chain_of_consumers_of_both_results_is_fused(tiling, size):
    consumers = """%q = linalg.sub ins(%p#1, %p#0 : $, $) outs(%d : $) -> $
      %r = linalg.transpose ins(%q : $) outs(%a : $) permutation = [1, 0]"""
    rewrite_and_compare(
        build_tiled_products(consumers, tiling, size),
        create_consumer_fusion("linalg.sub", "linalg.transpose"),
        dynamic_sizes=(0, 1, 7),
    )


def test_operands_defined_after_the_loop_are_hoisted():
    consumer = """%zero = arith.constant 0 : index
      %n = tensor.dim %p#0, %zero : $
      %e = tensor.empty(%n, %n) : $
      %m = linalg.mul ins(%a, %b : $, $) outs(%e : $) -> $
      %r = linalg.sub ins(%m, %p#0 : $, $) outs(%e : $) -> $"""
    rewrite_and_compare(build_tiled_products(consumer, TILINGS[1], "?"), create_consumer_fusion("linalg.sub"))


def test_loop_result_may_be_the_consumer_output():
    consumer = f"%r = {format_generic('i j', [('%d', '$', 'j, i')], [('%p#0', '$', 'i, j')], DIFFERENCE)}"
    rewrite_and_compare(build_tiled_products(consumer, TILINGS[0]), create_consumer_fusion("linalg.generic"))


def test_reduction_over_tiles_fuses_only_into_sequential_loops():
    consumer = "%r = linalg.matmul ins(%p#0, %a : $, $) outs(%d : $) -> $"
    rewrite_and_compare(build_tiled_products(consumer, TILINGS[0]), create_consumer_fusion("linalg.matmul"))
    rewrite_and_compare(
        build_tiled_products(consumer, TilingOptions([3], parallel=True)), create_consumer_fusion("linalg.matmul")
    )
    assert_rewrite_fails(
        build_tiled_products(consumer, TILINGS[1]), create_consumer_fusion("linalg.matmul"), "cannot run in parallel"
    )


@pytest.mark.parametrize(
    ("subscripts", "tiling", "reason"),
    [
        ("j, i", TilingOptions([3, 2]), "different intervals"),
        ("j, i", TilingOptions([3]), "share one induction variable"),
        ("6 - i, j", TilingOptions([3]), "crosses tiles"),
        ("i, j", TilingOptions([3, 0, 2], interchange=[2, 0, 1]), "exactly once"),
    ],
)
def test_fusion_fails_on_inconsistent_operand_tiles(subscripts, tiling, reason):
    inputs = [("%p#0", "$", "i, j"), ("%p#1", "$", subscripts)]
    module = build_tiled_products(f"%r = {format_generic('i j', inputs, [('%d', '$', 'i, j')], DIFFERENCE)}", tiling)
    assert_rewrite_fails(module, create_consumer_fusion("linalg.generic"), reason)


def test_fusion_fails_if_an_operand_depends_on_a_full_result():
    consumers = """%m = linalg.mul ins(%p#1, %b : $, $) outs(%d : $) -> $
      %r = linalg.sub ins(%m, %p#0 : $, $) outs(%d : $) -> $"""
    assert_rewrite_fails(
        build_tiled_products(consumers, TILINGS[1]), create_consumer_fusion("linalg.sub"), "depends on a full result"
    )


def build_forall_copy(loop, offset, size, consumer="%r = linalg.mul ins(%p, %p : $, $) outs(%a : $) -> $", result="$"):
    body = f"""%p = scf.forall {loop} shared_outs(%o = %a) -> $ {{
        %offset = affine.apply affine_map<(i) -> ({offset})>(%i)
        %s = tensor.extract_slice %b[%offset] [{size}] [1] : $ to tensor<{size}xi64>
        scf.forall.in_parallel {{
          tensor.parallel_insert_slice %s into %o[%offset] [{size}] [1] : tensor<{size}xi64> into $
        }}
      }}
      {consumer}"""
    return build_function(
        *(text.replace("$", "tensor<12xi64>") for text in ("%a: $, %b: $, %c: tensor<3x4xi64>", body, result))
    )


@pytest.mark.parametrize(
    ("loop", "offset", "size"),
    [("(%i) in (2)", "i * 4", 4), ("(%i) in (3)", "i * 4", 3), ("(%i) in (2)", "i * 4 + 4", 4)],
)
def test_fusion_fails_if_the_loop_does_not_cover_its_result(loop, offset, size):
    assert_rewrite_fails(build_forall_copy(loop, offset, size), create_consumer_fusion("linalg.mul"), "exactly once")


def test_pack_fusion_requires_block_aligned_tiles():
    pack_text = """%one = arith.constant 1 : i64
      %r = linalg.pack %p padding_value(%one : i64) inner_dims_pos = [0] inner_tiles = [4] into %c : $ -> """
    pack = f"{pack_text}tensor<3x4xi64>", "tensor<3x4xi64>"
    rewrite_and_compare(build_forall_copy("(%i) in (3)", "i * 4", 4, *pack), create_consumer_fusion("linalg.pack"))
    assert_rewrite_fails(
        build_forall_copy("(%i) in (2)", "i * 6", 6, *pack),
        create_consumer_fusion("linalg.pack"),
        "multiples of the inner tile sizes",
    )


def test_fused_transpose_has_consistent_static_sizes():
    source, dest = "tensor<3x7xi64>", "tensor<7x3xi64>"
    body = f"""%loop = scf.forall (%i) in (3) shared_outs(%out = %a) -> ({source}) {{
      %one = arith.constant 1 : index
      %row = tensor.extract_slice %a[%i, 0] [%one, 7] [1, 1] : {source} to tensor<?x7xi64>
      scf.forall.in_parallel {{
        tensor.parallel_insert_slice %row into %out[%i, 0] [%one, 7] [1, 1] : tensor<?x7xi64> into {source}
      }}
    }}
    %r = linalg.transpose ins(%loop : {source}) outs(%b : {dest}) permutation = [1, 0]"""

    def fuse_into_loop(module, rewriter):
        fuse_consumer(find_last_op(module, "linalg.transpose"), find_last_op(module, "scf.forall"), rewriter)

    transpose = find_last_op(
        rewrite_and_compare(build_function(f"%a: {source}, %b: {dest}", body, dest), fuse_into_loop), "linalg.transpose"
    )
    assert transpose.get_operand("inputs").type.shape[::-1] == transpose.result.type.shape


@pytest.mark.parametrize(("block_count", "size", "thread_count"), [(1, 6, 2), (3, 20, 5), (4, 27, 3), (5, 40, 4)])
def test_unpack_fuses_into_a_loop_with_empty_trailing_tiles(block_count, size, thread_count):
    packed, unpacked = f"tensor<{block_count}x8xi64>", f"tensor<{size}xi64>"
    body = f"""%sum = linalg.add ins(%a, %a : {packed}, {packed}) outs(%a : {packed}) -> {packed}
    %r = linalg.unpack %sum inner_dims_pos = [0] inner_tiles = [8] into %b : {packed} -> {unpacked}"""

    def fuse_into_loop(module, rewriter):
        [loop] = tile_op(
            find_last_op(module, "linalg.add"), TilingOptions([thread_count], parallel=True, by_count=True), rewriter
        ).loops
        fuse_consumer(find_last_op(module, "linalg.unpack"), loop, rewriter)

    assert is_in_loop(
        find_last_op(
            rewrite_and_compare(build_function(f"%a: {packed}, %b: {unpacked}", body, unpacked), fuse_into_loop),
            "linalg.unpack",
        )
    )
