"""The default tolerance of each output of a function, from a backward dataflow slice."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nestjit.dialects import is_registered, lookup_symbol
from nestjit.dialects.structured import as_structured_op
from nestjit.dialects.traits import Trait, has_trait
from nestjit.ir.attributes import SymbolRef
from nestjit.ir.core import Op, Value
from nestjit.ir.dtypes import get_dtype
from nestjit.ir.types import I1, INDEX, ComplexType, FloatType, MemRefType, ShapedType, Type, get_element_type
from nestjit.semantics.floats import get_float_limits

type _Node = tuple[Op | None, Value] | Op
"""A value with the call site of its function (None for the entry function), or a `memref.global`."""


def compute_default_tolerances(function: Op) -> tuple[float, ...]:
    """Return a relative tolerance for each result of `function`, and then for each memref argument.

    It is half the digits of the narrowest float type that flows into the output, because reductions may be
    reassociated. An integer output has tolerance 0.
    """
    graph = _DataflowGraph(function)
    memrefs = [argument for argument in function.body.arguments if isinstance(argument.type, MemRefType)]
    return tuple(
        max(map(_get_type_tolerance, graph.collect_source_types(output))) if _get_type_tolerance(output.type) else 0.0
        for output in (*function.body.terminator.operands, *memrefs)
    )


def _get_type_tolerance(type_: Type) -> float:
    is_inexact = isinstance(get_element_type(type_), FloatType | ComplexType)
    return math.sqrt(get_float_limits(get_dtype(type_)).eps) if is_inexact else 0.0


class _DataflowGraph:
    """Maps each value to the values that it is computed from. A memref represents all values stored to it.

    A callee is analyzed once for each call site, so that its callers do not inherit each other's types.
    """

    def __init__(self, function: Op) -> None:
        self._sources: defaultdict[_Node, list[_Node]] = defaultdict(list)
        self._worklist: list[tuple[Op | None, Op]] = [(None, function)]
        self._visited_calls: set[Op] = set()
        for call_site, callee in self._worklist:
            self._call_site = call_site
            for op in callee.body.walk():
                self._add_op(op)

    def collect_source_types(self, output: Value) -> set[Type]:
        """Return the types in the backward slice of `output`.

        The slice ends at conditions and indices. They select values, and propagate no rounding error into them.
        """
        worklist: list[_Node] = [(None, output)]
        visited, types = set(worklist), set[Type]()
        for node in worklist:
            if isinstance(node, tuple):
                types.add(node[1].type)
                if get_element_type(node[1].type) in (I1, INDEX):
                    continue
            unvisited = set(self._sources[node]) - visited
            visited |= unvisited
            worklist += unvisited
        return types

    def _get_nodes(self, values: Iterable[Value]) -> list[_Node]:
        return [(self._call_site, value) for value in values]

    def _add_dependences(self, targets: Iterable[Value], sources: Iterable[Value]) -> None:
        """Record that each of `targets` is computed from all of `sources`."""
        source_nodes = self._get_nodes(sources)
        for target in self._get_nodes(targets):
            self._sources[target] += source_nodes

    def _add_forwarding(self, targets: Iterable[Value], sources: Iterable[Value]) -> None:
        """Record that each of `targets` may be the corresponding one of `sources`."""
        self._link_nodes(self._get_nodes(targets), self._get_nodes(sources))

    def _link_nodes(self, targets: Sequence[_Node], sources: Sequence[_Node]) -> None:
        """A store through an alias also changes the aliased memref, so an edge to or from a memref goes both ways."""
        for target, source in zip(targets, sources):
            self._sources[target].append(source)
            if any(isinstance(node, Op) or isinstance(node[1].type, MemRefType) for node in (target, source)):
                self._sources[source].append(target)

    def _add_op(self, op: Op) -> None:
        if (view := as_structured_op(op)) is not None:
            outputs = zip(op.results or view.outputs, view.body.terminator.operands)
            for target, source in (*zip(view.body.arguments, view.operands), *outputs):
                self._add_dependences([target], [source])
            retained = [index for index in range(len(op.results)) if not view.overwrites_output(index)]
            self._add_forwarding((op.results[i] for i in retained), (view.outputs[i] for i in retained))
        elif has_trait(op, Trait.REGION_BRANCH):
            self._add_control_flow(op)
        elif has_trait(op, Trait.CALL_LIKE) and not (callee := _resolve_symbol(op, "callee")).body.is_empty:
            self._add_call(op, callee)
        elif op.name == "memref.get_global":
            self._link_nodes(self._get_nodes(op.results), [_resolve_symbol(op, "name")])
        elif not has_trait(op, Trait.TERMINATOR):
            self._add_generic_op(op)

    def _add_call(self, call: Op, callee: Op) -> None:
        self._link_nodes([(call, value) for value in callee.body.arguments], self._get_nodes(call.operands))
        self._link_nodes(self._get_nodes(call.results), [(call, value) for value in callee.body.terminator.operands])
        if call not in self._visited_calls:
            self._visited_calls.add(call)
            self._worklist.append((call, callee))

    def _add_control_flow(self, op: Op) -> None:
        inits = op.get_values("inits")
        terminators = [block.terminator for block in op.blocks if not block.is_empty]
        yielded = [terminator.get_values("operands") for terminator in terminators]
        if op.name == "scf.while":
            before, after = (block.arguments for block in op.blocks)
            edges = [(before, inits), (before, yielded[1]), (after, yielded[0]), (op.results, yielded[0])]
        elif op.name == "scf.parallel":
            edges = [(op.results, inits), (op.results, yielded[0])]
            for result, combiner in zip(op.results, terminators[0].blocks):
                self._add_dependences([result], combiner.terminator.operands)
        else:
            # The terminator of scf.forall yields nothing: its ops write to the loop-carried arguments.
            carried = op.body.arguments[-len(inits) :] if inits else op.results
            edges = [(carried, inits), (op.results, tuple(carried)), *((carried, values) for values in yielded)]
        for targets, sources in edges:
            self._add_forwarding(targets, sources)

    def _add_generic_op(self, op: Op) -> None:
        """Assume that all operands flow into all results, and into the operands that `op` may write."""
        sources = [*op.operands, *(value for block in op.blocks if block.last for value in block.last.operands)]
        is_extern = has_trait(op, Trait.CALL_LIKE) or not is_registered(op.name)
        memrefs = [value for value in op.operands if isinstance(value.type, MemRefType)]
        written = memrefs if is_extern else [*op.get_values("dest"), *op.get_values("outputs")]
        if op.results and not is_extern and op.name != "bufferization.materialize_in_destination":
            written = []  # A destination with value semantics is only read.
        self._add_dependences([*op.results, *written], sources)
        if op.name == "bufferization.to_tensor":
            self._add_forwarding(op.results, memrefs)
        for result in op.results:
            if isinstance(result.type, MemRefType):
                aliased = [value for value in op.operands if isinstance(value.type, ShapedType)]
                self._add_forwarding([result] * len(aliased), aliased)


def _resolve_symbol(op: Op, attribute_name: str) -> Op:
    symbol = lookup_symbol(op, op.get_attribute(attribute_name, SymbolRef).name)
    assert symbol is not None
    return symbol
