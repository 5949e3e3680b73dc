"""Insertion of the interrupt polls that let Ctrl-C stop a long-running loop.

A poll is a load and a not-taken branch. An innermost loop with a strided memory access gets none, since the array size
bounds its duration. Any other long innermost loop is strip-mined, so that LLVM can still vectorize it.
"""

import math
from dataclasses import replace

from nestjit.ir.index import ONE, ZERO, maximum, minimum, product
from nestjit.loop_ir.ast import Access, Body, Call, For, Let, Once, ParallelFor, PollInterrupt, Statement, While
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import find_nodes, get_bodies, map_bodies

_MAX_UNPOLLED_STATEMENTS = 1 << 22
"""The number of statements that may execute without a poll: at most about 0.1 seconds."""
_STRIP_ITERATIONS = 1 << 16
_MAX_STRIP_MINED_DEPTH = 16
"""Strip-mining adds a loop, and Python limits their nesting."""


def insert_interrupt_polls(body: Body, scope: Scope) -> Body:
    return _insert_in_body(body, scope, 0)[0]


def _insert_in_body(body: Body, scope: Scope, depth: int) -> tuple[Body, float]:
    """Return `body` with polls, and an upper bound on the number of statements that it executes."""
    results = [_insert_in_statement(statement, scope, depth) for statement in body]
    return tuple(statement for statement, _ in results), sum(cost for _, cost in results)


def _insert_in_statement(statement: Statement, scope: Scope, depth: int) -> tuple[Statement, float]:
    # Other threads wait for its completion, so it must not be interrupted.
    if isinstance(statement, Once):
        return statement, 1
    cost, is_loop = 1.0, isinstance(statement, For | ParallelFor | While)

    def insert_in_nested(body: Body) -> Body:
        nonlocal cost
        body, body_cost = _insert_in_body(body, scope, depth + is_loop)
        cost += body_cost
        return body

    statement = map_bodies(statement, insert_in_nested)
    if not isinstance(statement, For | ParallelFor | While):
        return statement, cost
    cost *= _bound_trip_count(statement, scope)
    if cost <= _MAX_UNPOLLED_STATEMENTS:
        return statement, cost
    if isinstance(statement, For) and not _has_loop_or_call(statement.body):
        if _has_strided_access(statement):
            return statement, cost
        has_small_step = 0 < (statement.step.constant or 0) <= _STRIP_ITERATIONS
        if has_small_step and depth < _MAX_STRIP_MINED_DEPTH and scope.bounds.can_prove_le(0, statement.start):
            return _strip_mine(statement, scope), cost
    return replace(statement, body=(PollInterrupt(), *statement.body)), cost


def _bound_trip_count(loop: For | ParallelFor | While, scope: Scope) -> float:
    if isinstance(loop, While):
        return math.inf
    if isinstance(loop, ParallelFor):
        extent, step = product(axis.extent for axis in loop.axes), 1
    else:
        extent, step = loop.stop - loop.start, loop.step.constant or 1
    max_extent = scope.bounds.compute_upper_bound(extent)
    return math.inf if max_extent is None else max(1, min(max_extent, 2**64) / step)


def _has_loop_or_call(body: Body) -> bool:
    return any(
        isinstance(statement, For | ParallelFor | While | Call) or any(map(_has_loop_or_call, get_bodies(statement)))
        for statement in body
    )


def _has_strided_access(loop: For) -> bool:
    """Return whether every iteration accesses a new element of some buffer."""
    unconditional = [statement for statement in loop.body if not get_bodies(statement)]
    return any(
        access.offset.get_stride(loop.induction_variable) not in (None, ZERO)
        for access in find_nodes(unconditional, Access)
    )


def _strip_mine(loop: For, scope: Scope) -> For:
    """Strip-mine `loop`, with a poll in each strip. `loop.start` must be non-negative, so that no bound overflows."""
    span = loop.step.offset * _STRIP_ITERATIONS
    strip_count = (maximum(loop.stop, loop.start) - loop.start).ceildiv(span)
    strip, start = scope.create_induction_variable("strip", ZERO, strip_count, ONE), scope.create_symbol("strip_start")
    inner_loop = replace(loop, start=start.index, stop=start.index + minimum(loop.stop - start.index, span))
    return For(
        strip, ZERO, strip_count, ONE, (PollInterrupt(), Let(start, loop.start + strip.index * span), inner_loop)
    )
