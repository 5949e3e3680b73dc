"""Splitting a loop of masked vector accesses into a main loop, in which every mask is all true, and a remainder.

Lowering emits each such access twice, under an `If` that tests its mask. The main loop keeps only the unmasked
versions, so its accumulators stay in registers.
"""

from collections.abc import Iterator
from dataclasses import replace

from nestjit.ir.index import Extremum, Index, minimum
from nestjit.loop_ir.ast import Assign, Body, BooleanOp, Compare, Condition, For, If, MaskedLoad, MaskedStore, Statement
from nestjit.loop_ir.builder import Scope, build_and, build_if
from nestjit.loop_ir.walk import collect_definitions, map_bodies, walk, walk_statements


def split_masked_loops(body: Body, scope: Scope) -> Body:
    new_body = list[Statement]()
    for statement in body:
        split_loops = _split_loop(statement, scope) if isinstance(statement, For) else None
        new_body += split_loops or [map_bodies(statement, lambda nested_body: split_masked_loops(nested_body, scope))]
    return tuple(new_body)


def _is_mask_test(statement: Statement) -> bool:
    return isinstance(statement, If) and any(
        isinstance(node, MaskedLoad | MaskedStore) for node in walk(statement.else_body)
    )


def _iter_conjuncts(condition: Condition) -> Iterator[Condition]:
    """Yield conditions whose conjunction is `condition`, with the minima and maxima of clamped sizes taken apart."""
    match condition:
        case BooleanOp("and", operands):
            for operand in operands:
                yield from _iter_conjuncts(operand)
        case Compare("<=", lhs, Index(atom=Extremum() as extremum)) if lhs.constant is not None:
            # An operand that is a constant below `lhs` cannot make a maximum large enough.
            options = [each for each in extremum.operands if each.constant is None or each.offset >= lhs.offset]
            if (extremum.kind == "min" and len(options) == len(extremum.operands)) or (
                extremum.kind == "max" and len(options) == 1
            ):
                for index in (each for each in options if each.constant is None):
                    yield from _iter_conjuncts(Compare("<=", lhs, index))
            else:
                yield condition
        case _:
            yield condition


def _split_loop(loop: For, scope: Scope) -> Body | None:
    """Return the split form of `loop`, or None unless it is an innermost loop with mask tests that can be hoisted."""
    tests = [statement for statement in loop.body if isinstance(statement, If) and _is_mask_test(statement)]
    others = tuple(statement for statement in loop.body if not any(statement is test for test in tests))
    if not tests or any(isinstance(statement, For) for statement in walk_statements(others)):
        return None
    if loop.step.constant is None or not scope.bounds.can_prove_le(0, loop.start):
        return None
    variable, local_names = loop.induction_variable, collect_definitions(loop.body)
    entry_conditions, last_iterations = list[Condition](), [(loop.stop - 1 - loop.start) // loop.step]
    for condition in dict.fromkeys(each for test in tests for each in _iter_conjuncts(test.condition)):
        if not (isinstance(condition, Compare) and condition.predicate == "<=" and condition.lhs.constant is not None):
            return None
        stride = condition.rhs.get_stride(variable)
        if stride is None or stride.constant is None or not local_names.isdisjoint(condition.rhs.symbols):
            return None
        first_value = condition.rhs.substitute({variable: loop.start})
        entry_conditions.append(Compare("<=", condition.lhs, first_value))
        if stride.offset < 0:
            last_iterations.append((first_value - condition.lhs) // (-stride * loop.step))
    split = scope.create_symbol("split")
    main_body = tuple(
        nested
        for statement in loop.body
        for nested in (statement.then_body if isinstance(statement, If) and statement in tests else [statement])
    )
    main_loop = (
        Assign(split, loop.start + (minimum(*last_iterations) + 1) * loop.step),
        replace(loop, stop=split.index, body=main_body),
    )
    has_main_loop = build_and([scope.build_less_equal(loop.start + 1, loop.stop), *entry_conditions])
    return Assign(split, loop.start), *build_if(has_main_loop, main_loop), replace(loop, start=split.index)
