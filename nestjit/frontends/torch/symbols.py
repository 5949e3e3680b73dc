"""Evaluating symbolic sizes and scalars in a graph that runs eagerly."""

import math
from typing import Any

import sympy
import torch
from torch.fx import Graph, Node
from torch.utils._sympy.functions import FloorDiv
from torch.utils._sympy.printers import PythonPrinter

from nestjit.frontends.torch.primitives import SYMBOLIC_TYPES, UnsupportedOperatorError


class SymbolTable:
    """Records which node of `graph` has the value of each symbol, as itself or as one of its sizes or strides."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._variables: dict[sympy.Expr, sympy.Symbol] = {}
        """A new symbol for each expression that has a source."""
        self._sources: dict[sympy.Symbol, tuple[Node, str | None, tuple[int, ...]]] = {}
        self._nodes: dict[sympy.Expr, Node] = {}

    def add_source(self, node: Node, example: Any) -> None:
        candidates: list[tuple[Any, str | None, tuple[int, ...]]] = [(example, None, ())]
        if isinstance(example, torch.Tensor) and example.layout == torch.strided:
            candidates += [(size, "size", (dimension,)) for dimension, size in enumerate(example.shape)]
            candidates += [(stride, "stride", (dimension,)) for dimension, stride in enumerate(example.stride())]
            candidates.append((example.storage_offset(), "storage_offset", ()))
        for value, method, arguments in candidates:
            if (
                isinstance(value, SYMBOLIC_TYPES)
                and value.node.expr.free_symbols
                and value.node.expr not in self._variables
            ):
                variable = sympy.Symbol(f"source_{len(self._sources)}", integer=isinstance(value, torch.SymInt) or None)
                self._variables[value.node.expr], self._sources[variable] = variable, (node, method, arguments)

    def can_evaluate(self, value: Any) -> bool:
        return self._express_in_sources(value.node.expr) is not None

    def evaluate_scalar(self, value: Any) -> Node:
        """Return a node that computes the symbolic scalar `value`."""
        expression = self._express_in_sources(value.node.expr)
        if expression is None:
            raise UnsupportedOperatorError(f"the value of {value} does not follow from the graph's inputs")
        return self._evaluate_expression(expression)

    def _express_in_sources(self, expression: sympy.Expr) -> sympy.Expr | None:
        """Return `expression` in terms of the variables of sources, or None.

        A backward graph may have a size such as `2 * s0 + 1` among its inputs, and not `s0` itself.
        """
        if expression in self._variables:
            return self._variables[expression]
        for source, variable in self._variables.items():
            if source.is_integer and (
                unknowns := expression.free_symbols & source.free_symbols - self._variables.keys()
            ):
                offset, term = source.as_independent(*unknowns, as_Add=True)
                scale, factor = term.as_independent(*unknowns, as_Add=False)
                expression = expression.xreplace({factor: FloorDiv(variable - offset, scale)})
        expression = expression.xreplace(self._variables)
        return expression if expression.free_symbols <= self._sources.keys() else None

    def _evaluate_expression(self, expression: sympy.Expr) -> Node:
        if expression in self._nodes:
            return self._nodes[expression]
        if expression in self._sources:
            source, method, arguments = self._sources[expression]
            node = self._graph.call_method(method, (source, *arguments)) if method else source
        else:
            symbols = sorted(expression.free_symbols, key=str)
            function = sympy.lambdify(
                symbols, expression, [{"math": math, "torch": torch}], PythonPrinter(), docstring_limit=0
            )
            function.__module__ = __name__  # FX requires one.
            node = self._graph.call_function(function, tuple(map(self._evaluate_expression, symbols)))
        self._nodes[expression] = node
        return node
