"""The handlers of the ops that depend on the allocation behind a memref, and of reallocation and atomic updates.

A memref is a NumPy view, and the end of its chain of `base` objects is its allocation.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from nestjit.dialects.memory_management import get_atomic_kind
from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import MemRefType, ShapedType
from nestjit.reference.affine import get_combiner
from nestjit.reference.frame import FaultError, Frame, Results, register_op_handler, require_shape
from nestjit.reference.memory import (
    Placeholder,
    allocate_zeros,
    check_allocation_shape,
    check_subscript,
    compute_result_shape,
    copy_to_layout,
)


class _Allocation:
    """The bytes that `array` spans. Its first element is `offset` elements after the aligned pointer."""

    def __init__(self, array: Array, offset: int = 0) -> None:
        self.array, self.aligned_pointer = array, array.ctypes.data - offset * array.itemsize
        self.start, self.end = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        data = self.start, not array.flags.writeable
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (self.end - self.start,), "data": data}

    def create_view(self, address: int, shape: Sequence[int], dtype: Any, strides: Sequence[int] | None) -> Array:
        if not math.prod(shape) or not self.start <= address < self.end:
            placeholder: Array = np.asarray(Placeholder(self, np.zeros(shape, dtype))).view(dtype)
            return placeholder
        return np.ndarray(shape, dtype, np.asarray(self), address - self.start, strides)


def _find_allocation(memref: Array) -> _Allocation:
    owner: Any = memref
    while not isinstance(owner, _Allocation):
        base = getattr(owner, "base", None)
        if base is None or not hasattr(base, "__array_interface__"):
            return _Allocation(owner)
        owner = base
    return owner


def find_memory_owner(memref: Array) -> Array:
    """Return the array that owns the memory of `memref`, also through `memref.view` and `isolate_allocation`."""
    owner = memref
    link: Any = memref
    while link is not None:
        if isinstance(link, np.ndarray):
            owner = link
        link = link.array if isinstance(link, _Allocation) else getattr(link, "base", None)
    return owner


def isolate_allocation(array: Array, type_: ShapedType) -> Array:
    """Return a view of `array` whose allocation is only the memory that `array` spans."""
    assert isinstance(type_, MemRefType)
    _, offset = get_strides_and_offset(type_) or ((), 0)
    return _Allocation(array, offset or 0).create_view(array.ctypes.data, array.shape, array.dtype, array.strides)


def flatten_allocation(memref: Array) -> tuple[Array, int]:
    """Return the elements of the allocation of `memref` as a 1-D array, and the index of the first one of `memref`."""
    allocation = _find_allocation(memref)
    start, skipped_bytes = divmod(memref.ctypes.data - allocation.start, memref.itemsize)
    size = (allocation.end - allocation.start - skipped_bytes) // memref.itemsize if memref.size else 0
    return allocation.create_view(allocation.start + skipped_bytes, [size], memref.dtype, None), start


# Descriptors


@register_op_handler("memref.extract_strided_metadata")
def _run_extract_metadata(op: Op, frame: Frame) -> Results:
    source, type_ = frame.get_operand(op, "source"), op.get_operand("source").type
    assert isinstance(type_, MemRefType)
    allocation, (static_strides, static_offset) = _find_allocation(source), get_strides_and_offset(type_) or ((), None)
    offset = (source.ctypes.data - allocation.aligned_pointer) // source.itemsize if source.size else 0
    strides = [stride // source.itemsize for stride in source.strides]
    if type_.layout is None:  # NumPy chooses any stride for a dimension of size 0 or 1.
        strides = [math.prod(source.shape[axis + 1 :]) for axis in range(source.ndim)]
    layout = zip((static_offset, *static_strides), (offset, *strides))
    offset, *strides = (actual if static is None else static for static, actual in layout)
    base_buffer = allocation.create_view(allocation.aligned_pointer, (), source.dtype, None)
    return [base_buffer, *map(np.int64, (offset, *source.shape, *strides))]


@register_op_handler("memref.extract_aligned_pointer_as_index")
def _run_extract_pointer(op: Op, frame: Frame) -> Results:
    return [np.int64(_find_allocation(frame.get_operand(op, "source")).aligned_pointer)]


@register_op_handler("memref.reinterpret_cast")
def _run_reinterpret_cast(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    [offset], sizes, strides = (frame.get_integer_operands(op, group) for group in ("offsets", "sizes", "strides"))
    allocation, distances = _find_allocation(source), [(size - 1) * stride for size, stride in zip(sizes, strides)]
    start, end = (
        (bound - allocation.aligned_pointer) // source.itemsize for bound in (allocation.start, allocation.end)
    )
    first = offset + sum(distance for distance in distances if distance < 0)
    last = offset + sum(distance for distance in distances if distance > 0)
    if all(check_allocation_shape(sizes)) and not start <= first <= last < end:
        raise FaultError(f"elements {first} to {last} are out of bounds for an allocation of elements [{start}, {end})")
    byte_strides = [stride * source.itemsize if abs(stride) < 2**56 else 0 for stride in strides]
    address = allocation.aligned_pointer + offset * source.itemsize
    return [allocation.create_view(address, sizes, source.dtype, byte_strides)]


@register_op_handler("memref.view")
def _run_view(op: Op, frame: Frame) -> Results:
    source, shape, dtype = frame.get_operand(op, "source"), compute_result_shape(op, frame), get_dtype(op.result.type)
    start = int(frame.get_operand(op, "byte_shift"))
    end = start + math.prod(shape) * dtype.itemsize
    if not 0 <= start <= end <= source.size:
        raise FaultError(f"a view of {end - start} bytes at byte {start} is out of bounds for {source.size} bytes")
    return [isolate_allocation(source[start:end].view(dtype).reshape(shape), op.result.shaped_type)]


# Ownership


@register_op_handler("bufferization.clone")
def _run_clone(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    require_shape(source, op.result.shaped_type.shape, "the source")
    return [copy_to_layout(source, op.result.shaped_type)]


@register_op_handler("memref.realloc")
def _run_realloc(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    result = allocate_zeros(op.result.shaped_type, compute_result_shape(op, frame))
    result[: source.size] = source[: result.size]
    return [result]


@register_op_handler("bufferization.dealloc")
def _run_conditional_dealloc(op: Op, frame: Frame) -> Results:
    """Return whether each retained memref is in the allocation of a memref whose condition is true."""
    memrefs = zip(frame.get_operands(op, "memrefs"), frame.get_operands(op, "conditions"))
    owned_pointers = {_find_allocation(memref).aligned_pointer for memref, condition in memrefs if condition}
    retained_allocations = map(_find_allocation, frame.get_operands(op, "retained"))
    return [np.bool_(allocation.aligned_pointer in owned_pointers) for allocation in retained_allocations]


@register_op_handler("memref.atomic_rmw")
def _run_atomic_update(op: Op, frame: Frame) -> Results:
    dest = frame.get_writable_operand(op, op.get_operand("dest"))
    subscript = check_subscript(dest, frame.get_operands(op, "indices"))
    old_value = dest[subscript]
    dest[subscript] = get_combiner(get_atomic_kind(op))(old_value, frame.get_operand(op, "value"))
    return [old_value]
