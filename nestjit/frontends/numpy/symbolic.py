"""Sizes and Python numbers that vary between calls. The host statements compute them, with Python's own semantics."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from nestjit.frontends.numpy.graph import find_graph, get_graph
from nestjit.ir.index import Index, Symbol

type Size = Any
"""An `int` or an integer `Symbolic`. Both have the operators of `int`."""
type Shape = tuple[Size, ...]

_INDEX_OPERATORS = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | complex | np.number | np.bool_ | Symbolic)


def _define_operator(function: Callable[..., Any], token: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply_operator(self: Symbolic, other: object) -> Any:
        if not is_number(other):
            return NotImplemented
        operands = (other, self) if is_reflected else (self, other)
        return _apply_operator(function, token, *operands)

    return apply_operator


def _define_operator_pair(function: Callable[..., Any], token: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _define_operator(function, token), _define_operator(function, token, is_reflected=True)


def _define_call(function: Any) -> Callable[..., Any]:
    return lambda *operands: call_on_host(function, operands)


class Symbolic:
    """A number with the value `example` in this trace. Each use that needs its value adds a guard."""

    def __init__(self, expression: str, example: Any, index: Index | None = None) -> None:
        self.expression, self.example = expression, example
        self.index = index
        """For an `int`, the polynomial over host variables."""

    __add__, __radd__ = _define_operator_pair(operator.add, "+")
    __sub__, __rsub__ = _define_operator_pair(operator.sub, "-")
    __mul__, __rmul__ = _define_operator_pair(operator.mul, "*")
    __truediv__, __rtruediv__ = _define_operator_pair(operator.truediv, "/")
    __floordiv__, __rfloordiv__ = _define_operator_pair(operator.floordiv, "//")
    __mod__, __rmod__ = _define_operator_pair(operator.mod, "%")
    __pow__, __rpow__ = _define_operator_pair(operator.pow, "**")
    __lshift__, __rlshift__ = _define_operator_pair(operator.lshift, "<<")
    __rshift__, __rrshift__ = _define_operator_pair(operator.rshift, ">>")
    __and__, __rand__ = _define_operator_pair(operator.and_, "&")
    __or__, __ror__ = _define_operator_pair(operator.or_, "|")
    __xor__, __rxor__ = _define_operator_pair(operator.xor, "^")
    __eq__, __ne__ = _define_operator(operator.eq, "=="), _define_operator(operator.ne, "!=")
    __lt__, __le__ = _define_operator(operator.lt, "<"), _define_operator(operator.le, "<=")
    __gt__, __ge__ = _define_operator(operator.gt, ">"), _define_operator(operator.ge, ">=")
    __abs__, __pos__, __invert__ = map(_define_call, (abs, operator.pos, operator.invert))
    __round__, __floor__, __ceil__, __trunc__ = map(_define_call, (round, math.floor, math.ceil, math.trunc))

    def __neg__(self) -> Any:
        return call_on_host(operator.neg, [self]) if self.index is None else 0 - self

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __index__(self) -> int:
        return operator.index(self.specialize())

    def __int__(self) -> int:
        return int(self.specialize())

    def __float__(self) -> float:
        return float(self.specialize())

    def __hash__(self) -> int:
        return hash(self.specialize())

    def __str__(self) -> str:
        return str(self.specialize())

    def __format__(self, specification: str) -> str:
        return format(self.specialize(), specification)

    def __repr__(self) -> str:
        return repr(self.specialize() if find_graph() else self.example)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.specialize(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        return get_graph().dispatch(ufunc if method == "__call__" else getattr(ufunc, method), args, keywords)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.example if name in ("dtype", "ndim", "shape", "size") else self.specialize(), name)

    def specialize(self) -> Any:
        """Return the example value, and restrict the trace to it."""
        guard_value(self.expression, self.example)
        return self.example


def guard_value(expression: str, value: Any) -> None:
    """Guard that `expression`, which has the type of the number `value`, equals it and has its sign."""
    graph = get_graph()
    if value != value or (value == 0 and isinstance(value, float | np.floating)) or isinstance(value, complex):
        graph.add_guard(f"repr({expression}) == {graph.bind_constant(repr(value))}")
    else:
        graph.add_guard(f"{expression} == {graph.bind_constant(value)}")


def create_symbolic(expression: str, example: Any) -> Any:
    """Return the number that the host computes as `expression`. A Boolean is specialized, since it is for a branch."""
    graph = get_graph()
    variable = graph.assign_variable(expression)
    graph.add_guard(f"type({variable}) is {graph.bind_constant(type(example))}")
    if isinstance(example, bool | np.bool_):
        guard_value(variable, example)
        return example
    return Symbolic(variable, example, Symbol(variable).index if type(example) is int else None)


def call_on_host(function: Callable[..., Any], args: Sequence[Any]) -> Any:
    """Return the number `function(*args)`, where `args` may contain symbolic numbers."""
    example = function(*get_example(tuple(args)))
    return create_symbolic(f"{get_graph().bind_constant(function)}({', '.join(map(format_value, args))})", example)


def _apply_operator(function: Callable[..., Any], token: str, lhs: Any, rhs: Any) -> Any:
    example, graph = function(get_example(lhs), get_example(rhs)), get_graph()
    expression = f"{format_value(lhs)} {token} {format_value(rhs)}"
    lhs_index, rhs_index = _find_index(lhs), _find_index(rhs)
    if lhs_index is None or rhs_index is None:
        return create_symbolic(expression, example)
    if isinstance(example, bool):
        is_less = graph.bounds.can_prove_le(lhs_index + 1, rhs_index)
        if not (is_less or lhs_index == rhs_index or graph.bounds.can_prove_le(rhs_index + 1, lhs_index)):
            graph.add_guard(expression if example else f"not {expression}")
        return example
    if function not in _INDEX_OPERATORS or (token in ("//", "%") and rhs < 0):
        return create_symbolic(expression, example)
    if token in ("//", "%") and rhs == 0:  # The comparison guards against a division by zero.
        raise ZeroDivisionError
    index: Index = function(lhs_index, rhs_index)
    return example if index.constant is not None else Symbolic(index.as_operand(), example, index)


def _find_index(value: Any) -> Index | None:
    return value.index if isinstance(value, Symbolic) else Index.from_value(value) if type(value) is int else None


def get_index(size: Size) -> Index:
    index = _find_index(size)
    assert index is not None, size
    return index


def as_size(value: Any) -> Size:
    """Convert `value` as `operator.index` does, but keep it symbolic."""
    if not isinstance(value, Symbolic):
        return operator.index(value)
    return value if value.index is not None else call_on_host(operator.index, [value])


def as_shape(value: Any) -> Shape:
    is_sequence = isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    return tuple(map(as_size, value)) if is_sequence else (as_size(value),)


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to each item of nested tuples, lists, dicts and slices."""
    if type(value) is slice:
        return slice(*map_leaves(function, (value.start, value.stop, value.step)))
    if type(value) is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if type(value) is list or isinstance(value, tuple):
        items = [map_leaves(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else items if type(value) is list else tuple(items)
    return function(value)


def collect_leaves(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def get_example(value: Any) -> Any:
    """Return `value` with the example value of each symbolic number, without a guard."""
    return map_leaves(lambda leaf: leaf.example if isinstance(leaf, Symbolic) else leaf, value)


def specialize(value: Any) -> Any:
    """Return `value` with the example value of each symbolic number, and restrict the trace to those values."""
    return map_leaves(lambda leaf: leaf.specialize() if isinstance(leaf, Symbolic) else leaf, value)


def has_symbolic(value: Any) -> bool:
    return any(isinstance(leaf, Symbolic) for leaf in collect_leaves(value))


class _Expression(str):
    """Python source that the `repr` of its container includes without quotes."""

    __repr__ = str.__str__


def format_value(value: Any) -> str:
    """Return the host expression of `value`, which may contain symbolic numbers."""

    def format_leaf(leaf: Any) -> _Expression:
        if isinstance(leaf, Symbolic):
            return _Expression(leaf.expression)
        return _Expression(f"({leaf})" if type(leaf) is int and abs(leaf) < 2**64 else get_graph().bind_constant(leaf))

    return repr(map_leaves(format_leaf, tuple(value) if isinstance(value, tuple) else value))
