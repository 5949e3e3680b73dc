"""Allocation, and the bounds-checked subscripts and views of tensors and memrefs."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.slices import get_dropped_dims
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import MemRefType, ShapedType
from nestjit.reference.frame import FaultError, Frame


class Placeholder:
    """The `base` of a memref that has no element in its allocation: an empty view, or the base buffer of one."""

    def __init__(self, allocation: object, array: Array) -> None:
        self.base, self._array = allocation, array
        self.__array_interface__ = array.__array_interface__


def check_nonnegative_sizes(shape: Sequence[int]) -> tuple[int, ...]:
    if any(size < 0 for size in shape):
        raise FaultError(f"the shape {tuple(shape)} has a negative size")
    return tuple(shape)


def check_allocation_shape(shape: Sequence[int]) -> tuple[int, ...]:
    if math.prod(filter(None, check_nonnegative_sizes(shape))) > sys.maxsize // 8:
        raise FaultError(f"cannot allocate an array of shape {tuple(shape)}")
    return tuple(shape)


def compute_result_shape(op: Op, frame: Frame) -> tuple[int, ...]:
    """Return the result shape of `op`, whose `emit_dynamic_sizes` operands are the `?` sizes of its result type."""
    dynamic_sizes = iter(frame.get_integer_operands(op, "dynamic_sizes"))
    return check_allocation_shape(
        [next(dynamic_sizes) if size is None else size for size in op.result.shaped_type.shape]
    )


def allocate_zeros(type_: ShapedType, shape: Sequence[int]) -> Array:
    """Return a new zero-filled array of `shape`, with the static strides of `type_` if it is a memref with a layout."""
    layout = get_strides_and_offset(type_) if isinstance(type_, MemRefType) and type_.layout is not None else None
    if layout is None or not all(shape):
        return np.zeros(shape, get_dtype(type_))
    static_strides = list(layout[0])
    span = 1 + sum(abs(stride or 0) * (size - 1) for stride, size in zip(static_strides, shape))
    element_strides = [0] * len(shape)
    for axis, stride in reversed(list(enumerate(static_strides))):
        element_strides[axis], span = (span, span * shape[axis]) if stride is None else (stride, span)
    buffer = np.zeros(check_allocation_shape([span]), get_dtype(type_))
    offset = sum(-stride * (size - 1) for stride, size in zip(element_strides, shape) if stride < 0)
    return as_strided(buffer[offset:], shape, [stride * buffer.itemsize for stride in element_strides])


def copy_to_layout(array: Array, type_: ShapedType) -> Array:
    """Return a copy of `array`, with the static strides of `type_` if it is a memref with a layout."""
    copy = allocate_zeros(type_, array.shape)
    copy[...] = array
    return copy


def is_non_overlapping(array: Array) -> bool:
    """Return whether each stride exceeds the span of all smaller strides, so that no two elements overlap."""
    span = 0
    for stride, size in sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape) if size > 1):
        if stride <= span:
            return False
        span += stride * (size - 1)
    return True


def find_out_of_bounds_index(index: Array, size: int) -> int | None:
    """Return the first lane of `index` that is not in `range(size)`, or None."""
    if not index.ndim:
        return None if 0 <= index < size else int(index)
    invalid_indices = index[(index < 0) | (index >= size)]
    return int(invalid_indices[0]) if invalid_indices.size else None


def check_subscript(array: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    """Return `indices` as a subscript of `array`. Raise `FaultError` if one is out of bounds."""
    if not indices and isinstance(getattr(array.base, "base", None), Placeholder):
        raise FaultError("the base buffer is outside the elements of its allocation")
    for axis, (index, size) in enumerate(zip(indices, array.shape)):
        if (invalid_index := find_out_of_bounds_index(index, size)) is not None:
            raise FaultError(f"index {invalid_index} is out of bounds for dimension {axis} of size {size}")
    return tuple(indices)


def create_strided_view(array: Array, offsets: Sequence[int], shape: Sequence[int], strides: Sequence[int]) -> Array:
    """Return an unchecked view of `array` that starts at the element `offsets`, with `strides` in bytes."""
    key: Any = (*(slice(start, None) for start in offsets), ...)
    return as_strided(array[key], shape, strides)


def create_slice_view(op: Op, frame: Frame, array: Array, slice_type: ShapedType) -> Array:
    """Return the view of `array` at the offsets, sizes and strides of `op`, rank-reduced to `slice_type`."""
    offsets, sizes, strides = (frame.get_integer_operands(op, group) for group in ("offsets", "sizes", "strides"))
    if all(check_nonnegative_sizes(sizes)):
        for axis, (offset, size, stride, source_size) in enumerate(zip(offsets, sizes, strides, array.shape)):
            last_index = offset + (size - 1) * stride
            if not (0 <= offset < source_size and 0 <= last_index < source_size):
                raise FaultError(
                    f"slice {offset} to {last_index} is out of bounds for dimension {axis} of size {source_size}"
                )
        byte_strides = [
            stride * source_stride if abs(stride * source_stride) <= sys.maxsize else source_stride  # Its size is 1.
            for stride, source_stride in zip(strides, array.strides)
        ]
        view = create_strided_view(array, offsets, check_allocation_shape(sizes), byte_strides)
    else:
        view = np.empty(check_allocation_shape(sizes), array.dtype)
    return (
        view.squeeze(tuple(get_dropped_dims(op.get_mixed_values("sizes"), slice_type.shape)))
        if slice_type.rank < view.ndim
        else view
    )
