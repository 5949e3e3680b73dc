"""Transform ops that could grow a program without bound stop at a documented limit."""

import pytest

import nestjit
from nestjit.transforms.loops.counted import MAX_CLONED_OPS
from tests.script.scripts import build_script
from tests.transforms.payloads import build_matmul
from tests.transforms.rewriting import find_ops


def build_loop_nests(depth, upper_bound="%n", nest_count=1):
    loops = "".join(f"affine.for %i{level} = 0 to {upper_bound} {{" for level in range(depth))
    nest = f"{loops} affine.store %i0, %m[] : memref<index> {'}' * depth}\n"
    return nestjit.parse(f"func.func @main(%m: memref<index>, %n: index) {{ {nest * nest_count} return }}")


def format_unroll_step(factor, name="unroll"):
    return f"transform.loop.{name} %loops {{factor = {factor}}} : H"


@pytest.mark.parametrize(
    ("payload", "step"),
    [
        (build_loop_nests(1), format_unroll_step(10**12)),
        (build_loop_nests(1), format_unroll_step(MAX_CLONED_OPS, "unroll_and_jam")),
        (build_loop_nests(3), format_unroll_step(100)),
        (build_loop_nests(30), format_unroll_step(2)),
        (build_loop_nests(1, nest_count=20), format_unroll_step(MAX_CLONED_OPS // 10)),
        (build_loop_nests(30), "%rest, %first = transform.loop.peel %loops {peel_front = true} -> 2"),
    ],
    ids=["single", "jammed", "nested", "deep", "siblings", "peeled"],
)
def test_cloned_op_limit_applies_to_the_entire_script(payload, step):
    with pytest.raises(nestjit.UnsupportedError, match=f"the limit is {MAX_CLONED_OPS:,}"):
        payload.transform(build_script(f"%loops = match(affine.for)\n{step}"))


def test_unroll_factor_is_clamped_to_the_trip_count():
    after = build_loop_nests(1, upper_bound=3).transform(
        build_script(f"%loops = match(affine.for)\n{format_unroll_step(10**9, 'unroll_and_jam')}")
    )
    assert len(find_ops(after, "affine.store")) == 3


def test_coalescing_stops_before_the_trip_count_overflows():
    after = nestjit.parse(
        str(build_loop_nests(4, upper_bound=2**30).run_passes("affine-loop-coalescing", "canonicalize"))
    )
    assert len(find_ops(after, "affine.for")) == 2
    steps = """%loops = match(affine.for)
    %inner, %outer = transform.split_handle %loops -> 2
    %one = transform.loop.coalesce %outer -> 1"""
    with pytest.raises(nestjit.TransformError, match="does not fit in an index"):
        build_loop_nests(2, upper_bound=2**40).transform(build_script(steps))


def test_tiling_stops_at_the_region_depth_limit():
    step = (
        "%op{0} = match(linalg.matmul)\n%t{0}:4 = transform.structured.tile_using_for %op{0} tile_sizes [8, 8, 8] -> 4"
    )
    assert nestjit.parse(str(build_matmul().transform(build_script("\n".join(map(step.format, range(15)))))))
    with pytest.raises(nestjit.UnsupportedError, match="more than 48 deep"):
        build_matmul().transform(build_script("\n".join(map(step.format, range(16)))))
