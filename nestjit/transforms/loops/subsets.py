"""Hoisting the reads and writes of a loop-invariant subset out of a loop, which then carries the subset's value."""

from collections.abc import Iterator, Sequence

from nestjit.analysis.dependence import DependenceAnalysis, is_same_view
from nestjit.analysis.effects import get_effects
from nestjit.analysis.guards import GUARD
from nestjit.analysis.loops import get_carried_arguments
from nestjit.analysis.subsets import Subset
from nestjit.dialects import Trait, has_trait, is_speculatable
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import MemRefType, TensorType
from nestjit.transforms.canonicalize.iter_args import fold_invariant_iter_args
from nestjit.transforms.loops.invariants import find_invariant_definitions, is_proved_nonempty, skip_if_empty
from nestjit.transforms.rewriter import Rewriter, fail_match


def hoist_subsets(loop: Op, rewriter: Rewriter, *, includes_memrefs: bool = False, may_add_branch: bool = True) -> None:
    """Hoist subsets of the tensors that `loop` carries and, with `includes_memrefs`, vector transfers on memrefs.

    A hoisted access could fault where the loop runs zero times. So a loop that is not proved to run is put in an
    `scf.if`, or without `may_add_branch` is left as it is.
    """
    if not has_trait(loop, Trait.LOOP_LIKE):
        fail_match(loop, "expected a loop-like op")
    if not has_trait(loop, Trait.COUNTED_LOOP) or not (
        is_proved_nonempty(loop) or (may_add_branch and loop.name == "scf.for")
    ):
        return
    while any(_hoist_accesses(loop, accesses, rewriter) for accesses in _find_tensor_candidates(loop)):
        fold_invariant_iter_args(loop, rewriter)
    while includes_memrefs and any(
        _hoist_memref_accesses(loop, accesses, rewriter) for accesses in _find_memref_candidates(loop)
    ):
        pass


def hoist_all_subsets(
    root: Op, rewriter: Rewriter, *, includes_memrefs: bool = False, may_add_branch: bool = True
) -> None:
    for op in reversed(list(root.walk())):
        if has_trait(op, Trait.COUNTED_LOOP):
            hoist_subsets(op, rewriter, includes_memrefs=includes_memrefs, may_add_branch=may_add_branch)


def _find_tensor_candidates(loop: Op) -> Iterator[list[Subset]]:
    """Yield the equivalent accesses of a carried tensor, in order, if all its other accesses are disjoint from them."""
    for position, argument in enumerate(get_carried_arguments(loop)):
        accesses = _collect_accesses(loop, position) if isinstance(argument.type, TensorType) else None
        for write in accesses or ():
            if not write.is_write or write.op.parent is not loop.body:
                continue
            group = [
                access for access in accesses or () if access.op.parent is loop.body and access.is_equivalent(write)
            ]
            if all(access in group or access.is_disjoint(write) for access in accesses or ()):
                yield group


def _collect_accesses(loop: Op, position: int) -> list[Subset] | None:
    """Return the accesses along the updates of a carried tensor, up to the yield, or None if it has other uses."""
    tensor, terminator, accesses = get_carried_arguments(loop)[position], loop.body.terminator, list[Subset]()
    while True:
        updates = []
        for user in tensor.users:
            subset = Subset.from_op(user)
            if subset is not None and not subset.is_write:
                accesses.append(subset)
            elif not has_trait(user, Trait.SHAPE_QUERY) and user.name != GUARD:
                updates.append(user)
        if len(updates) != 1 or updates[0].operands.count(tensor) != 1 or updates[0].parent is not loop.body:
            return None
        [update] = updates
        if update is terminator:
            return accesses if terminator.operands[position] is tensor else None
        if has_trait(update, Trait.COUNTED_LOOP):
            nested_position = update.get_values("inits").index(tensor)
            if (nested_accesses := _collect_accesses(update, nested_position)) is None:
                return None
            accesses, tensor = accesses + nested_accesses, update.results[nested_position]
        elif (subset := Subset.from_op(update)) is not None and subset.base is tensor:
            accesses, tensor = [*accesses, subset], update.result
        else:
            return None


def _find_memref_candidates(loop: Op) -> Iterator[list[Subset]]:
    transfers = [
        subset for op in loop.body if (subset := Subset.from_op(op)) and isinstance(subset.base.type, MemRefType)
    ]
    for read in transfers:
        if not read.is_write:
            group = [
                access for access in transfers if is_same_view(access.base, read.base) and access.is_equivalent(read)
            ]
            yield group if any(access.is_write for access in group) else [read]


def _hoist_memref_accesses(loop: Op, accesses: Sequence[Subset], rewriter: Rewriter) -> bool:
    """Hoist `accesses` if they commute with every other effect of `loop`."""
    analysis, ops = DependenceAnalysis(), [access.op for access in accesses]
    effects = [effect for op in ops for effect in get_effects(op)]
    for other_effect in get_effects(loop):
        if other_effect.op in ops or other_effect.op.name == "cf.assert":
            continue
        other = Subset.from_op(other_effect.op)
        if other is not None and is_same_view(other.base, accesses[0].base) and other.is_disjoint(accesses[0]):
            continue
        if not all(analysis.can_commute(effect, other_effect, loop, {}) for effect in effects):
            return False
    is_hoisted = _hoist_accesses(loop, accesses, rewriter)
    if is_hoisted:
        analysis.record_assumptions()
    return is_hoisted


def _hoist_accesses(loop: Op, accesses: Sequence[Subset], rewriter: Rewriter) -> bool:
    """Replace the equivalent `accesses` with a read before `loop`, a carried value, and a write after `loop`."""
    reads, writes = ([access for access in accesses if access.is_write == flag] for flag in (False, True))
    if not reads or (writes and not reads[0].is_complete and not _has_only_lanewise_uses(reads, writes)):
        return False
    hoisted_accesses = [reads[0], *writes[-1:]]
    is_tensor = isinstance(reads[0].base.type, TensorType)
    operands = [
        value
        for access in hoisted_accesses
        for group in access.op.groups
        for value in access.op.get_values(group)
        if group != "value" and not isinstance(value.type, TensorType)
    ]
    if (definitions := find_invariant_definitions(operands, loop)) is None:
        return False
    skip_if_empty(loop)
    builder = Builder.create_before(loop)
    for definition in definitions:
        builder.insert(definition)
    if not writes:
        builder.insert(reads[0].op)
        return True

    position = _find_carried_position(loop, reads[0].base) if is_tensor else 0
    first_read = builder.insert(
        reads[0].op.clone({reads[0].base: loop.get_values("inits")[position]} if is_tensor else {})
    )
    loop.set_operands(inits=[*loop.get_values("inits"), first_read.result])
    current, final_value = loop.body.add_argument(first_read.result.type), loop.add_result(first_read.result.type)
    last_write = Builder.create_after(loop).insert(writes[-1].op.clone({writes[-1].value: final_value}))
    if is_tensor:
        loop.results[position].replace_uses(last_write.result)
        last_write.set_operands(dest=loop.results[position])
    terminator = loop.body.terminator
    for access in accesses:
        if access.is_write:
            current = (access.op.get_values("value") or access.op.get_values("source"))[0]
            rewriter.replace(access.op, access.op.get_values("dest") if is_tensor else [])
        else:
            rewriter.replace(access.op, [current])
    terminator.set_operands(operands=[*terminator.operands, current])
    return True


def _find_carried_position(loop: Op, tensor: Value) -> int:
    """Return the position of the carried tensor of `loop` that `tensor` is an update of."""
    while (op := tensor.producer) is not None:
        tensor = (
            op.get_values("inits")[tensor.position] if has_trait(op, Trait.COUNTED_LOOP) else op.get_operand("dest")
        )
    return get_carried_arguments(loop).index(tensor)


def _has_only_lanewise_uses(reads: Sequence[Subset], writes: Sequence[Subset]) -> bool:
    """Return whether each lane of `reads` reaches only the same lane of `writes`, so that its padding is irrelevant."""
    write_ops, worklist = [write.op for write in writes], [read.value for read in reads]
    visited = set(worklist)
    while worklist:
        value = worklist.pop()
        for user in value.users:
            if user in write_ops and value not in user.get_values("mask"):
                continue
            if (successors := _get_lanewise_successors(value, user)) is None:
                return False
            worklist += set(successors) - visited
            visited.update(successors)
    return True


def _get_lanewise_successors(value: Value, user: Op) -> Sequence[Value] | None:
    """Return the values that `user` computes from `value` lane by lane, or None if it may mix or observe lanes."""
    is_accumulator = (
        user.get_values("acc") == (value,) and user.operands.count(value) == 1 and user.name != "vector.scan"
    )
    if is_accumulator or ((has_trait(user, Trait.ELEMENTWISE) or user.name == "vector.fma") and is_speculatable(user)):
        return user.results
    parent = user.parent_op
    if user.name == "vector.yield" and parent is not None:
        return parent.results
    loop, group = (parent, "operands") if has_trait(user, Trait.TERMINATOR) else (user, "inits")
    if loop is None or not has_trait(loop, Trait.COUNTED_LOOP):
        return None
    carried = zip(user.get_values(group), get_carried_arguments(loop), loop.results)
    return [successor for operand, *successors in carried if operand is value for successor in successors]
