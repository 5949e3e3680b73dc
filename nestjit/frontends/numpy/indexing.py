"""Reading and assigning subscripts: slices are views, and integer arrays are gathers and scatters."""

import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nestjit.frontends.numpy import masks, tensors, views
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.creation import create_indices
from nestjit.frontends.numpy.elements import BOOL, INT64, Element, extract_element
from nestjit.frontends.numpy.elementwise import get_rule
from nestjit.frontends.numpy.graph import get_graph
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import as_array, assign_elements, implements, require_traced, select_axis
from nestjit.frontends.numpy.symbolic import Shape, Size, as_size, get_example, is_number
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.ir.builder import Builder
from nestjit.transforms import build
from nestjit.transforms.linalg_ext import IndexOperand, create_scatter

_INVALID_INDEX_MESSAGE = "only integers, slices, ellipsis, None and integer or boolean arrays are valid indices"


@dataclass(frozen=True)
class _Subscript:
    """An indexing expression, split into its basic and its advanced part."""

    view: TracedArray
    """The array after the integers, slices and new axes."""
    indices: dict[int, TracedArray]
    """The index array or the mask, by its first axis in `view`."""
    is_transposed: bool
    """Whether the advanced indices are not adjacent, so that their dimensions come first in the result."""

    def find_mask(self) -> tuple[int, TracedArray] | None:
        axis = next((axis for axis, index in self.indices.items() if index.dtype == BOOL), None)
        if axis is not None and (len(self.indices) > 1 or (self.is_transposed and axis > 0)):
            raise_unsupported("cannot trace a mask that depends on the arguments together with other advanced indices")
        return None if axis is None else (axis, self.indices[axis])

    def compute_loops(self) -> tuple[Shape, dict[int, int], list[tuple[Tensor, list[int]]]]:
        """Return the result's shape, the loop of each axis of `view` that has no index, and the aligned indices."""
        try:
            index_shape = tensors.broadcast_shapes(*(index.shape for index in self.indices.values()))
        except ValueError as error:
            raise IndexError(f"shape mismatch: indexing {error}") from None
        start, axes = 0 if self.is_transposed else min(self.indices), range(self.view.ndim)
        sliced_axes = [axis for axis in axes if axis not in self.indices]
        sizes = [self.view.shape[axis] for axis in sliced_axes]
        shape, stop = (*sizes[:start], *index_shape, *sizes[start:]), start + len(index_shape)
        loops = {axis: rank if rank < start else rank + len(index_shape) for rank, axis in enumerate(sliced_axes)}
        operands = [tensors.align_operand(i.read(), shape, range(stop - i.ndim, stop)) for i in self.indices.values()]
        return shape, loops, operands


def _convert_item(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if is_number(item) and not isinstance(item, bool | np.bool_):
        if not isinstance(get_example(item), int | np.integer):
            raise IndexError(_INVALID_INDEX_MESSAGE)
        return as_size(item)
    array = as_array(
        np.zeros(0, int) if isinstance(item, list) and not item else np.array(item) if is_number(item) else item
    )
    if array.dtype.kind not in "biu":
        raise IndexError(_INVALID_INDEX_MESSAGE)
    return array


def _count_axes(item: Any) -> int:
    is_mask = isinstance(item, TracedArray) and item.dtype == BOOL
    return item.ndim if is_mask else int(item is not None and item is not Ellipsis)


def _check_index(index: Size, extent: Size, axis: int) -> None:
    if not -extent <= index < extent:
        raise IndexError(f"index {index!r} is out of bounds for axis {axis} with size {extent!r}")


def _parse_subscript(array: TracedArray, key: Any) -> _Subscript:
    items = [_convert_item(item) for item in (key if isinstance(key, tuple) else [key])]
    ellipsis_count, indexed_count = sum(item is Ellipsis for item in items), sum(map(_count_axes, items))
    if ellipsis_count > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if indexed_count > array.ndim:
        raise IndexError(
            f"too many indices for array: array is {array.ndim}-dimensional, but {indexed_count} were indexed"
        )
    slices: list[slice] = []
    sources: list[int | None] = []  # For each axis of the view, its axis in `array`.
    indices: dict[int, TracedArray] = {}
    items += [Ellipsis] * (not ellipsis_count)
    for item in items:
        axis = len(slices)
        if item is None:
            sources.append(None)
        elif isinstance(item, TracedArray) and item.dtype == BOOL and item.ndim == 0:
            # A Boolean scalar is a mask on a new axis.
            [indices[len(sources)]] = _expand_index(item.reshape(1), (1,), axis)
            sources.append(None)
        elif is_number(item):
            _check_index(item, array.shape[axis], axis)
            start = item + array.shape[axis] if item < 0 else item
            slices.append(slice(start, start + 1))
        else:
            count = array.ndim - indexed_count if item is Ellipsis else _count_axes(item)
            if isinstance(item, TracedArray):
                indices.update(enumerate(_expand_index(item, array.shape[axis : axis + count], axis), len(sources)))
            sources += range(axis, axis + count)
            slices += [item if isinstance(item, slice) else slice(None)] * count
    if any(part is not None for item in slices for part in (item.start, item.stop, item.step)):
        array = array.add_view(views.create_slice_view(array.shape, slices))
    shape = tuple(1 if source is None else array.shape[source] for source in sources)
    advanced = [position for position, item in enumerate(items) if is_number(item) or isinstance(item, TracedArray)]
    is_transposed = bool(advanced) and advanced[-1] - advanced[0] >= len(advanced)
    return _Subscript(array.add_view(views.create_reshape_view(shape)), indices, is_transposed)


def _expand_index(index: TracedArray, extents: Shape, axis: int) -> list[TracedArray]:
    """Check `index` as far as its elements are known. A constant mask becomes an integer array for each axis."""
    if index.dtype != BOOL:
        if index.is_constant and index.size:
            for extreme in (np.min(index), np.max(index)):
                _check_index(int(extreme), extents[0], axis)
        return [index]
    if index.shape != extents:
        raise IndexError(f"boolean index of shape {index.shape} did not match sizes {extents} from axis {axis}")
    return list(map(as_array, np.nonzero(index))) if index.is_constant else [index]


def _wrap_negative(index: Element, extent: Size) -> Element:
    if index.dtype.kind == "u":
        return index.astype(INT64)
    index, size = index.astype(INT64), tensors.create_size_element(index.builder, extent)
    return (index < 0).select(index + size, index)


def _gather(subscript: _Subscript) -> Tensor:
    source, (shape, loops, operands) = subscript.view.read(), subscript.compute_loops()

    def load_element(builder: Builder, *elements: Element) -> Element:
        indices = dict(zip(subscript.indices, elements))
        positions = [
            build.create_linalg_index(builder, loops[axis])
            if axis in loops
            else _wrap_negative(indices[axis], extent).to_index()
            for axis, extent in enumerate(source.shape)
        ]
        return extract_element(builder, source.value, source.dtype, positions)

    return tensors.create_generic(shape, operands, load_element)[0]


def _scatter(subscript: _Subscript, value: Any, ufunc: np.ufunc | None = None) -> None:
    target, (shape, loops, operands) = subscript.view, subscript.compute_loops()
    updates = TracedArray.from_tensor(tensors.create_splat(shape, target.dtype.type(0)), is_scalar=False)
    assign_elements(updates, value)
    subscripts: dict[int, int | IndexOperand] = dict(loops)
    update_tensor = updates.read() if shape else tensors.reshape(updates.read(), (1,))
    for axis, (index, index_loops) in zip(subscript.indices, operands):
        index = index if shape else tensors.reshape(index, (1,))
        [wrapped] = tensors.map_elements(lambda x, extent=target.shape[axis]: _wrap_negative(x, extent), index)
        subscripts[axis] = IndexOperand(wrapped.value, index_loops if shape else [0])
    combiner = ufunc and tensors.create_combiner(get_rule(ufunc), target.dtype)
    ordered = [subscripts[axis] for axis in range(target.ndim)]
    result = create_scatter(get_graph().builder, target.read().value, update_tensor.value, ordered, combiner)
    target.write(Tensor(result, target.shape, target.dtype))


def _create_indexed_view(subscript: _Subscript) -> views.View:
    """Return the view that NumPy gives if each index of `subscript` is a scalar."""

    def write(parent: Tensor, update: Tensor) -> Tensor:
        target = TracedArray.from_tensor(parent)
        _scatter(replace(subscript, view=target), TracedArray.from_tensor(update))
        return target.read()

    def read(parent: Tensor) -> Tensor:
        return _gather(replace(subscript, view=TracedArray.from_tensor(parent)))

    key = tuple(0 if axis in subscript.indices else slice(None) for axis in range(subscript.view.ndim))
    # `View.function` is part of the key under which reads are memoized, so each view needs its own.
    return views.View(subscript.compute_loops()[0], lambda array: array[key], (), read, write, is_index_traced=True)


@implements(operator.getitem)
def _get_item(array: TracedArray, key: Any) -> Any:
    subscript = _parse_subscript(array, key)
    if mask := subscript.find_mask():
        return masks.Selection.create(subscript.view, *mask)
    has_ellipsis = any(item is Ellipsis for item in (key if isinstance(key, tuple) else [key]))
    if not subscript.indices:
        view = subscript.view
        return view if view.ndim or has_ellipsis else TracedArray.from_tensor(view.read())
    if subscript.view.ndim > len(subscript.indices) and all(index.is_scalar for index in subscript.indices.values()):
        return subscript.view.add_view(_create_indexed_view(subscript))
    result = TracedArray.from_tensor(_gather(subscript))
    if result.ndim > 1 and not _has_leading_array(key):  # NumPy makes the indexed axes the outermost in memory.
        result.storage.is_order_known = False
    return result


@implements(operator.setitem)
def _set_item(array: TracedArray, key: Any, value: Any) -> None:
    if array.is_scalar:
        raise TypeError(f"'numpy.{array.dtype}' object does not support item assignment")
    subscript = _parse_subscript(array, key)
    if mask := subscript.find_mask():
        masks.assign_selection(subscript.view, *mask, value)
    elif subscript.indices:
        _scatter(subscript, value)
    else:
        assign_elements(subscript.view, value)


@implements("at")
def _update_at(ufunc: np.ufunc, a: Any, indices: Any, b: Any) -> None:
    subscript = _parse_subscript(require_traced(a), indices)
    if not subscript.indices or subscript.find_mask():
        a[indices] = ufunc(a[indices], b)
    elif a.dtype.kind != "f" and np.result_type(a, b).kind == "f":
        raise_unsupported(f"cannot trace {ufunc.__name__}.at with float operands on an array of {a.dtype}")
    else:
        _scatter(subscript, b, ufunc)


@implements(np.take)
def _take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    (array, axis), index = select_axis(a, axis), as_array(indices)
    if mode != "raise" or index.dtype == BOOL:
        size, index = array.shape[axis], index.astype(INT64, casting="same_kind")
        index = index % size if mode == "wrap" else np.clip(index, 0, size - 1) if mode == "clip" else index
    return array[(slice(None),) * axis + (index,)].copy()


def _index_along_axis(array: TracedArray, indices: Any, axis: int) -> tuple[Any, ...]:
    axis, index = normalize_axis_index(axis, array.ndim), as_array(indices)
    if index.ndim != array.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    units = (1,) * array.ndim
    return tuple(
        index if position == axis else create_indices(tensors.replace_size(units, position, size), position)
        for position, size in enumerate(array.shape)
    )


@implements(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    array, axis = select_axis(arr, axis)
    return array[_index_along_axis(array, indices, axis)]


@implements(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    require_traced(arr)[_index_along_axis(arr, indices, axis)] = values


@implements(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    array = require_traced(a)
    if array.ndim != 2:
        raise_unsupported(f"cannot trace np.fill_diagonal on an array of rank {array.ndim}")
    if as_array(val).ndim:
        indices = create_indices((min(array.shape),))
        array[indices, indices] = np.resize(val, indices.shape) if as_array(val).shape != indices.shape else val
        return
    rows, columns = create_indices((array.shape[0], 1)), create_indices(array.shape[1:])
    assign_elements(array, val, rows == columns)


def _has_leading_array(key: Any) -> bool:
    first = key[0] if isinstance(key, tuple) else key
    return isinstance(first, list) or getattr(first, "ndim", 0) > 0


@implements(np.put, np.ndarray.put)
def _put(a: Any, indices: Any, values: Any, /) -> None:
    require_traced(a).flat[as_array(indices).ravel()] = values
