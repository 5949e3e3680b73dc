"""The handlers of the ops that load and store vectors, and of `vector.mask`."""

from typing import Any

import numpy as np

from nestjit.dialects import Trait, has_trait
from nestjit.dialects.vector.masks import get_enclosing_mask, get_masked_op
from nestjit.dialects.vector.memory import (
    TRANSFER_OPS,
    get_base,
    get_base_dimensions,
    get_in_bounds,
    get_vector,
    may_leave_row,
)
from nestjit.ir.affine import AffineMap
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array
from nestjit.ir.types import MemRefType, get_lane_shape
from nestjit.reference.affine import apply_map
from nestjit.reference.allocations import flatten_allocation
from nestjit.reference.frame import FaultError, Frame, Results, register_op_handler
from nestjit.reference.memory import check_allocation_shape, check_subscript, find_out_of_bounds_index
from nestjit.semantics.integers import as_signed


def _expand_transfer_mask(op: Op, mask: Array) -> Array:
    """Return the `mask` of the transfer `op`, whose dimensions are those of the base, in the layout of the vector."""
    dimensions = get_base_dimensions(op)
    mask_dimensions = sorted(dimension for dimension in dimensions if dimension is not None)
    if not mask_dimensions:
        return mask.reshape(())
    transposed = mask.transpose([mask_dimensions.index(dimension) for dimension in dimensions if dimension is not None])
    return np.expand_dims(transposed, tuple(axis for axis, dimension in enumerate(dimensions) if dimension is None))


def _compute_mask(op: Op, frame: Frame) -> Array:
    mask = np.ones(check_allocation_shape(get_lane_shape(get_vector(op).type)), bool)
    for value in (*op.get_values("mask"), get_enclosing_mask(op)):
        if value is not None:
            mask &= _expand_transfer_mask(op, frame.values[value]) if op.name in TRANSFER_OPS else frame.values[value]
    return mask


def compute_subscript(op: Op, frame: Frame, base: Array) -> tuple[Array, Array, tuple[Array, ...]]:
    """Return which vector elements `op` accesses, a view of the memory of `base`, and their checked subscript in it."""
    is_active, indices = _compute_mask(op, frame), frame.get_operands(op, "indices")
    if has_trait(op, Trait.AFFINE_MAP_ACCESS):
        indices = apply_map(op.get_attribute("map", AffineMap), indices)
    positions, is_transfer = np.indices(is_active.shape, sparse=True), op.name in TRANSFER_OPS
    offsets: list[Any] = [0] * base.ndim
    last_offsets: Any = None
    if op.get_values("offsets"):
        last_offsets = as_signed(frame.get_operand(op, "offsets")).astype(np.int64)
    elif op.name in ("vector.expandload", "vector.compressstore"):
        last_offsets = np.cumsum(is_active).reshape(is_active.shape) - 1
    else:
        for position, dimension in enumerate(get_base_dimensions(op)):
            if dimension is None:
                continue
            offsets[dimension] = positions[position]
            if is_transfer and not get_in_bounds(op)[position]:
                is_active &= positions[position] < max(base.shape[dimension] - max(int(indices[dimension]), 0), 0)
    if not base.ndim:
        base, indices, offsets = base.reshape(1), [np.zeros((), np.int64)], [0]
    if last_offsets is not None:
        offsets[-1] = last_offsets
    subscript = [np.broadcast_to(index + offset, is_active.shape)[is_active] for index, offset in zip(indices, offsets)]
    if not may_leave_row(op):
        return is_active, base, check_subscript(base, subscript)
    check_subscript(base, subscript[:-1])
    elements, start = flatten_allocation(base) if isinstance(get_base(op).type, MemRefType) else (base, 0)
    rows = np.ravel_multi_index(subscript[:-1], base.shape[:-1]) if is_active.any() else 0
    linear_indices = start + rows * base.shape[-1] + subscript[-1]
    if (invalid_index := find_out_of_bounds_index(linear_indices, elements.size)) is not None:
        raise FaultError(f"linear index {invalid_index} is out of bounds for {elements.size} elements")
    return is_active, elements, np.unravel_index(linear_indices, [size or 1 for size in elements.shape])


@register_op_handler(*Trait.VECTOR_LOAD.op_names)
def _run_load(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    is_active, elements, subscript = compute_subscript(op, frame, source)
    result = np.zeros(is_active.shape, source.dtype)
    for fill_value in frame.get_operands(op, "padding") + frame.get_operands(op, "passthru"):
        result[...] = fill_value
    result[is_active] = elements[subscript]
    return [result]


@register_op_handler(*Trait.VECTOR_STORE.op_names)
def _run_store(op: Op, frame: Frame) -> Results:
    dest = frame.get_writable_operand(op, op.get_operand("dest"))
    is_active, elements, subscript = compute_subscript(op, frame, dest)
    elements[subscript] = np.asarray(frame.get_operand(op, "value"))[is_active]
    return [dest] * len(op.results)


@register_op_handler("vector.mask")
def _run_mask(op: Op, frame: Frame) -> Results:
    mask, passthru = frame.get_operand(op, "mask"), frame.get_operands(op, "passthru")
    results, masked_op = frame.run_block(op.body), get_masked_op(op)
    if not passthru:
        return results
    if masked_op is not None and masked_op.name in TRANSFER_OPS:
        mask = _expand_transfer_mask(masked_op, mask)
    if not get_lane_shape(op.result.type):
        return results if mask.all() else frame.share_operands(op, "passthru")
    return [np.where(mask, results[0], passthru[0])]


@register_op_handler("vector.yield")
def _run_yield(op: Op, frame: Frame) -> Results:
    return frame.share_operands(op, "operands")
