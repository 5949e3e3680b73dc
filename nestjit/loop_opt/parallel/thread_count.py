"""The maximum profitable thread count of each parallel loop. With dynamic sizes, it is computed at run time."""

from dataclasses import replace

from nestjit.ir.index import ONE, ZERO, Atom, Extremum, Index, product
from nestjit.loop_ir.ast import Access, Apply, Assign, Body, Call, For, If, Load, Nest, ParallelFor, Statement, While
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import collect_definitions, find_nodes, get_bodies, map_bodies, walk, walk_statements
from nestjit.target.cost_model import THREAD_START_CYCLES, UNLIMITED_THREAD_COUNT, estimate_body_instructions
from nestjit.target.model import Target


def limit_thread_counts(body: Body, scope: Scope, target: Target) -> Body:
    new_body = list[Statement]()
    for statement in body:
        if isinstance(statement, ParallelFor):
            new_body += _add_serial_fallback(_limit_by_cost(statement, target), scope)
        else:
            new_body.append(map_bodies(statement, lambda nested_body: limit_thread_counts(nested_body, scope, target)))
    return tuple(new_body)


def _add_serial_fallback(loop: ParallelFor, scope: Scope) -> Body:
    """Limit `loop` to one thread when its run-time alias check fails."""
    if loop.independence_condition is None:
        return (loop,)
    thread_count, max_thread_count = (
        scope.create_symbol("threads"),
        loop.max_threads or Index.from_value(UNLIMITED_THREAD_COUNT),
    )
    selection = If(loop.independence_condition, (Assign(thread_count, max_thread_count),), (Assign(thread_count, ONE),))
    return selection, replace(loop, max_threads=thread_count.index)


def _limit_by_cost(loop: ParallelFor, target: Target) -> ParallelFor:
    """Limit `loop` to the threads that its estimated cost amortizes, if that cost is known before the loop."""
    if any(isinstance(statement, While | Call) for statement in walk_statements(loop.body)):
        return loop
    lane_count = target.get_lane_count(4)
    cost = _estimate_lane_instructions(loop.body, lane_count)
    # A tile size is a minimum that is largest in the first iteration. No other loop-variant term can be estimated.
    first_iteration = {axis.induction_variable: 0 for axis in loop.axes}
    cost = cost.map_atoms(lambda atom: atom.index.substitute(first_iteration) if _is_minimum(atom) else atom.index)
    if not cost.symbols.isdisjoint(collect_definitions(loop)):
        return loop
    thread_count = cost * product(axis.extent for axis in loop.axes) // (THREAD_START_CYCLES * lane_count)
    is_unlimited = (thread_count.constant or 0) >= UNLIMITED_THREAD_COUNT
    return loop if is_unlimited else replace(loop, max_threads=thread_count)


def _is_minimum(atom: Atom) -> bool:
    return isinstance(atom, Extremum) and atom.kind == "min"


def _estimate_lane_instructions(body: Body, lane_count: int) -> Index:
    """Estimate the instructions of `body`, summed over lanes. A scalar instruction occupies all `lane_count` lanes."""
    total = ZERO
    for statement in body:
        if isinstance(statement, Nest):
            total += product(axis.extent for axis in statement.axes) * _estimate_instructions(statement)
        elif nested_bodies := get_bodies(statement):
            trip_count = (statement.stop - statement.start) // statement.step if isinstance(statement, For) else 1
            costs = (_estimate_lane_instructions(nested_body, lane_count) for nested_body in nested_bodies)
            total += sum(costs, ZERO) * trip_count
        else:
            total += _estimate_instructions(statement) * max(lane_count, _count_widest_elements(statement))
    return total


def _count_widest_elements(statement: Statement) -> int:
    return max((node.type.element_count for node in walk(statement) if isinstance(node, Apply | Access)), default=1)


def _estimate_instructions(statement: Statement) -> int:
    arithmetic_count = estimate_body_instructions(node.primitive for node in find_nodes(statement, Apply))
    return 1 + len(find_nodes(statement, Load)) + arithmetic_count
