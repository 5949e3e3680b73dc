"""Fusion groups: ops that share one parallel loop, so that each intermediate is only a tile in a core's cache.

A group grows from its root, the last op, through producers. Its axes are the root's parallel loops, except those along
which some member cannot be tiled: a row sum cannot be tiled by columns. So no element is computed twice.
"""

import math
from dataclasses import dataclass, field, replace

from nestjit.ir.affine import Dim, collect_dims
from nestjit.ir.core import Op, Value
from nestjit.ir.types import TensorType
from nestjit.planner import reductions
from nestjit.planner.constants import is_constant_expression, is_memoized
from nestjit.planner.decisions import Decisions, format_op
from nestjit.planner.op_cost import OpCostModel, estimate_element_count, estimate_size_bytes, get_element_bytes
from nestjit.planner.thread_estimate import estimate_thread_count
from nestjit.target.model import Target

_MAX_PACKED_RHS_BYTES = 2 << 20
_MAX_GROUP_SIZE = 24
_MIN_TILES_PER_THREAD = 4
_SMALL_OPERAND_RATIO = 16
_MAX_UNTILED_PIXELS = 256


@dataclass
class GroupMember:
    model: OpCostModel
    loops: dict[int, int]
    """The member's loop for each axis of the group."""


@dataclass
class FusionGroup:
    root: OpCostModel
    axes: list[int]
    """Loops of the root, outermost first."""
    members: dict[Op, GroupMember] = field(default_factory=dict)
    """In reverse program order."""

    @staticmethod
    def from_root(root: OpCostModel) -> FusionGroup:
        axes = [loop for loop in root.parallel_loops if root.static_extents[loop] != 1]
        return FusionGroup(root, axes, {root.op: GroupMember(root, {axis: axis for axis in axes})})

    def refresh_estimates(self) -> FusionGroup:
        """Return a copy whose cost models use the current estimate of a dynamic extent."""
        members = {op: GroupMember(replace(member.model), member.loops) for op, member in self.members.items()}
        return FusionGroup(members[self.root.op].model, self.axes, members)

    def get_extent(self, axis: int) -> int:
        return min(member.model.extents[member.loops[axis]] for member in self.members.values())

    def is_live_out(self, result: Value) -> bool:
        return any(user not in self.members for user in result.users)

    @property
    def intermediates(self) -> list[Value]:
        return [result for op in self.members for result in op.results if not self.is_live_out(result)]

    def estimate_cycles(self, target: Target) -> float:
        return sum(member.model.estimate_cycles(target) for member in self.members.values())


def add_producers(group: FusionGroup, target: Target, decisions: Decisions, required_axes: set[int]) -> None:
    """Add producers to `group` in reverse program order, so that each is visited after all its users in the group.

    A producer that cannot be tiled along `required_axes` is not added.
    """
    block = group.root.op.block
    candidates = {value.producer for value in group.root.view.operands if value.producer}
    while candidates := {op for op in candidates if op.parent is block and op not in group.members}:
        op = next(iter(candidates))
        for candidate in candidates:
            op = candidate if op.is_before(candidate) else op
        candidates.remove(op)
        producer = OpCostModel.from_tensor_op(op)
        if producer is None:
            continue
        loops = _map_axes_to_producer(group, producer)
        reason = _check_legality(group, producer, loops, required_axes) or decisions.decide_fusion(
            op, "share", _check_profitability(group, producer, loops, target), producer.estimate_cycles(target)
        )
        if reason:
            decisions.remarks.append(f"{format_op(op)} not fused with {format_op(group.root.op)}: {reason}")
            continue
        group.axes = [axis for axis in group.axes if axis in loops]
        group.members[op] = GroupMember(producer, loops)
        candidates |= {value.producer for value in producer.view.operands if value.producer}


def _map_axes_to_producer(group: FusionGroup, producer: OpCostModel) -> dict[int, int]:
    """Return the loop of `producer` for each axis along which every member reads only the corresponding tile."""
    candidate_loops: dict[int, set[int | None]] = {axis: set() for axis in group.axes}
    for result, write_map in zip(producer.op.results, producer.view.output_maps):
        for member in filter(None, map(group.members.get, result.users)):
            view = member.model.view
            for read_map in (map_ for operand, map_ in zip(view.operands, view.maps) if operand is result):
                for axis, loops in candidate_loops.items():
                    dims = [
                        dim for dim, expr in enumerate(read_map.results) if member.loops[axis] in collect_dims(expr)
                    ]
                    is_projection = len(dims) == 1 and isinstance(read_map.results[dims[0]], Dim)
                    expr = write_map.results[dims[0]] if is_projection else None
                    loops.add(expr.position if isinstance(expr, Dim) else None)
    return {
        axis: loop for axis, loops in candidate_loops.items() for loop in producer.parallel_loops if loops == {loop}
    }


def _check_legality(
    group: FusionGroup, producer: OpCostModel, loops: dict[int, int], required_axes: set[int]
) -> str | None:
    """Return why `producer` cannot be fused into `group`, or None."""
    root = group.root.op
    for user in (user for result in producer.op.results for user in result.users if user not in group.members):
        ancestor = user.find_ancestor_in(root.block)
        if ancestor is None or not root.is_before(ancestor):
            return f"result is used by {format_op(user)} before the fused loop"
    if not loops:
        return "no common parallel loop"
    if missing_axes := required_axes.intersection(group.axes) - loops.keys():
        return f"cannot be tiled along loops {sorted(missing_axes)}, for which the schedule sets tile sizes"
    return None


def _check_profitability(
    group: FusionGroup, producer: OpCostModel, loops: dict[int, int], target: Target
) -> str | None:
    """Return why fusing `producer` into `group` is unprofitable, or None."""
    if len(group.members) >= _MAX_GROUP_SIZE:
        return f"fusion group reached the limit of {_MAX_GROUP_SIZE} ops"
    if _is_precomputed_input(producer) and not is_memoized(group.root.op.results[0]):
        return "it is constant, so it runs in the first call only"
    axes = [axis for axis in group.axes if axis in loops]
    members = [*group.members.values(), GroupMember(producer, loops)]
    thread_count = estimate_thread_count((member.model for member in members), target)
    trip_count, min_trip_count = math.prod(map(group.get_extent, axes)), _MIN_TILES_PER_THREAD * thread_count
    if len(axes) < len(group.axes):
        if trip_count < min_trip_count:
            return f"the common parallel loops have {trip_count} iterations, expected at least {min_trip_count}"
        if _is_small_broadcast_operand(group, producer, target):
            return "it is small, and would restrict the loops that are tiled"
        if producer.is_elementwise and _has_batch_axis(group, set(group.axes) - set(axes)):
            return "it is shared by a batch of contractions, which would not be tiled"
        if _is_tiled_by_channels_only(group, producer, loops):
            return "tiles would be narrow strips of its channels"
        if _spills_intermediates(group, producer, trip_count, target):
            return "tiles of the common parallel loops would exceed the L2 cache"
    if (part_count := reductions.choose_part_count(producer, target)) > 1:
        return f"it is split into {part_count} partial reductions instead"
    for member in members:
        if _causes_repacking(member, axes, target):
            return f"each thread would pack the entire rhs of {format_op(member.model.op)}"
        if _repacks_large_batch(member, axes, target):
            return f"each tile would pack the rhs of every batch of {format_op(member.model.op)}"
    return None


def _is_small_broadcast_operand(group: FusionGroup, producer: OpCostModel, target: Target) -> bool:
    """Return whether `producer` is elementwise on small operands that the group cannot compute, as in a batch norm."""
    worklist, visited = [producer], {producer.op}
    while worklist:
        model = worklist.pop()
        is_small = model.iteration_count * _SMALL_OPERAND_RATIO <= group.root.iteration_count
        if not model.is_elementwise or not is_small or len(visited) > _MAX_GROUP_SIZE:
            return False
        for source in filter(None, (OpCostModel.from_tensor_op(value.producer) for value in model.view.inputs)):
            if source.op not in visited and reductions.choose_part_count(source, target) == 1:
                visited.add(source.op)
                worklist.append(source)
    return True


def _is_precomputed_input(producer: OpCostModel) -> bool:
    """Return whether `producer` transforms weights. A broadcast or an init is cheaper to compute again."""
    result = producer.op.results[0]
    is_init = any(result in user.get_values("outputs") for user in result.users)
    inputs = (value for value in producer.view.inputs if isinstance(value.type, TensorType))
    is_broadcast = estimate_element_count(result) > sum(map(estimate_element_count, inputs))
    return not is_init and not is_broadcast and is_memoized(result)


def _is_tiled_by_channels_only(group: FusionGroup, producer: OpCostModel, loops: dict[int, int]) -> bool:
    """Return whether `producer` would be tiled along its contiguous loop, but not along many pixels."""
    tiled_loops = {loops[axis] for axis in group.axes if axis in loops}
    pixel_count = math.prod(producer.extents[loop] for loop in producer.parallel_loops if loop not in tiled_loops)
    return producer.parallel_loops[-1] in tiled_loops and pixel_count > _MAX_UNTILED_PIXELS


def _has_batch_axis(group: FusionGroup, axes: set[int]) -> bool:
    """Return whether one of `axes` is a batch loop of a contraction in `group`."""
    return any(
        member.loops[axis] not in dims.rows + dims.columns + dims.broadcasts
        for member in group.members.values()
        if (dims := member.model.contraction_dims)
        for axis in axes
    )


def _spills_intermediates(group: FusionGroup, producer: OpCostModel, trip_count: int, target: Target) -> bool:
    """Return whether `trip_count` tiles are too few for data larger than `producer`'s, as for attention scores."""
    size_bytes = max(map(estimate_size_bytes, group.intermediates), default=0)
    has_contraction = any(member.model.contraction_dims for member in group.members.values())
    is_larger = size_bytes > 2 * sum(map(estimate_size_bytes, producer.op.results))
    return has_contraction and is_larger and size_bytes > trip_count * target.l2_bytes // 2


def _causes_repacking(member: GroupMember, axes: list[int], target: Target) -> bool:
    """Return whether tiling a contraction only along `axes` makes each thread pack the entire rhs for too few rows."""
    model, tiled_loops = member.model, {member.loops[axis] for axis in axes}
    dims = model.contraction_dims
    if dims is None or not tiled_loops.isdisjoint(dims.columns):
        return False
    row_count, column_count, batch_count = (
        math.prod(model.extents[loop] for loop in loops)
        for loops in (dims.rows, dims.columns, tiled_loops.difference(dims.rows))
    )
    thread_count = estimate_thread_count([model], target)
    is_amortized = batch_count >= thread_count or row_count // thread_count >= min(model.reduction_size, column_count)
    is_static = all(extent is not None for loop, extent in enumerate(model.static_extents) if loop not in tiled_loops)
    is_large = model.reduction_size * column_count * get_element_bytes(model.view.inputs[0]) > _MAX_PACKED_RHS_BYTES
    # The matrices of a batch are rarely large, so there a dynamic size is assumed to be small.
    return not is_amortized or (is_large and (is_static or batch_count == 1))


def _repacks_large_batch(member: GroupMember, axes: list[int], target: Target) -> bool:
    """Return whether a tile of rows would span a batch, such as attention heads, whose rhs exceeds the L2 cache."""
    model, tiled_loops = member.model, {member.loops[axis] for axis in axes}
    dims = model.contraction_dims
    if dims is None:
        return False
    batch_loops = set(model.parallel_loops).difference(dims.rows, dims.columns, dims.broadcasts, tiled_loops)
    if not batch_loops or tiled_loops.isdisjoint(dims.rows):
        return False
    rhs_count = math.prod(model.extents[loop] for loop in (*batch_loops, *dims.columns)) * model.reduction_size
    is_large = rhs_count * get_element_bytes(model.view.inputs[0]) > target.l2_bytes
    return is_large and not any(map(is_constant_expression, model.view.inputs))
