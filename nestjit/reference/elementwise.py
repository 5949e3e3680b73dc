"""The handlers of constants, of `cf.assert`, and of elementwise ops on scalars and on shaped values."""

import numpy as np

from nestjit.dialects import Trait, get_property
from nestjit.ir.attributes import DenseElements, FloatAttr, as_integer
from nestjit.ir.core import Op
from nestjit.ir.dtypes import Array, get_dtype
from nestjit.ir.errors import ExecutionError
from nestjit.ir.types import ShapedType, TensorType, VectorType, get_shape
from nestjit.reference.frame import FaultError, Frame, Handler, Results, register_op_handler, require_shape
from nestjit.reference.memory import check_allocation_shape
from nestjit.semantics.scalars import get_kernel

NULLARY_OPS = (*Trait.CONSTANT_LIKE.op_names, "index.sizeof", "ub.poison")


@register_op_handler(*NULLARY_OPS)
def _run_constant(op: Op, frame: Frame) -> Results:
    return [frame.program.memoize(_compute_constant, op)]


def _compute_constant(op: Op) -> Array:
    type_, value = op.result.type, None if op.name == "ub.poison" else get_property(op, "value")
    if isinstance(value, DenseElements):
        check_allocation_shape(value.type.static_shape)
        return value.to_array()
    if value is None:
        number: float = 64 if op.name == "index.sizeof" else 0
    else:
        number = value.value if isinstance(value, FloatAttr) else as_integer(value)
    if isinstance(type_, VectorType):
        type_ = TensorType(type_.shape, type_.element)
    array = np.broadcast_to(np.array(number).astype(get_dtype(type_)), [size or 0 for size in get_shape(type_)])
    return array if isinstance(type_, ShapedType) else array[()]


@register_op_handler("cf.assert")
def _run_assert(op: Op, frame: Frame) -> Results:
    if not frame.get_operand(op, "condition").all():
        raise FaultError(f"assertion failed: {op.attributes['msg']}")
    return []


def create_elementwise_handler(op: Op) -> Handler:
    """Return a handler that is specialized for the elementwise op `op`."""
    compute, operands, has_single_result = get_kernel(op), op.operands, len(op.results) == 1

    def run_on_scalars(op: Op, frame: Frame) -> Results:
        try:
            results: Results = compute(*[frame.values[operand] for operand in operands])
        except ExecutionError as error:
            raise FaultError(error.message) from None
        return [results] if has_single_result else results

    def run_on_arrays(op: Op, frame: Frame) -> Results:
        arrays = [frame.values[operand] for operand in operands]
        for operand_index, array in enumerate(arrays):
            require_shape(array, arrays[-1].shape, f"operand {operand_index}")
        copy = isinstance(op.results[0].type, TensorType) or None
        return [np.array(result, copy=copy) for result in run_on_scalars(op, frame)]

    if not isinstance(op.results[0].type, ShapedType):
        return run_on_scalars
    return run_on_arrays if isinstance(operands[0].type, ShapedType) else _run_shaped_select


def _run_shaped_select(op: Op, frame: Frame) -> Results:
    """Run an `arith.select` of tensors or memrefs whose condition is a scalar."""
    condition, true_value, false_value = op.operands
    return [frame.share_operand(op, true_value if frame.values[condition] else false_value)]
