"""Lowering of a nest to loops over register tiles.

Along a parallel axis the lanes are distinct elements, so any body can be vectorized and every reduction keeps its
order. Along a reduction axis the lanes are partial results, which are reduced horizontally at the end. In both cases an
output stays in registers during its reduction, and each statement is placed in the outermost possible loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from nestjit.analysis.indices import linearize
from nestjit.ir.index import ONE, ZERO, Index, Symbol, maximum, minimum, product
from nestjit.ir.types import I32
from nestjit.loop_ir.ast import (
    Access,
    Apply,
    Assign,
    Axis,
    Body,
    Check,
    Constant,
    Expr,
    For,
    Gather,
    Let,
    Load,
    Nest,
    Output,
    Statement,
    Store,
    Variable,
    VectorType,
)
from nestjit.loop_ir.builder import Scope, build_apply, build_broadcast, build_constant, build_if, convert_float
from nestjit.loop_ir.walk import find_nodes, rewrite_nodes, substitute_names
from nestjit.loop_opt.accumulators import (
    BLOCK_STEPS,
    SHORT_SUM_STEPS,
    Accumulator,
    AccumulatorTile,
    ScratchLayout,
    build_block_end_condition,
    choose_blocked_loop,
    create_indicator,
)
from nestjit.loop_opt.blocking import IterationRange, build_blocked_loop
from nestjit.loop_opt.dataflow import OLD_ELEMENT, Dataflow, collect_accesses
from nestjit.loop_opt.epilogues import Epilogue
from nestjit.loop_opt.vectorize.plan import VectorizationPlan, estimate_trip_count, get_constant_stride

_MAX_INTERCHANGED_HEIGHT = 128
_ROWS_PER_PASS = 8
"""The number of rows that a column reduction reads at once: few enough for the prefetcher and one cache set."""


@dataclass(frozen=True)
class _TileExtent:
    """The extent of a tile along one axis: `width` iterations, masked to the first `active_count` unless None."""

    width: int = 1
    active_count: Index | None = None


@dataclass(frozen=True)
class _InsertionPoint:
    """The state of the vectorizer at one depth of the loops under construction."""

    pending_statements: Body
    enclosing_axes: frozenset[Symbol] = frozenset()
    tile_starts: dict[Symbol, Index] = field(default_factory=dict)
    """The first iteration of the current tile along each enclosing axis."""
    values: dict[Variable, Expr] = field(default_factory=dict)
    rows: _TileExtent = _TileExtent()
    lanes: _TileExtent = _TileExtent()


_Continuation = Callable[[_InsertionPoint], Sequence[Statement]]


def vectorize_nest(nest: Nest, plan: VectorizationPlan, scope: Scope, epilogue: Epilogue | None = None) -> Body:
    return _Vectorizer(nest, plan, scope, epilogue).build()


class _Vectorizer:
    def __init__(self, nest: Nest, plan: VectorizationPlan, scope: Scope, epilogue: Epilogue | None) -> None:
        self._nest, self._plan, self._scope, self._epilogue = nest, plan, scope, epilogue
        self._dataflow = Dataflow(nest)
        self._reduction_outputs = [output for output in nest.outputs if self._dataflow.get_reduction_axes(output)]
        self._reduction_axes = (
            self._dataflow.get_reduction_axes(self._reduction_outputs[0]) if self._reduction_outputs else []
        )
        self._reduces_lanes = plan.lane_axis in self._reduction_axes
        self._has_transposed_access = plan.row_axis is not None and any(
            get_constant_stride(access, plan.row_axis) == 1
            and get_constant_stride(access, plan.lane_axis) not in (0, 1)
            for access in collect_accesses(nest)
        )
        self._ranges = {axis: (ZERO, axis.extent) for axis in nest.axes}
        self._dependent_axes = {id(statement): self._dataflow.get_dependent_axes(statement) for statement in nest.body}
        self._reduction_loops = sorted(self._reduction_axes, key=lambda axis: axis == plan.lane_axis)
        self._trip_counts = [axis.extent.ceildiv(self._get_width(axis)) for axis in self._reduction_loops]
        self._blocked_loop_index, self._block_size = choose_blocked_loop(scope, self._trip_counts, BLOCK_STEPS)

    def _get_width(self, axis: Axis) -> int:
        plan = self._plan
        return plan.lane_count if axis == plan.lane_axis else plan.row_count if axis == plan.row_axis else 1

    def build(self) -> Body:
        plan = self._plan
        tiled_axes = [axis for axis in (plan.row_axis, plan.lane_axis) if axis and axis not in self._reduction_axes]
        if self._has_transposed_access and len(tiled_axes) == 2:
            height, width = (estimate_trip_count(axis.extent, self._scope) for axis in tiled_axes)
            # With the row loop innermost, each transposed cache line is consumed at once.
            if height <= min(_MAX_INTERCHANGED_HEIGHT, width // 4):
                tiled_axes.reverse()
        outer_axes = [axis for axis in self._nest.axes if axis not in tiled_axes and axis not in self._reduction_axes]
        outer_axes.sort(key=self._sum_strides, reverse=True)
        return self._emit_ready_statements(
            _InsertionPoint(self._nest.body),
            lambda root: self._build_loops(outer_axes, root, lambda point: self._build_passes(tiled_axes, point)),
        )

    def _sum_strides(self, axis: Axis) -> int:
        """Return the sum of the absolute strides along `axis`. Axes with larger sums become outer loops."""
        strides = (get_constant_stride(access, axis) for access in collect_accesses(self._nest))
        return sum(1 << 20 if stride is None else abs(stride) for stride in strides)

    def _build_passes(self, tiled_axes: list[Axis], point: _InsertionPoint) -> Body:
        """Split a column reduction into passes of `_ROWS_PER_PASS` rows, so that each row is read sequentially."""
        pass_axis = self._reduction_axes[0] if self._reduction_axes and not self._reduces_lanes else None
        has_many_columns = estimate_trip_count(self._plan.lane_axis.extent, self._scope) > 2 * self._plan.lane_count
        has_many_rows = (
            pass_axis is not None and estimate_trip_count(pass_axis.extent, self._scope) > 2 * _ROWS_PER_PASS
        )
        if not (pass_axis and has_many_columns and has_many_rows) or all(
            get_constant_stride(access, pass_axis) in (0, 1) for access in collect_accesses(self._nest)
        ):
            return self._build_loops(tiled_axes, point, partial(self._build_tile, self._create_accumulators(None)))
        step = Index.from_value(_ROWS_PER_PASS)
        induction_variable = self._scope.create_induction_variable("pass", ZERO, pass_axis.extent, step)
        self._ranges[pass_axis] = (
            induction_variable.index,
            self._scope.bounds.simplify(minimum(induction_variable.index + step, pass_axis.extent)),
        )
        scratch = ScratchLayout.create(
            {
                axis.induction_variable: IterationRange.from_axis(axis)
                for axis in sorted(tiled_axes, key=lambda axis: axis == self._plan.lane_axis)
            },
            {axis.induction_variable: self._get_width(axis) for axis in tiled_axes},
            create_indicator(self._scope, pass_axis.extent, _ROWS_PER_PASS + 1),
        )
        accumulators = self._create_accumulators(scratch)
        allocations = [allocation for accumulator in accumulators.values() for allocation in accumulator.allocations]
        tiles = self._build_loops(tiled_axes, point, partial(self._build_tile, accumulators))
        return *allocations, For(induction_variable, ZERO, pass_axis.extent, step, tiles)

    def _create_accumulators(self, scratch: ScratchLayout | None) -> dict[Output, Accumulator]:
        scope, is_long = self._scope, ONE
        if scope.bounds.can_prove_le(product(self._trip_counts), SHORT_SUM_STEPS):
            is_long = ZERO
        elif scratch:
            # A sum that ends within its first block at run time does not access the scratch buffer.
            is_long = create_indicator(
                scope, product(self._trip_counts[: self._blocked_loop_index + 1]), self._block_size
            )
        return {
            output: Accumulator(output, scope, is_long, scratch, self._epilogue) for output in self._reduction_outputs
        }

    # Loops

    def _build_loops(self, axes: Sequence[Axis], point: _InsertionPoint, continuation: _Continuation) -> Body:
        if not axes:
            return tuple(continuation(point))
        axis, plan = axes[0], self._plan

        def build_body(start: Index, tile_extent: _TileExtent) -> Body:
            body_point = replace(
                point,
                enclosing_axes=point.enclosing_axes | {axis.induction_variable},
                tile_starts={**point.tile_starts, axis.induction_variable: start},
            )
            if axis in (plan.lane_axis, plan.row_axis):
                body_point = (
                    replace(body_point, lanes=tile_extent)
                    if axis == plan.lane_axis
                    else replace(body_point, rows=tile_extent)
                )
            return self._emit_ready_statements(
                body_point, lambda next_point: self._build_loops(axes[1:], next_point, continuation)
            )

        width = self._get_width(axis)
        if width > 1 and not self._has_transposed_access:
            return self._peel_remainder(axis, width, build_body)
        start, stop = self._ranges[axis]

        def build_clamped_body(tile_start: Index) -> Body:
            tile_extent = self._clamp_extent(width, stop - tile_start)
            if tile_extent.active_count is None or not self._can_overlap_tiles():
                return build_body(tile_start, tile_extent)
            # The last tile overlaps the previous one, so only a range that is shorter than one tile needs a mask.
            shifted_start = self._scope.bounds.simplify(minimum(tile_start, maximum(start, stop - width)))
            return build_body(shifted_start, self._clamp_extent(width, stop - start))

        return self._build_loop(axis, start, stop, width, build_clamped_body)

    def _can_overlap_tiles(self) -> bool:
        """Return whether a tile may start at any index, and repeat iterations of the one before it."""
        nest = self._nest
        loads = find_nodes((nest.body, nest.outputs), Load)
        if any(isinstance(load, Gather) for load in loads):  # Its windows are aligned to the tiles.
            return False
        written_buffers = {output.access.buffer for output in nest.outputs}
        read_buffers = (load.access.buffer for load in loads)
        is_update = self._reduction_axes or any(output.combiner or output.accumulator for output in nest.outputs)
        return not is_update and written_buffers.isdisjoint((*read_buffers, *self._scope.aliased_buffers))

    def _clamp_extent(self, width: int, remaining: Index) -> _TileExtent:
        is_full = self._scope.bounds.can_prove_le(width, remaining)
        return _TileExtent(
            width, None if is_full or width == 1 else self._scope.bounds.simplify(minimum(width, remaining))
        )

    def _build_loop(
        self, axis: Axis, start: Index, stop: Index, step: int, build_body: Callable[[Index], Body]
    ) -> Body:
        bounds = self._scope.bounds
        if bounds.can_prove_le(stop, start):
            return ()
        is_nonempty = (start, stop) == self._ranges[axis] or bounds.can_prove_le(start + 1, stop)
        if is_nonempty and bounds.can_prove_le(stop, start + step):
            return build_body(start)
        induction_variable = self._scope.create_induction_variable(
            axis.induction_variable.text, start, stop, Index.from_value(step)
        )
        return (For(induction_variable, start, stop, Index.from_value(step), build_body(induction_variable.index)),)

    def _peel_remainder(self, axis: Axis, width: int, build_body: Callable[[Index, _TileExtent], Body]) -> Body:
        """Return a loop over full tiles and a peeled remainder, so that the main loop needs no mask."""
        (start, stop), bounds, is_row_axis = self._ranges[axis], self._scope.bounds, axis == self._plan.row_axis
        extent = stop - start
        if (
            bounds.can_prove_le(extent, width)
            and extent.constant is None
            and not is_row_axis
            and not find_nodes(self._nest.body, Check)
        ):
            return build_body(start, self._clamp_extent(width, extent))
        remainder = bounds.simplify(extent % width)
        remainder_start = stop - remainder
        main_loop = self._build_loop(
            axis, start, remainder_start, width, lambda tile_start: build_body(tile_start, _TileExtent(width))
        )
        if remainder == 0:
            return main_loop
        # Undefined values in masked lanes could fail a check.
        if is_row_axis or find_nodes(self._nest.body, Check):
            return main_loop + self._build_loop(
                axis, remainder_start, stop, 1, lambda tile_start: build_body(tile_start, _TileExtent())
            )
        if remainder.constant is not None and not self._reduces_lanes:
            return main_loop + build_body(remainder_start, _TileExtent(remainder.constant))
        return main_loop + build_if(
            self._scope.build_less_equal(1, remainder), build_body(remainder_start, _TileExtent(width, remainder))
        )

    def _emit_ready_statements(self, point: _InsertionPoint, continuation: _Continuation) -> Body:
        """Emit the pending statements that depend only on enclosing axes, followed by `continuation`."""
        point = replace(point, values=dict(point.values), tile_starts=dict(point.tile_starts))
        emitted, deferred = list[Statement](), list[Statement]()
        for statement in point.pending_statements:
            if not self._dependent_axes[id(statement)] <= point.enclosing_axes:
                deferred.append(statement)
            elif isinstance(statement, Let):
                emitted.append(self._vectorize_let(statement, point))
            else:
                emitted.append(self._vectorize_node(statement, point))
        return (*emitted, *continuation(replace(point, pending_statements=tuple(deferred))))

    def _vectorize_let(self, statement: Let, point: _InsertionPoint) -> Let:
        value, target = self._vectorize_node(statement.value, point), statement.target
        if isinstance(target, Symbol):
            symbol = self._scope.create_symbol(target.text)
            point.tile_starts[target] = symbol.index
            return Let(symbol, value)
        point.values[target] = variable = self._scope.create_variable(target.name, value.type)  # type: ignore[union-attr]
        return Let(variable, value)

    # Tiles

    def _build_tile(self, accumulators: dict[Output, Accumulator], point: _InsertionPoint) -> Body:
        """Return the code of one output tile: the prologue, the reduction or one pass of it, and the epilogue."""
        tiles = {output: self._create_tile(output, accumulator, point) for output, accumulator in accumulators.items()}
        build_update = partial(
            self._build_innermost_body, accumulator_variables={output: tile.variable for output, tile in tiles.items()}
        )
        if compensation := sum((tile.compensation for tile in tiles.values()), ()):
            outer_axes = self._reduction_loops[: self._blocked_loop_index]
            reduction_loops = self._build_loops(
                outer_axes,
                point,
                lambda inner_point: self._build_blocked_loops(inner_point, build_update, compensation),
            )
        else:
            reduction_loops = self._build_loops(self._reduction_loops, point, build_update)
        prologue = sum((tile.prologue for tile in tiles.values()), ())
        return prologue + reduction_loops + sum((tile.epilogue for tile in tiles.values()), ())

    def _create_tile(self, output: Output, accumulator: Accumulator, point: _InsertionPoint) -> AccumulatorTile:
        if self._reduces_lanes:
            return accumulator.create_lane_reduction_tile(
                self._vectorize_node(output.access, point), self._plan.lane_count
            )
        scope, axis = self._scope, self._reduction_axes[0]
        start, stop = self._ranges[axis]
        return accumulator.create_tile(
            lambda access: self._vectorize_node(access, point),
            scope.build_equal(start, 0),
            scope.build_less_equal(axis.extent, stop),
        )

    def _build_blocked_loops(self, point: _InsertionPoint, build_update: _Continuation, compensation: Body) -> Body:
        """Return the blocked reduction loop and its inner loops, with `compensation` every `BLOCK_STEPS` steps."""
        scope, loop_index, block_size = self._scope, self._blocked_loop_index, self._block_size
        axis = self._reduction_loops[loop_index]
        width, (start, stop) = self._get_width(axis), self._ranges[axis]
        outer_indices = [
            point.tile_starts[outer_axis.induction_variable] for outer_axis in self._reduction_loops[:loop_index]
        ]

        def build_block(block: IterationRange) -> Body:
            self._ranges[axis] = block.start, block.start + block.size
            block_loops = self._build_loops(self._reduction_loops[loop_index:], point, build_update)
            self._ranges[axis] = start, stop
            if scope.bounds.can_prove_le(block_size * width, stop - start):
                return block_loops + compensation
            # Short ranges, such as passes or dynamic inner axes, share one compensation.
            first_step = linearize([*outer_indices, block.start // width], self._trip_counts[: loop_index + 1])
            return block_loops + build_if(
                build_block_end_condition(scope, first_step, block.size.ceildiv(width), block_size), compensation
            )

        return build_blocked_loop(scope, "block", IterationRange(start, stop - start), block_size * width, build_block)

    def _build_innermost_body(self, point: _InsertionPoint, accumulator_variables: dict[Output, Variable]) -> Body:
        definitions = []
        point = replace(point, values=dict(point.values), enclosing_axes=point.enclosing_axes | {OLD_ELEMENT})
        for output in self._nest.outputs:
            if output.accumulator:
                old_value = (
                    accumulator_variables.get(output)
                    or output.initial_value
                    or Load(self._vectorize_node(output.access, point))
                )
                point.values[output.accumulator] = variable = self._scope.create_variable(
                    output.accumulator.name, old_value.type
                )
                definitions.append(Let(variable, old_value))
        return (
            *definitions,
            *self._emit_ready_statements(
                point,
                lambda final_point: [
                    self._build_update(output, final_point, accumulator_variables) for output in self._nest.outputs
                ],
            ),
        )

    def _build_update(
        self, output: Output, point: _InsertionPoint, accumulator_variables: dict[Output, Variable]
    ) -> Statement:
        access, accumulator = self._vectorize_node(output.access, point), accumulator_variables.get(output)
        value = self._vectorize_node(output.value, point)
        if output.combiner:
            old_value = accumulator or convert_float(output.initial_value or Load(access), value.type.element_type)
            factors = self._dataflow.match_product(output)
            is_partial_tile = (
                accumulator is not None
                and self._reduces_lanes
                and point.lanes != _TileExtent(accumulator.type.lane_count)
            )
            if factors:
                value = build_apply("multiply_add", *self._vectorize_node(factors, point), old_value)
            else:
                value = build_apply(output.combiner, old_value, value)
            if is_partial_tile:
                lane_indices = Constant(VectorType(I32, 1, old_value.type.lane_count), ZERO, lane_step=ONE)
                value = build_apply(
                    "select",
                    build_apply("cmpi_slt", lane_indices, build_constant(I32, point.lanes.active_count or ONE)),
                    value,
                    old_value,
                )
            value = value if accumulator else convert_float(value, access.type.element_type)
        return (
            Store(access, value)
            if accumulator is None
            else Assign(accumulator, build_broadcast(value, accumulator.type))
        )

    def _vectorize_node[Node](self, node: Node, point: _InsertionPoint) -> Node:
        """Return the vector form of the scalar `node` for the tile at `point`."""
        row_axis, lane_axis = self._plan.row_axis, self._plan.lane_axis

        def get_extent_and_step(index: Index, axis: Axis | None, tile_extent: _TileExtent) -> tuple[_TileExtent, Index]:
            if axis is None or tile_extent.width == 1 or axis.induction_variable not in index.symbols:
                return _TileExtent(), ZERO
            return tile_extent, index.split(axis.induction_variable)[0]

        def vectorize_child(child: object) -> object:
            if isinstance(child, Variable):
                return point.values.get(child, child)
            if isinstance(child, Apply):
                return build_apply(child.primitive, *child.operands, target_type=child.type.element_type)
            index = child.offset if isinstance(child, Access) else child.value if isinstance(child, Constant) else None
            if not isinstance(child, Access | Constant) or not isinstance(index, Index):
                return child
            (rows, row_step), (lanes, lane_step) = (
                get_extent_and_step(index, row_axis, point.rows),
                get_extent_and_step(index, lane_axis, point.lanes),
            )
            type_ = VectorType(child.type.element_type, rows.width, lanes.width)
            if isinstance(child, Constant):
                return Constant(type_, index, row_step, lane_step)
            lane_stride = lane_step if lanes.width > 1 else ONE
            return Access(type_, child.buffer, index, row_step, lane_stride, rows.active_count, lanes.active_count)

        return substitute_names(rewrite_nodes(node, vectorize_child), point.tile_starts)
