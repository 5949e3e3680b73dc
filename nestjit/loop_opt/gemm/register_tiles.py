"""Lowering of a contraction to cache blocks of packed operands around a register tile.

for each block of lanes, and each block of the reduction:
    pack the rhs into panels as wide as the tile                    (resident in L2)
    for each block of rows:
        pack the block of the lhs, unless it can be read in place   (resident in L1)
        for each panel:
            load the tile, add an outer product for each reduction step, and store it
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nestjit.ir.index import ONE, ZERO, Index, Symbol, product
from nestjit.ir.types import I32
from nestjit.loop_ir.ast import Access, Allocate, Assign, Body, Expr, Load, RowWrap, Statement, Store
from nestjit.loop_ir.builder import (
    Scope,
    build_apply,
    build_broadcast,
    build_constant,
    build_loops,
)
from nestjit.loop_ir.walk import find_nodes, substitute_names
from nestjit.loop_opt.accumulators import (
    Accumulator,
    ScratchLayout,
    create_indicator,
)
from nestjit.loop_opt.blocking import IterationRange, build_blocked_loop, peel_remainder
from nestjit.loop_opt.dataflow import Dataflow, get_backward_slice
from nestjit.loop_opt.epilogues import Epilogue
from nestjit.loop_opt.gemm.cache_blocks import BlockSizes, BlockSizeSelector
from nestjit.loop_opt.gemm.contraction import Contraction, get_direct_access, is_column_major, narrow_tile, split_rows
from nestjit.loop_opt.gemm.packing import PackedLhs, PackedRhs, Packer
from nestjit.loop_opt.gemm.packing_reuse import PackingMemoizer
from nestjit.loop_opt.gemm.panel_prefetch import build_panel_prefetch, should_prefetch
from nestjit.loop_opt.gemm.reduction_loops import (
    MAX_UNCOMPENSATED_DEPTH,
    build_compensated_loops,
    build_reduction_loops,
)
from nestjit.loop_opt.gemm.terms import Term
from nestjit.loop_opt.vectorize.plan import get_constant_stride
from nestjit.target.dot_products import DOT_U8_I8
from nestjit.target.model import Target

_TILES_PER_COLUMN_MAJOR_BLOCK = 8


def tile_contraction(
    contraction: Contraction, scope: Scope, target: Target, reuse: PackingMemoizer, epilogue: Epilogue | None = None
) -> Body:
    return _GemmBuilder(contraction, scope, target, epilogue).build(reuse)


class _GemmBuilder:
    def __init__(self, contraction: Contraction, scope: Scope, target: Target, epilogue: Epilogue | None) -> None:
        self._epilogue = epilogue
        self._contraction, self._scope, self._target, self._tile = contraction, scope, target, contraction.tile
        self._packer, self._depth_axis = Packer(contraction, scope), contraction.reduction_axes[0]
        self._rhs_factors = list(dict.fromkeys(term.rhs for term in contraction.terms))
        dataflow = Dataflow(contraction.nest)
        lhs_accesses = {
            term.lhs: get_direct_access(term.lhs, dataflow, contraction.row_axis) for term in contraction.terms
        }
        direct_accesses = {
            factor: access for factor, access in lhs_accesses.items() if access and contraction.dot_group_size == 1
        }
        self._column_major_lhs = [
            factor for factor, access in direct_accesses.items() if is_column_major(access, contraction)
        ]
        self._unpacked_lhs = {
            factor: access for factor, access in direct_accesses.items() if factor not in self._column_major_lhs
        }
        self._row_major_lhs = [factor for factor in lhs_accesses if factor not in direct_accesses]
        self._rhs_accesses = find_nodes(
            (get_backward_slice(contraction.nest.body, self._rhs_factors), self._rhs_factors), Access
        )
        self._is_lane_major = all(
            get_constant_stride(access, contraction.lane_axis) in (0, 1) for access in self._rhs_accesses
        )
        self._all_lanes, self._full_k_range = map(IterationRange.from_axis, (contraction.lane_axis, self._depth_axis))
        self._is_prefetched, self._correction_buffers = False, dict[Term, Symbol]()
        step_count = product(axis.extent for axis in contraction.reduction_axes)
        self._is_long = create_indicator(scope, step_count, MAX_UNCOMPENSATED_DEPTH + 1)

    def build(self, reuse: PackingMemoizer) -> Body:
        scope, packer = self._scope, self._packer
        selector = BlockSizeSelector(self._contraction, scope, self._target)
        packs_lhs = bool(self._column_major_lhs or self._row_major_lhs)
        storage = {rhs: packer.allocate_panels(self._all_lanes, self._full_k_range) for rhs in self._rhs_factors}

        def pack_all_blocks(sizes: BlockSizes) -> Body:
            def pack_block(lanes: IterationRange, k_range: IterationRange) -> Body:
                return self._pack_rhs_factors(select_blocks(lanes, k_range))

            allocations = (allocation for allocation, _ in storage.values())
            return *allocations, *self._build_block_loops(sizes, lambda lanes: ((), partial(pack_block, lanes)))

        def select_blocks(lanes: IterationRange, k_range: IterationRange) -> dict[Expr, PackedRhs]:
            return {rhs: packer.select_block(panels, lanes, k_range) for rhs, (_, panels) in storage.items()}

        self._is_prefetched = should_prefetch(
            self._contraction, self._rhs_accesses, selector.rhs_bytes, scope, self._target, reuse
        )
        sizes = selector.choose_sizes(packs_rows_of_rhs=False, packs_lhs=packs_lhs, is_prefetched=self._is_prefetched)
        packing = pack_all_blocks(sizes)
        memoized_packing = reuse.prepack_constant(packing, self._contraction.outer_axes)
        self._is_prefetched &= bool(memoized_packing)
        if not memoized_packing and selector.should_memoize():
            memoized_packing = reuse.memoize_packing(packing)
        if not memoized_packing:
            sizes = selector.choose_sizes(packs_rows_of_rhs=self._is_lane_major, packs_lhs=packs_lhs)

        def build_column_block(lanes: IterationRange) -> tuple[Body, Callable[[IterationRange], Body]]:
            accumulators = self._create_accumulators(lanes, sizes.depth)

            def build_k_block(k_range: IterationRange) -> Body:
                if memoized_packing:
                    return self._build_macrokernel(lanes, k_range, select_blocks(lanes, k_range), accumulators)
                allocations, blocks = zip(*(packer.allocate_panels(lanes, k_range) for _ in self._rhs_factors))
                panels = dict(zip(self._rhs_factors, blocks))
                macrokernel = self._build_macrokernel(lanes, k_range, panels, accumulators)
                return *allocations, *self._pack_rhs_factors(panels), *macrokernel

            return sum((accumulator.allocations for accumulator in accumulators.values()), ()), build_k_block

        blocks = self._build_block_loops(sizes, build_column_block)
        return build_loops(self._contraction.outer_axes, (memoized_packing or ()) + blocks)

    def _build_block_loops(
        self,
        sizes: BlockSizes,
        start_columns: Callable[[IterationRange], tuple[Body, Callable[[IterationRange], Body]]],
    ) -> Body:
        """`start_columns` returns the prologue of a block of lanes, and the builder of each of its reduction blocks."""

        def build_column_block(lanes: IterationRange) -> Body:
            prologue, build_k_block = start_columns(lanes)
            return prologue + build_blocked_loop(self._scope, "sum", self._full_k_range, sizes.depth, build_k_block)

        has_narrow_panel = (self._all_lanes.size.constant or 0) % self._tile.lane_count > 0
        sections = peel_remainder(self._all_lanes, sizes.width) if has_narrow_panel else [self._all_lanes]
        loops = (build_blocked_loop(self._scope, "lanes", lanes, sizes.width, build_column_block) for lanes in sections)
        return sum(loops, ())

    def _create_accumulators(self, lanes: IterationRange, depth: int) -> dict[Term, Accumulator]:
        """Create the accumulators for all rows of `lanes`. Each tile is visited once per cache block of `depth`."""
        contraction, scope = self._contraction, self._scope
        row, lane = contraction.row_axis.induction_variable, contraction.lane_axis.induction_variable
        ranges = {axis.induction_variable: IterationRange.from_axis(axis) for axis in contraction.all_row_axes}
        tile_sizes = {row: self._tile.row_count, lane: self._tile.lane_count}
        is_revisited = create_indicator(scope, self._depth_axis.extent, depth + 1)
        scratch = ScratchLayout.create(ranges | {lane: lanes}, tile_sizes, is_revisited)
        return {
            term: Accumulator(term.output, scope, self._is_long, scratch, self._epilogue) for term in contraction.terms
        }

    def _pack_rhs_factors(self, panels: dict[Expr, PackedRhs]) -> Body:
        packer, is_lane_major = self._packer, self._is_lane_major
        return sum((packer.pack_panels(rhs, block, is_lane_major=is_lane_major) for rhs, block in panels.items()), ())

    # Loops around the register tile

    def _build_macrokernel(
        self,
        lanes: IterationRange,
        k_range: IterationRange,
        panels: dict[Expr, PackedRhs],
        accumulators: dict[Term, Accumulator],
    ) -> Body:
        contraction, scope, packer, height = self._contraction, self._scope, self._packer, self._tile.row_count
        lhs_blocks: dict[Expr, PackedLhs] = {}

        def build_outer_row_block(rows: IterationRange) -> Body:
            packing = list[Statement]()
            for factor in self._column_major_lhs:
                statements, lhs_blocks[factor] = packer.pack_column_major(
                    factor, rows, height * _TILES_PER_COLUMN_MAJOR_BLOCK, k_range
                )
                packing += statements
            if self._column_major_lhs or rows.size.constant is None:
                return *packing, *build_blocked_loop(scope, "i", rows, height, build_row_block)
            loops, start = list[Statement](), rows.start
            for tile_rows, tile_count in split_rows(rows.size.constant, height):
                section = IterationRange(start, Index.from_value(tile_rows * tile_count))
                loops += build_blocked_loop(scope, "i", section, tile_rows, build_row_block)
                start += section.size
            return tuple(loops)

        def build_row_block(rows: IterationRange) -> Body:
            packing = list[Statement]()
            for factor in self._row_major_lhs:
                statements, lhs_blocks[factor] = packer.pack_row_major(
                    factor, contraction.row_axis, rows, height, k_range
                )
                packing += statements

            def build_tiles(columns: IterationRange) -> Body:
                return tuple(
                    statement
                    for term, accumulator in accumulators.items()
                    for statement in self._build_microkernel(
                        term, accumulator, rows, columns, k_range, lhs_blocks, panels[term.rhs]
                    )
                )

            panel_loops = (
                build_blocked_loop(scope, "j", section, self._tile.lane_count, build_tiles)
                for section in peel_remainder(lanes, self._tile.lane_count)
            )
            return sum(panel_loops, tuple(packing))

        all_rows = IterationRange(ZERO, contraction.row_count)
        corrections = [self._build_corrections(term, panels[term.rhs]) for term in accumulators if term.lhs_offset]
        if self._column_major_lhs:
            block_rows = height * _TILES_PER_COLUMN_MAJOR_BLOCK
            row_loops = build_blocked_loop(scope, "i", all_rows, block_rows, build_outer_row_block)
        else:
            row_loops = build_outer_row_block(all_rows)
        return sum(corrections, ()) + build_loops(contraction.outer_row_axes, row_loops)

    def _build_corrections(self, term: Term, panels: PackedRhs) -> Body:
        """Compute `term.lhs_offset` times the sum of each column of `panels`, which every row must subtract."""
        scope, row_type = self._scope, replace(self._tile, row_count=1)
        self._correction_buffers[term] = buffer = scope.create_symbol("corrections")

        def sum_panel(columns: IterationRange) -> Body:
            step = scope.create_axis("k", self._packer.count_steps(panels.k_range.size))
            total, row = (
                scope.create_variable("sum", row_type),
                self._get_rhs_row(panels, columns, step.induction_variable.index),
            )
            ones, offset = build_constant(I32, 0x01010101), build_constant(I32, term.lhs_offset)
            return (
                Assign(total, build_broadcast(build_constant(I32, 0), row_type)),
                *build_loops([step], [Assign(total, build_apply(DOT_U8_I8.primitive, ones, Load(row), total))]),
                Store(self._get_correction_row(term, panels, columns), build_apply("muli", total, offset)),
            )

        allocation = Allocate(buffer, I32, (panels.lanes.size + row_type.lane_count,))
        return allocation, *build_blocked_loop(scope, "j", panels.lanes, row_type.lane_count, sum_panel)

    def _get_correction_row(self, term: Term, panels: PackedRhs, columns: IterationRange) -> Access:
        return Access(
            replace(self._tile, row_count=1), self._correction_buffers[term], columns.start - panels.lanes.start
        )

    def _get_rhs_row(self, panels: PackedRhs, columns: IterationRange, step: Index) -> Access:
        offset = self._packer.compute_panel_offset(panels, columns, panels.k_range) + step * self._tile.lane_count
        return Access(replace(self._tile, row_count=1), panels.buffer, offset)

    def _build_microkernel(
        self,
        term: Term,
        accumulator: Accumulator,
        rows: IterationRange,
        columns: IterationRange,
        k_range: IterationRange,
        lhs_blocks: dict[Expr, PackedLhs],
        panels: PackedRhs,
    ) -> Body:
        tile = replace(self._tile, row_count=rows.size.constant or self._tile.row_count)
        tile = narrow_tile(tile, columns.size.constant, self._target)
        row, lane = self._contraction.row_axis.induction_variable, self._contraction.lane_axis.induction_variable
        row_count = None if rows.size == tile.row_count else rows.size
        lane_count = None if columns.size == tile.lane_count else columns.size
        line_axis, line_length = self._contraction.line_axis, self._contraction.row_axis.extent
        tile_origin = {row: rows.start, lane: columns.start}
        if line_axis:
            tile_origin |= {line_axis.induction_variable: rows.start // line_length, row: rows.start % line_length}

        def map_access(point: Access) -> Access:
            row_stride, lane_stride = point.offset.split(row)[0], point.offset.split(lane)[0]
            type_, origin, wrap = replace(tile, element_type=point.type.element_type), tile_origin, None
            if line_axis:
                gap = point.offset.split(line_axis.induction_variable)[0] - line_length * row_stride
                if gap == 0:
                    origin = tile_origin | {line_axis.induction_variable: ZERO, row: rows.start}
                else:
                    wrap = RowWrap(line_length - tile_origin[row], gap)
            offset = point.offset.substitute(origin)
            return Access(type_, point.buffer, offset, row_stride, lane_stride, row_count, lane_count, wrap)

        if lhs_block := lhs_blocks.get(term.lhs):
            axes = [self._scope.create_axis("k", self._packer.count_steps(k_range.size))]
            step = axes[0].induction_variable.index
            start = (rows.start - lhs_block.rows.start) * lhs_block.row_stride + step * lhs_block.step_stride
            lhs_tile = Access(tile, lhs_block.buffer, start, lhs_block.row_stride, ONE, row_count)
        else:
            axes, substitutions, step = self._packer.create_reduction_axes(k_range)
            lhs_tile = map_access(substitute_names(self._unpacked_lhs[term.lhs], substitutions))
        lhs_column = replace(lhs_tile, type=replace(tile, lane_count=1), lane_stride=ONE, active_lanes=None)
        row_type = replace(tile, row_count=1)
        rhs_row = replace(self._get_rhs_row(panels, columns, step), type=row_type)

        is_last = self._scope.build_less_equal(self._depth_axis.extent, k_range.start + k_range.size)
        state = accumulator.create_tile(map_access, self._scope.build_equal(k_range.start, 0), is_last)
        primitive = dot_product.primitive if (dot_product := self._contraction.dot_product) else "multiply_add"
        update: Body = (
            Assign(state.variable, build_apply(primitive, Load(lhs_column), Load(rhs_row), state.variable)),
        )
        prologue = state.prologue
        if self._is_prefetched:
            setup, prefetch = build_panel_prefetch(
                self._contraction, self._packer, panels, rows, columns, step, self._scope
            )
            prologue, update = setup + prologue, (*update, prefetch)
        if state.compensation:
            first_step = k_range.start * self._packer.inner_reduction_size
            steps = build_compensated_loops(self._scope, axes, update, state.compensation, first_step, self._is_long)
        else:
            steps = build_reduction_loops(self._scope, axes, update, lhs_column)
        if term.lhs_offset:
            correction = Load(replace(self._get_correction_row(term, panels, columns), type=row_type))
            prologue += (Assign(state.variable, build_apply("subi", state.variable, correction)),)
        return *prologue, *steps, *state.epilogue
