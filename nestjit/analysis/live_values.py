"""The values whose contents can reach a function result or a side effect. A rewrite may delete any other."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nestjit.analysis.effects import get_effects
from nestjit.analysis.loops import get_carried_arguments
from nestjit.dialects import Trait, has_trait
from nestjit.dialects.structured import as_structured_op
from nestjit.ir.core import Op, Value


def has_side_effect(op: Op) -> bool:
    return any(effect.kind in ("write", "unknown") for effect in get_effects(op))


def find_live_values(functions: Sequence[Op], callees: Mapping[Op, Op]) -> set[Value]:
    """Return the live values of `functions`. `callees` maps each call of a defined function to that function."""
    dependencies: dict[Value, list[Value]] = defaultdict(list)
    worklist: list[Value] = []
    for op in (op for function in functions for op in function.body.walk()):
        if op in callees:
            for argument, operand in zip(callees[op].body.arguments, op.operands):
                dependencies[argument].append(operand)
            continue
        for value, sources in _get_forwarded_values(op):
            dependencies[value] += sources
        required_operands = _get_required_operands(op)
        for result in op.results:
            dependencies[result] += required_operands
        if op.name == "func.return" or has_side_effect(op):
            worklist += required_operands
    live_values: set[Value] = set()
    while worklist:
        if (value := worklist.pop()) not in live_values:
            live_values.add(value)
            worklist += dependencies.get(value, ())
    return live_values


def _get_forwarded_values(op: Op) -> Iterator[tuple[Value, list[Value]]]:
    """Yield each result or block argument of `op` that can be deleted by itself, with the values that it receives."""
    if (view := as_structured_op(op)) is not None:
        yield from ((argument, [operand]) for argument, operand in zip(view.body.arguments, view.operands))
        for position, (result, yielded) in enumerate(zip(op.results, op.body.terminator.operands)):
            yield result, [yielded] if view.overwrites_output(position) else [yielded, view.outputs[position]]
            yield view.get_output_argument(position), [yielded]
    elif has_trait(op, Trait.COUNTED_LOOP):
        carried_values = zip(op.results, get_carried_arguments(op), op.get_values("inits"), op.body.terminator.operands)
        for result, argument, *sources in carried_values:
            yield from ((result, sources), (argument, sources))
    elif has_trait(op, Trait.NON_REPETITIVE_REGIONS):
        yield from (
            (result, [block.terminator.operands[position] for block in op.blocks])
            for position, result in enumerate(op.results)
        )


def _get_required_operands(op: Op) -> list[Value]:
    """Return the values that `op` reads regardless of which of its results are used."""
    if has_trait(op, Trait.SHAPE_QUERY):
        return list(op.get_values("index"))
    if as_structured_op(op) is not None:
        return [] if op.results else op.body.terminator.operands
    if has_trait(op, Trait.COUNTED_LOOP) or has_trait(op, Trait.NON_REPETITIVE_REGIONS):
        return [value for group in op.groups if group != "inits" for value in op.get_values(group)]
    terminator_ops = (nested_op for block in op.blocks if block.last for nested_op in block.last.walk())
    return op.operands + [value for nested_op in terminator_ops for value in nested_op.operands]
