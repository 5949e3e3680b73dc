"""Recovering an `scf.for` from the `scf.while` of a lifted loop, so that it can be analyzed and vectorized."""

from collections.abc import Set

from nestjit.dialects.scalar import get_constant_value, get_predicate
from nestjit.ir.builder import Builder
from nestjit.ir.core import Op, Value
from nestjit.ir.types import INDEX, ScalarType
from nestjit.transforms import build


def convert_while_to_for(loop: Op, live_values: Set[Value]) -> dict[Value, Value]:
    """Replace `loop` if it is `while (i < bound) { ...; i += step }`, and return the value for each of its results.

    Its results must have no uses yet. `live_values` contains those that will.
    """
    before, after = loop.blocks
    comparison, forwarded = before.first, before.terminator.get_values("operands")
    if comparison is None or comparison.next is not before.terminator or comparison.name != "arith.cmpi":
        return {}
    variable, upper = comparison.operands
    is_counted = (
        get_predicate(comparison) == "slt"
        and before.terminator.get_operand("condition") is comparison.result
        and variable in forwarded
        and all(value.owner is before for value in forwarded)
        and not loop.defines(upper)
    )
    if not is_counted or loop.results[forwarded.index(variable)] in live_values:
        return {}
    inits, yielded = list(loop.get_values("inits")), list(after.terminator.get_values("operands"))
    increment = yielded.pop(variable.position).producer
    step = _match_step(increment, after.arguments[forwarded.index(variable)], upper)
    if increment is None or step is None or loop.defines(step):
        return {}

    lower = inits.pop(variable.position)
    for_loop = build.create_for_loop(Builder.create_before(loop), lower, upper, step, inits)
    carried = [argument for argument in before.arguments if argument is not variable]
    arguments = dict(zip([variable, *carried], for_loop.body.arguments))
    for_loop.body.terminator.set_operands(operands=yielded)
    for op in after.without_terminator():
        for_loop.body.insert(op, for_loop.body.terminator)
    for value, argument in zip(forwarded, after.arguments):
        argument.replace_uses(arguments[value])
        arguments[value].name = value.name
    results = dict(zip(carried, for_loop.results))
    loop.erase()
    if not increment.result.is_used:
        increment.erase()
    return {result: results[value] for value, result in zip(forwarded, loop.results) if value is not variable}


def _match_step(increment: Op | None, variable: Value, upper: Value) -> Value | None:
    """Return the positive constant that `increment` adds to `variable`, unless the sum could wrap past `upper`."""
    if increment is None or increment.name != "arith.addi" or variable not in increment.operands:
        return None
    lhs, rhs = increment.operands
    step = rhs if lhs is variable else lhs
    amount, bound = get_constant_value(step), get_constant_value(upper)
    assert isinstance(step.type, ScalarType)
    if amount is None or amount < 1 or step.type.width == 1:
        return None
    # `scf.for` over indices is lowered to this form, and no index is near the maximum.
    cannot_wrap = amount == 1 or (step.type == INDEX if bound is None else bound + amount <= 2 ** (step.type.width - 1))
    return step if cannot_wrap else None
