"""Lowering the calls that remain after inlining: calls of externs, and of recursive or very large functions."""

from collections.abc import Sequence

from nestjit.dialects.func import get_extern_name
from nestjit.ir.core import Op
from nestjit.ir.index import Index, Symbol
from nestjit.ir.types import I64, FunctionType, TensorType
from nestjit.loop_ir.ast import Call
from nestjit.lowering.abi import (
    add_bounds_types,
    count_words,
    read_frame,
    read_frame_with_bounds,
    write_frame,
    write_frame_with_bounds,
)
from nestjit.lowering.buffers.views import Lowered, View
from nestjit.lowering.context import Lowering, register_lowering
from nestjit.lowering.interface import ExternCall
from nestjit.transforms.inline_and_decompose import get_callee


@register_lowering("func.call")
def lower_call(lowering: Lowering, op: Op) -> None:
    """Lower a `func.call`, or an unregistered op as a call of the extern of that name."""
    linkage, callee = lowering.linkage, get_callee(op) if op.name == "func.call" else None
    type_ = FunctionType(tuple(value.type for value in op.operands), tuple(value.type for value in op.results))
    operands = [lowering[value] for value in op.operands]
    if callee is None or callee.body.is_empty:
        call = ExternCall(get_extern_name(callee) if callee else op.name, type_, op.location)
        results = emit_extern_call(lowering, op, call, operands)
    else:
        inputs = [I64, *type_.inputs]
        first_result = count_words(add_bounds_types(lowering, inputs))
        frame = _allocate_frame(lowering, op, first_result + count_words(add_bounds_types(lowering, type_.results)))
        write_frame_with_bounds(lowering, frame, 0, [lowering.constant_table.index, *operands], inputs, op)
        lowering.emit(Call(linkage.callees[callee], frame))
        results = read_frame_with_bounds(lowering, frame, first_result, type_.results)
    for result, value in zip(op.results, results):
        # A returned tensor is in a buffer of the callee, which the next call reuses.
        is_borrowed = isinstance(value, View) and isinstance(result.type, TensorType)
        lowering.bind(
            result,
            lowering.copy_to_new_buffer(value, op, result.name) if isinstance(value, View) and is_borrowed else value,
        )


def _allocate_frame(lowering: Lowering, op: Op, word_count: int) -> Symbol:
    return lowering.allocate_buffer("words", I64, [Index.from_value(word_count)], op).buffer


def emit_extern_call(lowering: Lowering, op: Op, call: ExternCall, operands: Sequence[Lowered]) -> list[Lowered]:
    externs, type_ = lowering.linkage.interface.externs, call.type
    frame = _allocate_frame(lowering, op, count_words(type_.inputs + type_.results))
    write_frame(lowering, frame, 0, operands, type_.inputs, op)
    lowering.emit(Call(len(externs), frame))
    externs.append(call)
    return read_frame(lowering, frame, count_words(type_.inputs), type_.results)
