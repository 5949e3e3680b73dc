"""Sibling fusion of two independent loops with the same bounds and steps."""

from collections.abc import Iterator

from nestjit.analysis.dependence import DependenceAnalysis, DependenceDistance
from nestjit.analysis.effects import get_effects, get_ops_between, is_read_only
from nestjit.analysis.indices import expand_index
from nestjit.analysis.loops import RANGE_OPERAND_GROUPS, get_carried_arguments, get_induction_variables
from nestjit.dialects import Trait, get_property, has_trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Op, Value
from nestjit.ir.index import Index
from nestjit.transforms.loops.counted import CountedLoop, clone_without_body
from nestjit.transforms.rewrite_utils import move_body
from nestjit.transforms.rewriter import Rewriter, fail_match


def fuse_sibling(target: Op, source: Op, rewriter: Rewriter) -> Op:
    """Return one loop with the results of `target` and then of `source`, at the position of `source` if legal."""
    _check_same_bounds(target, source)
    first_loop, second_loop = (target, source) if target.is_before(source) else (source, target)
    dependences = DependenceAnalysis()
    _check_dependences(first_loop, second_loop, dependences)
    anchor = _choose_anchor(first_loop, second_loop, source, dependences)
    dependences.record_assumptions()

    inits = target.get_values("inits") + source.get_values("inits")
    fused = Builder.create_after(anchor).insert(clone_without_body(source, inits))
    induction_variables = get_induction_variables(fused)
    iter_args = get_carried_arguments(fused)
    target_result_count = len(target.results)
    arguments = {
        target: induction_variables + iter_args[:target_result_count],
        source: induction_variables + iter_args[target_result_count:],
    }
    body_builder = Builder(fused.body, None, source.location)
    order = (target, source) if is_read_only(target) and is_read_only(source) else (first_loop, second_loop)
    yielded = {loop: move_body(body_builder, loop.body, arguments[loop]) for loop in order}
    if fused.name == "scf.forall":
        insertions = body_builder.create("scf.forall.in_parallel", regions=[Block()]).body
        for op in [*target.body.terminator.body, *source.body.terminator.body]:
            insertions.insert(op)
    else:
        body_builder.create(source.body.terminator.name, {"operands": yielded[target] + yielded[source]})
    rewriter.replace_results(target, fused, fused.results[:target_result_count])
    rewriter.replace_results(source, fused, fused.results[target_result_count:])
    return fused


def _get_bounds(loop: Op) -> list[tuple[Index, Index, Index]]:
    if loop.name == "scf.forall":
        bounds = zip(*(map(expand_index, loop.get_mixed_values(group)) for group in RANGE_OPERAND_GROUPS))
        return [(lower, upper, step) for lower, upper, step in bounds]
    counted_loop = CountedLoop.from_op(loop)
    return [(counted_loop.lower, counted_loop.upper, counted_loop.step)]


def _check_same_bounds(target: Op, source: Op) -> None:
    if target.name != source.name or not (has_trait(target, Trait.COUNTED_LOOP) or target.name == "scf.forall"):
        fail_match(target, f"expected two scf.for, scf.forall or affine.for ops, got {target.name} and {source.name}")
    if target is source or target.parent is not source.parent:
        fail_match(target, "expected two distinct loops in the same block")
    induction_types = [[argument.type for argument in loop.body.arguments[:1]] for loop in (target, source)]
    if _get_bounds(target) != _get_bounds(source) or (
        target.name == "scf.for" and induction_types[0] != induction_types[1]
    ):
        fail_match(target, "cannot prove that the loops have the same bounds and steps")
    if get_property(target, "mapping") != get_property(source, "mapping"):
        fail_match(target, "the loops have different mapping attributes")


def _enumerate_reordering_lags(first_loop: Op, second_loop: Op) -> Iterator[dict[Value, DependenceDistance]]:
    """Yield the iteration distances at which fusion may run `second_loop` before `first_loop`."""
    for first_variable, second_variable, (_, _, step) in zip(
        first_loop.body.arguments, second_loop.body.arguments, _get_bounds(first_loop)
    ):
        yield {second_variable: DependenceDistance(first_variable, None, -step)}
        if first_loop.name == "scf.forall":
            yield {second_variable: DependenceDistance(first_variable, step, None)}


def _check_dependences(first_loop: Op, second_loop: Op, dependences: DependenceAnalysis) -> None:
    if any(second_loop.contains(user) for result in first_loop.results for user in result.users):
        fail_match(second_loop, "it uses a result of the other loop")
    second_effects = list(get_effects(second_loop))
    for lags in _enumerate_reordering_lags(first_loop, second_loop):
        for first_effect in get_effects(first_loop):
            for second_effect in second_effects:
                if not dependences.can_commute(first_effect, second_effect, second_loop, lags):
                    fail_match(
                        second_loop, f"fusion would run {second_effect} before {first_effect} of another iteration"
                    )


def _choose_anchor(first_loop: Op, second_loop: Op, preferred: Op, dependences: DependenceAnalysis) -> Op:
    """Return the loop that keeps its position. The other loop moves to it, past the ops between them."""
    intervening_ops = list(get_ops_between(first_loop, second_loop))
    users = {user.find_ancestor_in(first_loop.block) for result in first_loop.results for user in result.users}
    producers = {value.producer for value in second_loop.operands + second_loop.get_captured_values()}
    for anchor in (preferred, second_loop if preferred is first_loop else first_loop):
        moved_loop, blocking_ops = (first_loop, users) if anchor is second_loop else (second_loop, producers)
        trial_dependences = DependenceAnalysis(set(dependences.assumed_disjoint_pairs))
        effect_pairs = (
            (loop_effect, other_effect)
            for loop_effect in get_effects(moved_loop)
            for op in intervening_ops
            for other_effect in get_effects(op)
        )
        if blocking_ops.isdisjoint(intervening_ops) and all(
            trial_dependences.can_commute(other_effect, loop_effect, moved_loop, {})
            for loop_effect, other_effect in effect_pairs
        ):
            dependences.assumed_disjoint_pairs = trial_dependences.assumed_disjoint_pairs
            return anchor
    fail_match(second_loop, "neither loop can move past the ops between them")
