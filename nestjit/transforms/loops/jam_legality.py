"""Legality of unroll-and-jam, which runs early stages of later iterations before the late stages of an iteration."""

from collections.abc import Iterator
from itertools import groupby

from nestjit.analysis.dependence import DependenceAnalysis, DependenceDistance
from nestjit.analysis.effects import Effect, get_effects
from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import ONE
from nestjit.transforms.loops.counted import CountedLoop
from nestjit.transforms.rewriter import fail_match


def partition_into_stages(block: Block) -> list[list[Op]]:
    """Partition `block` into stages: each inner loop, and each sequence of other ops between loops."""
    runs = groupby(block.without_terminator(), lambda op: op if has_trait(op, Trait.COUNTED_LOOP) else None)
    return [list(ops) for _, ops in runs]


def check_jam_legality(loop: CountedLoop, factor: int) -> DependenceAnalysis:
    """Raise `TransformError` if jamming is illegal. Return the no-alias assumptions of the proof."""
    _check_inner_loops(loop.op, loop.op.body)
    _check_iter_args(loop)
    return _check_memory_dependences(loop, factor)


def _check_inner_loops(outer_loop: Op, block: Block) -> None:
    for op in block:
        if has_trait(op, Trait.COUNTED_LOOP):
            if CountedLoop.from_op(op).has_bounds_varying_in(outer_loop):
                fail_match(op, "its bounds vary within the unrolled loop, so its clones cannot be jammed")
            _check_inner_loops(outer_loop, op.body)


def _check_iter_args(loop: CountedLoop) -> None:
    """Check that each iter_arg is defined before its use once a stage precedes the previous clone's later stages."""
    body = loop.op.body
    stages = partition_into_stages(body)
    stage_indices = {op: index for index, stage in enumerate(stages) for op in stage}
    for iter_arg, yielded in zip(loop.iter_args, body.terminator.operands):
        if yielded in loop.iter_args and yielded is not iter_arg:
            definition_stage = len(stages) - 1
        elif yielded.producer in stage_indices:
            definition_stage = stage_indices[yielded.producer]
        else:
            continue
        users = [user.find_ancestor_in(body) for user in iter_arg.users if user is not body.terminator]
        first_use_stage = min((stage_indices[user] for user in users if user is not None), default=len(stages))
        if first_use_stage < definition_stage or (
            first_use_stage == definition_stage and has_trait(stages[definition_stage][0], Trait.COUNTED_LOOP)
        ):
            fail_match(loop.op, "jamming would use a loop-carried value before the previous iteration defines it")


def _check_memory_dependences(loop: CountedLoop, factor: int) -> DependenceAnalysis:
    dependences = DependenceAnalysis()
    clone_lags = {
        loop.induction_variable: DependenceDistance(loop.induction_variable, loop.step, loop.step * (factor - 1))
    }
    for source, sink, lags in _find_reordered_effects(loop.op.body, clone_lags):
        if not dependences.can_commute(source, sink, loop.op, lags):
            fail_match(loop.op, f"jamming would run {sink} before {source} of an earlier iteration")
    return dependences


def _find_reordered_effects(
    block: Block, lags: dict[Value, DependenceDistance]
) -> Iterator[tuple[Effect, Effect, dict[Value, DependenceDistance]]]:
    """Yield each effect of one clone, an effect of a later clone that jamming moves before it, and their `lags`."""
    earlier_effects: list[Effect] = []
    for stage in partition_into_stages(block):
        stage_effects = [effect for op in stage for effect in get_effects(op)]
        yield from ((source, sink, lags) for source in stage_effects for sink in earlier_effects)
        if has_trait(stage[0], Trait.COUNTED_LOOP):
            induction_variable = stage[0].body.arguments[0]
            earlier_iteration_lags = {**lags, induction_variable: DependenceDistance(induction_variable, None, -ONE)}
            yield from ((source, sink, earlier_iteration_lags) for source in stage_effects for sink in stage_effects)
            yield from _find_reordered_effects(
                stage[0].body, {**lags, induction_variable: DependenceDistance(induction_variable)}
            )
        earlier_effects += stage_effects
