"""Vectorized execution of a body, and the handlers of the tensor ops whose elements a body computes."""

from collections.abc import Collection

import numpy as np

from nestjit.dialects import Trait, has_trait
from nestjit.ir.core import Block, Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.types import ShapedType, VectorType
from nestjit.reference.elementwise import NULLARY_OPS
from nestjit.reference.frame import FaultError, Frame, Results, register_op_handler, require_shape
from nestjit.reference.memory import check_allocation_shape, compute_result_shape

MAX_LANES = 1 << 20
"""The maximum element count of a temporary, which bounds the memory use of a vectorized body."""

_VECTORIZABLE_OPS = frozenset({
    "affine.apply", "affine.delinearize_index", "affine.if", "affine.linearize_index", "affine.load", "affine.max",
    "affine.min", "affine.yield", "cf.assert", "linalg.index", "linalg.yield", "memref.dim", "memref.load", "scf.if",
    "scf.yield", "tensor.dim", "tensor.extract", "tensor.yield", *NULLARY_OPS,
})  # fmt: skip
"""Ops that write no memory, and whose handlers accept an array of lanes for a scalar operand."""


def is_vectorizable_op(op: Op, extra_op_names: Collection[str] = ()) -> bool:
    is_supported = op.name in _VECTORIZABLE_OPS or op.name in extra_op_names or has_trait(op, Trait.ELEMENTWISE)
    return (
        is_supported
        and not any(isinstance(result.type, ShapedType) for result in op.results)
        and not _has_vector_value(op)
    )


def _has_vector_value(op: Op) -> bool:
    return any(isinstance(value.type, VectorType) for value in (*op.operands, *op.results))


def is_vectorizable_body(body: Block) -> bool:
    return all(map(is_vectorizable_op, body.walk()))


def _generate_elements(op: Op, frame: Frame, result: Array, mask: Array) -> None:
    """Set each element of `result` where `mask` is true to the value that the body of `op` yields for its indices."""
    is_vectorized = frame.program.memoize(is_vectorizable_body, op.body)
    if is_vectorized and mask.any() and not any(index.is_used for index in op.body.arguments):
        result[mask] = frame.run_block(op.body)[0]
        return
    for start in range(0, result.size, MAX_LANES):
        linear_indices = start + np.flatnonzero(mask.flat[start : start + MAX_LANES])
        for batch in [linear_indices] if is_vectorized and linear_indices.size else linear_indices:
            result.flat[batch] = frame.run_block(op.body, np.unravel_index(batch, result.shape))[0]


@register_op_handler("tensor.generate")
def _run_generate(op: Op, frame: Frame) -> Results:
    result = np.empty(compute_result_shape(op, frame), get_dtype(op.result.type))
    _generate_elements(op, frame, result, np.broadcast_to(True, result.shape))
    return [result]


@register_op_handler("tensor.pad")
def _run_pad(op: Op, frame: Frame) -> Results:
    source, low_padding, high_padding = (
        frame.get_operand(op, "source"),
        frame.get_integer_operands(op, "low"),
        frame.get_integer_operands(op, "high"),
    )
    if min(low_padding + high_padding, default=0) < 0:
        raise FaultError(f"padding must not be negative, got low {low_padding}, high {high_padding}")
    result = np.empty(
        check_allocation_shape(list(map(sum, zip(low_padding, source.shape, high_padding)))), source.dtype
    )
    require_shape(result, op.result.shaped_type.shape, "the result")
    source_slice = tuple(slice(low, low + size) for low, size in zip(low_padding, source.shape))
    is_padding = np.ones(result.shape, bool)
    result[source_slice], is_padding[source_slice] = source, False
    _generate_elements(op, frame, result, is_padding)
    return [result]
