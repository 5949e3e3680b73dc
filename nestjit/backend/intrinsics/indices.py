"""Division of indices. It never traps: a zero divisor is checked separately."""

from typing import Any

from llvmlite import ir

from nestjit.backend.intrinsics.definition import WORD, CodegenContext, as_word, define_intrinsic
from nestjit.backend.ir_builder import KernelBuilder


def _emit_rounded_division(builder: KernelBuilder, dividend: ir.Value, divisor: ir.Value, rounds_up: bool) -> ir.Value:
    is_zero, is_minus_one = (builder.icmp_signed("==", divisor, WORD(value)) for value in (0, -1))
    safe_divisor = builder.select(builder.or_(is_zero, is_minus_one), WORD(1), divisor)
    quotient, remainder = (
        builder.emit_binary_instruction(opcode, dividend, safe_divisor) for opcode in ("sdiv", "srem")
    )
    needs_step = builder.icmp_signed(">=" if rounds_up else "<", builder.xor(remainder, safe_divisor), WORD(0))
    step = builder.zext(builder.and_(builder.icmp_signed("!=", remainder, WORD(0)), needs_step), WORD)
    rounded = builder.add(quotient, step) if rounds_up else builder.sub(quotient, step)
    return builder.select(is_minus_one, builder.neg(dividend), rounded)


def _get_positive_constant(value: ir.Value) -> int | None:
    return value.constant if type(value) is ir.Constant and value.constant > 0 else None


def emit_floor_division(builder: KernelBuilder, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    if (constant := _get_positive_constant(divisor)) is None:
        return _emit_rounded_division(builder, dividend, divisor, rounds_up=False)
    if constant.bit_count() == 1:
        return builder.ashr(dividend, WORD(constant.bit_length() - 1))
    sign = builder.ashr(dividend, WORD(63))  # For a negative x, x // d is ~(~x // d).
    return builder.xor(builder.emit_binary_instruction("udiv", builder.xor(dividend, sign), divisor), sign)


def emit_floor_remainder(builder: KernelBuilder, dividend: ir.Value, divisor: ir.Value) -> ir.Value:
    if (constant := _get_positive_constant(divisor)) and constant.bit_count() == 1:
        return builder.and_(dividend, WORD(constant - 1))
    return builder.sub(dividend, builder.mul(emit_floor_division(builder, dividend, divisor), divisor))


@define_intrinsic(lambda *_: int)
def ceildiv(context: CodegenContext, dividend: Any, divisor: Any) -> ir.Value:
    """Return `-(-dividend // divisor)`, without overflow."""
    return _emit_rounded_division(context.builder, as_word(dividend), as_word(divisor), rounds_up=True)
