"""The adapter from a loop nest to the contraction matcher, and the selection of the register tile."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nestjit.analysis.contraction import MIN_REUSE_COUNT, match_contraction, match_multiply_accumulate
from nestjit.ir.index import Index, product
from nestjit.ir.types import IntegerType, ScalarType
from nestjit.loop_ir.ast import Access, Axis, Expr, Let, Load, Nest, VectorType
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import collect_free_names, find_nodes
from nestjit.loop_opt.accumulators import get_accumulator_element_type
from nestjit.loop_opt.dataflow import Dataflow, get_backward_slice
from nestjit.loop_opt.gemm.packing_reuse import PackingMemoizer
from nestjit.loop_opt.gemm.terms import Term, narrow_terms
from nestjit.loop_opt.vectorize.plan import estimate_trip_count, get_constant_stride
from nestjit.target.cost_model import INSTRUCTIONS_PER_CYCLE
from nestjit.target.dot_products import DotProduct
from nestjit.target.model import CACHE_LINE_BYTES, Target

_MEMOIZED_REUSE_COUNT = 8
"""The estimated number of tiles that use a packed factor, if its packing can be memoized."""
_MIN_WRAPPED_DEPTH = 16
_REMAINDER_PENALTY = 1.04
"""A partial panel needs a mask or more code."""
_MULTIPLY_ADDS_IN_FLIGHT = 4 * INSTRUCTIONS_PER_CYCLE
"""The number of independent multiply-adds that hide their latency of four cycles."""


@dataclass(frozen=True)
class Contraction:
    nest: Nest
    terms: tuple[Term, ...]
    outer_axes: tuple[Axis, ...]
    """The parallel axes on which an rhs depends, except `lane_axis`."""
    outer_row_axes: tuple[Axis, ...]
    row_axis: Axis
    lane_axis: Axis
    reduction_axes: tuple[Axis, ...]
    tile: VectorType
    dot_product: DotProduct | None
    line_axis: Axis | None = None
    """The next outer row axis, if a tile's rows continue from the end of `row_axis` into its next iteration."""

    @property
    def dot_group_size(self) -> int:
        """The number of reduction iterations in each update of the tile."""
        return self.dot_product.group_size if self.dot_product else 1

    @property
    def tile_row_axes(self) -> tuple[Axis, ...]:
        """The axes whose row-major iterations are the rows of the register tiles."""
        return (self.line_axis, self.row_axis) if self.line_axis else (self.row_axis,)

    @property
    def all_row_axes(self) -> tuple[Axis, ...]:
        return *self.outer_row_axes, *self.tile_row_axes

    @property
    def row_count(self) -> Index:
        return product(axis.extent for axis in self.tile_row_axes)


def plan_contraction(nest: Nest, scope: Scope, target: Target, reuse: PackingMemoizer) -> Contraction | None:
    """Return the cheapest mapping of `nest` to a register tile, or None if it is not a contraction."""
    dataflow, terms = Dataflow(nest), list[Term]()
    first_output = nest.outputs[0]
    reduction_axes = dataflow.get_reduction_axes(first_output)
    if not reduction_axes or not all(isinstance(statement, Let) for statement in nest.body):
        return None
    for output in nest.outputs:
        factors = match_multiply_accumulate(output.combiner, [output.value], dataflow.match_operands)
        is_uniform = (
            dataflow.get_reduction_axes(output) == reduction_axes and output.access.type == first_output.access.type
        )
        if factors is None or not is_uniform:
            return None
        terms.append(Term(*factors, output))
    candidates = [
        candidate
        for lhs in (terms[0].lhs, terms[0].rhs)
        for candidate in _enumerate_mappings(_orient_terms(terms, lhs, dataflow), dataflow, scope, target)
        if not _has_idle_lanes(candidate, dataflow, scope)
    ]
    if any(scope.bounds.compute_upper_bound(axis.extent) is None for axis in reduction_axes):
        # Only a long reduction amortizes strided stores of the output, and a dynamic one may be short.
        candidates = [
            candidate for candidate in candidates if _can_store_full_vectors(candidate, scope, target)
        ] or candidates
    candidates += filter(None, [_wrap_rows(candidate, dataflow, scope) for candidate in candidates])
    ranked = [_select_register_tile(candidate, dataflow, scope, target, reuse) for candidate in candidates]
    return min(ranked, key=lambda entry: entry[0])[1] if ranked else None


def _wrap_rows(contraction: Contraction, dataflow: Dataflow, scope: Scope) -> Contraction | None:
    """Return a variant whose tiles span two lines of an image, so that short lines fill the registers."""
    if not contraction.outer_row_axes or contraction.dot_group_size > 1:
        return None
    *outer_row_axes, line_axis = contraction.outer_row_axes
    variant = replace(contraction, outer_row_axes=tuple(outer_row_axes), line_axis=line_axis)
    accesses = [get_direct_access(term.lhs, dataflow, axis) for term in variant.terms for axis in variant.tile_row_axes]
    is_unpacked = all(access and not is_column_major(access, variant) for access in accesses)
    is_affine = all(
        get_constant_stride(access, axis) is not None
        for access in (*filter(None, accesses), *(term.output.access for term in variant.terms))
        for axis in variant.tile_row_axes
    )
    # Each row gets its own pointer, which a short inner loop would have to advance too often.
    is_deep = estimate_trip_count(variant.reduction_axes[-1].extent, scope) >= _MIN_WRAPPED_DEPTH
    return variant if variant.row_count.constant and is_unpacked and is_affine and is_deep else None


def _can_store_full_vectors(contraction: Contraction, scope: Scope, target: Target) -> bool:
    """Return whether the output is contiguous along the lane axis, for at least two vectors."""
    is_wide = estimate_trip_count(contraction.lane_axis.extent, scope) >= 2 * target.get_lane_count(
        contraction.tile.element_bytes
    )
    return is_wide and get_constant_stride(contraction.terms[0].output.access, contraction.lane_axis) == 1


def _has_idle_lanes(contraction: Contraction, dataflow: Dataflow, scope: Scope) -> bool:
    """Return whether most lanes are masked, although the rows are contiguous and could be vectorized unpacked."""
    lhs = contraction.terms[0].lhs
    accesses = find_nodes((get_backward_slice(dataflow.nest.body, lhs), lhs), Access)
    is_narrow = estimate_trip_count(contraction.lane_axis.extent, scope) < MIN_REUSE_COUNT
    return is_narrow and any(is_column_major(access, contraction) for access in accesses)


def _orient_terms(terms: list[Term], lhs: Expr, dataflow: Dataflow) -> list[Term]:
    """Commute the factors of each term so that its lhs depends on the same axes as `lhs`, where possible."""
    lhs_axes = dataflow.get_dependent_axes(lhs)
    return [
        Term(term.rhs, term.lhs, term.output)
        if dataflow.get_dependent_axes(term.lhs) != lhs_axes == dataflow.get_dependent_axes(term.rhs)
        else term
        for term in terms
    ]


def _enumerate_mappings(terms: list[Term], dataflow: Dataflow, scope: Scope, target: Target) -> Iterator[Contraction]:
    """Yield a contraction with a scalar tile for each choice of a lane axis and a row axis."""
    nest, reduction_axes = dataflow.nest, tuple(dataflow.get_reduction_axes(terms[0].output))
    terms, dot_product = narrow_terms(terms, dataflow, target.dot_products)
    parallel_axes = {axis.induction_variable: axis for axis in nest.axes if axis not in reduction_axes}
    dims = match_contraction(
        {variable: estimate_trip_count(axis.extent, scope) for variable, axis in parallel_axes.items()},
        dataflow.get_dependent_axes([term.lhs for term in terms]),
        dataflow.get_dependent_axes([term.rhs for term in terms]),
    )
    if dims is None:
        return
    row_axes = [axis for variable, axis in parallel_axes.items() if variable in dims.rows + dims.broadcasts]
    scalar_type = VectorType(get_accumulator_element_type(terms[0].output))
    for lane_axis in (parallel_axes[variable] for variable in dims.columns):
        outer_axes = tuple(axis for axis in parallel_axes.values() if axis not in row_axes and axis != lane_axis)
        for row_axis in reversed(row_axes):
            outer_row_axes = tuple(axis for axis in row_axes if axis != row_axis)
            yield Contraction(
                nest,
                tuple(terms),
                outer_axes,
                outer_row_axes,
                row_axis,
                lane_axis,
                reduction_axes,
                scalar_type,
                dot_product,
            )


def _enumerate_tiles(element: ScalarType, group_size: int, row_extent: int, target: Target) -> Iterator[VectorType]:
    """Yield, for each width, the tallest tiles that leave registers for one rhs row and one lhs element."""
    native_lanes = target.get_lane_count(VectorType(element).element_bytes)
    free_registers = target.vector_register_count - 1 - (isinstance(element, IntegerType) and group_size != 4)
    for vector_count in (2, 3, 4, 1):
        max_rows = min((free_registers - vector_count) // vector_count, 8, row_extent)
        for row_count in range(max_rows, max(0, max_rows - 3), -1):
            yield VectorType(element, row_count, vector_count * native_lanes)


def split_rows(row_count: int, max_height: int) -> list[tuple[int, int]]:
    """Return the heights, which differ by at most 1, and the counts of the fewest tiles for `row_count` rows."""
    tile_count = max(1, math.ceil(row_count / max_height))
    height, taller_count = divmod(row_count, tile_count)
    sections = (height + 1, taller_count), (height, tile_count - taller_count)
    return [section for section in sections if all(section)]


def narrow_tile(tile: VectorType, column_count: int | None, target: Target) -> VectorType:
    """Return `tile` without the vectors that a static `column_count` does not need."""
    native_lanes = target.get_lane_count(tile.element_bytes)
    return replace(tile, lane_count=math.ceil((column_count or tile.lane_count) / native_lanes) * native_lanes)


def get_direct_access(factor: Expr, dataflow: Dataflow, axis: Axis) -> Access | None:
    """Return the access of `factor` if it is only a load, with a loop-invariant stride along `axis`."""
    load = dataflow.get_definition(factor)
    if not isinstance(load, Load) or get_backward_slice(dataflow.nest.body, load):
        return None
    stride = load.access.offset.get_stride(axis.induction_variable)
    return load.access if stride is not None and not dataflow.get_dependent_axes(stride) else None


def is_column_major(lhs: Access, contraction: Contraction) -> bool:
    """Return whether `lhs` has unit stride along the rows and a large stride along the reduction."""
    stride = get_constant_stride(lhs, contraction.reduction_axes[-1])
    is_large_stride = stride is None or abs(stride) * lhs.type.element_bytes >= 4 * CACHE_LINE_BYTES
    return is_large_stride and get_constant_stride(lhs, contraction.row_axis) == 1


def _select_register_tile(
    contraction: Contraction, dataflow: Dataflow, scope: Scope, target: Target, reuse: PackingMemoizer
) -> tuple[float, Contraction]:
    """Return the estimated cycles per multiply-add with the best register tile, and `contraction` with that tile."""
    height, width, line_length = (
        estimate_trip_count(extent, scope)
        for extent in (contraction.row_count, contraction.lane_axis.extent, contraction.row_axis.extent)
    )
    max_tile_rows = line_length + 1 if contraction.line_axis else height  # A tile wraps at most once.
    depth = math.prod(estimate_trip_count(axis.extent, scope) for axis in contraction.reduction_axes)
    native_lanes = target.get_lane_count(contraction.tile.element_bytes)
    lane_factor = scope.bounds.compute_known_factor(contraction.lane_axis.extent)
    is_contiguous = get_constant_stride(contraction.terms[0].output.access, contraction.lane_axis) == 1

    def estimate_cycles(tile: VectorType) -> float:
        if contraction.row_axis.extent.constant is None:
            sections = [(tile.row_count, math.ceil(height / tile.row_count))]
        else:
            sections = split_rows(height, tile.row_count)
        panel_count, remainder = divmod(width, tile.lane_count)
        last_panel = narrow_tile(tile, remainder if contraction.lane_axis.extent.constant else None, target)
        return (
            sum(
                count * column_count * estimate_tile_cycles(replace(panel, row_count=rows))
                for rows, count in sections
                for panel, column_count in ((tile, panel_count), (last_panel, int(remainder > 0)))
            )
            / (height * width)
            * (_REMAINDER_PENALTY if lane_factor % tile.lane_count else 1)
        )

    def estimate_tile_cycles(tile: VectorType) -> float:
        vector_count = tile.lane_count // native_lanes
        update_count, load_count = tile.row_count * vector_count, tile.row_count + vector_count
        issue_cycles = max(update_count, load_count, _MULTIPLY_ADDS_IN_FLIGHT) / INSTRUCTIONS_PER_CYCLE
        step_cycles = issue_cycles + load_count / 16 + 0.1
        setup_cycles = 12 + (2 * tile.row_count if contraction.line_axis else 0)
        output_cycles = setup_cycles + (2 * update_count if is_contiguous else 3 * tile.row_count * tile.lane_count)
        return step_cycles / contraction.dot_group_size + output_cycles / depth

    best_tile = min(
        _enumerate_tiles(contraction.tile.element_type, contraction.dot_group_size, max_tile_rows, target),
        key=estimate_cycles,
    )
    packing_cycles = _estimate_packed_elements(contraction, dataflow, scope, reuse) * 2 / native_lanes
    return estimate_cycles(best_tile) + packing_cycles, replace(contraction, tile=best_tile)


def reads_only_constants(node: object, scope: Scope) -> bool:
    return {access.buffer for access in find_nodes(node, Access)} <= scope.constant_buffers


def _estimate_packed_elements(
    contraction: Contraction, dataflow: Dataflow, scope: Scope, reuse: PackingMemoizer
) -> float:
    """Estimate the number of elements packed per multiply-add. A transposed element counts three times."""
    term = contraction.terms[0]
    rhs_reuse_count = math.prod(estimate_trip_count(axis.extent, scope) for axis in contraction.all_row_axes)
    rhs_slice = get_backward_slice(dataflow.nest.body, term.rhs), term.rhs
    keys = collect_free_names(rhs_slice)
    rhs_reuse_count *= _MEMOIZED_REUSE_COUNT if not contraction.outer_axes and reuse.has_invariant_loop(keys) else 1
    rhs = get_direct_access(term.rhs, dataflow, contraction.lane_axis)
    lhs = get_direct_access(term.lhs, dataflow, contraction.row_axis)
    rhs_cost = 1 if rhs is None or get_constant_stride(rhs, contraction.lane_axis) == 1 else 3
    if reuse.has_persistent_slots and not contraction.outer_axes and reads_only_constants(rhs_slice, scope):
        rhs_cost = 0  # It is packed in the first call only.
    lhs_cost = lhs is None or is_column_major(lhs, contraction)
    return rhs_cost / rhs_reuse_count + lhs_cost / estimate_trip_count(contraction.lane_axis.extent, scope)
