"""Optimizing each distinct parallel loop and section of a long function once.

A loop is optimized in a scope of its own, which holds only the facts of its `NodeSignature`. The result is thus valid
for every loop with that signature: a repeated layer, or an unchanged layer after an edit of the schedule.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

from nestjit.ir.bounds import Bounds
from nestjit.ir.errors import VerifyError
from nestjit.ir.index import Symbol
from nestjit.loop_ir.ast import (
    Allocate,
    Body,
    Function,
    LoopTemplate,
    Origin,
    ParallelFor,
    Section,
    Statement,
    TemplateInstance,
)
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.signature import NodeSignature
from nestjit.loop_ir.templates import (
    Renamer,
    create_origin_reference,
    expand_instance,
    resolve_origin,
    should_share_loops,
)
from nestjit.loop_ir.unit import LoopUnit
from nestjit.loop_ir.walk import Name, collect_free_names, walk_statements
from nestjit.loop_opt.loop_pass import LoopPass, optimize_unit
from nestjit.support.lru_cache import LruCache
from nestjit.target.cost_model import estimate_extent
from nestjit.target.model import Target


@dataclass(frozen=True)
class _Loop:
    """A statement of the function, or the template of one."""

    statement: ParallelFor | Section
    bounds: Bounds
    signature: NodeSignature
    outer_names: tuple[Name | None, ...]
    """The function's name for each of `signature.names`, if it has one."""
    origins: tuple[Origin, ...]
    """The function's origin for each of `signature.origins`."""

    def find_positions(self, buffers: Container[object]) -> tuple[int, ...]:
        """Return the positions in `signature.names` of the names that are in `buffers`."""
        return tuple([position for position, name in enumerate(self.outer_names) if name in buffers])


@dataclass(frozen=True)
class _OptimizedLoop:
    names: tuple[Name, ...]
    """The new name for each of `NodeSignature.names`."""
    statements: tuple[Statement | LoopTemplate, ...] | None
    """The template, after the allocations that it needs. None if it cannot be shared."""
    memoized_buffers: frozenset[Symbol]


_optimized_loops = LruCache[_OptimizedLoop](capacity=256)


def share_loops(passes: Sequence[LoopPass], body: Body, unit: LoopUnit, target: Target) -> Body:
    """Replace statements of the entry function's `body` by instances of templates, which `passes` optimize."""
    if not should_share_loops(sum(isinstance(each, ParallelFor | Section | TemplateInstance) for each in body)):
        return tuple(expand_instance(statement, unit.scope) for statement in body)
    return tuple(each for statement in body for each in _share_loop(passes, statement, unit, target))


def _share_loop(passes: Sequence[LoopPass], statement: Statement, unit: LoopUnit, target: Target) -> Body:
    loop = _match_loop(statement, scope := unit.scope)
    if loop and not loop.find_positions(scope.result_bytes):  # The stores of a result depend on its other accesses.
        buffer_sets = scope.aliased_buffers, scope.constant_buffers, scope.memoized_buffers
        facts = tuple(map(loop.find_positions, buffer_sets))
        key = loop.signature.key, facts, target, estimate_extent(None)
        optimized = _optimized_loops.get_or_compute(key, partial(_optimize_loop, passes, loop, unit, target))
        if optimized.statements is not None:
            return _instantiate_loop(optimized, loop, scope)
    return (expand_instance(statement, scope),)


def _match_loop(statement: Statement, scope: Scope) -> _Loop | None:
    if isinstance(statement, ParallelFor | Section):
        signature = NodeSignature(statement, scope.bounds)
        return _Loop(statement, scope.bounds, signature, tuple(signature.names), tuple(signature.origins))
    if isinstance(statement, TemplateInstance):
        signature = _compute_template_signature(template := statement.template)
        origins = tuple(resolve_origin(statement.origins, reference) for reference in signature.origins)
        names = tuple(map(statement.bindings.get, signature.names))
        return _Loop(template.statement, template.bounds, signature, names, origins)
    return None


@lru_cache(maxsize=256)
def _compute_template_signature(template: LoopTemplate) -> NodeSignature:
    return NodeSignature(template.statement, template.bounds)


def _optimize_loop(passes: Sequence[LoopPass], loop: _Loop, outer_unit: LoopUnit, target: Target) -> _OptimizedLoop:
    scope, outer_scope, signature = Scope(), outer_unit.scope, loop.signature
    references = {id(each): create_origin_reference(each, index) for index, each in enumerate(signature.origins)}
    renamer = Renamer(scope, {}, lambda origin: references[id(origin)])
    names: tuple[Any, ...] = renamer.rename(tuple(signature.names))
    renamer.copy_ranges(signature.declared_symbols, loop.bounds)
    scope.aliased_buffers.update(names[position] for position in loop.find_positions(outer_scope.aliased_buffers))
    scope.constant_buffers.update(names[position] for position in loop.find_positions(outer_scope.constant_buffers))
    statement = renamer.rename(loop.statement)
    function = Function(outer_unit.function.name, tuple(collect_free_names(statement)), (statement,))
    try:
        function = optimize_unit(passes, LoopUnit(function, scope, outer_unit.function_names), target)
    except VerifyError as error:
        error.location = error.location and loop.origins[error.location.line].location
        raise
    sections = (each.body for each in function.body if isinstance(each, Section))
    # A section's allocations take slots of the function, which differ among instances.
    if any(isinstance(each, Allocate | ParallelFor) for body in sections for each in walk_statements(body)):
        return _OptimizedLoop(names, None, frozenset())
    statements = tuple(
        LoopTemplate(tuple(collect_free_names(each)), each) if isinstance(each, ParallelFor | Section) else each
        for each in function.body
    )
    return _OptimizedLoop(names, statements, frozenset(scope.memoized_buffers))


def _instantiate_loop(optimized: _OptimizedLoop, loop: _Loop, scope: Scope) -> Body:
    names = {name: outer_name for name, outer_name in zip(optimized.names, loop.outer_names) if outer_name}
    renamer = Renamer(scope, names, partial(resolve_origin, loop.origins))
    body = tuple(
        TemplateInstance(each, renamer.rename(each.parameters), loop.origins)
        if isinstance(each, LoopTemplate)
        else renamer.rename(each)
        for each in optimized.statements or ()
    )
    scope.memoized_buffers.update(map(renamer.rename, sorted(optimized.memoized_buffers)))
    return body
