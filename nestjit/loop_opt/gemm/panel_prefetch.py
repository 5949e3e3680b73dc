"""Software prefetching of packed constant weights.

A network's weights rarely stay in cache between calls. The first tile of rows would wait for each block of them, and
memory would be idle during the other tiles. So each tile prefetches its share of the next block instead.
"""

import math

from nestjit.ir.index import ZERO, Index, product
from nestjit.ir.types import I8
from nestjit.loop_ir.ast import Access, Body, Let, Prefetch, VectorType
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import collect_free_names
from nestjit.loop_opt.blocking import IterationRange
from nestjit.loop_opt.gemm.contraction import Contraction, reads_only_constants
from nestjit.loop_opt.gemm.packing import PackedRhs, Packer
from nestjit.loop_opt.gemm.packing_reuse import PackingMemoizer
from nestjit.target.model import CACHE_LINE_BYTES, Target

_MAX_ROW_COUNT = 256
"""With more rows, the first load of a weight is insignificant."""


def should_prefetch(
    contraction: Contraction, rhs: list[Access], rhs_bytes: float, scope: Scope, target: Target, reuse: PackingMemoizer
) -> bool:
    """Return whether `rhs` is a large constant that few rows use. `rhs_bytes` is the size of the nest's part of it."""
    if not reads_only_constants(rhs, scope):
        return False
    row_count, rhs_names = product(axis.extent for axis in contraction.all_row_axes), collect_free_names(rhs)
    for variable in reuse.induction_variables:
        trip_count = (scope.bounds.compute_upper_bound(variable.index) or 0) + 1
        if variable in rhs_names:
            rhs_bytes *= trip_count
        else:
            row_count *= trip_count
    return rhs_bytes > target.l2_bytes / 4 and not scope.bounds.can_prove_le(_MAX_ROW_COUNT + 1, row_count)


def build_panel_prefetch(
    contraction: Contraction,
    packer: Packer,
    panels: PackedRhs,
    rows: IterationRange,
    columns: IterationRange,
    step: Index,
    scope: Scope,
) -> tuple[Body, Prefetch]:
    """Return the statements that precede the register tile of `rows` and `columns`, and its prefetch in each `step`."""
    first_row = ZERO
    for axis in contraction.outer_row_axes:
        first_row = first_row * axis.extent + axis.induction_variable.index
    first_row = first_row * contraction.row_count + rows.start
    total_rows = product(axis.extent for axis in contraction.all_row_axes)
    element_bytes = contraction.tile.element_bytes
    row_bytes = contraction.tile.lane_count * element_bytes
    next_panel = packer.compute_panel_offset(panels, columns, panels.k_range) + packer.count_elements(panels)
    share_start = first_row * packer.count_steps(panels.k_range.size) * row_bytes // total_rows
    start = scope.create_symbol("prefetch_start")
    setup: Body = (Let(start, next_panel * element_bytes + share_start),)
    step_bytes, max_step_bytes = (rows.size * row_bytes).ceildiv(total_rows), row_bytes
    if step_bytes.constant is None:  # LLVM does not hoist a division.
        stride = scope.create_symbol("prefetch_stride")
        setup, step_bytes = (*setup, Let(stride, step_bytes)), stride.index
        max_step_bytes //= 2
    span_bytes = math.ceil((step_bytes.constant or max_step_bytes) / CACHE_LINE_BYTES) * CACHE_LINE_BYTES
    return setup, Prefetch(Access(VectorType(I8, 1, span_bytes), panels.buffer, start.index + step * step_bytes))
