"""Lowering of a nest to scalar loops in row-major order."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from nestjit.analysis.indices import linearize
from nestjit.ir.index import ONE, ZERO, Index, product
from nestjit.loop_ir.ast import Assign, Axis, Body, Let, Load, Nest, Output, Store
from nestjit.loop_ir.builder import Scope, build_apply, build_if, build_loops
from nestjit.loop_opt.accumulators import (
    BLOCK_STEPS,
    SHORT_SUM_STEPS,
    Accumulator,
    ScratchLayout,
    build_block_end_condition,
    create_indicator,
    get_accumulator_element_type,
)
from nestjit.loop_opt.blocking import IterationRange


def lower_to_scalar_loops(nest: Nest, scope: Scope, *, compensates_sums: bool = True) -> Body:
    body: Body = (
        *(Let(output.accumulator, Load(output.access)) for output in nest.outputs if output.accumulator),
        *nest.body,
    )
    allocations: Body = ()
    prologues, epilogues = defaultdict[int, Body](tuple), defaultdict[int, Body](tuple)
    for output in nest.outputs:
        parallel_axes = [axis for axis in nest.axes if axis.induction_variable in output.access.offset.symbols]
        reduction_axes = [axis for axis in nest.axes if axis not in parallel_axes]
        is_short = not (compensates_sums and is_long_sum(nest, output, scope))
        if is_short and get_accumulator_element_type(output) == output.access.type.element_type:
            body += (_build_update(output),)
            continue
        assert output.combiner
        # The accumulator stays in a register across the loops inside the innermost parallel axis.
        depth = nest.axes.index(parallel_axes[-1]) + 1 if parallel_axes else 0
        outer_axes = [axis for axis in nest.axes[:depth] if axis in reduction_axes]
        ranges = {axis.induction_variable: IterationRange.from_axis(axis) for axis in parallel_axes}
        scratch = ScratchLayout.create(ranges, {}, ONE) if outer_axes else None
        step_count = product(axis.extent for axis in reduction_axes)
        is_long = ZERO if is_short else create_indicator(scope, step_count, BLOCK_STEPS)
        accumulator = Accumulator(replace(output, initial_value=None), scope, is_long, scratch)
        visit_index, visit_count = _linearize_axes(outer_axes), product(axis.extent for axis in outer_axes)
        tile = accumulator.create_tile(
            lambda access: access, scope.build_equal(visit_index, 0), scope.build_equal(visit_index + 1, visit_count)
        )
        body += (Assign(tile.variable, build_apply(output.combiner, tile.variable, output.value)),)
        if tile.compensation:
            body += build_if(
                build_block_end_condition(scope, _linearize_axes(reduction_axes), ONE, BLOCK_STEPS), tile.compensation
            )
        allocations += accumulator.allocations
        prologues[depth] += tile.prologue
        epilogues[depth] += tile.epilogue
    for depth in range(len(nest.axes), 0, -1):
        body = build_loops([nest.axes[depth - 1]], prologues[depth] + body + epilogues[depth])
    return build_output_initialization(nest) + allocations + prologues[0] + body + epilogues[0]


def is_long_sum(nest: Nest, output: Output, scope: Scope) -> bool:
    """Return whether `output` is a floating-point sum that would lose accuracy in a plain accumulator."""
    if nest.is_ordered or output.combiner != "addf":
        return False
    extents = (axis.extent for axis in nest.axes if axis.induction_variable not in output.access.offset.symbols)
    return not scope.bounds.can_prove_le(product(extents), SHORT_SUM_STEPS)


def _linearize_axes(axes: Sequence[Axis]) -> Index:
    return linearize([axis.induction_variable.index for axis in axes], [axis.extent for axis in axes])


def _build_update(output: Output) -> Store:
    return Store(
        output.access,
        build_apply(output.combiner, Load(output.access), output.value) if output.combiner else output.value,
    )


def build_output_initialization(nest: Nest) -> Body:
    """Return loops that store the outputs' initial values. They are the entire result of an empty reduction."""
    statements: Body = ()
    for output in nest.outputs:
        if output.initial_value:
            axes = [axis for axis in nest.axes if axis.induction_variable in output.access.offset.symbols]
            statements += build_loops(axes, [Store(output.access, output.initial_value)])
    return statements
