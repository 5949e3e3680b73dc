"""Expressing a strided array as a permuted slice of a row-major array, without a copy."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from nestjit.ir.dtypes import Array
lazy from nestjit.transforms.specialize import ArgumentLayout


class DenseView(NamedTuple):
    layout: ArgumentLayout
    array: Array
    """A row-major array on the same memory."""
    slice_operands: tuple[int, ...] = ()
    """The offset and the size in each of `layout.sliced_dimensions`."""


def find_dense_view(array: Array) -> DenseView | None:
    """Return a view that contains the non-empty `array`. Unit dimensions keep their positions."""
    dimensions = [dimension for dimension, size in enumerate(array.shape) if size > 1]
    sources = dict(zip(dimensions, sorted(dimensions, key=array.strides.__getitem__, reverse=True)))
    permutation = tuple(sources.get(dimension, dimension) for dimension in range(array.ndim))
    permuted = array.transpose(permutation)
    if permuted.flags.c_contiguous:
        return DenseView(ArgumentLayout(permutation), permuted)
    shape = _compute_enclosing_shape(permuted, dimensions)
    return None if shape is None else _view_in_base(permuted, shape, permutation)


def _compute_enclosing_shape(array: Array, non_unit_dimensions: Sequence[int]) -> list[int] | None:
    """Return the shape of the smallest row-major array that has the strides of `array` and contains it."""
    shape, strides = list(array.shape), array.strides
    if strides[non_unit_dimensions[-1]] != array.itemsize:
        return None
    for outer, inner in pairwise(non_unit_dimensions):
        shape[inner], remainder = divmod(strides[outer], strides[inner])
        if remainder or shape[inner] < array.shape[inner]:
            return None
    return shape


def _view_in_base(array: Array, shape: Sequence[int], permutation: tuple[int, ...]) -> DenseView | None:
    """Return a view of `shape` that contains `array`, if all of its memory belongs to `array.base`."""
    base = array.base
    if (
        not isinstance(base, np.ndarray)
        or not (base.flags.c_contiguous or base.flags.f_contiguous)
        or base.dtype.hasobject
    ):
        return None
    start_byte, element_count = array.ctypes.data - base.ctypes.data, math.prod(shape)
    # A view that would extend past the end of `base` starts this many elements before `array` instead.
    shift = max(0, element_count - (base.nbytes - start_byte) // array.itemsize)
    if shift * array.itemsize > start_byte or shift >= element_count:
        return None
    offsets = [int(offset) for offset in np.unravel_index(shift, shape)]
    if any(offset + size > capacity for offset, size, capacity in zip(offsets, array.shape, shape)):
        return None
    memory = np.asarray(base).ravel("A").view(np.uint8)
    sliced_dimensions = tuple(dimension for dimension, size in enumerate(array.shape) if size != shape[dimension])
    return DenseView(
        ArgumentLayout(permutation, sliced_dimensions),
        np.ndarray(shape, array.dtype, memory, start_byte - shift * array.itemsize),
        tuple(operand for dimension in sliced_dimensions for operand in (offsets[dimension], array.shape[dimension])),
    )
