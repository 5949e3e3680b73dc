"""The functions that copy whole slices: concatenation, padding and repetition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from nestjit.frontends.numpy import tensors
from nestjit.frontends.numpy.array import TracedArray
from nestjit.frontends.numpy.elements import Element, extract_element
from nestjit.frontends.numpy.locations import raise_unsupported
from nestjit.frontends.numpy.operands import as_array, as_tensor, check_cast, implements, select_axis
from nestjit.frontends.numpy.symbolic import Size, as_shape, as_size, is_number
from nestjit.frontends.numpy.tensors import Tensor
from nestjit.ir.builder import Builder
from nestjit.transforms import build

_MAX_INTERLEAVED_ARRAYS = 4


def _slice_axis(array: Any, axis: int, start: Size = None, stop: Size = None, step: Size = None) -> Any:
    return array[(slice(None),) * axis + (slice(start, stop, step),)]


@implements(np.concatenate)
def _concatenate(values: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind") -> TracedArray:
    arrays = [as_array(value).ravel() if axis is None else as_array(value) for value in values]
    if any(array.ndim == 0 for array in arrays):
        raise ValueError("zero-dimensional arrays cannot be concatenated")
    axis = normalize_axis_index(axis or 0, arrays[0].ndim)
    dtype = np.dtype(dtype or np.result_type(*(array.dtype for array in arrays)))
    for array in arrays:
        check_cast(array.dtype, dtype, casting)
        if array.ndim != arrays[0].ndim or tensors.replace_size(array.shape, axis) != tensors.replace_size(
            arrays[0].shape, axis
        ):
            raise ValueError(f"cannot concatenate shapes {arrays[0].shape} and {array.shape} along axis {axis}")
    operands = [as_tensor(array, dtype) for array in arrays]
    is_last_axis = 0 < axis == arrays[0].ndim - 1
    if is_last_axis and len(arrays) <= _MAX_INTERLEAVED_ARRAYS and all(array.shape[-1] == 1 for array in arrays):
        return TracedArray.from_tensor(_interleave(operands))
    return TracedArray.from_tensor(tensors.concatenate(operands, axis))


def _interleave(columns: Sequence[Tensor]) -> Tensor:
    """Join tensors whose last size is 1 by selects, which vectorize and fuse where strided copies would not."""
    shape = (*columns[0].shape[:-1], len(columns))

    def select_element(builder: Builder, result: Element, *others: Element) -> Element:
        index = tensors.create_loop_index(builder, len(shape) - 1)
        for position, element in enumerate(others, 1):
            result = index.equals(position).select(element, result)
        return result

    return tensors.create_generic(shape, [tensors.align_operand(column, shape) for column in columns], select_element)[
        0
    ]


@implements(np.stack)
def _stack(arrays: Any, axis: int = 0, **options: Any) -> TracedArray:
    operands = [as_array(value) for value in arrays]
    if any(operand.shape != operands[0].shape for operand in operands):
        raise ValueError("all input arrays must have the same shape")
    return _concatenate([np.expand_dims(operand, axis) for operand in operands], axis, **options)


def _as_pairs(value: Any, rank: int) -> list[list[Any]]:
    """Broadcast `value` to a pair for each axis. Its items stay symbolic."""
    pairs: list[list[Any]] = np.broadcast_to(_box_items(value), (rank, 2)).tolist()
    return pairs


def _box_items(value: Any) -> Any:
    if isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0:
        return np.stack([_box_items(item) for item in value])
    box = np.empty(1, object)
    box[0] = value
    return box.reshape(())


@implements(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    result = as_array(array).copy()
    if mode not in ("constant", "empty", "edge", "reflect", "symmetric", "wrap"):
        raise_unsupported(f"cannot trace np.pad with mode={mode!r}")
    widths = [as_shape(pair) for pair in _as_pairs(pad_width, result.ndim)]
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError("index can't contain negative values")
    if mode in ("constant", "empty") and is_number(constant_values):
        return TracedArray.from_tensor(
            tensors.pad(result.read(), widths, as_tensor(constant_values, result.dtype)), is_scalar=False
        )
    for axis, (pair, values) in enumerate(zip(widths, _as_pairs(constant_values, result.ndim))):
        if mode == "constant":
            shapes = [tensors.replace_size(result.shape, axis, width) for width in pair]
            before, after = (np.full_like(result, value, shape=shape) for value, shape in zip(values, shapes))
            result = _concatenate([before, result, after], axis)
        elif any(pair):
            result = _pad_from_elements(result, axis, pair[0], pair[1], mode)
    return result


def _pad_from_elements(array: Any, axis: int, before: Size, after: Size, mode: str) -> Any:
    size, skipped = array.shape[axis], int(mode == "reflect")
    if size == 0:
        raise ValueError(f"can't extend empty axis {axis} using modes other than 'constant' or 'empty'")
    if mode == "edge" or size == 1:
        edges = _slice_axis(array, axis, 0, 1), _slice_axis(array, axis, -1)
        borders = [_repeat(edge, width, axis) for edge, width in zip(edges, (before, after))]
    elif max(before, after) > size - skipped:
        indices = np.pad(np.arange(int(size)), (int(before), int(after)), mode)  # type: ignore[call-overload]
        return np.take(array, indices, axis)
    elif mode == "wrap":
        borders = [_slice_axis(array, axis, size - before), _slice_axis(array, axis, 0, after)]
    else:
        bounds = (skipped, skipped + before), (size - skipped - after, size - skipped)
        borders = [np.flip(_slice_axis(array, axis, *each), axis) for each in bounds]
    return _concatenate([borders[0], array, borders[1]], axis)


@implements(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    array = as_array(a).copy()
    if axis is None:
        return _roll(array.ravel(), shift, 0).reshape(array.shape)
    shifts, axes = as_shape(shift), as_shape(axis)
    [count] = np.broadcast_shapes(len(shifts), len(axes))
    for amount, position in zip(shifts * (count // len(shifts)), axes * (count // len(axes))):
        position = normalize_axis_index(position, array.ndim)
        size = array.shape[position]
        if size != 0 and (amount := amount if abs(amount) < size else amount % size) != 0:
            array = _rotate(array, position, size - amount if amount > 0 else -amount)
    return array


def _rotate(array: TracedArray, axis: int, start: Size) -> TracedArray:
    """A gather fuses into a stencil, where a concatenation would copy the array once for each term."""
    if axis == array.ndim - 1 and (array.ndim == 1 or array.dtype.itemsize not in (4, 8)):  # These do not vectorize.
        return _concatenate([_slice_axis(array, axis, start), _slice_axis(array, axis, 0, start)], axis)
    source = array.read()

    def load_element(builder: Builder) -> Element:
        indices = [build.create_linalg_index(builder, loop) for loop in range(source.ndim)]
        size, offset = (tensors.create_size_element(builder, each) for each in (source.shape[axis], start))
        shifted = Element.from_index(builder, indices[axis]) + offset
        indices[axis] = (shifted < size).select(shifted, shifted - size).to_index()
        return extract_element(builder, source.value, source.dtype, indices)

    return TracedArray.from_tensor(tensors.create_generic(source.shape, [], load_element)[0])


@implements(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    array, axis = select_axis(a, axis)
    if not is_number(repeats):
        counts = as_array(repeats).get_elements("as the counts of np.repeat")
        return np.take(array, np.repeat(np.arange(int(array.shape[axis])), counts), axis)
    if (count := as_size(repeats)) < 0:
        raise ValueError("negative dimensions are not allowed")
    size, column = array.shape[axis], np.expand_dims(array, axis + 1)
    copies = tensors.broadcast(as_tensor(column), tensors.replace_size(array.shape, axis, size, count))
    return TracedArray.from_tensor(tensors.reshape(copies, tensors.replace_size(array.shape, axis, size * count)))


@implements(np.tile)
def _tile(A: Any, reps: Any) -> TracedArray:
    tensor, counts = as_tensor(A), as_shape(reps)
    rank = max(tensor.ndim, len(counts))
    pairs = list(zip((1,) * (rank - len(counts)) + counts, (1,) * (rank - tensor.ndim) + tensor.shape))
    if any(count < 0 for count in counts):
        raise ValueError("negative dimensions are not allowed")
    source = tensors.reshape(tensor, tuple(extent for _, size in pairs for extent in (1, size)))
    copies = tensors.broadcast(source, tuple(extent for pair in pairs for extent in pair))
    return TracedArray.from_tensor(tensors.reshape(copies, tuple(count * size for count, size in pairs)))


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    array, axis = select_axis(arr, axis)
    size, inserted = array.shape[axis], as_array(values).astype(array.dtype)
    inserted = inserted[(None,) * (array.ndim - inserted.ndim) + (...,)]
    if is_number(obj):
        if not -size <= obj <= size:
            raise IndexError(f"index {obj!r} is out of bounds for axis {axis} with size {size!r}")
        inserted = np.moveaxis(inserted, 0, axis)
        inserted = np.broadcast_to(inserted, tensors.replace_size(array.shape, axis, inserted.shape[axis]))
        return _concatenate([_slice_axis(array, axis, 0, obj), inserted, _slice_axis(array, axis, obj)], axis)
    positions, size = as_array(obj).get_elements("as the indices of np.insert"), int(size)
    count = int(inserted.shape[axis]) if positions.size == 1 else positions.size
    inserted = np.broadcast_to(inserted, tensors.replace_size(array.shape, axis, count))
    order = np.insert(np.arange(size), positions, np.arange(size, size + count))
    return np.take(_concatenate([array, inserted], axis), order, axis)


@implements(np.packbits)
def _pack_bits(a: Any, /, axis: Any = None, bitorder: str = "big") -> Any:
    array, axis = select_axis(a, axis)
    if array.dtype.kind not in "biu":
        raise TypeError("Expected an input array of integer or boolean data type")
    bits = np.pad(array != 0, [(0, -size % 8 if each == axis else 0) for each, size in enumerate(array.shape)])
    weights = np.packbits(np.eye(8, dtype=bool), 1, bitorder)[:, 0]  # type: ignore[call-overload]
    return sum(_slice_axis(bits, axis, index, None, 8) * weight for index, weight in enumerate(weights))


@implements(np.unpackbits)
def _unpack_bits(a: Any, /, axis: Any = None, *, bitorder: str = "big") -> Any:
    array, axis = select_axis(a, axis)
    if array.dtype != np.uint8:
        raise TypeError("Expected an input array of unsigned byte data type")
    weights = np.packbits(np.eye(8, dtype=bool), 1, bitorder)  # type: ignore[call-overload]
    bits = np.expand_dims(array, axis + 1) & weights.reshape(8, *[1] * (array.ndim - axis - 1)) != 0
    return bits.astype(np.uint8).reshape(tensors.replace_size(array.shape, axis, array.shape[axis] * 8))
