"""The vectorization plan of a loop nest: which axis is vectorized, and which is unrolled and jammed into rows."""

import math
from dataclasses import dataclass, replace

from nestjit.ir.index import Index, Symbol
from nestjit.ir.types import I1
from nestjit.loop_ir.ast import Access, Apply, Axis, Check, Compare, Constant, Let, Nest
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import find_nodes, walk
from nestjit.loop_opt.dataflow import Dataflow, collect_accesses
from nestjit.target.cost_model import estimate_body_instructions, estimate_extent
from nestjit.target.model import TRANSPOSE_BYTES, Target

_MAX_MASK_LANES = 64
"""LLVM scalarizes a wider vector of i1, unless its width is a power of two."""
_LARGE_BODY_INSTRUCTIONS = 64
_UNROLL_AND_JAM_ROWS = 4


@dataclass(frozen=True)
class VectorizationPlan:
    lane_axis: Axis
    lane_count: int
    row_axis: Axis | None = None
    row_count: int = 1


def estimate_trip_count(extent: Index, scope: Scope) -> int:
    """Return the upper bound of `extent`, or the cost model's estimate if it has none. The result is positive."""
    return max(1, estimate_extent(scope.bounds.compute_upper_bound(extent)))


def get_constant_stride(access: Access, axis: Axis) -> int | None:
    """Return the stride of `access` along `axis` in elements, or None if it is not a constant."""
    stride = access.offset.get_stride(axis.induction_variable)
    return None if stride is None else stride.constant


def has_unit_strides(nest: Nest, axis: Axis) -> bool:
    """Return whether every access of `nest` is contiguous or a broadcast along `axis`."""
    return all(get_constant_stride(access, axis) in (0, 1) for access in collect_accesses(nest))


def plan_vectorization(nest: Nest, scope: Scope, target: Target) -> VectorizationPlan | None:
    """Return the cheapest plan for `nest`, or None if vectorization is illegal or unprofitable for every axis."""
    dataflow = Dataflow(nest)
    axis_sets = {frozenset(axes) for output in nest.outputs if (axes := dataflow.get_reduction_axes(output))}
    if len(axis_sets) > 1:
        return None
    reduction_axes = axis_sets.pop() if axis_sets else frozenset()
    may_reorder = all(output.combiner for output in nest.outputs if dataflow.get_reduction_axes(output))
    legal_axes = [
        axis for axis in nest.axes if can_widen(dataflow, axis) and (may_reorder or axis not in reduction_axes)
    ]
    row_axes = [axis for axis in legal_axes if axis not in reduction_axes]
    planner = _VectorizationPlanner(dataflow, scope, target, reduction_axes, row_axes)
    best_plan = min(map(planner.build_plan, reversed(legal_axes)), key=planner.estimate_cost, default=None)
    return best_plan if best_plan and planner.estimate_cost(best_plan) < planner.scalar_cost else None


def can_widen(dataflow: Dataflow, axis: Axis) -> bool:
    """Return whether everything that varies along `axis` is a data value or an index with an invariant stride."""
    for statement in dataflow.nest.body:
        if isinstance(statement, Let) and isinstance(statement.target, Symbol):
            uniform_nodes: object = statement
        else:
            uniform_nodes = (find_nodes(statement, Compare), statement.values) if isinstance(statement, Check) else ()
        if axis.induction_variable in dataflow.get_dependent_axes(uniform_nodes):
            return False
    indices = find_nodes((dataflow.nest.body, dataflow.nest.outputs), Index)
    strides = [index.get_stride(axis.induction_variable) for index in indices]
    return all(stride is not None and not dataflow.get_dependent_axes(stride) for stride in strides)


def _find_max_element_bytes(axis: Axis, nodes: list[object], dataflow: Dataflow) -> int:
    """Return the widest element size among the outputs and the `nodes` that vary along `axis`.

    A uniform value, such as the subscript of a gathered row, occupies no lanes.
    """
    typed_nodes = (node for node in nodes if isinstance(node, Apply | Access | Constant))
    outputs = [output.access for output in dataflow.nest.outputs]
    return max(
        node.type.element_bytes
        for node in typed_nodes
        if node in outputs or axis.induction_variable in dataflow.get_dependent_axes(node)
    )


class _VectorizationPlanner:
    def __init__(
        self, dataflow: Dataflow, scope: Scope, target: Target, reduction_axes: frozenset[Axis], row_axes: list[Axis]
    ) -> None:
        nest = dataflow.nest
        self._scope, self._target, self._reduction_axes = scope, target, reduction_axes
        self._axes, self._accesses = nest.axes, collect_accesses(nest)
        self._outputs = [output.access for output in nest.outputs]
        nodes = list(walk((nest.body, nest.outputs)))
        self._body_cost = 1 + estimate_body_instructions(node.primitive for node in nodes if isinstance(node, Apply))
        self._native_lanes = {
            axis: target.get_lane_count(_find_max_element_bytes(axis, nodes, dataflow)) for axis in nest.axes
        }
        # Masked lanes hold undefined values, on which a check could fail.
        self._row_axes = [] if find_nodes(nest.body, Check) else row_axes

    def build_plan(self, lane_axis: Axis) -> VectorizationPlan:
        extent, native_lanes = estimate_trip_count(lane_axis.extent, self._scope), self._native_lanes[lane_axis]
        vector_count = 4 if self._body_cost < _LARGE_BODY_INSTRUCTIONS else 2
        row_axis, row_count = self._select_row_axis(lane_axis)
        if row_axis is not None:
            vector_count = max(1, min(vector_count, self._target.vector_register_count // 2 // row_count))
        lane_count = native_lanes * vector_count
        if lane_axis in self._reduction_axes:
            while lane_count > native_lanes and extent < 2 * lane_count:
                lane_count //= 2
        elif extent < 2 * lane_count and lane_axis.extent.constant is not None:
            lane_count = extent if row_axis is None or extent < lane_count else lane_count
        if any(access.type.element_type == I1 for access in self._accesses):
            lane_count = min(lane_count, _MAX_MASK_LANES)
        return VectorizationPlan(lane_axis, min(lane_count, extent), row_axis, row_count)

    def _select_row_axis(self, lane_axis: Axis) -> tuple[Axis | None, int]:
        """Return the axis to unroll and its row count: for an in-register transpose, or else to share loads."""
        candidates = [axis for axis in reversed(self._row_axes) if axis != lane_axis]
        loads = [access for access in self._accesses if access not in self._outputs]
        for access in (access for access in loads if get_constant_stride(access, lane_axis) not in (0, 1)):
            min_rows = TRANSPOSE_BYTES // access.type.element_bytes
            for axis in candidates:
                if (
                    get_constant_stride(access, axis) == 1
                    and (extent := estimate_trip_count(axis.extent, self._scope)) >= min_rows
                ):
                    native_lanes = self._native_lanes[lane_axis]
                    return axis, max(min_rows, native_lanes if extent >= 2 * native_lanes else 0)
        # Unrolled rows share their common loads: a factor of a reduction, or the overlap of a stencil.
        vector_loads = [access for access in loads if get_constant_stride(access, lane_axis) != 0]
        shared_elements = {
            axis: sum(self._estimate_footprint(load) for load in vector_loads if self._is_shared(load, axis))
            for axis in candidates
        }
        best_axis = max(candidates, key=shared_elements.__getitem__, default=None)
        if best_axis and shared_elements[best_axis]:
            return best_axis, min(_UNROLL_AND_JAM_ROWS, estimate_trip_count(best_axis.extent, self._scope))
        return None, 1

    def _is_shared(self, access: Access, axis: Axis) -> bool:
        """Return whether consecutive iterations of `axis` both load the element of `access`."""
        next_offset = access.offset.substitute({axis.induction_variable: axis.induction_variable.index + 1})
        if next_offset == access.offset:
            return bool(self._reduction_axes)
        return replace(access, offset=next_offset) in self._accesses

    def _estimate_footprint(self, access: Access) -> int:
        """Estimate the number of elements that `access` covers."""
        return math.prod(
            estimate_trip_count(axis.extent, self._scope)
            for axis in self._axes
            if axis.induction_variable in access.offset.symbols
        )

    @property
    def scalar_cost(self) -> float:
        """The instructions per iteration without vectorization. A reduction also pays the latency of its combiner."""
        return self._body_cost + len(self._accesses) + (8 if self._reduction_axes else 0)

    def estimate_cost(self, plan: VectorizationPlan) -> float:
        """Estimate the instructions per scalar iteration under `plan`."""
        extent = estimate_trip_count(plan.lane_axis.extent, self._scope)
        vectors_per_element = -(-extent // self._native_lanes[plan.lane_axis]) / extent
        reduction_size = math.prod(estimate_trip_count(axis.extent, self._scope) for axis in self._reduction_axes)
        cost = self._body_cost * vectors_per_element
        for access in self._accesses:
            is_invariant = any(get_constant_stride(access, axis) == 0 for axis in self._reduction_axes)
            reuse_count = reduction_size if is_invariant and access in self._outputs else 1
            cost += self._estimate_access_cost(access, plan, vectors_per_element) / reuse_count
        return cost + (8 / reduction_size if plan.lane_axis in self._reduction_axes else 0)

    def _estimate_access_cost(self, access: Access, plan: VectorizationPlan, vectors_per_element: float) -> float:
        stride = get_constant_stride(access, plan.lane_axis)
        if stride in (0, 1):
            return vectors_per_element * (0.5 + stride / 2)
        if access in self._outputs:
            return 3
        if plan.row_axis is not None and get_constant_stride(access, plan.row_axis) == 1:
            return vectors_per_element * 4
        return vectors_per_element * 2 * abs(stride) if stride is not None and -1 <= stride <= 4 else 2
