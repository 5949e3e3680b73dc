"""Lowering `vector.print` to a call of a built-in extern."""

from nestjit.dialects.printing import get_printed_suffix
from nestjit.ir.core import Op
from nestjit.ir.types import FunctionType, TensorType, VectorType
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.interface import ExternCall
from nestjit.lowering.ops.calls import emit_extern_call
from nestjit.lowering.vectors.storage import store_to_buffer
from nestjit.lowering.vectors.tiles import Vector
from nestjit.semantics.runner_names import PRINT_PREFIX


@register_lowering("vector.print")
def _lower_print(lowering: Lowering, op: Op) -> None:
    types, operands = [value.type for value in op.operands], [lowering[value] for value in op.operands]
    match types, operands:
        case [VectorType(shape, element)], [Vector() as vector]:
            types, operands = [TensorType(shape, element)], [store_to_buffer(lowering, vector, op)]
    call = ExternCall(PRINT_PREFIX + get_printed_suffix(op), FunctionType(tuple(types), ()), op.location)
    emit_extern_call(lowering, op, call, operands)
