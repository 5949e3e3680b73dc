"""Memoization of nests that read only constants, such as those that scale or dequantize embedded weights."""

from collections import Counter
from dataclasses import replace

from nestjit.ir.index import ONE, ZERO, Symbol
from nestjit.ir.types import I64
from nestjit.loop_ir.ast import (
    Access,
    Allocate,
    AsIndex,
    Assign,
    Body,
    Call,
    Compare,
    If,
    Let,
    Load,
    Nest,
    ParallelFor,
    Section,
    Statement,
    Store,
    TemplateInstance,
    VectorType,
)
from nestjit.loop_ir.builder import Scope, build_constant
from nestjit.loop_ir.templates import expand_instance
from nestjit.loop_ir.walk import collect_free_names, find_nodes, walk_statements


def memoize_constant_nests(body: Body, scope: Scope) -> Body:
    """Run each nest that reads only constant buffers in the first call only, and mark its results as constant.

    `body` must be that of the entry function, whose slots persist across calls.
    """
    if not scope.constant_buffers:
        return body
    written_buffers = [_find_written_buffers(statement) for statement in body]
    writer_counts = Counter(buffer for buffers in written_buffers for buffer in buffers)
    temporaries = {node.buffer for node in body if isinstance(node, Allocate) and _is_static_temporary(node, scope)}
    new_body: list[Statement] = []
    for statement, buffers in zip(body, written_buffers):
        is_sole_writer = buffers and buffers <= temporaries and all(writer_counts[buffer] == 1 for buffer in buffers)
        is_loop = isinstance(statement, Section | ParallelFor | TemplateInstance)
        if is_sole_writer and is_loop and not find_nodes(statement, Call):
            sources = set(collect_free_names(statement)) - buffers
            if sources and sources <= scope.constant_buffers:
                scope.constant_buffers |= buffers
                scope.memoized_buffers |= buffers
                new_body += _guard_with_flag(expand_instance(statement, scope), scope)
                continue
        new_body.append(statement)
    return tuple(
        replace(node, lifetime="site") if isinstance(node, Allocate) and node.buffer in scope.constant_buffers else node
        for node in new_body
    )


def _find_written_buffers(statement: Statement) -> set[Symbol]:
    if isinstance(statement, TemplateInstance):
        parameters = _find_written_buffers(statement.template.statement)
        return {each for each in map(statement.bindings.get, parameters) if isinstance(each, Symbol)}
    written, local = set[Symbol](), set[object]()
    for nested in walk_statements((statement,)):
        if isinstance(nested, Nest):
            written.update(output.access.buffer for output in nested.outputs)
        elif isinstance(nested, Store):
            written.add(nested.access.buffer)
        elif isinstance(nested, Allocate | Let | Assign):
            local.add(nested.buffer if isinstance(nested, Allocate) else nested.target)
    return written - local


def _is_static_temporary(allocation: Allocate, scope: Scope) -> bool:
    is_static = all(size.constant is not None for size in allocation.sizes)
    return is_static and allocation.lifetime == "last use" and allocation.buffer not in scope.aliased_buffers


def _guard_with_flag(statement: Statement, scope: Scope) -> Body:
    flag, is_done = Access(VectorType(I64), scope.create_symbol("flag"), ZERO), scope.create_symbol("is_done")

    def guard_body(body: Body) -> Body:
        set_flag = Store(flag, build_constant(I64, 1))
        return Let(is_done, AsIndex(Load(flag))), If(Compare("==", is_done.index, ZERO), (*body, set_flag))

    scope.memoized_buffers.add(flag.buffer)
    allocation = Allocate(flag.buffer, I64, (ONE,), "site")
    if isinstance(statement, Section):
        return allocation, replace(statement, body=guard_body(statement.body))
    return allocation, *guard_body((statement,))
