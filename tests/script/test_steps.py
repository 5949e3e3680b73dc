"""Each rewriting transform op, checked by the resulting loop depths of the fill, the matmul and the subtraction."""

import pytest

from tests.script.scripts import transform_and_check
from tests.transforms.payloads import build_function
from tests.transforms.rewriting import find_ops

PRELUDE = "%fill = match(linalg.fill)\n%matmul = match(linalg.matmul)\n%sub = match(linalg.sub)\n"
TILE_USING_FORALL = "%t, %loop = transform.structured.tile_using_forall"


def format_loop_depths(module):
    linalg_ops = [op for op in module.op.walk() if op.name.startswith("linalg.") and op.name != "linalg.yield"]
    loop_depths = [sum(ancestor.name.startswith("scf.") for ancestor in op.iter_ancestors()) for op in linalg_ops]
    return " ".join(f"{op.name.removeprefix('linalg.')}:{depth}" for op, depth in zip(linalg_ops, loop_depths))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (
            "%n = transform.param.constant 4 : i64 -> !transform.param<i64>\n"
            "%t:3 = transform.structured.tile_using_for %matmul tile_sizes [%n, 0, 2] interchange = [2, 1, 0]"
            " : (H, !transform.param<i64>) -> (H, H, H)",
            "fill:0 matmul:2 sub:0",
        ),
        (f"{TILE_USING_FORALL} %matmul num_threads [4, 2] -> 2", "fill:0 matmul:1 sub:0"),
        ("%t:2 = transform.test.tile_using_forall %sub [4, 2] interchange = [1, 0] -> 2", "fill:0 matmul:0 sub:1"),
        ("%t:3 = transform.structured.fuse %sub tile_sizes [4, 2] -> 3", "fill:2 matmul:2 sub:2"),
        ("%t:2 = transform.structured.fuse %sub tile_sizes [4, 2] {use_forall} -> 2", "fill:1 matmul:1 sub:1"),
        ("%t:2 = transform.test.fuse_using_forall %sub [4, 2] -> 2", "fill:1 matmul:1 sub:1"),
        ("%t:2 = transform.test.fuse_and_yield %sub [4] -> 2", "fill:1 matmul:1 sub:1"),
        (
            f"{TILE_USING_FORALL} %sub tile_sizes [4] -> 2\n"
            "%f:2 = transform.structured.fuse_into_containing_op %matmul into %loop (H, H) -> 2",
            "fill:0 matmul:1 sub:1",
        ),
        (
            f"{TILE_USING_FORALL} %matmul tile_sizes [4] -> 2\n"
            "%f:2 = transform.test.fuse_consumer %sub into (%loop) (H, H) -> 2",
            "fill:0 matmul:1 sub:1",
        ),
        (
            "%t:3 = transform.structured.tile_using_for %matmul tile_sizes [4, 4] -> 3\n"
            "%slice = match(tensor.insert_slice)\n%f:2 = transform.test.fuse_consumer %slice -> 2",
            "fill:0 matmul:2 sub:2",
        ),
        (
            f"{TILE_USING_FORALL} %fill tile_sizes [4] -> 2\n%slice = match(tensor.parallel_insert_slice)\n"
            "%f:2 = transform.test.fuse_consumer_using_slice %slice in (%loop) (H, H) -> 2",
            "fill:1 matmul:1 sub:0",
        ),
        (
            "%t:4 = transform.structured.tile_reduction_using_for %matmul by tile_sizes = [0, 0, 4] -> 4",
            "fill:0 fill:0 generic:1 reduce:0 sub:0",
        ),
        (
            "%t:4 = transform.structured.tile_reduction_using_forall %matmul by num_threads = [0, 0, 2] -> 4",
            "fill:0 fill:0 matmul:1 reduce:0 sub:0",
        ),
        ("%t = transform.structured.split %sub after 4 {dimension = 1} : H", "fill:0 matmul:0 sub:0 sub:0"),
        (
            "%t:3 = transform.structured.pad %matmul pad_to_multiple_of [4]"
            ' {padding_values = [0, 0, 0], padding_dimensions = [2], copy_back_op = "linalg.copy"} -> 3',
            "fill:0 matmul:0 copy:0 sub:0",
        ),
        (
            "%g = transform.structured.generalize %matmul -> 1\n"
            "%i = transform.structured.interchange %g iterator_interchange = [2, 0, 1] -> 1",
            "fill:0 generic:0 sub:0",
        ),
        (
            "%t:2 = transform.structured.tile_using_for %sub tile_sizes [8] -> 2\n"
            "transform.apply_patterns to %root { transform.apply_patterns.canonicalization } {apply_cse} : H",
            "fill:0 matmul:0 sub:0",
        ),
    ],
)
def test_step_produces_the_expected_loop_depths(steps, expected):
    assert format_loop_depths(transform_and_check(PRELUDE + steps)) == expected


def test_lower_pack_and_unpack_return_usable_handles():
    layout, unpacked, packed = "inner_dims_pos = [0] inner_tiles = [2]", "tensor<6x5xi64>", "tensor<3x5x2xi64>"
    body = f"""%p = linalg.pack %a {layout} into %b : {unpacked} -> {packed}
      %r = linalg.unpack %p {layout} into %a : {packed} -> {unpacked}"""
    steps = """%p = match(linalg.pack)
      %lowered:3 = transform.structured.lower_pack %p -> 3
      %u = match(linalg.unpack)
      %unpacked:4 = transform.structured.lower_unpack %u -> 4
      %t:2 = transform.structured.tile_using_for %unpacked#1 tile_sizes [2] -> 2"""
    after = transform_and_check(steps, payload=build_function(f"%a: {unpacked}, %b: {packed}", body, unpacked))
    assert format_loop_depths(after) == "transpose:0 transpose:1 copy:0" and not find_ops(after, "tensor.pad")
