"""Loop distribution, which turns an imperfect loop nest into a sequence of perfect ones."""

from itertools import pairwise

from nestjit.analysis.dependence import DependenceAnalysis
from nestjit.analysis.effects import get_effects
from nestjit.dialects import is_pure
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op
from nestjit.ir.errors import TransformError
from nestjit.planner.loop_raising.accumulators import demote_accumulators
from nestjit.planner.loop_raising.legality import check_no_carried_dependence, get_analyzable_bounds


def distribute_loop(loop: Op, dependences: DependenceAnalysis) -> list[Op]:
    """Insert the maximal distribution of `loop` before it, and return the new loops. `loop` is not erased."""
    get_analyzable_bounds(loop)
    scratch_loop = Builder.create_before(loop).insert(loop.clone())
    demote_accumulators(scratch_loop, dependences)
    ops = scratch_loop.body.without_terminator()
    split_points = [
        index
        for index in _find_split_points(scratch_loop)
        if _can_distribute(scratch_loop, ops[:index], ops[index:], dependences)
    ]
    distributed_loops = [
        _clone_op_range(scratch_loop, start, stop) for start, stop in pairwise([0, *split_points, len(ops)])
    ]
    scratch_loop.erase()
    return distributed_loops


def _find_split_points(loop: Op) -> list[int]:
    """Return the positions between two writes at which every live value can be rematerialized."""
    ops = loop.body.without_terminator()
    positions = {op: position for position, op in enumerate(ops)}
    write_positions = [positions[op] for op in ops if any(effect.kind == "write" for effect in get_effects(op))]
    split_points, pinned_ops, last_use = [], set[Op](), 0
    for position, op in enumerate(ops):
        if op in pinned_ops or not is_pure(op):
            users = {user.find_ancestor_in(loop.body) for result in op.results for user in result.users}
            pinned_ops.update(filter(None, users))
            last_use = max([last_use, *(positions[user] for user in users if user)])
        if position in write_positions[:-1] and last_use <= position:
            split_points.append(position + 1)
    return split_points


def _can_distribute(loop: Op, first_ops: list[Op], second_ops: list[Op], dependences: DependenceAnalysis) -> bool:
    """Return whether all iterations of `first_ops` may run before the first iteration of `second_ops`."""
    sources, sinks = ([effect for op in ops for effect in get_effects(op)] for ops in (second_ops, first_ops))
    try:
        check_no_carried_dependence(loop, sources, sinks, dependences)
    except TransformError:
        return False
    return True


def _clone_op_range(loop: Op, start: int, stop: int) -> Op:
    """Clone `loop` with only the ops from `start` to `stop` and the pure ops that they depend on."""
    cloned_loop = Builder.create_before(loop).insert(loop.clone())
    for position, op in reversed(list(enumerate(cloned_loop.body.without_terminator()))):
        is_required = start <= position < stop and not is_pure(op)
        if not is_required and not any(result.is_used for result in op.results):
            op.erase()
    return cloned_loop
