"""The functions that return views, other than by indexing, and those that query shapes."""

import math
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from nestjit.frontends.numpy import tensors, views
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import IMPLEMENTATIONS, as_array, implements, move_axes
from nestjit.frontends.numpy.symbolic import Shape, Size, as_shape, get_example
from nestjit.ir.dtypes import Array

IMPLEMENTATIONS.update({np.shape: lambda a: as_array(a).shape, np.ndim: lambda a: as_array(a).ndim})


@implements(np.size)
def _get_size(a: Any, axis: Any = None) -> Size:
    array = as_array(a)
    return (
        array.size if axis is None else math.prod(array.shape[each] for each in normalize_axis_tuple(axis, array.ndim))
    )


@implements(np.broadcast_shapes)
def _broadcast_shapes(*shapes: Any) -> Shape:
    return tensors.broadcast_shapes(*map(as_shape, shapes))


def _resolve_unknown_size(shape: Shape, size: Size) -> Shape:
    unknown_axes = [axis for axis, extent in enumerate(shape) if extent < 0]
    if len(unknown_axes) > 1:
        raise ValueError("can only specify one unknown dimension")
    known_size = math.prod(extent for axis, extent in enumerate(shape) if axis not in unknown_axes)
    resolved = (
        tensors.replace_size(shape, unknown_axes[0], size // known_size) if unknown_axes and known_size else shape
    )
    if math.prod(resolved) != size or any(extent < 0 for extent in resolved):
        raise ValueError(f"cannot reshape array of size {size!r} into shape {shape}")
    return resolved


def _can_reshape_in_place(shape: Shape, example: Array) -> bool:
    try:
        example.reshape(get_example(shape), copy=False)
    except ValueError:
        return False
    return True


@implements(np.reshape)
def _reshape(a: Any, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Any:
    array = as_array(a)
    shape = _resolve_unknown_size(as_shape(shape), array.size)
    if order == "F":
        return _reshape(array.T, shape[::-1], copy=copy).T
    if order != "C":
        raise_unsupported(f"cannot trace order={order!r}, which depends on the strides; use 'C' or 'F'")
    if array.is_scalar and not shape:
        return array
    get_graph().has_reshape = True
    if copy or not array.storage.avoids_copy(array.views, partial(_can_reshape_in_place, shape)):
        if copy is False:
            raise ValueError("Unable to avoid creating a copy while reshaping.")
        array = TracedArray.from_tensor(array.read())
    return array.add_view(views.create_reshape_view(shape))


@implements(np.ndarray.reshape)
def _reshape_to_sizes(a: TracedArray, /, *sizes: Any, **options: Any) -> Any:
    return _reshape(a, sizes[0] if len(sizes) == 1 else sizes, **options)


@implements(np.ravel)
def _ravel(a: Any, order: str = "C") -> Any:
    array = as_array(a)
    is_contiguous = array.storage.avoids_copy(array.views, lambda example: example.flags["F" if order == "F" else "C"])
    return _reshape(array, array.size, order, copy=not is_contiguous or None)


@implements(np.ndarray.flatten)
def _flatten(a: TracedArray, order: str = "C") -> Any:
    return _reshape(a, a.size, order, copy=True)


@implements(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> TracedArray:
    array = as_array(a)
    unit_axes = [position for position, size in enumerate(array.shape) if size == 1]
    axes = unit_axes if axis is None else normalize_axis_tuple(axis, array.ndim)
    if not set(axes) <= set(unit_axes):
        raise ValueError("cannot select an axis to squeeze out which has size not equal to one")
    return array.add_view(views.create_reshape_view(tuple(s for i, s in enumerate(array.shape) if i not in axes)))


@implements(np.transpose)
def _transpose(a: Any, axes: Any = None) -> TracedArray:
    array = as_array(a)
    permutation = tuple(range(array.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, array.ndim)
    if len(permutation) != array.ndim:
        raise ValueError("axes don't match array")
    return array.add_view(views.create_transpose_view(array.shape, permutation)) if array.ndim else array


@implements(np.ndarray.transpose)
def _transpose_to_axes(a: TracedArray, /, *axes: Any) -> TracedArray:
    return _transpose(a, axes[0] if len(axes) == 1 else axes or None)


@implements(np.swapaxes)
def _swap_axes(a: Any, axis1: int, axis2: int) -> TracedArray:
    array = as_array(a)
    first, second = (normalize_axis_index(axis, array.ndim) for axis in (axis1, axis2))
    return _transpose(array, [{first: second, second: first}.get(axis, axis) for axis in range(array.ndim)])


@implements(np.broadcast_to)
def _broadcast_to(array: Any, shape: Any, subok: bool = False) -> TracedArray:
    source, shape = as_array(array), as_shape(shape)
    tensors.check_broadcast(source.shape, shape)
    return source.add_view(views.create_broadcast_view(shape))


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any, subok: bool = False) -> tuple[TracedArray, ...]:
    arrays = [as_array(arg) for arg in args]
    shape = tensors.broadcast_shapes(*(array.shape for array in arrays))
    return tuple(array if array.shape == shape else _broadcast_to(array, shape) for array in arrays)


@implements(np.diagonal)
def _get_diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> TracedArray:
    matrices: Any = move_axes(a, (axis1, axis2), (-2, -1))
    matrices = matrices[..., max(-offset, 0) :, max(offset, 0) :]
    size = min(matrices.shape[-2:])
    squares: TracedArray = matrices[..., :size, :size]
    return squares.add_view(views.create_diagonal_view(squares.shape))


@implements(sliding_window_view)
def _get_windows(x: Any, window_shape: Any, axis: Any = None) -> TracedArray:
    array, sizes = as_array(x), as_shape(window_shape)
    axes = range(array.ndim) if axis is None else normalize_axis_tuple(axis, array.ndim, allow_duplicate=True)
    if len(axes) != len(sizes):
        raise ValueError(f"window_shape must have {len(axes)} elements, got {len(sizes)}")
    for position, size in zip(map(operator.index, axes), sizes):
        if not 0 <= size <= array.shape[position]:
            raise ValueError(f"window size {size!r} is out of range for an axis of size {array.shape[position]!r}")
        array = array.add_view(views.create_window_view(array.shape, position, size))
    return array
