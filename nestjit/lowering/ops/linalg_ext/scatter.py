"""Lowering a scatter. Two updates of one element always run in row-major order, on one thread."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from nestjit.analysis.indices import linearize
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.linalg_ext.operands import ScatterOperands
from nestjit.dialects.shaped import get_reassociation
from nestjit.ir.core import Op
from nestjit.ir.index import ZERO, Index, product
from nestjit.ir.types import I64, ShapedType
from nestjit.loop_ir.ast import Axis, Constant, Expr, Output, Store
from nestjit.loop_ir.builder import build_and, build_apply, build_constant, to_condition
from nestjit.loop_ir.walk import iter_names
from nestjit.lowering.buffers.views import View
from nestjit.lowering.context import Lowering, as_expr, register_lowering
from nestjit.lowering.ops.linalg_ext.loops import LoopBuilder
from nestjit.lowering.ops.linalg_ext.sources import OperandReader
from nestjit.target.cost_model import estimate_extent
from nestjit.target.host import get_host_target

_SCALAR_UPDATE_CYCLES = 2
_VECTOR_UPDATES_PER_CYCLE = 2
_MIN_OWNED_ROW_SIZE = 16
"""Updates of fewer elements cost less than the mispredicted branch with which a thread skips those of the others."""
_MAX_OWNER_COUNT = 16
_COLUMN_BLOCK_SIZE = 64

type _Point = Mapping[Axis, Index]


@register_lowering(*Trait.SCATTER.op_names)
def _lower_scatter(lowering: Lowering, op: Op) -> None:
    operands = OperandReader(lowering, op)
    initial, target = lowering.get_shaped(op.get_operand("outputs")), operands.emit_target(0)
    loops = LoopBuilder(lowering, op, [target])
    with operands.isolate_from(op.get_values("inputs"), [target]):
        lowering.emit_copy(initial, target, op)
        sizes = operands[ScatterOperands.from_op(op).updates].sizes
        with loops.emit_if(build_and(lowering.scope.build_less_equal(1, size) for size in sizes)):
            _ScatterEmitter(loops, operands, target).emit_scatter()
    lowering.bind_all(op.results, [target] * len(op.results))


class _ScatterEmitter:
    def __init__(self, loops: LoopBuilder, operands: OperandReader, target: View) -> None:
        self._loops, self._lowering, self._operands, self._target = loops, loops.lowering, operands, target
        self._scatter = ScatterOperands.from_op(loops.op)
        self._axis_groups = [
            [loops.scope.create_axis("i", extent) for extent in factors if extent != 1]
            for dimension, size in enumerate(operands[self._scatter.updates].sizes)
            for factors in [self._factorize(size) if dimension < self._scatter.batch_rank else [size]]
        ]
        """The loops over each dimension of the updates."""
        self._axes = [axis for group in self._axis_groups for axis in group]
        self._direct_axes: dict[int, Axis] = {}
        """The loop whose index is the subscript, for each dimension of the destination that has one."""

    def _factorize(self, size: Index) -> Sequence[Index]:
        """Return the sizes that a batch of `size` had before the producers flattened it."""
        candidates: list[Sequence[Index]] = [[size]]
        for op in self._operands.producers:
            if has_trait(op, Trait.COLLAPSE_SHAPE):
                sizes = self._operands[op.get_operand("source")].sizes
                candidates += [[sizes[dimension] for dimension in group] for group in get_reassociation(op)]
            captured = (value for value in op.get_captured_values() if isinstance(value.type, ShapedType))
            candidates += [self._operands[value].sizes for value in captured]
        return max((sizes for sizes in candidates if product(sizes) == size), key=len)

    def emit_scatter(self) -> None:
        loops, lowering = self._loops, self._lowering
        symbolic_point = {axis: axis.induction_variable.index for axis in self._axes}
        with lowering.enter_region() as statements:  # discarded: it only shows what the subscripts depend on
            subscripts = self._compute_subscripts(symbolic_point)
            mask = self._read_mask(symbolic_point)
        for dimension, subscript in enumerate(subscripts if loops.may_reorder else ()):
            for axis in self._axes:
                if subscript == symbolic_point[axis] and axis not in self._direct_axes.values():
                    self._direct_axes[dimension] = axis
        indexed_dimensions = [dimension for dimension in range(len(subscripts)) if dimension not in self._direct_axes]
        first_indexed = min(indexed_dimensions, default=len(subscripts))
        outer_axes, inner_axes = (
            [axis for dimension, axis in self._direct_axes.items() if (dimension < first_indexed) == is_outer]
            for is_outer in (True, False)
        )
        used_names = set(iter_names((statements, mask, [subscripts[dimension] for dimension in indexed_dimensions])))
        has_row_updates = bool(inner_axes) and all(axis.induction_variable not in used_names for axis in inner_axes)
        self._emit_loops(outer_axes, inner_axes, first_indexed, has_row_updates)

    def _emit_loops(
        self, outer_axes: list[Axis], inner_axes: list[Axis], first_indexed: int, has_row_updates: bool
    ) -> None:
        """Distribute `outer_axes` over threads, or else ranges of the dimension `first_indexed` or of the columns."""
        loops, scope = self._loops, self._loops.scope
        update_count = product(axis.extent for axis in self._axes)
        cycles = update_count // _VECTOR_UPDATES_PER_CYCLE if has_row_updates else update_count * _SCALAR_UPDATE_CYCLES
        row_size = estimate_extent(product(axis.extent for axis in inner_axes).constant)
        should_split = loops.should_use_threads(cycles) and not outer_axes
        owner_count = min(get_host_target().core_count, _MAX_OWNER_COUNT, row_size // _MIN_OWNED_ROW_SIZE * 2)
        has_owners = should_split and has_row_updates and owner_count > 1
        extents = [Index.from_value(owner_count)] if has_owners else [axis.extent for axis in outer_axes]
        split_axis = inner_axes[0] if should_split and inner_axes and not has_row_updates else None
        if split_axis:
            extents = [split_axis.extent.ceildiv(_COLUMN_BLOCK_SIZE)]
        with loops.emit_tasks(extents, cycles) as tasks, ExitStack() as stack:
            point = dict(zip(outer_axes, tasks))
            for axis in self._axes:
                if axis not in self._direct_axes.values():
                    point[axis] = stack.enter_context(loops.emit_for(0, axis.extent, hint="k"))
            for axis in () if has_row_updates else inner_axes:
                start, length = (
                    loops.get_block_range(tasks[0], _COLUMN_BLOCK_SIZE, axis.extent)
                    if axis is split_axis
                    else (ZERO, axis.extent)
                )
                point[axis] = stack.enter_context(loops.emit_for(start, start + length))
            row_axes = inner_axes if has_row_updates else []
            last_in_row = {axis: axis.extent - 1 for axis in row_axes}
            subscripts = stack.enter_context(self._emit_active_update(point | last_in_row))
            if has_owners:
                share = self._target.sizes[first_indexed].ceildiv(owner_count)
                position = subscripts[first_indexed] - tasks[0] * share
                is_owned = build_and([scope.build_less_equal(0, position), scope.build_less_equal(position + 1, share)])
                stack.enter_context(loops.emit_if(is_owned))
            self._emit_update(point, subscripts, row_axes)

    @contextmanager
    def _emit_active_update(self, point: _Point) -> Iterator[list[Index]]:
        """Yield the checked subscripts of the update at `point`, in a region that runs unless that is masked off."""
        mask = self._read_mask(point)
        with self._loops.emit_if(to_condition(mask)):
            subscripts = self._compute_subscripts(point)
            for dimension, (subscript, size) in enumerate(zip(subscripts, self._target.sizes)):
                message = f"index {{}} is out of bounds for dimension {dimension} of size {{}}"
                self._lowering.check_subscript(subscript, size, self._loops.op, message)
            yield subscripts

    def _emit_update(self, point: _Point, subscripts: list[Index], row_axes: Sequence[Axis]) -> None:
        def combine(point: _Point, old_element: Expr) -> Expr:
            update = self._operands[self._scatter.updates].read_element(self._get_update_subscripts(point))
            return as_expr(self._lowering.lower_block(self._loops.op.body, [update, old_element])[0])

        if not row_axes:
            value = combine(point, self._target.read_element(subscripts))
            self._lowering.emit(Store(self._target.create_access(subscripts), value))
            return
        with self._loops.emit_nest([axis.extent for axis in row_axes]) as (indices, outputs):
            point = {**point, **dict(zip(row_axes, indices))}
            access = self._target.create_access(
                [
                    point[self._direct_axes[dim]] if dim in self._direct_axes else index
                    for dim, index in enumerate(subscripts)
                ]
            )
            old_element = self._loops.scope.create_variable("old", access.type)
            accumulator = old_element if self._loops.op.body.arguments[1].is_used else None
            outputs.append(Output(access, combine(point, old_element), accumulator=accumulator))

    def _get_update_subscripts(self, point: _Point) -> list[Index]:
        return [linearize((point[axis] for axis in axes), [axis.extent for axis in axes]) for axes in self._axis_groups]

    def _read_mask(self, point: _Point) -> Expr:
        if self._scatter.mask is None:
            return build_constant(I64, 1)
        mask = self._operands[self._scatter.mask]
        element = mask.read_element(self._get_update_subscripts(point)[: self._scatter.batch_rank])
        return build_apply("cmpi_ne", element, build_constant(mask.element, 0))

    def _compute_subscripts(self, point: _Point) -> list[Index]:
        scatter, update_subscripts = self._scatter, self._get_update_subscripts(point)
        subscripts = [ZERO] * scatter.window_dimensions.start + update_subscripts[scatter.batch_rank :]
        for column, dimension in enumerate(scatter.dimension_map):
            position = (
                update_subscripts[: scatter.batch_rank] + [Index.from_value(column)] * scatter.has_depth_dimension
            )
            subscripts[dimension] += self._convert_to_index(self._operands[scatter.indices].read_element(position))
        return subscripts

    def _convert_to_index(self, value: Expr) -> Index:
        element = value.type.element_type
        if isinstance(value, Constant) and isinstance(value.value, Index):
            at_most = self._loops.scope.bounds.can_prove_le
            if at_most(0, value.value) and at_most(value.value, 2 ** (element.width - 1) - 1):
                return value.value
        return self._lowering.as_index(
            value if element == I64 else build_apply("extsi", value, target_type=I64), "index"
        )
