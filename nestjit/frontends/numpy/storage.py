"""The memory that an array and its views share, as a sequence of immutable tensors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.elements import DType
from nestjit.frontends.numpy.graph import Graph, get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.symbolic import Shape, format_value, get_example, specialize
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.frontends.numpy.views import View, has_traced_index
from nestjit.ir.dtypes import Array

type Views = tuple[View, ...]


@dataclass(frozen=True)
class Input:
    variable: str
    """The host variable that holds the array."""
    example: Array
    tensor: Tensor
    is_argument: bool
    """False for the value of a global, a closure variable or a default."""


@dataclass(eq=False)
class Storage:
    shape: Shape
    dtype: DType
    tensor: Tensor | None = None
    constant: Array | None = None
    """The elements while they do not depend on the inputs. NumPy operates on them, and `tensor` is a cache."""
    input: Input | None = None
    axis_order: tuple[int, ...] | None = None
    """The axes by decreasing stride in the array that NumPy would have allocated, if that is not row-major."""
    is_order_known: bool | None = None
    """Whether `axis_order` is certain. It is None until the operation that allocates the array returns."""
    has_uncertain_alias: bool = False
    """Whether a view of it may be a copy in NumPy."""
    graph: Graph = field(default_factory=get_graph)

    @property
    def is_written_input(self) -> bool:
        return self.input is not None and self.tensor is not self.input.tensor

    def read(self, views: Views) -> Tensor:
        if self.graph is not get_graph():
            raise_unsupported("an array from another trace was used; pass it as an argument instead")
        if self.tensor is None:
            assert self.constant is not None
            self.tensor = tensors.create_constant(self.constant)
        tensor = self.tensor
        for view in views:
            key = tensor, view.function, format_value(view.arguments)
            tensor = self.graph.memoize(key, partial(view.read, tensor))
        return tensor

    def write(self, views: Views, update: Tensor) -> None:
        if not self.is_writable(views):
            raise ValueError("assignment destination is read-only")
        if self.has_uncertain_alias:
            raise_unsupported(
                "this array was reshaped, and NumPy's choice of its memory order decides whether that made a copy; "
                "call .copy() before the reshape"
            )
        for position in reversed(range(len(views))):
            parent, write_view = self.read(views[:position]), views[position].write
            assert write_view is not None
            update = tensors.cast_shape(write_view(parent, update), parent.shape)
        self.tensor, self.constant = update, None
        self.graph.has_write = True

    def is_writable(self, views: Views) -> bool:
        array = self.input.example if self.input else self.constant
        return (array is None or array.flags.writeable) and all(view.write for view in views)

    def find_elements(self, views: Views) -> Array | None:
        """Return the real view, if the elements are constant or are those of a captured array, which it then guards."""
        if has_traced_index(views):
            return None
        array = self.constant
        if self.input and not self.input.is_argument and not self.is_written_input:
            array = freeze_array(self.input.variable, self.input.example)
        return None if array is None else _apply_views(array, views, specialize)

    def avoids_copy(self, views: Views, is_compatible: Callable[[Array], bool]) -> bool:
        """Return whether the layout `is_compatible` with a view. If that is uncertain, it is, and writes are errors."""
        self.has_uncertain_alias |= self.is_order_known is False
        return self.is_order_known is False or self.inspect_layout(views, is_compatible)

    def inspect_layout[Result](self, views: Views, query: Callable[[Array], Result]) -> Result:
        """Return `query(array)` for an array with the strides that NumPy would have. It must not read the elements."""
        array = self.input.example if self.input else self.constant
        if array is None:
            shape, order = get_example(self.shape), self.axis_order or range(len(self.shape))
            strides = {axis: math.prod(shape[inner] for inner in order[rank + 1 :]) for rank, axis in enumerate(order)}
            byte_strides = [strides[axis] * self.dtype.itemsize for axis in range(len(shape))]
            array = as_strided(np.empty(1, self.dtype), shape, byte_strides)
        return query(_apply_views(array, views, get_example))


def freeze_array(variable: str, array: Array) -> Array:
    """Return a read-only copy of `array`, and guard that the host variable `variable` equals it."""
    graph, data = get_graph(), array.tobytes()
    expected = graph.bind_constant((array.shape, array.dtype, data))
    graph.add_guard(f"({variable}.shape, {variable}.dtype, {variable}.tobytes()) == {expected}")
    return np.frombuffer(data, array.dtype).reshape(array.shape)


def _apply_views(array: Array, views: Sequence[View], evaluate: Callable[[Any], Any]) -> Array:
    for view in views:
        array = view.function(array, *evaluate(view.arguments))
    return array
