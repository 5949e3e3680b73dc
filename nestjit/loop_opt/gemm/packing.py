"""Operand packing: evaluation of a contraction's factors into buffers that the register tile reads sequentially.

The packing loops are themselves nests, so they are vectorized like any other nest.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nestjit.analysis.indices import compute_row_major_strides
from nestjit.ir.index import ONE, ZERO, Index, Symbol, product
from nestjit.ir.types import I32
from nestjit.loop_ir.ast import Access, Allocate, Axis, Body, Expr, Load, Nest, Output, Statement, Store, VectorType
from nestjit.loop_ir.builder import Scope, build_constant, build_if, build_loops
from nestjit.loop_ir.walk import substitute_names
from nestjit.loop_opt.blocking import IterationRange, build_blocked_loop
from nestjit.loop_opt.dataflow import get_backward_slice
from nestjit.loop_opt.gemm.contraction import Contraction

_STREAM_COUNT = 8
"""The number of rhs rows that are read concurrently, when each row spans several panels."""


@dataclass(frozen=True)
class PackedRhs:
    """A packed block of an rhs, with layout [panel][reduction step][lane]."""

    buffer: Symbol
    start: Index
    """The offset of the block in `buffer`."""
    lanes: IterationRange
    k_range: IterationRange


@dataclass(frozen=True)
class PackedLhs:
    """A packed block of lhs rows. The strides are in elements of the register tile."""

    buffer: Symbol
    rows: IterationRange
    row_stride: Index
    step_stride: Index


class Packer:
    """Only the outermost reduction axis is blocked, so each `k_range` is a range of that axis."""

    def __init__(self, contraction: Contraction, scope: Scope) -> None:
        self._contraction, self._scope = contraction, scope
        self._inner_axes = contraction.reduction_axes[1:]
        self.inner_reduction_size = product(axis.extent for axis in self._inner_axes)

    def count_steps(self, depth: Index) -> Index:
        """Return the number of register tile updates for `depth` iterations of the outermost reduction axis."""
        return (depth * self.inner_reduction_size).ceildiv(self._contraction.dot_group_size)

    def create_reduction_axes(self, k_range: IterationRange) -> tuple[list[Axis], dict[Symbol, Index], Index]:
        """Return new axes over `k_range`, the original induction variables in terms of them, and the linear index."""
        extents = [k_range.size, *(axis.extent for axis in self._inner_axes)]
        axes = [self._scope.create_axis("k", extent) for extent in extents]
        substitutions = {
            original.induction_variable: axis.induction_variable.index
            for original, axis in zip(self._contraction.reduction_axes, axes)
        }
        substitutions[self._contraction.reduction_axes[0].induction_variable] += k_range.start
        position = sum(
            (axis.induction_variable.index * stride for axis, stride in zip(axes, compute_row_major_strides(extents))),
            ZERO,
        )
        return axes, substitutions, position

    def _build_packing_nest(
        self, factor: Expr, axes: Sequence[Axis], substitutions: dict[Symbol, Index], destination: Access
    ) -> Nest:
        body, value = substitute_names((get_backward_slice(self._contraction.nest.body, factor), factor), substitutions)
        return Nest(tuple(axes), body, (Output(destination, value),))

    def pack_row_major(
        self, factor: Expr, axis: Axis, rows: IterationRange, max_rows: int, k_range: IterationRange
    ) -> tuple[Body, PackedLhs]:
        """Pack `factor` with layout [row][reduction step]. Each row is zero-padded to whole dot-product groups."""
        buffer, element, group_size = (
            self._scope.create_symbol("band"),
            factor.type.element_type,
            self._contraction.dot_group_size,
        )
        row_length, row = self.count_steps(k_range.size) * group_size, self._scope.create_axis("row", rows.size)
        axes, substitutions, position = self.create_reduction_axes(k_range)
        substitutions[axis.induction_variable] = rows.start + row.induction_variable.index
        body: list[Statement] = [Allocate(buffer, element, (Index.from_value(max_rows), row_length))]
        if self._scope.bounds.compute_known_factor(k_range.size * self.inner_reduction_size) % group_size:
            last_group = Access(
                VectorType(element, 1, group_size), buffer, (row.induction_variable.index + 1) * row_length - group_size
            )
            # The padding's product is -0.0, the identity of addition.
            padding = build_constant(element, 0.0 if axis == self._contraction.lane_axis else -0.0)
            body += build_loops([row], [Store(last_group, padding)])
        destination = Access(VectorType(element), buffer, row.induction_variable.index * row_length + position)
        body.append(self._build_packing_nest(factor, [row, *axes], substitutions, destination))
        return tuple(body), PackedLhs(buffer, rows, self.count_steps(k_range.size), ONE)

    def pack_column_major(
        self, factor: Expr, rows: IterationRange, max_rows: int, k_range: IterationRange
    ) -> tuple[Body, PackedLhs]:
        """Pack the lhs `factor` with layout [reduction step][row], which needs no transpose if it is column-major."""
        buffer, element, row = (
            self._scope.create_symbol("band"),
            factor.type.element_type,
            self._scope.create_axis("row", rows.size),
        )
        axes, substitutions, position = self.create_reduction_axes(k_range)
        substitutions[self._contraction.row_axis.induction_variable] = rows.start + row.induction_variable.index
        destination = Access(VectorType(element), buffer, position * max_rows + row.induction_variable.index)
        allocation = Allocate(buffer, element, (self.count_steps(k_range.size), Index.from_value(max_rows)))
        body = allocation, self._build_packing_nest(factor, [*axes, row], substitutions, destination)
        return body, PackedLhs(buffer, rows, ONE, Index.from_value(max_rows))

    def allocate_panels(self, lanes: IterationRange, k_range: IterationRange) -> tuple[Allocate, PackedRhs]:
        tile, panels = self._contraction.tile, PackedRhs(self._scope.create_symbol("panels"), ZERO, lanes, k_range)
        sizes = (lanes.size.ceildiv(tile.lane_count), self.count_steps(k_range.size), Index.from_value(tile.lane_count))
        return Allocate(panels.buffer, tile.element_type, sizes), panels

    def select_block(self, storage: PackedRhs, lanes: IterationRange, k_range: IterationRange) -> PackedRhs:
        """Return a cache block of `storage`, which holds its blocks in the order in which they are used."""
        earlier_columns = (lanes.start - storage.lanes.start) * self.count_steps(storage.k_range.size)
        earlier_steps = self._count_steps_before(storage, k_range) * self._pad_to_panels(lanes.size)
        return PackedRhs(storage.buffer, earlier_columns + earlier_steps, lanes, k_range)

    def count_elements(self, panels: PackedRhs) -> Index:
        return self._pad_to_panels(panels.lanes.size) * self.count_steps(panels.k_range.size)

    def _pad_to_panels(self, lane_count: Index) -> Index:
        width = self._contraction.tile.lane_count
        return self._scope.bounds.simplify(lane_count.ceildiv(width) * width)

    def _count_steps_before(self, panels: PackedRhs, k_range: IterationRange) -> Index:
        depth = k_range.start - panels.k_range.start
        return self._scope.bounds.simplify(depth * self.inner_reduction_size // self._contraction.dot_group_size)

    def pack_panels(self, factor: Expr, panels: PackedRhs, *, is_lane_major: bool) -> Body:
        """Pack the rhs `factor` into `panels`. `is_lane_major` means that it is contiguous along the lane axis."""
        scope, tile, lanes, k_range = self._scope, self._contraction.tile, panels.lanes, panels.k_range
        pack_panel = self._pack_grouped_panel if self._contraction.dot_group_size > 1 else self._pack_panel

        def pack_k_block(k_block: IterationRange) -> Body:
            return build_blocked_loop(
                scope, "panel", lanes, tile.lane_count, lambda columns: pack_panel(factor, panels, columns, k_block)
            )

        should_block_rows = (
            is_lane_major
            and self._contraction.dot_group_size == 1
            and not scope.bounds.can_prove_le(lanes.size, tile.lane_count)
        )
        if should_block_rows:
            return build_blocked_loop(scope, "k", k_range, _STREAM_COUNT, pack_k_block)
        return pack_k_block(k_range)

    def compute_panel_offset(self, panels: PackedRhs, columns: IterationRange, k_range: IterationRange) -> Index:
        """Return the offset of the start of `k_range` in the panel of `columns`."""
        panel_offset = (columns.start - panels.lanes.start) * self.count_steps(panels.k_range.size)
        step_offset = self._count_steps_before(panels, k_range) * self._contraction.tile.lane_count
        return panels.start + panel_offset + step_offset

    def _pack_panel(self, factor: Expr, panels: PackedRhs, columns: IterationRange, k_range: IterationRange) -> Body:
        scope, element, width = self._scope, self._contraction.tile.element_type, self._contraction.tile.lane_count
        base_offset, lane = self.compute_panel_offset(panels, columns, k_range), scope.create_axis("lane", columns.size)
        axes, substitutions, position = self.create_reduction_axes(k_range)
        substitutions[self._contraction.lane_axis.induction_variable] = columns.start + lane.induction_variable.index
        destination = Access(
            VectorType(element), panels.buffer, base_offset + position * width + lane.induction_variable.index
        )
        # The padding lanes are never stored, but stale subnormals in them would slow some CPUs down.
        step = scope.create_axis("k", self.count_steps(k_range.size))
        row = Access(VectorType(element, 1, width), panels.buffer, base_offset + step.induction_variable.index * width)
        zero_fill = build_if(
            scope.build_less_equal(width, columns.size),
            (),
            build_loops([step], [Store(row, build_constant(element, 0))]),
        )
        return *zero_fill, self._build_packing_nest(factor, [*axes, lane], substitutions, destination)

    def _pack_grouped_panel(
        self, factor: Expr, panels: PackedRhs, columns: IterationRange, k_range: IterationRange
    ) -> Body:
        """Pack by rows first, so that each dot-product group is contiguous and is transposed as one i32."""
        width = self._contraction.tile.lane_count
        staging, band = self.pack_row_major(factor, self._contraction.lane_axis, columns, width, k_range)
        step, lane = (
            self._scope.create_axis("k", band.row_stride),
            self._scope.create_axis("lane", Index.from_value(width)),
        )
        group_load = Load(
            Access(
                VectorType(I32),
                band.buffer,
                lane.induction_variable.index * band.row_stride + step.induction_variable.index,
            )
        )
        offset = (
            self.compute_panel_offset(panels, columns, k_range)
            + step.induction_variable.index * width
            + lane.induction_variable.index
        )
        return *staging, Nest((step, lane), (), (Output(Access(VectorType(I32), panels.buffer, offset), group_load),))
