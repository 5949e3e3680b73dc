"""Integer arithmetic. It wraps, and is defined for every input, since masked lanes contain arbitrary values."""

import operator
from functools import partial

from llvmlite import ir

from nestjit.backend.intrinsics.arithmetic.fallbacks import Primitive
from nestjit.backend.intrinsics.vector_value import VectorValue, call_pure_function, get_overload_suffix
from nestjit.ir.types import F32, F64, I1, I32, IntegerType


def _divide(lhs: VectorValue, rhs: VectorValue, *, signed: bool) -> tuple[VectorValue, VectorValue]:
    """Return the quotient, rounded toward zero, and the remainder. A divisor that would trap is replaced by 1."""
    if lhs.type == I1:  # i1 cannot represent +1, and division by -1 overflows.
        return lhs, lhs.coerce_operand(0)
    would_trap = rhs.equals(0)
    if signed:
        would_trap |= rhs.equals(-1) & lhs.equals(1 << (lhs.type.width - 1))
    divisor = would_trap.select(1, rhs)
    quotient = lhs.emit_instruction("sdiv" if signed else "udiv", divisor)
    if lhs.lane_count > 1 and lhs.type.width <= 32:
        # There is no vector integer division. LLVM strength-reduces a constant divisor; otherwise divide as floats.
        is_constant = call_pure_function(
            lhs.builder, f"llvm.is.constant.{get_overload_suffix(rhs.value.type)}", ir.IntType(1), [rhs.value]
        )
        float_quotient = _divide_as_floats(lhs, divisor, signed=signed)
        quotient = lhs.with_value(lhs.builder.select(is_constant, quotient.value, float_quotient.value))
    return quotient, lhs - quotient * divisor


def _divide_as_floats(lhs: VectorValue, rhs: VectorValue, *, signed: bool) -> VectorValue:
    """Divide in a float type with more precision than `lhs`, so that no quotient rounds up to the next integer."""
    to_float_opcode = "sitofp" if signed else "uitofp"
    if lhs.type.width <= 16:
        return (
            (lhs.cast(to_float_opcode, F32) / rhs.cast(to_float_opcode, F32))
            .cast("fptosi", I32)
            .cast("trunc", lhs.type)
        )
    return (lhs.cast(to_float_opcode, F64) / rhs.cast(to_float_opcode, F64)).cast(
        "fptosi" if signed else "fptoui", lhs.type
    )


def _floor_divide(lhs: VectorValue, rhs: VectorValue) -> VectorValue:
    quotient, remainder = _divide(lhs, rhs, signed=True)
    return quotient - (remainder.compare("ne", 0) & ((lhs ^ rhs) < 0)).cast("zext", lhs.type)


def _ceil_divide(lhs: VectorValue, rhs: VectorValue, *, signed: bool) -> VectorValue:
    quotient, remainder = _divide(lhs, rhs, signed=signed)
    is_rounded_down = remainder.compare("ne", 0)
    if signed:
        is_rounded_down &= (lhs ^ rhs) >= 0
    return quotient + is_rounded_down.cast("zext", lhs.type)


def _shift_logical(lhs: VectorValue, amount: VectorValue, *, opcode: str) -> VectorValue:
    return amount.compare("ult", lhs.type.width).select(lhs.emit_instruction(opcode, amount), 0)


def _multiply_high(lhs: VectorValue, rhs: VectorValue, *, extension: str) -> VectorValue:
    wide_type = IntegerType(2 * lhs.type.width)
    product = lhs.cast(extension, wide_type) * rhs.cast(extension, wide_type)
    return product.shift_right_unsigned(lhs.type.width).cast("trunc", lhs.type)


def _count_zeros(x: VectorValue, *, intrinsic: str) -> VectorValue:
    zero_is_poison = x.with_value(ir.IntType(1)(0), I1)
    return x.call_intrinsic(intrinsic, zero_is_poison)


def _power(base: VectorValue, exponent: VectorValue) -> VectorValue:
    """Return `base ** exponent`. A negative exponent yields 0 unless `|base| == 1`, when only its parity matters."""
    is_negative = exponent < 0
    power = _power_by_squaring(base, is_negative.select(exponent & 1, exponent))
    return (is_negative & abs(base).compare("ne", 1)).select(0, power)


def _power_by_squaring(base: VectorValue, exponent: VectorValue) -> VectorValue:
    builder = base.builder
    entry_block, loop_block, exit_block = (
        builder.block,
        builder.append_basic_block("power"),
        builder.append_basic_block("power.end"),
    )
    builder.branch(loop_block)
    builder.position_at_end(loop_block)
    phis = product, square, bits = [base.with_value(builder.phi(base.value.type)) for _ in range(3)]
    next_product = (bits & 1).equals(0).select(product, product * square)
    next_bits = _shift_logical(bits, bits.coerce_operand(1), opcode="lshr")
    for phi, initial_value, next_value in zip(
        phis, (base.coerce_operand(1), base, exponent), (next_product, square * square, next_bits)
    ):
        phi.value.add_incoming(initial_value.value, entry_block)
        phi.value.add_incoming(next_value.value, loop_block)
    builder.cbranch(next_bits.compare("ne", 0).reduce_or(), loop_block, exit_block)
    builder.position_at_end(exit_block)
    return next_product


PRIMITIVES: dict[str, Primitive] = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "mulsi_high": partial(_multiply_high, extension="sext"),
    "mului_high": partial(_multiply_high, extension="zext"),
    "divsi": lambda lhs, rhs: _divide(lhs, rhs, signed=True)[0],
    "divui": lambda lhs, rhs: _divide(lhs, rhs, signed=False)[0],
    "remsi": lambda lhs, rhs: _divide(lhs, rhs, signed=True)[1],
    "remui": lambda lhs, rhs: _divide(lhs, rhs, signed=False)[1],
    "floordivsi": _floor_divide,
    "ceildivsi": partial(_ceil_divide, signed=True),
    "ceildivui": partial(_ceil_divide, signed=False),
    "ipowi": _power,
    "absi": abs,
    "maxsi": lambda lhs, rhs: lhs.call_intrinsic("smax", rhs),
    "maxui": lambda lhs, rhs: lhs.call_intrinsic("umax", rhs),
    "minsi": lambda lhs, rhs: lhs.call_intrinsic("smin", rhs),
    "minui": lambda lhs, rhs: lhs.call_intrinsic("umin", rhs),
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": partial(_shift_logical, opcode="shl"),
    "shrui": partial(_shift_logical, opcode="lshr"),
    "shrsi": lambda lhs, amount: lhs >> amount.call_intrinsic("umin", lhs.type.width - 1),
    "ctlz": partial(_count_zeros, intrinsic="ctlz"),
    "cttz": partial(_count_zeros, intrinsic="cttz"),
    "ctpop": lambda x: x.call_intrinsic("ctpop"),
}
