"""The layout and the overlap of NumPy arrays that represent memrefs."""

import numpy as np

from nestjit.dialects.memref import get_strides_and_offset
from nestjit.ir.dtypes import Array
from nestjit.ir.types import MemRefType

_MAX_OVERLAP_WORK = 100_000
"""Deciding whether strided arrays overlap is NP-hard. Above this `max_work`, they are assumed to overlap."""


def has_layout(array: Array, type_: MemRefType) -> bool:
    """Return whether `array` has the static strides of `type_`, ignoring unit dimensions.

    A type whose layout is not strided requires a row-major array.
    """
    layout = None if type_.layout is None else get_strides_and_offset(type_)
    if layout is None or not array.size:
        return array.flags.c_contiguous
    axes = zip(array.shape, layout[0], array.strides)
    return all(size == 1 or expected is None or expected * array.itemsize == stride for size, expected, stride in axes)


def may_overlap(lhs: Array, rhs: Array) -> bool:
    try:
        return bool(np.shares_memory(lhs, rhs, max_work=_MAX_OVERLAP_WORK))
    except np.exceptions.TooHardError:
        return True
