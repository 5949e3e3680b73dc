"""Lowering `scf.forall`, `scf.parallel` and `affine.parallel`.

Only an outermost loop uses threads, and only for the induction variables along which it is proved independent.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace

from nestjit.analysis.liveness import get_carried_argument
from nestjit.dialects.affine import get_combiner_name, get_reduction_kinds
from nestjit.dialects.structured import get_identity_element
from nestjit.ir.affine import AffineMap
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index, maximum, minimum, product
from nestjit.loop_ir.ast import Origin, ParallelFor
from nestjit.loop_ir.builder import TRUE, build_apply, build_constant, build_element_count_check, build_loops, build_or
from nestjit.loop_ir.ranges import MAX_ELEMENT_COUNT
from nestjit.lowering.buffers.carried import create_carried_variable, emit_parallel_assignment
from nestjit.lowering.buffers.views import Lowered, View, get_storage_type
from nestjit.lowering.context import Lowering, as_expr, register_lowering
from nestjit.lowering.dependence.independence import Independence, analyze_independence
from nestjit.lowering.loop_templates import try_emit_instance
from nestjit.lowering.ops.control import check_step, emit_loop_destination, emit_trip_count
from nestjit.lowering.ops.scalars import check_affine_results, get_affine_operand_evaluator
from nestjit.lowering.ops.tensors import check_insertion

type _LoopRanges = Sequence[tuple[Index, Index, Index]]


def _emit_loop(
    lowering: Lowering,
    op: Op,
    loop_ranges: _LoopRanges,
    lower_body: Callable[[list[Index]], None],
    shared_outputs: dict[Value, View],
) -> None:
    axes, induction_variables = [], []
    for argument, loop_range in zip(op.body.arguments, loop_ranges):
        start, stop, step = map(lowering.wrap_index, loop_range)
        step = check_step(lowering, op, start, stop, step)
        axes.append(
            lowering.scope.create_axis(argument.name or "tile", _compute_trip_count(lowering, start, stop, step))
        )
        # The body executes only if the trip count is positive, so this bound needs no clamp.
        lowering.scope.bounds.declare_symbol(axes[-1].induction_variable, 0, (stop - start).ceildiv(step) - 1)
        induction_variables.append(start + axes[-1].induction_variable.index * step)
    is_nested, lowering.is_parallel = lowering.is_parallel, True
    with lowering.enter_region() as body:
        lower_body(induction_variables)
        independent = (
            Independence()
            if is_nested
            else analyze_independence(lowering, op, [axis.induction_variable for axis in axes], body, shared_outputs)
        )
    lowering.is_parallel = is_nested
    origin = Origin(op.name, op.location)
    parallel_axes, serial_axes = (
        [axis for axis in axes if (axis.induction_variable in independent.induction_variables) == is_parallel]
        for is_parallel in (True, False)
    )
    serial_loops = build_loops(
        serial_axes[:1],
        build_loops(serial_axes[1:], body, origin),
        replace(origin, serial_reason=independent.serial_reason),
    )
    if not parallel_axes:
        lowering.emit(*serial_loops)
        return
    extents = [axis.extent for axis in parallel_axes]
    if not (
        lowering.is_overflow_free(iteration_count := product(extents))
        or lowering.linkage.argument_sizes.issuperset(iteration_count.symbols)
    ):
        _check_iteration_count(lowering, op, extents)
    lowering.emit(
        ParallelFor(
            tuple(parallel_axes),
            serial_loops,
            origin,
            independence_condition=None if independent.condition == TRUE else independent.condition,
        )
    )


def _compute_trip_count(lowering: Lowering, start: Index, stop: Index, step: Index) -> Index:
    distance = stop - start
    if not lowering.is_overflow_free(distance):
        return emit_trip_count(lowering, start, stop, step)
    # `ceildiv` negates twice, which overflows for the minimum index.
    iteration_count = (
        maximum(0, distance.ceildiv(step))
        if lowering.is_overflow_free(-distance)
        else maximum(0, distance).ceildiv(step)
    )
    return lowering.scope.bounds.simplify(iteration_count)


def _check_iteration_count(lowering: Lowering, op: Op, extents: Sequence[Index]) -> None:
    """Check that the product of `extents` cannot overflow, because threads partition the linearized iterations."""
    is_empty = build_or(lowering.scope.build_equal(extent, 0) for extent in extents)
    condition = build_or([is_empty, build_element_count_check(lowering.scope, extents)])
    lowering.emit_check(condition, op, f"the iteration count of a parallel loop must be at most {MAX_ELEMENT_COUNT:,}")


def _get_loop_ranges(lowering: Lowering, op: Op) -> _LoopRanges:
    starts, stops, steps = (lowering.get_indices(op.get_mixed_values(group)) for group in ("lower", "upper", "step"))
    return list(zip(starts, stops, steps))


@register_lowering("scf.forall")
def _lower_forall(lowering: Lowering, op: Op) -> None:
    arguments = [get_carried_argument(op, position) for position in range(len(op.results))]
    # An unread result gets no buffer, and the slices of it that the body writes become per-thread scratch.
    shared_outputs = {
        argument: emit_loop_destination(lowering, op, position)
        for position, (argument, result) in enumerate(zip(arguments, op.results))
        if lowering.in_place.get_decision(result).storage != "unused"
    }
    tensors = [
        shared_outputs.get(argument) or lowering[init] for argument, init in zip(arguments, op.get_values("inits"))
    ]

    def emit_forall(body_lowering: Lowering) -> None:
        def lower_body(induction_variables: list[Index]) -> None:
            body_lowering.lower_block(op.body, [*induction_variables, *tensors])
            _lower_parallel_insertions(body_lowering, list(op.body.terminator.body), shared_outputs)

        _emit_loop(body_lowering, op, _get_loop_ranges(body_lowering, op), lower_body, shared_outputs)

    if not try_emit_instance(lowering, op, tensors, emit_forall):
        emit_forall(lowering)
    lowering.bind_all(op.results, tensors)


def _lower_parallel_insertions(lowering: Lowering, insertions: list[Op], shared_outputs: dict[Value, View]) -> None:
    copies = []
    for insertion in insertions:
        source, spec = check_insertion(lowering, insertion)
        if insertion.get_operand("dest") in shared_outputs:
            target = lowering.get_memref(insertion.get_operand("dest")).slice(spec)
            if not (isinstance(source, View) and source.is_same_as(target)):
                copies.append((source, target, insertion))
    overwritten_buffers = {target.buffer for _, target, _ in copies}
    sources = [
        lowering.copy_to_new_buffer(source, op)
        if isinstance(source, View) and source.buffer in overwritten_buffers
        else source
        for source, _, op in copies
    ]
    for source, (_, target, insertion) in zip(sources, copies):
        lowering.emit_copy(source, target, insertion)


def _emit_reduction_loop(
    lowering: Lowering,
    op: Op,
    loop_ranges: _LoopRanges,
    inits: Sequence[Lowered],
    apply_combiner: Callable[[int, Lowered, Lowered], Lowered],
) -> None:
    carried = [create_carried_variable(lowering, result) for result in op.results]
    emit_parallel_assignment(lowering, carried, inits, op)

    def lower_body(induction_variables: list[Index]) -> None:
        terms = lowering.lower_block(op.body, induction_variables)
        updated_values = [
            apply_combiner(position, accumulator.current, term)
            for position, (accumulator, term) in enumerate(zip(carried, terms))
        ]
        emit_parallel_assignment(lowering, carried, updated_values, op)

    _emit_loop(lowering, op, loop_ranges, lower_body, {})
    lowering.bind_all(op.results, [variable.current for variable in carried])


@register_lowering("scf.parallel")
def _lower_parallel(lowering: Lowering, op: Op) -> None:
    def apply_combiner(position: int, accumulator: Lowered, term: Lowered) -> Lowered:
        return lowering.lower_block(op.body.terminator.blocks[position], [accumulator, term])[0]

    _emit_reduction_loop(
        lowering,
        op,
        _get_loop_ranges(lowering, op),
        [lowering[init] for init in op.get_values("inits")],
        apply_combiner,
    )


@register_lowering("affine.parallel")
def _lower_affine_parallel(lowering: Lowering, op: Op) -> None:
    operands, side_bounds = list(map(get_affine_operand_evaluator(lowering, op), op.operands)), []
    for side, extremum in (("lower", maximum), ("upper", minimum)):
        map_ = op.get_attribute(f"{side}BoundsMap", AffineMap)
        operand_count = map_.dim_count + map_.symbol_count
        map_results, operands = iter(map_.apply(operands[:operand_count])), operands[operand_count:]
        bounds = [
            extremum(*itertools.islice(map_results, size)) for size in as_integers(op.attributes[f"{side}BoundsGroups"])
        ]
        side_bounds.append(check_affine_results(lowering, op, bounds))
    loop_ranges = list(zip(side_bounds[0], side_bounds[1], map(Index.from_value, as_integers(op.attributes["steps"]))))
    kinds = list(map(get_combiner_name, get_reduction_kinds(op)))
    element_types = [get_storage_type(result.type) for result in op.results]
    inits = [
        build_constant(element_type, 0 if kind == "addf" else get_identity_element(kind, element_type))
        for kind, element_type in zip(kinds, element_types)
    ]

    def apply_combiner(position: int, accumulator: Lowered, term: Lowered) -> Lowered:
        if kinds[position] == "assign":
            return term
        return lowering.materialize_expr(build_apply(kinds[position], as_expr(accumulator), as_expr(term)))

    _emit_reduction_loop(lowering, op, loop_ranges, inits, apply_combiner)
