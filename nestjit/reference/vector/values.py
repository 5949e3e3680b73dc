"""The handlers of the ops that create vectors and masks, and that rearrange their elements."""

import numpy as np

from nestjit.dialects.vector.values import POISON_INDEX, get_strided_slice
from nestjit.ir.attributes import as_integers
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import VectorType, get_lane_shape, get_lane_type
from nestjit.reference.frame import Frame, Results, register_op_handler
from nestjit.reference.memory import check_allocation_shape, check_subscript


def get_result_shape(op: Op) -> tuple[int, ...]:
    return check_allocation_shape(get_lane_shape(op.results[0].type))


def get_result_dtype(op: Op) -> np.dtype[np.generic]:
    return get_dtype(get_lane_type(op.results[0].type))


@register_op_handler("vector.broadcast")
def _run_broadcast(op: Op, frame: Frame) -> Results:
    return [np.broadcast_to(frame.get_operand(op, "source"), get_result_shape(op))]


@register_op_handler("vector.shape_cast")
def _run_shape_cast(op: Op, frame: Frame) -> Results:
    return [np.reshape(frame.get_operand(op, "source"), get_result_shape(op))]


@register_op_handler("vector.transpose")
def _run_transpose(op: Op, frame: Frame) -> Results:
    return [np.transpose(frame.get_operand(op, "source"), as_integers(op.attributes["permutation"]))]


@register_op_handler("vector.bitcast")
def _run_bitcast(op: Op, frame: Frame) -> Results:
    elements = np.ravel(frame.get_operand(op, "source"))
    data = np.packbits(elements, bitorder="little") if elements.dtype == bool else elements.view(np.uint8)
    shape = get_result_shape(op)
    if get_result_dtype(op).kind == "b":
        data = np.unpackbits(data, count=int(np.prod(shape)), bitorder="little")
    return [data.view(get_result_dtype(op)).reshape(shape)]


@register_op_handler("vector.step")
def _run_step(op: Op, frame: Frame) -> Results:
    return [np.arange(*get_result_shape(op)).astype(get_result_dtype(op))]


@register_op_handler("vector.to_elements")
def _run_to_elements(op: Op, frame: Frame) -> Results:
    return list(np.ravel(frame.get_operand(op, "source")))


@register_op_handler("vector.from_elements")
def _run_from_elements(op: Op, frame: Frame) -> Results:
    return [np.array(frame.get_operands(op, "elements"), get_result_dtype(op)).reshape(get_result_shape(op))]


@register_op_handler("vector.shuffle")
def _run_shuffle(op: Op, frame: Frame) -> Results:
    lhs, rhs = (np.atleast_1d(frame.get_operand(op, group)) for group in ("lhs", "rhs"))
    # The poison index, -1, selects the zeros at the end.
    return [np.concatenate([lhs, rhs, np.zeros_like(lhs[:1])])[list(as_integers(op.attributes["mask"]))]]


@register_op_handler("vector.interleave")
def _run_interleave(op: Op, frame: Frame) -> Results:
    return [np.stack(frame.get_operands(op, "operands"), -1).reshape(get_result_shape(op))]


@register_op_handler("vector.deinterleave")
def _run_deinterleave(op: Op, frame: Frame) -> Results:
    source = frame.get_operand(op, "source")
    return [source[..., ::2], source[..., 1::2]]


def _get_position(op: Op, frame: Frame, vector: Array) -> tuple[Array, ...] | None:
    """Return the checked position of `op` in `vector`, or None if it selects poison."""
    position = frame.get_operands(op, "position")
    return None if POISON_INDEX in position else check_subscript(vector, position)


@register_op_handler("vector.extract")
def _run_extract(op: Op, frame: Frame) -> Results:
    source, shape = frame.get_operand(op, "source"), get_result_shape(op)
    position = _get_position(op, frame, source)
    result = np.zeros(shape, source.dtype) if position is None else np.reshape(source[position], shape)
    return [result if isinstance(op.result.type, VectorType) else result[()]]


@register_op_handler("vector.insert")
def _run_insert(op: Op, frame: Frame) -> Results:
    result = np.array(frame.get_operand(op, "dest"))
    if (position := _get_position(op, frame, result)) is not None:
        result[position] = np.reshape(frame.get_operand(op, "value"), result.shape[len(position) :])
    return [result]


def _get_slice_subscript(op: Op) -> tuple[slice, ...]:
    return tuple(slice(offset, offset + size) for offset, size in zip(*get_strided_slice(op)))


@register_op_handler("vector.extract_strided_slice")
def _run_extract_strided_slice(op: Op, frame: Frame) -> Results:
    return [frame.get_operand(op, "source")[_get_slice_subscript(op)]]


@register_op_handler("vector.insert_strided_slice")
def _run_insert_strided_slice(op: Op, frame: Frame) -> Results:
    result = np.array(frame.get_operand(op, "dest"))
    result[_get_slice_subscript(op)] = frame.get_operand(op, "value")
    return [result]


@register_op_handler("vector.create_mask", "vector.constant_mask")
def _run_create_mask(op: Op, frame: Frame) -> Results:
    sizes = frame.get_integer_operands(op, "operands") or as_integers(op.attributes["mask_dim_sizes"])
    mask = np.zeros(get_result_shape(op) or 1, bool)
    mask[tuple(slice(max(size, 0)) for size in sizes)] = True
    return [mask.reshape(get_result_shape(op))]
