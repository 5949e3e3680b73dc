"""Hoisting of the bounds checks of affine subscripts out of innermost loops.

A guard before the loop tests each subscript at the first and the last iteration. Each check in the loop passes if the
guard does, so LLVM unswitches a copy of the loop that has no checks and can be vectorized. If the guard fails, the loop
runs with its checks up to the failing iteration, so the error and all earlier side effects are unchanged.
"""

from dataclasses import replace

from nestjit.ir.index import ZERO, Index, minimum
from nestjit.loop_ir.ast import Body, Check, Compare, For, Let, Statement
from nestjit.loop_ir.builder import Scope, build_or
from nestjit.loop_ir.ranges import MAX_ELEMENT_COUNT
from nestjit.loop_ir.walk import collect_definitions, map_bodies, walk_statements

_MAX_MAGNITUDE = 2**30
"""The limit on induction variables and strides under which no subscript can wrap between the loop bounds."""


def hoist_bounds_checks(body: Body, scope: Scope) -> Body:
    new_body = list[Statement]()
    for statement in body:
        if isinstance(statement, For) and not any(
            isinstance(nested, For) for nested in walk_statements(statement.body)
        ):
            new_body += _hoist_from_loop(statement, scope)
        else:
            new_body.append(map_bodies(statement, lambda nested_body: hoist_bounds_checks(nested_body, scope)))
    return tuple(new_body)


def _hoist_from_loop(loop: For, scope: Scope) -> Body:
    checks = [statement for statement in loop.body if isinstance(statement, Check) and statement.is_bounds_check]
    loop_variant_names = collect_definitions(loop.body) if checks else set()
    affine_checks = [
        check
        for check in checks
        if check.values[0].get_stride(loop.induction_variable) is not None
        and all(loop_variant_names.isdisjoint(value.symbols) for value in check.values)
        and loop.induction_variable not in check.values[1].symbols
    ]
    if not affine_checks or loop.step.constant is None:
        return (loop,)
    margins = [loop.start + _MAX_MAGNITUDE, _MAX_MAGNITUDE - loop.stop]
    endpoints = loop.start, loop.start + (loop.stop - 1 - loop.start) // loop.step * loop.step
    for subscript, size in (check.values for check in affine_checks):
        stride = subscript.split(loop.induction_variable)[0]
        margins += [_MAX_MAGNITUDE - stride, _MAX_MAGNITUDE + stride]
        for endpoint_subscript in (subscript.substitute({loop.induction_variable: endpoint}) for endpoint in endpoints):
            # The third margin guards against overflow in the second.
            margins += [endpoint_subscript, size - 1 - endpoint_subscript, MAX_ELEMENT_COUNT - endpoint_subscript]
    min_margin = minimum(*(margin for margin in margins if not _is_nonnegative_constant(margin)), 0)
    margin = scope.create_symbol("margin")
    is_safe = Compare("<=", ZERO, margin.index)
    body = (
        replace(statement, condition=build_or([is_safe, statement.condition]))
        if statement in affine_checks
        else statement
        for statement in loop.body
    )
    return Let(margin, min_margin), replace(loop, body=tuple(body))


def _is_nonnegative_constant(margin: Index) -> bool:
    return margin.constant is not None and margin.offset >= 0
