"""Loop unrolling and unroll-and-jam."""

from collections.abc import Callable

from nestjit.analysis.indices import get_value_symbol
from nestjit.analysis.loops import get_carried_arguments, get_induction_variables
from nestjit.dialects import Trait, has_trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.index import Index
from nestjit.ir.types import INDEX, ScalarType
from nestjit.transforms import build
from nestjit.transforms.loops.counted import CountedLoop, clone_without_body, promote_if_single_iteration
from nestjit.transforms.loops.jam_legality import check_jam_legality, partition_into_stages
from nestjit.transforms.loops.peel import split_loop_at
from nestjit.transforms.rewriter import Rewriter, emit_warning, fail_match

type _ValueMapping = dict[Value, Value]
"""Maps the values of the original body to those of one unrolled iteration."""


def unroll_loop(op: Op, factor: int, rewriter: Rewriter) -> None:
    """Unroll `op` by `factor`. A remainder loop runs the iterations that do not fill an unrolled step."""
    loop = _get_unrollable_loop(op, factor)
    is_below_factor = loop.trip_count.constant is not None and loop.trip_count.constant < factor
    if factor > 1 and not is_below_factor:
        loop.reserve_clones(factor, rewriter)
        _scale_step(loop, factor, rewriter)
        _unroll_body(loop, factor, rewriter, jam=False)
    if not promote_if_single_iteration(op, rewriter) and is_below_factor:
        emit_warning(
            op, f"it has fewer iterations than the factor ({loop.trip_count} < {factor}), so it is not unrolled"
        )


def unroll_and_jam(op: Op, factor: int, rewriter: Rewriter) -> None:
    """Unroll `op` by `factor`, and fuse the clones of each inner loop into one loop."""
    loop = _get_unrollable_loop(op, factor)
    if loop.trip_count.constant is not None:
        factor = min(factor, loop.trip_count.constant)
    if factor > 1:
        dependences = check_jam_legality(loop, factor)
        loop.reserve_clones(factor, rewriter)
        dependences.record_assumptions()
        _scale_step(loop, factor, rewriter)
        _unroll_body(loop, factor, rewriter, jam=True)
    promote_if_single_iteration(op, rewriter)


def _get_unrollable_loop(op: Op, factor: int) -> CountedLoop:
    loop = CountedLoop.from_op(op)
    if factor < 1:
        fail_match(op, f"expected a positive unroll factor, got {factor}")
    loop.check_affine_bounds()
    type_ = loop.induction_variable.type
    assert isinstance(type_, ScalarType)
    if loop.step.constant is None:
        may_overflow = type_.width < INDEX.width
    else:
        may_overflow = loop.step.constant * factor >= 1 << (type_.width - 1)
    if factor > 1 and may_overflow:
        fail_match(op, f"the unrolled step {factor} * {loop.step} may not fit in {type_}")
    return loop


def _scale_step(loop: CountedLoop, factor: int, rewriter: Rewriter) -> None:
    """Multiply the step by `factor`, after splitting the excess iterations into a remainder loop."""
    if not loop.is_provably_at_most(loop.trip_count % factor, 0):
        remainder = split_loop_at(loop, loop.lower + loop.trip_count // factor * factor * loop.step)
        promote_if_single_iteration(remainder, rewriter)
    loop.set_bounds(step=loop.step * factor)


def _unroll_body(loop: CountedLoop, factor: int, rewriter: Rewriter, *, jam: bool) -> None:
    body = loop.op.body
    original_ops = body.without_terminator()
    yielded = body.terminator.operands
    builder = Builder.create_before(body.terminator)
    mappings: list[_ValueMapping] = [{} for _ in range(factor)]

    def update_mapping(index: int) -> None:
        """Map the induction variable of clone `index`, and its iter_args to the previous clone's values so far."""
        if index == 0:
            return
        if loop.induction_variable not in mappings[index] and loop.induction_variable.is_used:
            mappings[index][loop.induction_variable] = _build_shifted_induction_variable(
                builder, loop, loop.step * index
            )
        mappings[index].update(zip(loop.iter_args, [mappings[index - 1].get(value, value) for value in yielded]))

    if jam:
        _jam_stages(builder, partition_into_stages(body), mappings, update_mapping)
    else:
        _clone_ops(builder, original_ops, mappings, update_mapping)
    for index in range(factor):  # Propagate the values that the last stage defines.
        update_mapping(index)
    body.terminator.remap_operands(mappings[-1])
    for op in reversed(original_ops):
        rewriter.erase(op)


def _build_shifted_induction_variable(builder: Builder, loop: CountedLoop, distance: Index) -> Value:
    if loop.is_affine:
        return build.materialize_value(builder, get_value_symbol(loop.induction_variable).index + distance)
    return build.create_scalar_op(
        builder, "arith.addi", loop.induction_variable, loop.materialize_index(builder, distance)
    )


def _clone_ops(
    builder: Builder, ops: list[Op], mappings: list[_ValueMapping], update_mapping: Callable[[int], None]
) -> None:
    for index, mapping in enumerate(mappings):
        update_mapping(index)
        for op in ops:
            builder.insert(op.clone(mapping))


def _jam_stages(
    builder: Builder, stages: list[list[Op]], mappings: list[_ValueMapping], update_mapping: Callable[[int], None]
) -> None:
    for stage in stages:
        if has_trait(stage[0], Trait.COUNTED_LOOP):
            for index in range(len(mappings)):
                update_mapping(index)
            _jam_loop(builder, stage[0], mappings)
        else:
            _clone_ops(builder, stage, mappings, update_mapping)


def _jam_loop(builder: Builder, inner_loop: Op, mappings: list[_ValueMapping]) -> None:
    """Build one loop that runs `inner_loop` for each of `mappings`, with the iter_args of all clones."""
    inits = [mapping.get(init, init) for mapping in mappings for init in inner_loop.get_values("inits")]
    jammed = builder.insert(clone_without_body(inner_loop, inits, mappings[0]))
    # Each mapping consumes as many iter_args and results as `inner_loop` has.
    iter_args, results = iter(get_carried_arguments(jammed)), iter(jammed.results)
    for mapping in mappings:
        mapping.update(zip(get_induction_variables(inner_loop), get_induction_variables(jammed)))
        mapping.update(zip(get_carried_arguments(inner_loop), iter_args))
        mapping.update(zip(inner_loop.results, results))
    body_builder = Builder(jammed.body, None, inner_loop.location)
    _jam_stages(body_builder, partition_into_stages(inner_loop.body), mappings, update_mapping=lambda _: None)
    terminator = inner_loop.body.terminator
    yielded = [mapping.get(value, value) for mapping in mappings for value in terminator.operands]
    body_builder.create(terminator.name, {"operands": yielded})
