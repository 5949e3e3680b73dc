"""Loop-invariant code motion."""

from collections.abc import Iterable

from nestjit.dialects import Trait, has_trait, is_pure, is_speculatable, is_terminator
from nestjit.dialects.scalar import INTEGER_PREDICATES
from nestjit.ir.attributes import IntegerAttr
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.errors import TransformError
from nestjit.transforms import build
from nestjit.transforms.conditionals import create_if
from nestjit.transforms.loops.counted import CountedLoop
from nestjit.transforms.rewriter import fail_match


def hoist_invariants(loop: Op) -> None:
    """Hoist the loop-invariant, speculatable ops out of `loop`."""
    if not has_trait(loop, Trait.LOOP_LIKE):
        fail_match(loop, "expected a loop-like op")
    for block in loop.blocks:
        for op in block:
            is_invariant = not any(map(loop.defines, op.operands + op.get_captured_values()))
            if is_invariant and not is_terminator(op) and is_speculatable(op):
                Builder.create_before(loop).insert(op)


def hoist_all_invariants(root: Op) -> None:
    for op in reversed(list(root.walk())):
        if has_trait(op, Trait.LOOP_LIKE) and op is not root:
            hoist_invariants(op)


def find_invariant_definitions(values: Iterable[Value], loop: Op) -> list[Op] | None:
    """Return the pure ops of the body of `loop` that compute `values`, in order, or None if a value may vary."""
    ops, worklist = set[Op](), list(values)
    while worklist:
        value = worklist.pop()
        if not loop.defines(value) or value.producer in ops:
            continue
        op = value.producer
        if op is None or op.parent is not loop.body or op.regions or not is_pure(op):
            return None
        ops.add(op)
        worklist += op.operands
    return [op for op in loop.body if op in ops]


def is_proved_nonempty(loop: Op) -> bool:
    """Return whether the counted `loop` runs at least once, by its bounds or by the `scf.if` of `skip_if_empty`."""
    branch = loop.parent_op
    if branch is not None and branch.name == "scf.if" and loop.parent is branch.body and loop.name == "scf.for":
        comparison = branch.get_operand("condition").producer
        if comparison is not None and comparison.name == "arith.cmpi" and comparison.operands == _get_bounds(loop):
            return comparison.attributes["predicate"] == IntegerAttr(INTEGER_PREDICATES.index(_get_predicate(loop)))
    try:
        counted_loop = CountedLoop.from_op(loop)
    except TransformError:
        return False
    return counted_loop.is_provably_at_most(counted_loop.lower + 1, counted_loop.upper)


def skip_if_empty(loop: Op) -> None:
    """Put the `scf.for` `loop` in an `scf.if` on its running at least once, unless that is proved."""
    if is_proved_nonempty(loop):
        return
    builder = Builder.create_before(loop)
    condition = build.create_cmpi(builder, _get_predicate(loop), *_get_bounds(loop))
    branch = create_if(builder, condition, loop.get_values("inits"))
    for result, branch_result in zip(loop.results, branch.results):
        result.replace_uses(branch_result)
    branch.body.insert(loop, branch.body.terminator)
    branch.body.terminator.set_operands(operands=loop.results)


def _get_bounds(loop: Op) -> list[Value]:
    return [loop.get_operand("lower"), loop.get_operand("upper")]


def _get_predicate(loop: Op) -> str:
    return "ult" if "unsignedCmp" in loop.attributes else "slt"
