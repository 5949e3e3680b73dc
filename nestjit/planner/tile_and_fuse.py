"""Parallelization of the structured ops of a block, by tiling fusion groups or by splitting long reductions."""

from nestjit.dialects.linalg_ext.operands import INLINED_ATTRIBUTE
from nestjit.ir.core import Block, Op
from nestjit.ir.errors import TransformError
from nestjit.planner import reductions
from nestjit.planner.decisions import Decision, Decisions, format_op
from nestjit.planner.fusion_groups import FusionGroup, add_producers
from nestjit.planner.masking.matching import match_masked_columns
from nestjit.planner.op_cost import OpCostModel
from nestjit.planner.parallelize import collapse_loops, parallelize_group
from nestjit.planner.tile_sizes import MIN_PARALLEL_CYCLES, choose_tile_sizes
from nestjit.target.model import Target


def parallelize_block(block: Block, target: Target, decisions: Decisions, should_fuse: bool) -> None:
    serial_ops, first_remark = set[Op](), len(decisions.remarks)
    worklist = list(block)
    while worklist:
        op = worklist.pop()
        model = (
            (OpCostModel.from_tensor_op(op) or OpCostModel.from_memref_op(op))
            if op.parent is block and op not in serial_ops and INLINED_ATTRIBUTE not in op.attributes
            else None
        )
        if model is None:
            continue
        group_name = decisions.assign_group_name(op)
        try:
            if not _try_split_reduction(model, group_name, target, decisions):
                serial_ops.update(_tile_group(model, group_name, target, decisions, should_fuse, worklist))
        except TransformError as error:
            decisions.remarks.append(f"{format_op(op)} not parallelized: {error.message}")
    decisions.remarks[first_remark:] = reversed(decisions.remarks[first_remark:])  # Restore program order.


def _try_split_reduction(model: OpCostModel, group_name: str, target: Target, decisions: Decisions) -> bool:
    loop = reductions.find_split_loop(model, target)
    if loop is None:
        return False
    part_count = decisions.overrides.get((group_name, "parts")) or reductions.choose_part_count(model, target)
    assert isinstance(part_count, int)
    if part_count > 1:
        reductions.split_reduction(model, loop, part_count)
        decisions.remarks.append(f"split {format_op(model.op)} into {part_count} partial reductions")
    decisions.records[group_name, "parts"] = Decision(part_count, model.estimate_cycles(target), (model.extents[loop],))
    return part_count > 1


def _tile_group(
    root: OpCostModel, group_name: str, target: Target, decisions: Decisions, should_fuse: bool, worklist: list[Op]
) -> list[Op]:
    """Build the fusion group of `root`, and tile it. Return its ops if the group remains serial.

    The ops that are created to analyze a mask are added to `worklist`.
    """
    group, override = (
        FusionGroup.from_root(root),
        decisions.get_list_override(group_name, "tiles", len(root.parallel_loops)),
    )
    if should_fuse and root.op.results:
        loops = decisions.get_source_order(root.op, root.parallel_loops)
        add_producers(group, target, decisions, {axis for axis, size in zip(loops, override or ()) if size})
    op_labels = list(dict.fromkeys(map(format_op, reversed(group.members))))
    if len(group.members) == 1 and override is None and (collapsed := collapse_loops(root)):
        group, override = FusionGroup.from_root(collapsed), decisions.get_list_override(group_name, "tiles", 1)

    loops, cycles = decisions.get_source_order(root.op, group.root.parallel_loops), group.estimate_cycles(target)
    if override is None:
        tile_sizes = choose_tile_sizes(group, target)
    else:
        tile_sizes = {axis: size for axis, size in zip(loops, override) if size and axis in group.axes}
    extents = tuple(group.root.static_extents[axis] for axis in loops)
    size_per_loop = [tile_sizes.get(axis, 0) for axis in loops]
    decisions.records[group_name, "tiles"] = Decision(tuple(size_per_loop), cycles, extents)
    if len(tile_sizes) > 1 and group.root.op.results:
        storage_order = tuple(map(loops.index, group.root.parallel_loops))
        order = decisions.get_list_override(group_name, "order", len(loops)) or storage_order
        decisions.records[group_name, "order"] = Decision(order, cycles)
        tile_sizes = {loops[index]: tile_sizes[loops[index]] for index in order if loops[index] in tile_sizes}

    label = " and ".join(filter(None, [", ".join(op_labels[:-1]), op_labels[-1]]))
    if tile_sizes:
        masked = match_masked_columns(group)
        existing_ops = set(group.root.op.block) if masked else set()
        loop = parallelize_group(group, tile_sizes, masked)
        if masked:
            worklist += [op for op in loop.block if op not in existing_ops]
            decisions.remarks.append(f"{label} skip the trailing columns that the mask hides from a whole tile")
        action = "fused" if len(op_labels) > 1 else "tiled"
        decisions.remarks.append(f"{action} {label} into scf.forall, tile_sizes={size_per_loop}")
    elif group.axes:
        if override is not None:
            reason = f"the schedule sets tiles = {list(override)}"
        elif cycles < MIN_PARALLEL_CYCLES:
            reason = f"estimated {cycles:.0f} cycles, below the threshold of {MIN_PARALLEL_CYCLES}"
        else:
            reason = "one tile covers the iteration space"
        decisions.remarks.append(f"{label} not parallelized: {reason}")
        return list(group.members)
    return []
