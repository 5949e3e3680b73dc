"""NumPy's views. Each maps a tensor to the elements that it shows, and a write back to the tensor."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.elements import DType, Element
from nestjit.frontends.numpy.symbolic import Shape, Size, as_size, get_example
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.ir.affine import Binary, Dim
from nestjit.ir.builder import Builder

_MIN_INTERIOR_FRACTION = 0.75


@dataclass(frozen=True, eq=False)
class View:
    shape: Shape
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    """`function(array, *arguments)` is the same view of a real array."""
    read: Callable[[Tensor], Tensor]
    write: Callable[[Tensor, Tensor], Tensor] | None = None
    """Takes the parent and the view's new elements, and returns the updated parent. None for a read-only view."""
    dtype: DType | None = None
    """None if it is that of the parent."""
    is_index_traced: bool = False
    """Whether its offset depends on the elements of an array. Then `function` gives only the shape and strides."""


def has_traced_index(views: Sequence[View]) -> bool:
    return any(view.is_index_traced for view in views)


def create_reshape_view(shape: Shape) -> View:
    read = partial(tensors.reshape, shape=shape)
    return View(shape, np.reshape, (shape,), read, lambda parent, update: tensors.reshape(update, parent.shape))


def create_transpose_view(shape: Shape, permutation: tuple[int, ...]) -> View:
    return View(
        tuple(shape[axis] for axis in permutation),
        np.transpose,
        (permutation,),
        partial(tensors.transpose, permutation=permutation),
        lambda _, update: tensors.transpose(update, tensors.invert_permutation(permutation)),
    )


def create_bitcast_view(shape: Shape, dtype: DType) -> View:
    def reinterpret(tensor: Tensor, dtype: DType) -> Tensor:
        return Tensor(
            tensors.create_bitcast(tensor.value, tensors.get_tensor_type(tensor.shape, dtype)), tensor.shape, dtype
        )

    read = partial(reinterpret, dtype=dtype)
    return View(shape, np.ndarray.view, (dtype,), read, lambda parent, update: reinterpret(update, parent.dtype), dtype)


def create_broadcast_view(shape: Shape) -> View:
    return View(shape, np.broadcast_to, (shape,), partial(tensors.broadcast, shape=shape))


def create_diagonal_view(shape: Shape, *, is_writable: bool = False) -> View:
    """The last two sizes of `shape` must be equal."""
    rank = len(shape)
    read = partial(_read_subscripts, shape[:-1], [*range(rank - 1), rank - 2])

    def select_element(builder: Builder, new: Element, old: Element) -> Element:
        row, column = (tensors.create_loop_index(builder, loop) for loop in (rank - 2, rank - 1))
        return row.equals(column).select(new, old)

    def write(parent: Tensor, update: Tensor) -> Tensor:
        operands = [(update, [*range(rank - 1)]), (parent, [*range(rank)])]
        return tensors.create_generic(shape, operands, select_element)[0]

    if is_writable:
        return View(shape[:-1], partial(np.einsum, "...ii->...i"), (), read, write)
    return View(shape[:-1], np.diagonal, (0, -2, -1), read)


def create_window_view(shape: Shape, axis: int, window_size: Size) -> View:
    sizes = (*tensors.replace_size(shape, axis, shape[axis] - window_size + 1), window_size)
    subscripts = tensors.replace_size(tuple(range(len(shape))), axis, Binary("+", Dim(axis), Dim(len(shape))))
    return View(sizes, sliding_window_view, (window_size, axis), partial(_read_subscripts, sizes, subscripts))


def _read_subscripts(sizes: Shape, subscripts: tensors.Subscripts, tensor: Tensor) -> Tensor:
    return tensors.create_generic(sizes, [(tensor, subscripts)], lambda _, x: x)[0]


def create_slice_view(shape: Shape, slices: Sequence[slice]) -> View:
    """`slices` has an entry for each dimension of `shape`."""
    offsets, sizes, strides = zip(*map(_resolve_slice, slices, shape))
    return View(
        sizes,
        operator.getitem,
        (tuple(slices),),
        lambda parent: tensors.extract_slice(parent, offsets, sizes, strides),
        lambda parent, update: _update_slice(parent, update, offsets, strides),
    )


def _update_slice(parent: Tensor, update: Tensor, offsets: Shape, strides: Shape) -> Tensor:
    """A large update that cannot be computed in place is padded instead, so that only the border is copied."""
    is_large = math.prod(get_example(update.shape)) >= _MIN_INTERIOR_FRACTION * math.prod(get_example(parent.shape)) > 0
    if not (is_large and set(strides) == {1} and (parent.splat is not None or _is_stencil(update, parent, offsets))):
        return tensors.insert_slice(update, parent, offsets, strides)
    widths = [(offset, extent - offset - size) for offset, size, extent in zip(offsets, update.shape, parent.shape)]
    padding = tensors.create_scalar(0 if parent.splat is None else parent.splat, parent.dtype)
    result = tensors.cast_shape(tensors.pad(update, widths, padding), parent.shape)
    for axis, (offset, size, extent) in enumerate(zip(offsets, update.shape, parent.shape)):
        for start, stop in [(0, offset), (offset + size, extent)] if parent.splat is None else []:
            border_offsets = (*offsets[:axis], start, *[0] * (parent.ndim - axis - 1))
            border_sizes = (*update.shape[:axis], stop - start, *parent.shape[axis + 1 :])
            border = tensors.extract_slice(parent, border_offsets, border_sizes, strides)
            result = tensors.insert_slice(border, result, border_offsets, strides)
    return result


def _is_stencil(update: Tensor, parent: Tensor, offsets: Shape) -> bool:
    """Return whether `update` is computed from a slice of `parent` at other `offsets`."""
    own_offsets, pending, visited = tuple(tensors.materialize_sizes(offsets)), [update.value], {parent.value}
    while pending:
        if (op := pending.pop().producer) is None:
            continue
        is_slice = op.name == "tensor.extract_slice" and op.get_operand("source") is parent.value
        if is_slice and op.get_mixed_values("offsets") != own_offsets:
            return True
        operands = {value for value in op.operands if value.serial > parent.value.serial} - visited
        pending += operands
        visited |= operands
    return False


def _resolve_slice(item: slice, extent: Size) -> tuple[Size, Size, int]:
    """Return the offset, size and stride, as `slice.indices` would for sizes that are not symbolic."""
    stride = 1 if item.step is None else operator.index(item.step)
    if stride == 0:
        raise ValueError("slice step cannot be zero")
    lower, upper = (0, extent) if stride > 0 else (-1, extent - 1)

    def resolve_bound(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        index = as_size(bound)
        return max(index + extent, lower) if index < 0 else min(index, upper)

    start = resolve_bound(item.start, lower if stride > 0 else upper)
    stop = resolve_bound(item.stop, upper if stride > 0 else lower)
    length = stop - start if stride > 0 else start - stop
    if length <= 0:
        return 0, 0, 1
    size = (length + abs(stride) - 1) // abs(stride)
    return (start, 1, 1) if size == 1 else (start, size, stride)
