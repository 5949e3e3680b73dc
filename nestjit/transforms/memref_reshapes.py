"""Reshapes of strided memrefs, with the result layouts that MLIR infers."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from nestjit.dialects.memref import get_strides_and_offset
from nestjit.dialects.shaped import multiply_sizes
from nestjit.ir.types import MemRefType, Shape, StridedLayout
from nestjit.transforms import build


def infer_collapsed_memref_type(type_: MemRefType, groups: Sequence[Sequence[int]]) -> MemRefType | None:
    """Return the type of a `memref.collapse_shape`, or None unless `type_` proves each of `groups` contiguous."""
    collapsed = replace(type_, shape=build.infer_collapsed_type(type_, groups).shape)
    if type_.layout is None:
        return collapsed
    if (layout := get_strides_and_offset(type_)) is None:
        return None
    strides, collapsed_strides = layout[0], []
    for group in groups:
        dimensions = [dimension for dimension in group if type_.shape[dimension] != 1] or [group[0]]
        for outer, inner in pairwise(dimensions):
            if strides[outer] is None or strides[outer] != multiply_sizes((type_.shape[inner], strides[inner])):
                return None
        may_be_unit = type_.shape[dimensions[-1]] is None and dimensions[-1] != group[0]
        collapsed_strides.append(None if may_be_unit else strides[dimensions[-1]])
    return replace(collapsed, layout=StridedLayout(tuple(collapsed_strides), layout[1]))


def infer_expanded_memref_type(type_: MemRefType, groups: Sequence[Sequence[int]], shape: Shape) -> MemRefType | None:
    """Return the type of a `memref.expand_shape` to `shape`, or None if the layout of `type_` is not strided."""
    if type_.layout is None:
        return replace(type_, shape=shape)
    if (layout := get_strides_and_offset(type_)) is None:
        return None
    strides = tuple(
        multiply_sizes((stride, *shape[dimension + 1 : group[-1] + 1]))
        for stride, group in zip(layout[0], groups)
        for dimension in group
    )
    return replace(type_, shape=shape, layout=StridedLayout(strides or (1,) * len(shape), layout[1]))
