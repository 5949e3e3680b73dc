"""Tiling an op into loops, and splitting its iteration domain."""

from collections.abc import Sequence
from typing import NamedTuple

from nestjit.analysis.hyperrectangles import Interval, clamp_index, create_full_region
from nestjit.analysis.indices import expand_index
from nestjit.ir.core import Mixed, Op, Value
from nestjit.ir.index import ZERO
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint, rollback_on_failure
from nestjit.transforms.poison_flags import drop_reassociated_flags
from nestjit.transforms.rewriter import Rewriter, fail_match
from nestjit.transforms.tiling.nest import TileLoopNest, TilingOptions, check_tile_order, get_tiled_loops
from nestjit.transforms.tiling.registry import get_tiling_interface


class TiledOp(NamedTuple):
    op: Op
    """The tiled op."""
    loops: Sequence[Op]
    """The new loops, outermost first. Empty if no loop was tiled."""


def tile_op(op: Op, tiling: TilingOptions, rewriter: Rewriter) -> TiledOp:
    """Replace `op` with a loop nest that applies the same op to each tile."""
    interface = get_tiling_interface(op)
    tiled_loops = get_tiled_loops(interface, tiling)
    if not tiled_loops:
        return TiledOp(op, [])
    reassociated = check_tile_order(interface, tiled_loops, tiling.parallel)
    with rollback_on_failure(op) as outer_point:
        destinations = interface.build_destinations(outer_point)
        nest = TileLoopNest.create(outer_point, tiled_loops, tiling)
        iter_args = [nest.add_iter_arg(destination) for destination in destinations]
        body_point = outer_point.move_before(nest.innermost_terminator)
        slices = interface.compute_slices(nest.get_tile(interface, tiled_loops))
        tiled = slices.emit_tile(
            body_point, interface.get_operands_with_destinations([argument for argument, _ in iter_args])
        )
    drop_reassociated_flags(tiled.op, reassociated)
    for value, (argument, _), region in zip(tiled.tiled_values, iter_args, slices.output_slices):
        nest.insert_tile(body_point, value, argument, region)
    _replace_with_casts(op, tiled.op, [result for _, result in iter_args], outer_point, rewriter)
    return TiledOp(tiled.op, nest.loops)


def split_op(op: Op, loop: int, point: Mixed, rewriter: Rewriter) -> list[Op]:
    """Split `op` into one op for the iterations of `loop` below `point` and one for the remainder.

    Return `[op]` unchanged if either would be empty.
    """
    interface = get_tiling_interface(op)
    if not 0 <= loop < len(interface.extents):
        fail_match(op, f"expected a loop index below {len(interface.extents)}, got {loop}")
    if isinstance(point, Value) and not point.dominates(op):
        fail_match(op, "the split point does not dominate the op")
    extent = interface.extents[loop]
    domain = create_full_region(interface.extents)
    split_point = clamp_index(expand_index(point), extent)
    if split_point in (ZERO, extent):
        return [op]
    reassociated = interface.check_sequential_order([(loop, extent)])
    all_slices = [
        interface.compute_slices((*domain[:loop], interval, *domain[loop + 1 :]))
        for interval in (Interval(ZERO, split_point), Interval(split_point, extent - split_point))
    ]
    split_ops = []
    with rollback_on_failure(op) as insertion_point:
        results = interface.build_destinations(insertion_point)
        for slices in all_slices:
            tiled = slices.emit_tile(insertion_point, interface.get_operands_with_destinations(results))
            results = [
                insertion_point.create_insert_slice(*insert_arguments)
                for insert_arguments in zip(tiled.tiled_values, results, slices.output_slices)
            ]
            drop_reassociated_flags(tiled.op, reassociated)
            split_ops.append(tiled.op)
    _replace_with_casts(op, split_ops[0], results, insertion_point, rewriter)
    return split_ops


def _replace_with_casts(
    op: Op, replacement: Op, values: Sequence[Value], insertion_point: InsertionPoint, rewriter: Rewriter
) -> None:
    cast_values = [
        build.create_cast(insertion_point.builder, value, result.type) for value, result in zip(values, op.results)
    ]
    rewriter.replace_results(op, replacement, cast_values)
