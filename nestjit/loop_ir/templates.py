"""Renaming loops, to turn one into a `LoopTemplate` and back."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from nestjit.ir.bounds import Bounds
from nestjit.ir.errors import Location
from nestjit.ir.index import Index, Symbol
from nestjit.loop_ir.ast import Origin, Program, Statement, TemplateInstance, Variable
from nestjit.loop_ir.builder import Scope
from nestjit.loop_ir.walk import Name, rewrite_nodes
from nestjit.support.pass_manager import is_reported

_MIN_LOOP_COUNT = 8


def should_share_loops(loop_count: int) -> bool:
    """A short function gains too little, and a dump or a timing of the passes should show every loop."""
    return loop_count >= _MIN_LOOP_COUNT and not is_reported()


def create_origin_reference(origin: Origin, index: int) -> Origin:
    return replace(origin, location=Location("", index, 0))


def resolve_origin(origins: Sequence[Origin], reference: Origin) -> Origin:
    assert reference.location
    return origins[reference.location.line]


class Renamer:
    """Maps each name that is not in `names` to a new one of `scope`, and each origin through `map_origin`."""

    def __init__(self, scope: Scope, names: dict[Name, Name], map_origin: Callable[[Origin], Origin]) -> None:
        self._scope, self._names, self._map_origin = scope, names, map_origin

    def rename[Node](self, node: Node) -> Node:
        return rewrite_nodes(node, self._rename_node)

    def copy_ranges(self, symbols: Iterable[Symbol], bounds: Bounds) -> None:
        """Declare the new name of each of `symbols` with the range that it has in `bounds`."""
        for symbol in symbols:
            range_ = bounds.get_range(symbol)
            assert range_
            self._scope.bounds.declare_symbol(*self.rename((symbol, range_.lower, range_.upper)), range_.multiple_of)

    def _rename_node(self, node: Any) -> object:
        node_type = type(node)
        if node_type is Index:
            return node.substitute({symbol: self._map_name(symbol).index for symbol in sorted(node.symbols)})
        if node_type is Symbol or node_type is Variable:
            return self._map_name(node)
        if node_type is Origin:
            return self._map_origin(node)
        return replace(node, origin=self._map_origin(origin)) if (origin := getattr(node, "origin", None)) else node

    def _map_name(self, name: Name) -> Any:
        if name not in self._names:
            self._names[name] = self._scope.copy_name(name)
        return self._names[name]


def create_instance_renamer(instance: TemplateInstance, scope: Scope) -> Renamer:
    return Renamer(scope, instance.bindings, lambda reference: resolve_origin(instance.origins, reference))


def expand_instance(statement: Statement, scope: Scope) -> Statement:
    """Return a copy of the template if `statement` is a `TemplateInstance`, and otherwise `statement`."""
    if not isinstance(statement, TemplateInstance):
        return statement
    template, renamer = statement.template, create_instance_renamer(statement, scope)
    renamer.copy_ranges((each for each in template.bounds.symbols if each not in template.parameters), template.bounds)
    return renamer.rename(template.statement)


def expand_templates(program: Program, scope: Scope) -> Program:
    bodies = (tuple(expand_instance(statement, scope) for statement in each.body) for each in program.functions)
    return Program(tuple(replace(function, body=body) for function, body in zip(program.functions, bodies)))
