"""Vectorization of nests whose loads have computed subscripts, as in a resize or an index select.

Each check depends on at most one axis, and runs once for each index of that axis. The offsets and values that depend
only on the lane axis go into tables. What remains is a nest without checks, whose loads are gathers.
"""

import math
from dataclasses import dataclass, replace

from nestjit.ir.index import ONE, ZERO, Index, Symbol
from nestjit.ir.types import I32, I64, ScalarType
from nestjit.loop_ir.ast import (
    GATHER_WINDOW_BYTES,
    Access,
    Allocate,
    Apply,
    Axis,
    Body,
    Check,
    Condition,
    Constant,
    Expr,
    For,
    Gather,
    Let,
    Load,
    Nest,
    Statement,
    Store,
    Variable,
    VectorReduce,
    VectorType,
)
from nestjit.loop_ir.builder import (
    Scope,
    build_and,
    build_apply,
    build_constant,
    build_if,
    build_loops,
    to_condition,
)
from nestjit.loop_ir.ranges import INT64_MAX, INT64_MIN
from nestjit.loop_ir.walk import find_nodes, iter_names, rewrite_nodes
from nestjit.loop_opt.dataflow import Dataflow, eliminate_common_subexpressions, get_backward_slice
from nestjit.loop_opt.vectorize.plan import (
    VectorizationPlan,
    can_widen,
    estimate_trip_count,
    get_constant_stride,
    plan_vectorization,
)
from nestjit.loop_opt.vectorize.vectorizer import vectorize_nest
from nestjit.target.model import Target

_MIN_TABLE_REUSE = 4
"""The minimum number of reads of each table entry. Computing an entry costs as much as a scalar iteration."""
_MIN_LANE_EXTENT = 8


def vectorize_gathers(nest: Nest, plan: VectorizationPlan | None, scope: Scope, target: Target) -> Body | None:
    """Return vector loops for `nest`, or None if gathers are illegal or no better than its gather-free `plan`."""
    dataflow = Dataflow(nest)
    output_strides = (1,) if plan else (0, 1)
    lane_axes = [
        axis
        for axis in reversed(nest.axes)
        if any(get_constant_stride(output.access, axis) in output_strides for output in nest.outputs)
        and _is_table_profitable(nest, axis, scope)
        and not can_widen(dataflow, axis)
    ]
    if not lane_axes or any(len(dataflow.get_dependent_axes(check)) > 1 for check in find_nodes(nest.body, Check)):
        return None
    dataflow = Dataflow(eliminate_common_subexpressions(nest))
    for lane_axis in lane_axes:
        tables = _LaneTables(dataflow, lane_axis, scope)
        gather_nest = tables.rewrite_nest()
        gather_plan = plan_vectorization(gather_nest, scope, target)
        if gather_plan and gather_plan.lane_axis == lane_axis:
            return tables.build_loops(gather_nest, gather_plan, target)
    return None


def _is_table_profitable(nest: Nest, lane_axis: Axis, scope: Scope) -> bool:
    reuse_count = math.prod(estimate_trip_count(axis.extent, scope) for axis in nest.axes if axis != lane_axis)
    return reuse_count >= _MIN_TABLE_REUSE and estimate_trip_count(lane_axis.extent, scope) >= _MIN_LANE_EXTENT


@dataclass(frozen=True)
class _Table:
    """A buffer that holds `value` for each index of the lane axis."""

    entry: Access
    value: Expr


class _LaneTables:
    def __init__(self, dataflow: Dataflow, lane_axis: Axis, scope: Scope) -> None:
        self._dataflow, self._lane_axis, self._scope = dataflow, lane_axis, scope
        self._lane_variable = lane_axis.induction_variable
        self._tables: dict[str, _Table] = {}

    def rewrite_nest(self) -> Nest:
        """Return the nest without its checks, reading from tables whatever depends only on the lane axis."""
        nest = self._dataflow.nest
        body = tuple(
            replace(statement, value=self._rewrite_value(statement.value))  # type: ignore[arg-type]
            if isinstance(statement, Let) and isinstance(statement.target, Variable)
            else statement
            for statement in nest.body
            if not isinstance(statement, Check)
        )
        outputs = tuple(replace(output, value=self._rewrite_value(output.value)) for output in nest.outputs)
        return replace(nest, body=get_backward_slice(body, outputs), outputs=outputs)

    def _rewrite_value(self, value: Expr) -> Expr:
        axes = self._dataflow.get_dependent_axes(value)
        if self._lane_variable not in axes:
            return value
        definition = self._dataflow.get_definition(value)
        if isinstance(definition, Load) and self._is_affine(definition.access.offset):
            return value
        if isinstance(definition, Constant) and self._is_affine(Index.from_value(definition.value)):  # type: ignore[arg-type]
            return value
        if len(axes) == 1:
            return Load(self._get_table_entry(value))
        if isinstance(value, Apply):
            return replace(value, operands=tuple(map(self._rewrite_value, value.operands)))
        return self._rewrite_load(value) if isinstance(value, Load) else value

    def _is_affine(self, index: Index) -> bool:
        stride = index.get_stride(self._lane_variable)
        other_symbols = tuple(index.symbols - {self._lane_variable})
        return stride is not None and self._lane_variable not in self._dataflow.get_dependent_axes(other_symbols)

    def _rewrite_load(self, load: Load) -> Load:
        """Return `load` as a gather, if its offset is a lane-invariant base plus a function of the lane axis alone."""
        lane_offset = Index(
            {
                monomial: coefficient
                for monomial, coefficient in load.access.offset.terms.items()
                if self._dataflow.get_dependent_axes(Index({monomial: 1})) == {self._lane_variable}
            }
        )
        base = replace(load.access, offset=load.access.offset - lane_offset)
        if self._lane_variable in self._dataflow.get_dependent_axes(base):
            return load
        return Gather(base, self._get_table_entry(build_constant(I64, lane_offset)))

    def _get_table_entry(self, value: Expr) -> Access:
        key = repr(value)  # `==` does not distinguish the constants 0.0 and -0.0
        if key not in self._tables:
            self._tables[key] = _Table(self._create_entry("table", value.type.element_type), value)
        return self._tables[key].entry

    def _create_entry(self, hint: str, element_type: ScalarType) -> Access:
        return Access(VectorType(element_type), self._scope.create_symbol(hint), self._lane_variable.index)

    def build_loops(self, gather_nest: Nest, plan: VectorizationPlan, target: Target) -> Body:
        """Return the checks, the loops that fill the tables, and the vector loops of `gather_nest`."""
        scope, extent = self._scope, self._lane_axis.extent
        live_names = set(iter_names(gather_nest))
        tables = [table for table in self._tables.values() if table.entry.buffer in live_names]
        gathers = find_nodes(gather_nest, Gather)
        window_sizes = {
            (gather.offsets, size): None
            for gather in gathers
            if (size := _get_window_size(gather, plan, scope, target))
        }
        alignment = max((size for _, size in window_sizes), default=1)
        tile_size = -(-plan.lane_count // alignment) * alignment
        table_size = extent.ceildiv(tile_size) * tile_size
        statements: list[Statement] = [_allocate_table(table.entry, table_size) for table in tables]
        statements += self._build_check_loops(tuple(Store(table.entry, table.value) for table in tables))
        # Gathers have no lane mask: the lanes past the extent reload the last element.
        if table_size != extent:
            index = scope.create_induction_variable("padding", extent, table_size, ONE)
            padding = tuple(
                Store(replace(entry, offset=index.index), Load(replace(entry, offset=extent - 1)))
                for entry in dict.fromkeys(gather.offsets for gather in gathers)
            )
            statements.append(For(index, extent, table_size, ONE, padding))
        general_loops = vectorize_nest(gather_nest, plan, scope)
        if not window_sizes:
            return *statements, *general_loops
        windows = {key: _Windows(*key, table_size, scope) for key in window_sizes}

        def use_windows(node: object) -> object:
            if isinstance(node, Gather) and (size := _get_window_size(node, plan, scope, target)):
                window = windows[node.offsets, size]
                return Gather(node.access, window.starts, window.lane_indices)
            return node

        window_loops = (
            *(statement for window in windows.values() for statement in window.build_tables()),
            *vectorize_nest(rewrite_nodes(gather_nest, use_windows), plan, scope),
        )
        return (
            *statements,
            *(statement for window in windows.values() for statement in window.build_range_analysis()),
            *build_if(build_and(window.build_condition() for window in windows.values()), window_loops, general_loops),
        )

    def _build_check_loops(self, table_stores: Body) -> Body:
        """Return a loop for each axis with its checks, in an order that finds the row-major first failure.

        That failure is in the first iteration, or else on the innermost axis that has a failing check.
        """
        nest = self._dataflow.nest
        lets_and_checks = tuple(statement for statement in nest.body if isinstance(statement, Let | Check))
        first_iteration = [replace(axis, extent=ONE) for axis in nest.axes]
        loops = build_loops(first_iteration, get_backward_slice(lets_and_checks, ()))
        for axis in reversed(nest.axes):
            body = tuple(
                statement
                for statement in lets_and_checks
                if isinstance(statement, Let) or axis.induction_variable in self._dataflow.get_dependent_axes(statement)
            )
            stores = table_stores if axis == self._lane_axis else ()
            loops += build_loops([axis], get_backward_slice(body, stores) + stores)
        return loops


def _allocate_table(entry: Access, size: Index) -> Allocate:
    return Allocate(entry.buffer, entry.type.element_type, (size,))


def _get_window_size(gather: Gather, plan: VectorizationPlan, scope: Scope, target: Target) -> int | None:
    """Return the number of elements in a window of `gather`, or None if it cannot be a permute under `plan`."""
    element_bytes = gather.access.type.element_bytes
    size = GATHER_WINDOW_BYTES // element_bytes
    is_aligned = plan.lane_count % size == 0 or scope.bounds.can_prove_le(plan.lane_axis.extent, plan.lane_count)
    return size if is_aligned and element_bytes in (4, 8) and target.vector_bytes >= GATHER_WINDOW_BYTES else None


class _Windows:
    """The division of an offset table into groups of `size` entries, each within `size` contiguous elements.

    Every window lies between the minimum and the maximum offset of the table, both of which are in bounds.
    """

    def __init__(self, offsets: Access, size: int, table_size: Index, scope: Scope) -> None:
        self._offsets, self._size, self._table_size, self._scope = offsets, size, table_size, scope
        self.starts = replace(offsets, buffer=scope.create_symbol("window_starts"))
        self.lane_indices = Access(VectorType(I32), scope.create_symbol("window_lanes"), offsets.offset)
        self._statistics = scope.create_symbol("offset_range")
        self._minimum, self._maximum, self._max_span = (
            Access(VectorType(I64), self._statistics, Index.from_value(index)) for index in range(3)
        )

    def build_range_analysis(self) -> Body:
        group = self._create_group_variable()
        offsets = Load(self._access_group(self._offsets, group))
        lower, upper = (self._scope.create_variable(hint, VectorType(I64)) for hint in ("lower", "upper"))
        body = (
            Let(lower, VectorReduce("minsi", offsets)),
            Let(upper, VectorReduce("maxsi", offsets)),
            Store(self._minimum, build_apply("minsi", Load(self._minimum), lower)),
            Store(self._maximum, build_apply("maxsi", Load(self._maximum), upper)),
            Store(self._max_span, build_apply("maxui", Load(self._max_span), build_apply("subi", upper, lower))),
        )
        return (
            Allocate(self._statistics, I64, (Index.from_value(3),)),
            Store(self._minimum, build_constant(I64, INT64_MAX)),
            Store(self._maximum, build_constant(I64, INT64_MIN)),
            Store(self._max_span, build_constant(I64, 0)),
            self._build_group_loop(group, body),
        )

    def build_condition(self) -> Condition:
        """Return the condition that each group fits in a window, and that a window fits in the range of offsets."""
        last_lane = build_constant(I64, self._size - 1)
        total_span = build_apply("subi", Load(self._maximum), Load(self._minimum))
        return to_condition(
            build_apply(
                "andi",
                build_apply("cmpi_ule", Load(self._max_span), last_lane),
                build_apply("cmpi_sge", total_span, last_lane),
            )
        )

    def build_tables(self) -> Body:
        group, start = self._create_group_variable(), self._scope.create_variable("start", VectorType(I64))
        offsets = Load(self._access_group(self._offsets, group))
        last_start = build_apply("subi", Load(self._maximum), build_constant(I64, self._size - 1))
        lane_indices = build_apply("trunci", build_apply("subi", offsets, start), target_type=I32)
        body = (
            Let(start, build_apply("minsi", VectorReduce("minsi", offsets), last_start)),
            Store(replace(self.starts, offset=group.index), start),
            Store(self._access_group(self.lane_indices, group), lane_indices),
        )
        allocations = (_allocate_table(entry, self._table_size) for entry in (self.starts, self.lane_indices))
        return *allocations, self._build_group_loop(group, body)

    def _create_group_variable(self) -> Symbol:
        return self._scope.create_induction_variable("group", ZERO, self._table_size, Index.from_value(self._size))

    def _build_group_loop(self, group: Symbol, body: Body) -> For:
        return For(group, ZERO, self._table_size, Index.from_value(self._size), body)

    def _access_group(self, entry: Access, group: Symbol) -> Access:
        return Access(replace(entry.type, lane_count=self._size), entry.buffer, group.index)
