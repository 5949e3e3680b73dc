import numpy as np
import pytest

from nestjit.transforms.decompose import convert_elementwise_to_generic, decompose_softmax, lower_pack, lower_unpack
from tests.transforms.payloads import build_function, create_arguments, find_last_op, rewrite_and_compare
from tests.transforms.rewriting import apply_rewrite, find_ops, interpret_main


@pytest.mark.parametrize("type_", ["tensor<3x?x4xf64>", "memref<?x5x2xf64>"])
def test_decomposed_softmax_preserves_results(type_):
    op = f"linalg.softmax dimension(1) ins(%a : {type_}) outs(%b : {type_})"
    module = build_function(
        f"%a: {type_}, %b: {type_}", *((f"%r = {op} -> {type_}", type_) if "tensor" in type_ else (op, []))
    )
    after = apply_rewrite(
        module, lambda copy, rewriter: decompose_softmax(find_last_op(copy, "linalg.softmax"), rewriter)
    )
    large_arguments = [argument * 100 for argument in create_arguments(module)]
    assert not find_ops(after, "linalg.softmax")
    for actual, expected in zip(
        interpret_main(after, large_arguments), interpret_main(module, large_arguments), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("use_slice_ops", [False, True])
@pytest.mark.parametrize(
    ("unpacked", "layout", "packed"),
    [
        ("5x7", "inner_dims_pos = [1, 0] inner_tiles = [3, 2]", "3x3x3x2"),
        ("5x7x2", "outer_dims_perm = [2, 0, 1] inner_dims_pos = [1] inner_tiles = [4]", "2x5x2x4"),
        ("5x7", "inner_dims_pos = [0, 1] inner_tiles = [8, 8]", "1x1x8x8"),
        ("?x45", "inner_dims_pos = [1] inner_tiles = [%n]", "?x?x?"),
        ("5x7", "outer_dims_perm = [1, 0] inner_dims_pos = [] inner_tiles = []", "7x5"),
    ],
)
def test_lowered_pack_and_unpack_preserve_results(unpacked, layout, packed, use_slice_ops):
    unpacked, packed = f"tensor<{unpacked}xi64>", f"tensor<{packed}xi64>"
    body = f"""%one = arith.constant 1 : i64
      %r0 = linalg.pack %a padding_value(%one : i64) {layout} into %b : {unpacked} -> {packed}
      %r1 = linalg.unpack %b {layout} into %a : {packed} -> {unpacked}"""

    def lower_ops(module, rewriter):
        lower_pack(find_last_op(module, "linalg.pack"), rewriter, insert_single_block=use_slice_ops)
        lower_unpack(
            find_last_op(module, "linalg.unpack"),
            rewriter,
            extract_single_block=use_slice_ops,
            copy_to_dest=use_slice_ops,
        )

    after = rewrite_and_compare(
        build_function(f"%a: {unpacked}, %b: {packed}, %n: index", body, [packed, unpacked]), lower_ops
    )
    assert not find_ops(after, "linalg.pack") + find_ops(after, "linalg.unpack")


def test_elementwise_ops_on_tensors_convert_to_generic():
    type_ = "tensor<?x3xi64>"
    body = f"""%less = arith.cmpi slt, %a, %b : {type_}
      %true = arith.constant true
      %r0 = arith.select %less, %a, %b : tensor<?x3xi1>, {type_}
      %r1 = arith.select %true, %b, %a : {type_}"""

    def convert_ops(module, rewriter):
        for op in find_ops(module, "arith.cmpi") + find_ops(module, "arith.select"):
            convert_elementwise_to_generic(op, rewriter)

    assert (
        len(
            find_ops(
                rewrite_and_compare(build_function(f"%a: {type_}, %b: {type_}", body, [type_] * 2), convert_ops),
                "linalg.generic",
            )
        )
        == 3
    )
