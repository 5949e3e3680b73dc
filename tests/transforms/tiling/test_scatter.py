import numpy as np
import pytest

import nestjit
from tests.compiling import assert_matches_interpreter

HANDLE = "!transform.any_op"


def build_program(step, loop_count, kind="tensor", is_unique=False, size=5):
    """Return an order-dependent scatter of 2 x `size` masked rows between two elementwise ops, tiled by `step`."""
    updates, indices, mask, dest = (
        f"{kind}<{shape}>" for shape in (f"2x{size}x6xf32", f"2x{size}x1xi32", f"2x{size}xi1", "4x6xf32")
    )
    scatter = f"""iree_linalg_ext.scatter dimension_map = [0] unique_indices({str(is_unique).lower()})
        ins(%updates, %indices, %mask : {updates}, {indices}, {mask}) outs(%init : {dest}) {{
      ^bb0(%update: f32, %old: f32):
        %difference = arith.subf %update, %old : f32
        iree_linalg_ext.yield %difference : f32
      }}"""
    body = (
        f"""%init = linalg.negf ins(%dest : {dest}) outs(%dest : {dest}) -> {dest}
        %scattered = {scatter} -> {dest}
        %result = linalg.square ins(%scattered : {dest}) outs(%dest : {dest}) -> {dest}"""
        if kind == "tensor"
        else scatter.replace("%init", "%dest")
    )
    target = "linalg.square" if "%consumer" in step else "iree_linalg_ext.scatter"
    return f"""
    func.func @main(%updates: {updates}, %indices: {indices}, %mask: {mask}, %dest: {dest}) -> {dest} {{
      {body}
      return {"%result" if kind == "tensor" else "%dest"} : {dest}
    }}
    module attributes {{transform.with_named_sequence}} {{
      transform.named_sequence @__transform_main(%root: {HANDLE} {{transform.readonly}}) {{
        {step.split()[1]} = transform.structured.match ops{{["{target}"]}} in %root : ({HANDLE}) -> {HANDLE}
        %tiled:{loop_count + 1} = transform.structured.{step} : ({HANDLE}) -> ({", ".join([HANDLE] * (loop_count + 1))})
        transform.yield
      }}
    }}"""


def create_arguments(indices=None):
    rng = np.random.default_rng(0)
    indices = rng.integers(0, 4, (2, 5, 1), np.int32) if indices is None else indices
    updates, dest = (rng.integers(-9, 9, shape).astype(np.float32) for shape in [(2, 5, 6), (4, 6)])
    return [updates, indices, rng.random((2, 5)) < 0.8, dest]


@pytest.mark.parametrize(
    ("step", "loop_count", "options"),
    [
        ("tile_using_for %scatter tile_sizes [1, 2, 4]", 3, {"size": "?"}),
        ("tile_using_for %scatter tile_sizes [1, 0, 4]", 2, {"kind": "memref"}),
        ("tile_using_forall %scatter tile_sizes [0, 0, 4]", 1, {}),
        ("fuse %scatter tile_sizes [1, 2, 3]", 3, {}),
        ("fuse %consumer tile_sizes [0, 4]", 1, {}),
    ],
)
def test_tiled_scatter_keeps_the_order_of_updates(step, loop_count, options):
    text = build_program(step, loop_count, **options)

    tiled_function = nestjit.parse(text).transform().function("main")

    [scatter] = [op for op in tiled_function.walk() if op.name == "iree_linalg_ext.scatter"]
    assert scatter.parent_op.name.startswith("scf.for")
    assert_matches_interpreter(text, create_arguments(), "script")


def test_batch_loops_of_unique_indices_are_tiled_in_any_order():
    text = build_program("tile_using_for %scatter tile_sizes [0, 2]", 1, is_unique=True)
    updates, indices, _, dest = create_arguments(np.arange(10, dtype=np.int32).reshape(2, 5, 1) - 3)

    assert_matches_interpreter(text, [updates, indices, (abs(indices - 1.5) < 2)[..., 0], dest], "script")


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        ("tile_using_for %scatter tile_sizes [0, 2]", "would reorder updates"),
        ("tile_using_forall %scatter tile_sizes [1]", "cannot tile batch loop 0 in parallel"),
    ],
)
def test_tiling_that_may_change_the_result_fails(step, reason):
    with pytest.raises(nestjit.TransformError, match=reason):
        nestjit.parse(build_program(step, 1)).transform()
