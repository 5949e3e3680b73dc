"""Lowering serial loops and branches."""

from collections.abc import Callable, Sequence

from nestjit.analysis.indices import get_affine_for_range
from nestjit.analysis.liveness import get_carried_argument
from nestjit.dialects import Trait
from nestjit.ir.affine import IntegerSet
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import ONE, ZERO, Index, maximum
from nestjit.ir.types import INDEX, TensorType
from nestjit.loop_ir.ast import Body, Compare, Condition, Expr, For, If, Let, Origin, Statement, While
from nestjit.loop_ir.builder import build_and, build_apply, build_constant, build_loops, build_or, to_condition
from nestjit.loop_ir.ranges import INT64_MAX
from nestjit.lowering.buffers.carried import CarriedVariable, create_carried_variable, emit_parallel_assignment
from nestjit.lowering.buffers.destinations import emit_destination
from nestjit.lowering.buffers.views import Lowered, View, get_storage_type
from nestjit.lowering.context import Lowering, as_expr, register_lowering
from nestjit.lowering.ops.scalars import check_affine_results, get_affine_operand_evaluator
from nestjit.lowering.ops.tensors import create_zero_splat

_MAX_ELIF_CHAIN_LENGTH = 8
type _Branch = tuple[list[Statement], list[Lowered]]
"""The statements of a branch, and the values that it yields."""


def emit_loop_destination(lowering: Lowering, loop: Op, position: int) -> View:
    """Return the memory that `loop` updates across iterations. It holds the init at `position` if that is read."""
    init, is_read = (
        lowering.get_shaped(loop.get_values("inits")[position]),
        lowering.liveness.is_init_read(loop, position),
    )
    return emit_destination(lowering, loop, loop.results[position], init, copy_initial=is_read)


def check_step(lowering: Lowering, loop: Op, start: Index, stop: Index, step: Index) -> Index:
    """Check that `step` is positive unless the loop is empty, and return it clamped to at least 1."""
    is_valid = build_or([lowering.scope.build_less_equal(1, step), lowering.scope.build_less_equal(stop, start)])
    lowering.emit_check(is_valid, loop, "the loop step must be positive, got {}", step)
    return lowering.scope.bounds.simplify(maximum(step, 1))


@register_lowering(*Trait.COUNTED_LOOP.op_names)
def _lower_for(lowering: Lowering, op: Op) -> None:
    start, stop, step, convert_index = _lower_loop_range(lowering, op)
    carried, scope = _create_carried_variables(lowering, op), lowering.scope
    induction_variable = scope.create_induction_variable(op.body.arguments[0].name or "i", start, stop, step)
    with lowering.enter_region() as body:
        yielded = lowering.lower_block(
            op.body, [convert_index(induction_variable.index), *(variable.current for variable in carried)]
        )
        emit_parallel_assignment(lowering, carried, yielded, op)
    origin = Origin(op.name, op.location)
    if step == 1 or lowering.is_overflow_free(stop - 1 + step):
        lowering.emit(For(induction_variable, start, stop, step, tuple(body), origin))
    else:  # the last increment could overflow the induction variable
        normalized_axis = scope.create_axis("trip", emit_trip_count(lowering, start, stop, step))
        lowering.emit(
            *build_loops(
                [normalized_axis],
                [Let(induction_variable, start + normalized_axis.induction_variable.index * step), *body],
                origin,
            )
        )
    lowering.bind_all(op.results, [variable.current for variable in carried])


def emit_trip_count(lowering: Lowering, start: Index, stop: Index, step: Index) -> Index:
    """Return the trip count of a loop with signed bounds, even if `stop - start` overflows."""
    return _emit_trip_count(lowering, [as_expr(bound) for bound in (start, stop, step)], "maxsi")


def _emit_trip_count(lowering: Lowering, bounds: Sequence[Expr], max_primitive: str) -> Index:
    start, stop, step = bounds
    iteration_count = build_apply(
        "ceildivui", build_apply("subi", build_apply(max_primitive, stop, start), start), step
    )
    # Saturate: a trip count above the maximum index would wrap to a negative one, and skip the loop.
    return lowering.as_index(
        build_apply("minui", iteration_count, build_constant(iteration_count.type.element_type, INT64_MAX)), "trips"
    )


def _lower_loop_range(lowering: Lowering, op: Op) -> tuple[Index, Index, Index, Callable[[Index], Lowered]]:
    """Return the start, stop and step of the emitted loop, and a map from its index to the IR's induction variable."""
    if op.name == "affine.for":
        affine_bounds = get_affine_for_range(op, get_affine_operand_evaluator(lowering, op))
        start, stop, step = map(lowering.wrap_index, check_affine_results(lowering, op, affine_bounds))
        return start, stop, step, lambda index: index
    element, is_unsigned = get_storage_type(op.body.arguments[0].type), "unsignedCmp" in op.attributes
    bounds = [lowering.get_expr(op.get_operand(group)) for group in ("lower", "upper", "step")]
    extended_bounds = [_extend_to_index_width(bound, "extui" if is_unsigned else "extsi") for bound in bounds]
    start, stop, step = (lowering.wrap_index(lowering.as_index(bound)) for bound in extended_bounds)
    if element.width < 64 or not is_unsigned:
        return start, stop, check_step(lowering, op, start, stop, step), lambda index: build_constant(element, index)
    # Unsigned 64-bit bounds do not fit in a signed index, so normalize the loop.
    is_valid = build_or(
        [Compare("!=", step, ZERO), to_condition(build_apply("cmpi_ule", extended_bounds[1], extended_bounds[0]))]
    )
    lowering.emit_check(is_valid, op, "the loop step must be positive, got 0")
    iteration_count = _emit_trip_count(lowering, extended_bounds, "maxui")
    return (
        ZERO,
        iteration_count,
        ONE,
        lambda iteration: build_apply(
            "multiply_add", build_constant(element, iteration), extended_bounds[2], extended_bounds[0]
        ),
    )


def _extend_to_index_width(value: Expr, extension: str) -> Expr:
    index_type = get_storage_type(INDEX)
    return value if value.type.element_type == index_type else build_apply(extension, value, target_type=index_type)


def _create_carried_variables(lowering: Lowering, loop: Op) -> list[CarriedVariable]:
    carried: list[CarriedVariable] = []
    for position, (init, result) in enumerate(zip(loop.get_values("inits"), loop.results)):
        decision = lowering.in_place.get_decision(result)
        if decision.destination is None:  # a scalar, a memref, or a tensor whose sizes may change
            carried.append(create_carried_variable(lowering, get_carried_argument(loop, position)))
            emit_parallel_assignment(lowering, carried[-1:], [lowering[init]], loop)
        elif decision.storage == "unused":
            carried.append(
                CarriedVariable(init.type, create_zero_splat(loop, lowering.get_shaped(init).sizes, position))
            )
        else:
            carried.append(CarriedVariable(init.type, emit_loop_destination(lowering, loop, position)))
    return carried


@register_lowering("scf.while")
def _lower_while(lowering: Lowering, op: Op) -> None:
    before, after = op.blocks
    carried = [create_carried_variable(lowering, argument) for argument in before.arguments]
    emit_parallel_assignment(lowering, carried, [lowering[init] for init in op.get_values("inits")], op)
    with lowering.enter_region() as before_statements:
        forwarded = lowering.lower_block(before, [variable.current for variable in carried])
        condition = to_condition(lowering.get_expr(before.terminator.get_operand("condition")))
    with lowering.enter_region() as body:
        emit_parallel_assignment(lowering, carried, lowering.lower_block(after, forwarded), op)
    lowering.emit(While(tuple(before_statements), condition, tuple(body), Origin(op.name, op.location)))
    lowering.bind_all(op.results, forwarded)


@register_lowering("scf.execute_region")
def _lower_execute_region(lowering: Lowering, op: Op) -> None:
    lowering.bind_all(op.results, lowering.lower_block(op.body))


@register_lowering("scf.if")
def _lower_if(lowering: Lowering, op: Op) -> None:
    _lower_branches(lowering, op, [to_condition(lowering.get_expr(op.get_operand("condition")))], op.blocks)


@register_lowering("affine.if")
def _lower_affine_if(lowering: Lowering, op: Op) -> None:
    integer_set, scope = op.get_attribute("condition", IntegerSet), lowering.scope
    operands = list(map(get_affine_operand_evaluator(lowering, op), op.operands))
    values = map(lowering.wrap_index, check_affine_results(lowering, op, integer_set.constraints.apply(operands)))
    conditions = (
        scope.build_equal(value, 0) if is_equality else scope.build_less_equal(0, value)
        for value, is_equality in zip(values, integer_set.is_equality)
    )
    _lower_branches(lowering, op, [build_and(conditions)], op.blocks)


@register_lowering("scf.index_switch")
def _lower_index_switch(lowering: Lowering, op: Op) -> None:
    index = lowering.wrap_index(lowering.get_index(op.get_operand("index")))
    conditions = [lowering.scope.build_equal(index, case) for case in as_integers(op.attributes["cases"])]
    _lower_branches(lowering, op, conditions, [*op.blocks[1:], op.blocks[0]])


def _lower_branches(lowering: Lowering, op: Op, conditions: Sequence[Condition], blocks: Sequence[Block]) -> None:
    """Emit code that executes the block of the first true condition, or else the last of `blocks`."""
    branches: list[_Branch] = []
    for block in blocks:
        with lowering.enter_region() as statements:
            branches.append((statements, [] if block.is_empty else lowering.lower_block(block)))
    _emit_branches(lowering, op, conditions, branches)


def lower_memref_select(lowering: Lowering, op: Op) -> None:
    condition, *operands = op.operands
    _emit_branches(
        lowering, op, [to_condition(lowering.get_expr(condition))], [([], [lowering[operand]]) for operand in operands]
    )


def _emit_branches(lowering: Lowering, op: Op, conditions: Sequence[Condition], branches: Sequence[_Branch]) -> None:
    result_variables = [
        _create_result_variable(lowering, result, [yielded[position] for _, yielded in branches])
        for position, result in enumerate(op.results)
    ]
    for statements, yielded in branches:
        with lowering.enter_region(statements):
            emit_parallel_assignment(lowering, result_variables, yielded, op)
    lowering.emit(*_build_branch_tree(conditions, [tuple(statements) for statements, _ in branches]))
    lowering.bind_all(op.results, [variable.current for variable in result_variables])


def _build_branch_tree(conditions: Sequence[Condition], bodies: Sequence[Body]) -> Body:
    """Return a balanced tree of `If` statements, because Python and every later pass recurse once for each `elif`."""
    if len(conditions) <= _MAX_ELIF_CHAIN_LENGTH:
        chain = bodies[-1]
        for condition, body in reversed(list(zip(conditions, bodies))):
            chain = (If(condition, body, chain),)
        return chain
    middle = len(conditions) // 2
    first_half = _build_branch_tree(conditions[: middle - 1], bodies[:middle])
    return (If(build_or(conditions[:middle]), first_half, _build_branch_tree(conditions[middle:], bodies[middle:])),)


def _create_result_variable(lowering: Lowering, result: Value, yielded: list[Lowered]) -> CarriedVariable:
    """Return the variable for `result`. If every branch yields the same view, that view is reused."""
    first_value = yielded[0]
    is_shared = len(yielded) > 1 and isinstance(first_value, View) and all(value == first_value for value in yielded)
    if isinstance(result.type, TensorType):
        is_shared &= lowering.in_place.get_decision(result).storage == "unchanged"
    return CarriedVariable(result.type, first_value) if is_shared else create_carried_variable(lowering, result)
