"""The reduction loops around the update of a register tile."""

from collections.abc import Sequence

from nestjit.ir.index import ONE, Index, product
from nestjit.loop_ir.ast import Access, Axis, Body, CompilerBarrier, For
from nestjit.loop_ir.builder import Scope, build_and, build_if, build_loops
from nestjit.loop_ir.walk import substitute_names
from nestjit.loop_opt.accumulators import build_block_end_condition, choose_blocked_loop
from nestjit.loop_opt.blocking import IterationRange, build_blocked_loop
from nestjit.loop_opt.dataflow import coalesce_axes
from nestjit.loop_opt.vectorize.plan import get_constant_stride

MAX_UNCOMPENSATED_DEPTH = 8192
"""Up to this many terms, a floating-point contraction is an uncompensated sum."""
_BLOCK_STEPS = 128
"""The number of register tile updates between two compensations of a longer contraction."""
_MAX_UNROLLED_STEPS = 9


def build_reduction_loops(scope: Scope, axes: Sequence[Axis], update: Body, lhs: Access) -> Body:
    """Build the loops over `axes`. Those over a small window are unrolled, if `lhs` has static offsets within it."""
    axes, step_count = list(axes), 1
    while len(axes) > 1 and lhs.row_stride.constant is not None:
        axis = axes[-1]
        extent = axis.extent.constant
        if not extent or step_count * extent > _MAX_UNROLLED_STEPS or get_constant_stride(lhs, axis) is None:
            break
        if step_count == 1:
            # Adjacent steps of a window load the same elements, and keeping those in registers would spill the tile.
            update = CompilerBarrier(), *update
        update = sum((substitute_names(update, {axis.induction_variable: index}) for index in range(extent)), ())
        step_count *= extent
        axes.pop()
    # The columns and the channels of a window are contiguous, and LLVM's time grows quickly with the depth of a nest.
    is_static = all(axis.extent.constant for axis in axes)
    return build_loops(*coalesce_axes(axes, update, scope)) if is_static else build_loops(axes, update)


def build_compensated_loops(
    scope: Scope, axes: Sequence[Axis], update: Body, compensation: Body, first_step: Index, is_long: Index
) -> Body:
    """Build the loops over `axes`, with `compensation` after each block of steps if `is_long` is 1."""
    extents = [axis.extent for axis in axes]
    position, block_size = choose_blocked_loop(scope, extents, _BLOCK_STEPS)
    axis, inner_loops = axes[position], build_loops(axes[position + 1 :], update)
    conditions = [scope.build_less_equal(1, is_long)]
    if scope.bounds.can_prove_le(product(extents), _BLOCK_STEPS - 1):  # Several cache blocks share one compensation.
        conditions.append(build_block_end_condition(scope, first_step, product(extents), _BLOCK_STEPS))

    def build_block(block: IterationRange) -> Body:
        loop = For(axis.induction_variable, block.start, block.start + block.size, ONE, inner_loops)
        return loop, *build_if(build_and(conditions), compensation)

    # A reduction that is short at run time runs as one block.
    size = block_size + (1 - is_long) * MAX_UNCOMPENSATED_DEPTH
    return build_loops(
        axes[:position], build_blocked_loop(scope, "block", IterationRange.from_axis(axis), size, build_block)
    )
