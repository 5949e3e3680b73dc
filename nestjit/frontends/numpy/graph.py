"""The state of one trace: the IR so far, and the Python statements that precede each call of that IR."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

import numpy as np

from nestjit.frontends.numpy.locations import find_user_location, raise_unsupported
from nestjit.ir.bounds import Bounds
from nestjit.ir.builder import Builder
from nestjit.ir.core import Block, Value
from nestjit.ir.errors import Location, OpId
from nestjit.ir.index import Index, Symbol
from nestjit.ir.types import Type

type Dispatch = Callable[[Any, Sequence[Any], Mapping[str, Any]], Any]
"""Traces a call of a NumPy function, given its positional and keyword arguments."""

GUARD_FAILED = object()
"""What the statements of a graph return if it does not apply to a call."""

_ACTIVE_GRAPH: ContextVar[Graph | None] = ContextVar("active_graph", default=None)


class Graph:
    """The *host statements* read the inputs of a call, compute its Python numbers, and check its assumptions."""

    def __init__(self, dispatch: Dispatch) -> None:
        self.dispatch = dispatch
        self.block = Block()
        self.builder = Builder(self.block)
        self.argument_expressions: dict[Value, str] = {}
        """The host expression that is passed for each argument of `block`."""
        self.statements: dict[str, str | None] = {}
        """The host statements in order, each mapped to the variable that it assigns, or to None for a guard."""
        self.namespace: dict[str, Any] = {"np": np, "GUARD_FAILED": GUARD_FAILED}
        """The globals of the host statements."""
        self.bounds = Bounds()
        self.symbol_values: dict[Symbol, Index] = {}
        """Each host variable that is an integer, in terms of the symbols of `nestjit.analysis.indices`."""
        self.has_reshape = self.has_write = False
        """With both, the results may depend on the strides of the inputs, which decide whether a reshape copies."""
        self._results: dict[Hashable, Any] = {}
        self._variables: dict[str, str] = {}
        self._constant_names: dict[int | str, str] = {}
        self._operation_depth = 0

    @contextmanager
    def activate(self) -> Iterator[None]:
        token = _ACTIVE_GRAPH.set(self)
        try:
            yield
        finally:
            _ACTIVE_GRAPH.reset(token)

    @contextmanager
    def enter_operation(self, name: str, location: Location | None = None) -> Iterator[None]:
        """Give new ops the location of the user's call of `name`, unless it is part of an enclosing operation."""
        if not self._operation_depth and (location := location or find_user_location()):
            self.builder.location = replace(location, op_id=OpId(name, 0))
        self._operation_depth += 1
        try:
            yield
        finally:
            self._operation_depth -= 1

    def memoize[Result](self, key: Hashable, compute: Callable[[], Result]) -> Result:
        """Return the result of a pure operation, so that equal operations give the same object."""
        if key not in self._results:
            self._results[key] = compute()
        result: Result = self._results[key]
        return result

    def add_argument(self, expression: str, type_: Type, name: str | None = None) -> Value:
        argument = self.block.add_argument(type_)
        argument.name, self.argument_expressions[argument] = name, expression
        return argument

    def add_guard(self, condition: str) -> None:
        self.statements[f"if not ({condition}): return GUARD_FAILED"] = None

    def assign_variable(self, expression: str) -> str:
        """Return the host variable that holds `expression`."""
        name = self._variables.setdefault(expression, f"v{len(self._variables)}")
        self.statements[f"{name} = {expression}"] = name
        return name

    def bind_constant(self, value: object) -> str:
        """Return the name of `value` in `namespace`. User data reaches the host statements only in this way."""
        name = self._constant_names.setdefault(
            value if type(value) is str else id(value), f"c{len(self._constant_names)}"
        )
        self.namespace[name] = value
        return name


def find_graph() -> Graph | None:
    return _ACTIVE_GRAPH.get()


def get_graph() -> Graph:
    return find_graph() or raise_unsupported("a traced value was used after its function returned; return it instead")
