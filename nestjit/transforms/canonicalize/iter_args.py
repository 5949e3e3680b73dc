"""Removal of redundant iter_args and shared outputs of loops, and propagation of static sizes into their types."""

from collections.abc import Collection, Sequence

from nestjit.analysis.effects import is_read_only
from nestjit.analysis.guards import contains_guard
from nestjit.analysis.indices import find_shape_source
from nestjit.analysis.loops import find_parallel_insertions, get_carried_arguments, get_induction_variables
from nestjit.dialects import Trait
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.transforms import build
from nestjit.transforms.rewrite_utils import get_defining_op, is_valid, skip_generalizing_cast
from nestjit.transforms.rewriter import PatternSet, Rewriter

ITER_ARG_PATTERNS = PatternSet()


def erase_iter_args(loop: Op, indices: Collection[int]) -> bool:
    """Erase the iter_args at `indices`, whose arguments and results must be unused. Return whether there were any."""
    if not indices:
        return False
    remaining_indices = [index for index in range(len(loop.results)) if index not in indices]
    iter_args = get_carried_arguments(loop)
    loop.body.arguments = get_induction_variables(loop) + [iter_args[index] for index in remaining_indices]
    loop.results = [loop.results[index] for index in remaining_indices]
    loop.set_operands(inits=[loop.get_values("inits")[index] for index in remaining_indices])
    if loop.name != "scf.forall":
        loop.body.terminator.set_operands(
            operands=[loop.body.terminator.operands[index] for index in remaining_indices]
        )
    return True


@ITER_ARG_PATTERNS.register(*Trait.COUNTED_LOOP.op_names)
def fold_invariant_iter_args(op: Op, rewriter: Rewriter) -> bool:
    """Replace each loop-invariant iter_arg with its init, and each duplicate iter_arg with the first occurrence."""
    inits = op.get_values("inits")
    iter_args = get_carried_arguments(op)
    yielded = op.body.terminator.operands
    invariant_indices = _find_invariant_iter_args(inits, iter_args, yielded)
    replacements = {index: (inits[index], inits[index]) for index in invariant_indices}
    first_indices: dict[tuple[Value, Value], int] = {}
    for index in range(len(inits)):
        if (
            index not in invariant_indices
            and (first_index := first_indices.setdefault((inits[index], yielded[index]), index)) != index
        ):
            replacements[index] = iter_args[first_index], op.results[first_index]
    for index, (new_argument, new_result) in replacements.items():
        iter_args[index].replace_uses(new_argument)
        op.results[index].replace_uses(new_result)
    return erase_iter_args(op, replacements)


def _find_invariant_iter_args(inits: Sequence[Value], iter_args: Sequence[Value], yielded: Sequence[Value]) -> set[int]:
    """Return the indices of the iter_args that always equal their init, by optimistic fixed-point iteration."""
    invariant_indices = set(range(len(inits)))
    while True:
        assumed_values = {iter_args[index]: inits[index] for index in invariant_indices}
        variant_indices = {
            index
            for index in invariant_indices
            if assumed_values.get(yielded[index], yielded[index]) is not inits[index]
        }
        if not variant_indices:
            return invariant_indices
        invariant_indices -= variant_indices


def find_dead_iter_args(op: Op, candidates: Collection[int]) -> list[int]:
    """Return the indices in `candidates` whose iter_args are used only to compute one another."""
    if not candidates:
        return []
    iter_args = get_carried_arguments(op)
    yielded = dict(zip(iter_args, op.body.terminator.operands))
    live_ops = {
        body_op for body_op in op.body.without_terminator() if not is_read_only(body_op) or contains_guard(body_op)
    }
    worklist = [value for index, value in enumerate(iter_args) if index not in candidates]
    worklist += [value for body_op in live_ops for value in body_op.operands + body_op.get_captured_values()]
    while worklist:
        value = worklist.pop()
        if value in yielded:
            worklist.append(yielded.pop(value))
        elif (body_op := value.producer) is not None and body_op.parent is op.body and body_op not in live_ops:
            live_ops.add(body_op)
            worklist += body_op.operands + body_op.get_captured_values()
    return [index for index, value in enumerate(iter_args) if value in yielded]


@ITER_ARG_PATTERNS.register(*Trait.COUNTED_LOOP.op_names)
def drop_dead_iter_args(op: Op, rewriter: Rewriter) -> bool:
    dead_indices = find_dead_iter_args(op, [index for index, result in enumerate(op.results) if not result.is_used])
    for index in dead_indices:
        get_carried_arguments(op)[index].replace_uses(op.get_values("inits")[index])
    return erase_iter_args(op, dead_indices)


@ITER_ARG_PATTERNS.register("scf.forall")
def drop_dead_shared_outputs(op: Op, rewriter: Rewriter) -> bool:
    dead_indices = []
    for index, (init, shared_output, result) in enumerate(
        zip(op.get_values("inits"), get_carried_arguments(op), op.results)
    ):
        if not result.is_used or not find_parallel_insertions(op, shared_output):
            for insertion in find_parallel_insertions(op, shared_output):
                rewriter.erase(insertion)
            shared_output.replace_uses(init)
            result.replace_uses(init)
            dead_indices.append(index)
    return erase_iter_args(op, dead_indices)


@ITER_ARG_PATTERNS.register("scf.for", "scf.forall")
def fold_cast_into_iter_arg(op: Op, rewriter: Rewriter) -> bool:
    """Fold a `tensor.cast` of an init into the loop, if the loop preserves the shape of that iter_arg."""
    inits = list(op.get_values("inits"))
    terminator = op.body.terminator
    for index, (init, iter_arg, result) in enumerate(zip(inits, get_carried_arguments(op), op.results)):
        refined_init = skip_generalizing_cast(init) if get_defining_op(init, "tensor.cast") else init
        if refined_init.type == init.type or find_shape_source(iter_arg) is not init:
            continue
        insertions = find_parallel_insertions(op, iter_arg) if op.name == "scf.forall" else []
        iter_arg.type = result.type = refined_init.type
        if not all(map(is_valid, insertions)):
            iter_arg.type = result.type = init.type
            continue
        for retyped, builder in (
            (iter_arg, Builder(op.body, op.body.first, op.location)),
            (result, Builder.create_after(op)),
        ):
            other_users = set(retyped.users).difference(insertions)
            retyped.replace_uses(build.create_cast(builder, retyped, init.type), other_users.__contains__)
        if op.name == "scf.for":
            yielded = terminator.operands
            yielded[index] = build.create_cast(Builder.create_before(terminator), yielded[index], refined_init.type)
            terminator.set_operands(operands=yielded)
        op.set_operands(inits=[*inits[:index], refined_init, *inits[index + 1 :]])
        return True
    return False
