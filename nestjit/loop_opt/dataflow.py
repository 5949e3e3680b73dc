"""The dependence of a nest's values on its axes, and nest normalization."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from nestjit.analysis.contraction import match_multiply_accumulate
from nestjit.ir.index import ZERO, Index, Symbol
from nestjit.loop_ir.ast import (
    Access,
    Apply,
    Axis,
    Body,
    Broadcast,
    Check,
    Expr,
    Let,
    Load,
    MaskedLoad,
    Nest,
    Output,
    Prefetch,
    Shuffle,
    Statement,
    Variable,
)
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import Name, find_nodes, iter_names, substitute_names, walk

OLD_ELEMENT = Symbol("old element")
"""A pseudo-axis of every value that reads an output's old element, which changes in each iteration."""


class Dataflow:
    """The dataflow of a nest whose body contains only `Let`, `Check` and `Prefetch`."""

    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        induction_variables = frozenset(axis.induction_variable for axis in nest.axes)
        self._axes: dict[Name, frozenset[Symbol]] = {
            induction_variable: frozenset([induction_variable]) for induction_variable in induction_variables
        }
        self._axes.update(
            (output.accumulator, induction_variables | {OLD_ELEMENT}) for output in nest.outputs if output.accumulator
        )
        self._definitions: dict[Name, object] = {}
        for statement in nest.body:
            if isinstance(statement, Let):
                self._axes[statement.target] = self.get_dependent_axes(statement.value)
                self._definitions[statement.target] = statement.value

    def get_dependent_axes(self, node: object) -> frozenset[Symbol]:
        """Return the induction variables that `node` depends on."""
        return frozenset().union(*(self._axes.get(name, ()) for name in iter_names(node)))

    def get_definition(self, value: Expr) -> object:
        """Return the expression that defines `value`, following chains of `Let`."""
        resolved: object = value
        while isinstance(resolved, Variable) and resolved in self._definitions:
            resolved = self._definitions[resolved]
        return resolved

    def match_operands(self, value: Expr, *primitives: str) -> tuple[Expr, ...] | None:
        resolved = self.get_definition(value)
        return resolved.operands if isinstance(resolved, Apply) and resolved.primitive in primitives else None

    def match_product(self, output: Output) -> tuple[Expr, ...] | None:
        """Return `(lhs, rhs)` if `output` is a sum of `lhs * rhs`, and None otherwise."""
        return match_multiply_accumulate(output.combiner, [output.value], self.match_operands)

    def get_reduction_axes(self, output: Output) -> list[Axis]:
        """Return the axes that the offset of `output` does not depend on."""
        return [axis for axis in self.nest.axes if axis.induction_variable not in output.access.offset.symbols]


def is_straight_line(nest: Nest) -> bool:
    """Return whether the body of `nest` has no control flow, no stores and only scalar values."""
    return all(isinstance(statement, Let | Check | Prefetch) for statement in nest.body) and not any(
        isinstance(node, MaskedLoad | Shuffle)
        or (isinstance(node, Apply | Broadcast | Load) and node.type.element_count > 1)
        for node in walk((nest.body, nest.outputs))
    )


def get_backward_slice(body: Body, roots: object) -> Body:
    """Return the checks and prefetches of the straight-line `body`, with the `Let`s that they and `roots` depend on."""
    live_names, live_statements = set(iter_names(roots)), list[Statement]()
    for statement in reversed(body):
        if not isinstance(statement, Let) or statement.target in live_names:
            live_names.update(iter_names(statement))
            live_statements.append(statement)
    return tuple(reversed(live_statements))


def eliminate_common_subexpressions(nest: Nest) -> Nest:
    """Remove each `Let` and `Check` of the straight-line `nest` that repeats an earlier value or condition."""
    indices, values, body = dict[Symbol, Index](), dict[Variable, Expr](), list[Statement]()
    # The keys are text, because `==` does not distinguish the constants 0.0 and -0.0.
    definitions, conditions = dict[str, Name](), set[str]()
    for statement in nest.body:
        statement = substitute_names(statement, indices, values)
        if isinstance(statement, Let):
            target, original = statement.target, definitions.setdefault(repr(statement.value), statement.target)
            if original is not target:
                if isinstance(target, Symbol) and isinstance(original, Symbol):
                    indices[target] = original.index
                elif isinstance(target, Variable) and isinstance(original, Variable):
                    values[target] = original
                continue
        elif isinstance(statement, Check):
            if (condition := repr(statement.condition)) in conditions:
                continue
            conditions.add(condition)
        body.append(statement)
    return replace(nest, body=tuple(body), outputs=substitute_names(nest.outputs, indices, values))


def collect_accesses(nest: Nest) -> list[Access]:
    return find_nodes((nest.body, nest.outputs), Access)


def normalize_nest(nest: Nest, scope: Scope) -> Nest:
    """Remove dead statements and unit axes from `nest`, and coalesce adjacent axes whose strides are compatible."""
    axes, (body, outputs) = coalesce_axes(nest.axes, (get_backward_slice(nest.body, nest.outputs), nest.outputs), scope)
    return replace(nest, axes=axes, body=body, outputs=outputs)


def coalesce_axes[Node](axes: Sequence[Axis], node: Node, scope: Scope) -> tuple[tuple[Axis, ...], Node]:
    """Return as few axes as give the iterations of `axes` over `node`, and `node` in terms of them."""
    unit_axes = {axis.induction_variable: 0 for axis in axes if scope.bounds.can_prove_le(axis.extent, 1)}
    node = substitute_names(node, unit_axes) if unit_axes else node
    new_axes = [axis for axis in axes if axis.induction_variable not in unit_axes]
    # Coalescing only adjacent axes preserves the iteration order, which a reduction without a combiner requires.
    for axis_index in reversed(range(1, len(new_axes))):
        outer_axis, inner_axis = new_axes[axis_index - 1 : axis_index + 1]
        if _can_coalesce(outer_axis, inner_axis, find_nodes(node, Index)):
            axis = scope.create_axis(inner_axis.induction_variable.text, outer_axis.extent * inner_axis.extent)
            indices = {
                outer_axis.induction_variable: ZERO,
                inner_axis.induction_variable: axis.induction_variable.index,
            }
            node, new_axes[axis_index - 1 : axis_index + 1] = substitute_names(node, indices), [axis]
    return tuple(new_axes), node


def _can_coalesce(outer_axis: Axis, inner_axis: Axis, indices: Iterable[Index]) -> bool:
    for index in indices:
        stride = index.get_stride(inner_axis.induction_variable)
        if stride is None or index.get_stride(outer_axis.induction_variable) != stride * inner_axis.extent:
            return False
    return True
