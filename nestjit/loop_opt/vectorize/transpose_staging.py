"""Staging of transposed operands in a scratch buffer, one block at a time.

Without staging, a register tile reads several rows of every operand at once. That exceeds the number of streams that
the hardware prefetcher tracks, and rows with a power-of-two stride all map to one cache set.
"""

from dataclasses import replace

from nestjit.ir.index import Index, Symbol
from nestjit.loop_ir.ast import Access, Allocate, Axis, Body, Load, Nest, Output, Statement
from nestjit.loop_ir.builder import Scope, build_loops
from nestjit.loop_ir.walk import collect_definitions, find_nodes, rewrite_nodes, substitute_names
from nestjit.loop_opt.blocking import IterationRange, build_blocked_loop
from nestjit.loop_opt.dataflow import Dataflow
from nestjit.loop_opt.vectorize.plan import VectorizationPlan, estimate_trip_count, get_constant_stride
from nestjit.target.model import CACHE_LINE_BYTES, Target

_MIN_STRIDE_BYTES, _MIN_LANE_EXTENT = 1024, 128
_BLOCK_HEIGHT_BYTES = 2 * CACHE_LINE_BYTES


def stage_transposes(nest: Nest, plan: VectorizationPlan, scope: Scope, target: Target) -> Body | None:
    """Return nests that are equivalent to `nest` and stage its transposed loads, or None if that is unprofitable."""
    row_axis, lane_axis, dataflow = plan.row_axis, plan.lane_axis, Dataflow(nest)
    if row_axis is None or nest.is_staging or any(map(dataflow.get_reduction_axes, nest.outputs)):
        return None
    loads = dict.fromkeys(load.access for load in find_nodes((nest.body, nest.outputs), Load))
    transposed_loads = [
        access
        for access in loads
        if get_constant_stride(access, row_axis) == 1 and get_constant_stride(access, lane_axis) not in (0, 1)
    ]
    if not transposed_loads or any(isinstance(name, Symbol) for name in collect_definitions(nest.body)):
        return None
    element_bytes = max(access.type.element_bytes for access in transposed_loads)
    height, padding = _BLOCK_HEIGHT_BYTES // element_bytes, CACHE_LINE_BYTES // element_bytes
    has_large_stride = any(_has_large_stride(access, lane_axis) for access in transposed_loads)
    if (
        not has_large_stride
        or estimate_trip_count(row_axis.extent, scope) < height
        or estimate_trip_count(lane_axis.extent, scope) < _MIN_LANE_EXTENT
    ):
        return None
    width = target.l2_bytes // 2 // (_BLOCK_HEIGHT_BYTES * len(transposed_loads))
    stride = (
        -(-min(width, scope.bounds.compute_upper_bound(lane_axis.extent) or width) // (2 * padding)) * 2 * padding
        + padding
    )

    def build_block(rows: IterationRange, columns: IterationRange) -> Body:
        statements, scratch_accesses = list[Statement](), dict[object, Access]()
        row, column = scope.create_axis("i", rows.size), scope.create_axis("j", columns.size)
        substitutions = {
            row_axis.induction_variable: rows.start + row.induction_variable.index,
            lane_axis.induction_variable: columns.start + column.induction_variable.index,
        }
        for access in (substitute_names(access, substitutions) for access in transposed_loads):
            scratch_access = scratch_accesses[access] = Access(
                access.type,
                scope.create_symbol("staged"),
                row.induction_variable.index * stride + column.induction_variable.index,
            )
            statements.append(
                Allocate(
                    scratch_access.buffer,
                    access.type.element_type,
                    (Index.from_value(height), Index.from_value(stride)),
                )
            )
            statements.append(Nest((row, column), (), (Output(scratch_access, Load(access)),), is_staging=True))
        body, outputs = rewrite_nodes(
            substitute_names((nest.body, nest.outputs), substitutions),
            lambda node: (
                Load(scratch_accesses[node.access])
                if isinstance(node, Load) and node.access in scratch_accesses
                else node
            ),
        )
        return *statements, replace(nest, axes=(row, column), body=body, outputs=outputs)

    def build_block_row(rows: IterationRange) -> Body:
        return build_blocked_loop(
            scope, "j", IterationRange.from_axis(lane_axis), width, lambda columns: build_block(rows, columns)
        )

    outer_axes = [axis for axis in nest.axes if axis not in (row_axis, lane_axis)]
    return build_loops(
        outer_axes, build_blocked_loop(scope, "i", IterationRange.from_axis(row_axis), height, build_block_row)
    )


def _has_large_stride(access: Access, axis: Axis) -> bool:
    stride = get_constant_stride(access, axis)
    return stride is None or abs(stride) * access.type.element_bytes >= _MIN_STRIDE_BYTES
