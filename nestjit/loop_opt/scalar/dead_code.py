"""Dead code elimination and single-use inlining, which keep emitted code readable and fast to compile."""

from collections import Counter

from nestjit.loop_ir.ast import (
    Allocate,
    Apply,
    Assign,
    Body,
    Expr,
    For,
    If,
    Let,
    Load,
    ParallelFor,
    Section,
    Statement,
    Store,
    Variable,
)
from nestjit.loop_ir.walk import Name, get_bodies, iter_names, map_bodies, substitute_names, walk

_MAX_INLINED_NODES = 3
"""The maximum number of loads and primitives in an inlined expression."""


def eliminate_dead_code(body: Body) -> Body:
    occurrence_counts = Counter(iter_names(body))
    return _inline_single_uses(_remove_dead_statements(body, occurrence_counts), occurrence_counts)


def _remove_dead_statements(body: Body, occurrence_counts: Counter[Name]) -> Body:
    new_body = []
    for statement in reversed(body):
        statement = map_bodies(statement, lambda nested_body: _remove_dead_statements(nested_body, occurrence_counts))
        defined_name = (
            statement.target
            if isinstance(statement, Let)
            else statement.buffer
            if isinstance(statement, Allocate)
            else None
        )
        is_empty = isinstance(statement, For | ParallelFor | If | Section) and not any(get_bodies(statement))
        if is_empty or (defined_name is not None and occurrence_counts[defined_name] == 1):
            occurrence_counts.subtract(iter_names(statement))
        else:
            new_body.append(statement)
    return tuple(reversed(new_body))


def _inline_single_uses(body: Body, occurrence_counts: Counter[Name]) -> Body:
    """Inline each single-use value into its use, if no store or assignment lies between the two."""
    new_body: list[Statement | None] = []
    candidates: dict[Variable, tuple[int, Expr]] = {}
    for statement in body:
        if isinstance(statement, Let | Assign | Store):
            inlined_values: dict[Variable, Expr] = {}
            for name in iter_names(statement.value) if candidates else ():
                if isinstance(name, Variable) and name in candidates:
                    definition_index, inlined_values[name] = candidates.pop(name)
                    new_body[definition_index] = None
            statement = substitute_names(statement, {}, inlined_values) if inlined_values else statement
        if isinstance(statement, Let):
            target, value = statement.target, statement.value
            is_used_once = isinstance(target, Variable) and occurrence_counts[target] == 2
            if is_used_once and sum(isinstance(node, Load | Apply) for node in walk(value)) <= _MAX_INLINED_NODES:
                candidates[target] = len(new_body), value  # type: ignore[assignment, index]
        else:
            candidates.clear()
        new_body.append(map_bodies(statement, lambda nested_body: _inline_single_uses(nested_body, occurrence_counts)))
    return tuple(statement for statement in new_body if statement is not None)
