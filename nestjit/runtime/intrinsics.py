"""Intrinsics through which compiled code uses its workspace. On failure they return from the kernel, like `raise`."""

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from nestjit.backend import compat
from nestjit.backend.intrinsics.definition import WORD, CodegenContext, as_word, define_intrinsic
from nestjit.backend.intrinsics.words import (
    atomic_load,
    call_helper,
    call_indirect,
    create_frame,
    fail_if_nonzero,
    load_word,
    return_failure,
    store_word,
)
from nestjit.backend.kernel import emit_kernel_call, resident_kernel
from nestjit.loop_ir.ast import VectorType
from nestjit.runtime.blocks import MAX_ALLOCATION_BYTES
from nestjit.runtime.workspace_layout import (
    CALLEE_ROW,
    CANCELLED,
    FAULT,
    FIRST_SLOT,
    FUNCTION_TABLE,
    HOST_CALLBACK,
    POLL_ADDRESS,
    REQUEST,
    STACK_LIMIT,
    Request,
)

_HANDLE_SIGNALS = int(Request.HANDLE_SIGNALS)


@define_intrinsic(lambda *_: None)
def send_request(context: CodegenContext, row: Any, request: int, *operands: Any) -> None:
    """Call `Workspace.__call__`, with the GIL."""
    for index, value in enumerate((int(request), *operands), REQUEST):
        store_word.build(context, row, index, value)
    callback = load_word.build(context, row, HOST_CALLBACK)
    fail_if_nonzero.build(context, call_indirect.build(context, callback, row, 0))


@define_intrinsic(lambda *_: None)
def check(context: CodegenContext, condition: ir.Value, row: Any, fault: int, *values: Any) -> None:
    """Fail with entry `fault` of the error table unless `condition` holds. `values` complete the message."""
    with compat.if_unlikely(context.builder, context.builder.not_(condition)):
        for index, value in enumerate((fault + 1, *values), FAULT):
            store_word.build(context, row, index, value)
        return_failure(context)


@resident_kernel
def _handle_interrupt(row: int) -> None:
    fail_if_nonzero((atomic_load(load_word(row, POLL_ADDRESS), 0) == CANCELLED) + 0)
    send_request(row, _HANDLE_SIGNALS)


@define_intrinsic(lambda _: None, callees=[_handle_interrupt])
def poll_interrupt(context: CodegenContext, row: Any) -> None:
    """Run Python's signal handlers if a signal is pending. Fail if one raises, or if the loop was cancelled."""
    builder = context.builder
    flags = atomic_load.build(context, load_word.build(context, row, POLL_ADDRESS), 0, "monotonic")
    with compat.if_unlikely(
        builder, compat.is_not_null(builder, builder.and_(flags, WORD(compat.SIGNALS_PENDING_BIT)))
    ):
        _handle_interrupt.emit_call(context, row)


def _emit_byte_count(context: CodegenContext, element: VectorType, sizes: Sequence[Any]) -> ir.Value:
    """Return the size of a buffer, clamped to the range from 1 to `MAX_ALLOCATION_BYTES`."""
    if all(isinstance(size, int) for size in sizes):
        return WORD(min(max(1, math.prod(sizes) * element.element_bytes), MAX_ALLOCATION_BYTES))
    builder, total = context.builder, WORD(element.element_bytes)
    for size in sizes:
        product = builder.umul_with_overflow(total, as_word(size))
        total, has_overflowed = builder.extract_value(product, 0), builder.extract_value(product, 1)
        is_too_large = builder.or_(has_overflowed, builder.icmp_unsigned(">", total, WORD(MAX_ALLOCATION_BYTES)))
        total = builder.select(is_too_large, WORD(MAX_ALLOCATION_BYTES), total)
    return builder.select(compat.is_null(builder, total), WORD(1), total)


@define_intrinsic(lambda *_: int)
def reserve_buffer(context: CodegenContext, row: Any, element: VectorType, *sizes: Any, slot: int) -> ir.Value:
    """Return the address of a workspace slot, after growing it to the shape `sizes` if necessary."""
    call_helper(context, _ensure_slot_capacity, row, slot, _emit_byte_count(context, element, sizes))
    return load_word.build(context, row, FIRST_SLOT + 2 * slot)


def _ensure_slot_capacity(context: CodegenContext, row: ir.Value, slot: ir.Value, byte_count: ir.Value) -> None:
    builder = context.builder
    capacity = load_word.build(context, row, builder.add(builder.mul(slot, WORD(2)), WORD(FIRST_SLOT + 1)))
    with compat.if_unlikely(builder, builder.icmp_signed(">", byte_count, capacity)):
        send_request.build(context, row, Request.GROW_SLOT, slot, byte_count)


@define_intrinsic(lambda *_: int)
def allocate_buffer(context: CodegenContext, row: Any, element: VectorType, *sizes: Any) -> ir.Value:
    """Return the address of new memory, which is live until the call ends or returns it."""
    send_request.build(context, row, Request.ALLOCATE, _emit_byte_count(context, element, sizes))
    return load_word.build(context, row, REQUEST)


@define_intrinsic(lambda *_: None)
def release_buffer(context: CodegenContext, row: Any, address: Any) -> None:
    send_request.build(context, row, Request.RELEASE, address)


@define_intrinsic(lambda *_: None)
def call_extern(context: CodegenContext, row: Any, extern_index: int, words: Any) -> None:
    send_request.build(context, row, Request.CALL_EXTERN, extern_index, words)


@define_intrinsic(lambda *_: None, callees=poll_interrupt.callees)
def call_function(context: CodegenContext, row: Any, function_index: int, words: Any) -> None:
    """Call a function that was not inlined. Each depth of recursion has a row, and so slots, of its own."""
    builder, stack_pointer = context.builder, create_frame(context, [])
    poll_interrupt.build(context, row)
    # An unknown limit is zero, which wraps to the highest address here.
    limit = builder.sub(load_word.build(context, row, STACK_LIMIT), WORD(1))
    with compat.if_unlikely(builder, builder.icmp_unsigned("<", stack_pointer, limit)):
        send_request.build(context, row, Request.GET_STACK_LIMIT, stack_pointer)
    with compat.if_unlikely(builder, compat.is_null(builder, load_word.build(context, row, CALLEE_ROW))):
        send_request.build(context, row, Request.ADD_CALLEE_ROW)
    callee_row = load_word.build(context, row, CALLEE_ROW)
    for field in (STACK_LIMIT, POLL_ADDRESS):
        store_word.build(context, callee_row, field, load_word.build(context, row, field))
    address = load_word.build(context, load_word.build(context, row, FUNCTION_TABLE), function_index)
    emit_kernel_call(context, address, callee_row, words)
