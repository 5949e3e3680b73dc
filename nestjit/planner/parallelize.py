"""Construction of a fusion group's `scf.forall`, with the tiling interface that transform scripts use."""

from nestjit.analysis.hyperrectangles import HyperRectangle, Interval, create_full_region
from nestjit.analysis.indices import compute_shape, get_value_symbol
from nestjit.analysis.structured import find_index_ops
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Op, Value
from nestjit.ir.index import ZERO, Index, minimum
from nestjit.planner.fusion_groups import FusionGroup
from nestjit.planner.masking.extents import build_column_count
from nestjit.planner.masking.matching import MaskedColumns
from nestjit.planner.op_cost import OpCostModel
from nestjit.transforms import build
from nestjit.transforms.insertion_point import InsertionPoint, rollback_on_failure
from nestjit.transforms.rewriter import Rewriter
from nestjit.transforms.tiling.interface import TileSlices
from nestjit.transforms.tiling.loops import tile_op
from nestjit.transforms.tiling.nest import TilingOptions
from nestjit.transforms.tiling.registry import get_structured_tiling_model


def parallelize_group(group: FusionGroup, tile_sizes: dict[int, int], masked: MaskedColumns | None = None) -> Op:
    """Replace the ops of `group` by an `scf.forall`, or raise `TransformError` and leave them unchanged."""
    if not group.root.op.results:
        size_per_loop = [tile_sizes.get(loop, 0) for loop in range(group.root.view.loop_count)]
        return tile_op(group.root.op, TilingOptions(size_per_loop, parallel=True), Rewriter()).loops[0]
    ops, rank = list(reversed(group.members)), len(tile_sizes)
    live_outs = [result for op in ops for result in op.results if group.is_live_out(result)]
    tileables = {op: get_structured_tiling_model(op) for op in ops}
    with rollback_on_failure(group.root.op) as before_loop:
        extents = [
            min((tileables[op].extents[member.loops[axis]] for op, member in group.members.items()), key=_is_dynamic)
            for axis in tile_sizes
        ]
        inits = [before_loop.create_empty(compute_shape(result), result.shaped_type.element) for result in live_outs]
        steps = list(tile_sizes.values())
        loop = build.create_forall_loop(
            before_loop.builder, [0] * rank, before_loop.materialize_indices(extents), steps, inits
        )
        in_loop = before_loop.move_before(loop.body.terminator)
        offsets = (get_value_symbol(argument).index for argument in loop.body.arguments)
        axis_ranges = {
            axis: Interval(offset, minimum(size, extent - offset)).simplify()
            for (axis, size), extent, offset in zip(tile_sizes.items(), extents, offsets)
        }
        result_tiles: dict[Value, tuple[Value, HyperRectangle]] = {}
        column_count: Index | None = None

        def compute_tile_slices(op: Op) -> TileSlices:
            loop_ranges = list(create_full_region(tileables[op].extents))
            for axis, axis_range in axis_ranges.items():
                loop_ranges[group.members[op].loops[axis]] = axis_range
            if masked and column_count is not None and op in masked.loops:
                loop_ranges[masked.loops[op]] = Interval(ZERO, column_count)
            return tileables[op].compute_slices(tuple(loop_ranges))

        for op, tileable in tileables.items():
            if masked and column_count is None and op in masked.loops:
                mask_region = compute_tile_slices(masked.mask.user).input_slices[masked.mask.operand_index]
                tiles = {result: tile for result, (tile, _) in result_tiles.items()}
                column_count = build_column_count(masked, mask_region, tiles, before_loop.move_before(loop), in_loop)
            slices = compute_tile_slices(op)
            fused_operands = {
                index: result_tiles[operand][0]
                for index, operand in enumerate(tileable.operands)
                if operand in result_tiles
            }
            point = in_loop.move_before(loop.body.terminator)
            point.builder.location = op.location
            tiled = slices.emit_tile(point, tileable.operands, fused_operands)
            result_tiles.update(zip(op.results, zip(tiled.tiled_values, slices.output_slices)))
        for result, shared_out in zip(live_outs, loop.body.arguments[rank:]):
            result_tile, region = result_tiles[result]
            source = in_loop.cast_to_slice_type(result_tile, region)
            build.create_parallel_insert_slice(
                loop, source, shared_out, *in_loop.materialize_slice_operands(region, shared_out)
            )
    for result, replacement in zip(live_outs, loop.results):
        result.replace_uses(
            build.create_cast(before_loop.builder, replacement, result.type), lambda user: user not in group.members
        )
    for op in group.members:
        op.erase()
    return loop


def collapse_loops(model: OpCostModel) -> OpCostModel | None:
    """Collapse an elementwise op with a dynamic inner extent to one loop, so that its tile size suits any shape."""
    view, rank, input_count = model.view, model.view.loop_count, len(model.view.inputs)
    identity = AffineMap.create_identity(rank)
    is_collapsible = all(map_ == identity or not map_.results for map_ in view.maps) and not find_index_ops(model.op)
    # Collapsing a slice would copy it.
    is_contiguous = not any(value.producer and value.producer.name == "tensor.extract_slice" for value in view.operands)
    has_dynamic_rows = None in model.static_extents[1:]
    if not (model.op.results and model.is_elementwise and is_collapsible and is_contiguous and has_dynamic_rows):
        return None
    point = InsertionPoint(model.op)
    operands = [
        point.create_collapse_shape(value, [rank]) if map_.results else value
        for value, map_ in zip(view.operands, view.maps)
    ]
    maps = [AffineMap.create_projection(1, [0] * bool(map_.results)) for map_ in view.maps]
    op = build.create_generic(
        point.builder, operands[:input_count], operands[input_count:], maps, [False], view.body.clone({})
    )
    for result, collapsed in zip(model.op.results, op.results):
        result.replace_uses(
            build.create_cast(
                point.builder, point.create_expand_shape(collapsed, compute_shape(result), [rank]), result.type
            )
        )
    model.op.erase()
    return OpCostModel.from_tensor_op(op)


def _is_dynamic(extent: Index) -> bool:
    return extent.constant is None
